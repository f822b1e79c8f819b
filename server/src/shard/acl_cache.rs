//! A shard's copy of the ACLs, and its count of the denials that it has logged.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::cluster::control::View;
use crate::security::acl::Acls;

/// Each shard logs at most this many denials in a period, and counts the rest.
const LOGGED_DENIALS_MAX: u32 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// The `Rc` keeps the reference count on one shard, so a request touches no shared cache line.
pub(crate) type AclSnapshot = Rc<Arc<Acls>>;

pub(crate) struct AclCache {
    /// The control thread's views, so that an ACL change applies here once it is acknowledged.
    views: RefCell<watch::Receiver<View>>,
    acls: RefCell<AclSnapshot>,
    denials: RefCell<Denials>,
}

impl AclCache {
    pub(crate) fn new(mut views: watch::Receiver<View>) -> Self {
        let acls = Rc::new(views.borrow_and_update().image.acls.clone());
        Self { views: views.into(), acls: acls.into(), denials: RefCell::default() }
    }

    pub(crate) fn acls(&self) -> AclSnapshot {
        let mut views = self.views.borrow_mut();
        if views.has_changed().unwrap_or(true) {
            self.acls.replace(views.borrow_and_update().image.acls.clone().into());
        }
        self.acls.borrow().clone()
    }

    /// Counts a denial. If it is to be logged, returns the number suppressed since the last logged.
    pub(crate) fn count_denial(&self, now: Instant) -> Option<u64> {
        self.denials.borrow_mut().admit(now)
    }
}

#[derive(Default)]
struct Denials {
    period_ends_at: Option<Instant>,
    logged: u32,
    unlogged: u64,
}

impl Denials {
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.period_ends_at.is_none_or(|end| now >= end) {
            (self.period_ends_at, self.logged) = (Some(now + LOG_PERIOD), 0);
        }
        if self.logged == LOGGED_DENIALS_MAX {
            self.unlogged += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.unlogged))
    }
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_denials_is_counted_and_not_logged() {
        let (mut denials, start) = (Denials::default(), Instant::now());
        let logged = Vec::from_iter((0..1000).filter_map(|_| denials.admit(start)));
        assert_eq!(logged, [0; LOGGED_DENIALS_MAX as usize]);
        assert_eq!(denials.admit(start + LOG_PERIOD), Some(990));
        assert_eq!(denials.admit(start + LOG_PERIOD), Some(0));
    }
}
