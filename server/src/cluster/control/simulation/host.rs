//! The simulated machine under one incarnation of a node.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::BoxFuture;
use stave_engine::Reserve;
use stave_protocol::BrokerId;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::network::{Endpoint, Network};
use crate::cluster::raft::{Duplex, Host};
use crate::data_dir::MemberInfo;
use crate::net::Address;

/// 2027-01-15, which is when every run begins.
const FIRST_DATE_MS: i64 = 1_800_000_000_000;
/// How long it takes to learn that a name does not resolve.
const LOOKUP_TIME: Duration = Duration::from_millis(20);

/// No simulated disk fills up, so all can share one reserve.
static RESERVE: LazyLock<Arc<Reserve>> =
    LazyLock::new(|| Reserve::open(tempfile::tempdir().unwrap().path(), 0).unwrap().into());

/// A data directory. The identity file is kept in memory.
pub(super) struct Disk {
    pub(super) path: PathBuf,
    pub(super) member_info: Mutex<MemberInfo>,
}

/// What all the machines of a run share.
pub(super) struct Site {
    pub(super) network: Arc<Network>,
    pub(super) rng: Mutex<Rng>,
    pub(super) flush: Mutex<Duration>,
    /// The advertised host of each node that has been renamed. Its earlier ones no longer resolve.
    pub(super) names: Mutex<BTreeMap<BrokerId, String>>,
    pub(super) began: Instant,
}

impl Site {
    pub(super) fn rename(&self, node: BrokerId) {
        let name = self.random_id().to_string();
        self.names.lock().unwrap().insert(node, name);
    }

    pub(super) fn advertised(&self, node: BrokerId) -> Address {
        let name = self.names.lock().unwrap().get(&node).cloned();
        name.map_or_else(|| address(node), |host| Address { host, ..address(node) })
    }

    pub(super) fn random_id(&self) -> Uuid {
        Uuid::from_u128(self.rng.lock().unwrap().u128(1..u128::MAX))
    }
}

/// Once its endpoint's port has closed, nothing that it does reaches the disk or the network.
pub(super) struct SimulatedHost {
    pub(super) site: Arc<Site>,
    pub(super) disk: Arc<Disk>,
    pub(super) endpoint: Endpoint,
}

/// The address in the settings, which always works. The port is the node's id.
pub(super) fn address(node: BrokerId) -> Address {
    Address { host: "node".to_owned(), port: node.0 as u16 }
}

impl Host for SimulatedHost {
    fn connect<'a>(&'a self, at: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Duplex>>> {
        let to = BrokerId(at.port.into());
        let attempt = async move {
            if *at != address(to) && *at != self.site.advertised(to) {
                sleep(LOOKUP_TIME).await;
                return Err(io::ErrorKind::NotFound.into());
            }
            Ok(Box::new(self.site.network.connect(&self.endpoint, to).await?) as _)
        };
        attempt.boxed()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let spread = 0.8 + 0.4 * self.site.rng.lock().unwrap().f64();
        let flush = self.site.flush.lock().unwrap().mul_f64(spread);
        let port = self.endpoint.port.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = port.closed() => {}
                () = sleep(flush) => work(),
            }
        });
    }

    fn metadata(&self) -> (&Path, Arc<Reserve>) {
        (&self.disk.path, RESERVE.clone())
    }

    fn member_info(&self) -> MemberInfo {
        *self.disk.member_info.lock().unwrap()
    }

    fn amend(&self, change: &dyn Fn(&mut MemberInfo)) -> io::Result<()> {
        change(&mut self.disk.member_info.lock().unwrap());
        Ok(())
    }

    fn random_id(&self) -> Uuid {
        self.site.random_id()
    }

    fn date_ms(&self) -> i64 {
        FIRST_DATE_MS + self.site.began.elapsed().as_millis() as i64
    }
}
