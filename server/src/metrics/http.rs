//! The routes, over HTTP/1.
//!
//! A connection carries one request and has a deadline, so no client can hold a permit for long.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::Monitor;

/// Further callers wait in the kernel's backlog, where they take no descriptor.
const CONNECTIONS_MAX: usize = 32;
const HEAD_MAX_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn accept(listener: TcpListener, monitor: &Arc<Monitor>) {
    let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let monitor = monitor.clone();
                tokio::spawn(async move {
                    _ = tokio::time::timeout(
                        CONNECTION_TIMEOUT,
                        serve_connection(stream, &monitor),
                    )
                    .await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept on metrics.listener: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, monitor: &Monitor) {
    let service = service_fn(|request: Request<_>| async move {
        let (head, _) = request.into_parts();
        Ok::<_, Infallible>(respond(monitor, &head.method, head.uri.path()).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(HEAD_MAX_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        tracing::debug!("a connection to metrics.listener failed: {error}");
    }
}

async fn respond(monitor: &Monitor, method: &Method, path: &str) -> Response<String> {
    if method != Method::GET && method != Method::HEAD {
        let mut response = line(StatusCode::METHOD_NOT_ALLOWED, "use GET or HEAD");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let health = match path {
        "/metrics" => {
            return reply(StatusCode::OK, prometheus::TEXT_FORMAT, monitor.scrape().await);
        }
        "/healthz" => monitor.liveness().await,
        "/readyz" => monitor.readiness().await,
        _ => return line(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    match health {
        Ok(reason) => line(StatusCode::OK, &reason),
        Err(reason) => line(StatusCode::SERVICE_UNAVAILABLE, &reason.to_string()),
    }
}

fn line(status: StatusCode, text: &str) -> Response<String> {
    reply(status, PLAIN_TEXT, format!("{text}\n"))
}

fn reply(status: StatusCode, content_type: &str, body: String) -> Response<String> {
    let head = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    head.body(body).expect("the header is valid")
}
