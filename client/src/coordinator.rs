//! Calls to the broker that coordinates one group or one transactional id, wherever it moves.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::StrBytes;

use crate::bootstrap::Bootstrap;
use crate::connection::{Api, Connection};
use crate::error::ClientError;
use crate::metadata::{Client, address};
use crate::timeouts::{CALL_TIMEOUT, RETRY_TIMEOUT};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(crate) struct Coordinator {
    search: FindCoordinatorRequest,
    client: Client,
    connection: Option<Connection>,
    /// How long a call is repeated while its error is retriable.
    pub(crate) retry_timeout: Duration,
}

impl Coordinator {
    pub(crate) fn of_group(id: StrBytes, bootstrap: Bootstrap) -> Self {
        Self::new(GROUP, id, bootstrap)
    }

    pub(crate) fn of_transactions(id: StrBytes, bootstrap: Bootstrap) -> Self {
        Self::new(TRANSACTION, id, bootstrap)
    }

    fn new(kind: i8, id: StrBytes, bootstrap: Bootstrap) -> Self {
        let search = FindCoordinatorRequest::default().with_key_type(kind).with_key(id);
        Self {
            search,
            client: Client::new(bootstrap),
            connection: None,
            retry_timeout: RETRY_TIMEOUT,
        }
    }

    /// A socket belongs to the thread that opened it, so call this before moving to another.
    pub(crate) fn disconnect(&mut self) {
        self.connection = None;
        self.client.move_on();
    }

    /// Cancel-safe. `code` finds the error code in a response.
    pub(crate) async fn call<R: Api>(
        &mut self,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ClientError> {
        self.call_up_to(R::VERSIONS_SENT.max, request, code).await
    }

    /// [`Self::call`], at a version no later than `version_max`.
    pub(crate) async fn call_up_to<R: Api>(
        &mut self,
        version_max: i16,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ClientError> {
        let started = Instant::now();
        loop {
            let error = match self.attempt(version_max, request).await {
                Ok(response) => match ClientError::check(code(&response), None) {
                    Ok(()) => return Ok(response),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            if !error.is_retriable() || started.elapsed() > self.retry_timeout {
                return Err(error);
            }
            if !error.is(ResponseError::ConcurrentTransactions) {
                self.disconnect();
            }
            tokio::time::sleep(error.pause()).await;
        }
    }

    async fn attempt<R: Api>(
        &mut self,
        version_max: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let found = self.client.call(&self.search, CALL_TIMEOUT).await?;
                ClientError::check(found.error_code, found.error_message.as_deref())?;
                self.client.bootstrap().dial(&address(&found.host, found.port)).await?
            }
        };
        connection.limit::<R>(version_max);
        let response = connection.call(request, CALL_TIMEOUT).await?;
        self.connection = Some(connection);
        Ok(response)
    }
}

/// The first of several error codes that is not zero, or else zero.
pub(crate) fn first_error(codes: impl IntoIterator<Item = i16>) -> i16 {
    codes.into_iter().find(|&code| code != 0).unwrap_or(0)
}
