//! A first start in which some lists of bootstrap servers name only some of the controllers.

use std::collections::BTreeSet;
use std::rc::Rc;

use stave_protocol::BrokerId;
use tokio::time::sleep;

use super::world::{World, ms};

impl World {
    /// Leaves every node running, and the founders with whole lists.
    pub(super) async fn begin_with_partial_lists(self: &Rc<Self>) {
        let founders = self.voters();
        self.record("foundings from bootstrap servers", &founders);
        if founders.len() > 1 {
            self.hold_up_the_founding(&founders).await;
        }
        for node in self.nodes() {
            if founders.contains(&node) {
                self.start(node);
            } else {
                self.record("joins through one bootstrap server", node);
                self.start_listing(node, [*self.pick(&founders).unwrap()].into());
            }
            self.pause(0..200).await;
        }
    }

    /// One founder's list lacks another founder, so nothing may be founded until that is corrected.
    async fn hold_up_the_founding(self: &Rc<Self>, founders: &[BrokerId]) {
        let [node, omitted] = [(); 2].map(|()| *self.pick(founders).unwrap());
        self.record("foundings held up by a partial list", (node, omitted));
        self.start_listing(node, founders.iter().copied().filter(|&id| id != omitted).collect());
        founders.iter().for_each(|&founder| self.start(founder));
        sleep(self.limit(ms(1000), 20)).await;
        for &founder in founders {
            let founding = self.disk(founder).member_info.lock().unwrap().founding;
            assert_eq!(founding, None, "node {founder} is in a cluster, though the lists differ");
        }
        self.kill(node);
    }

    /// Starts a node with other bootstrap servers than its next start will have.
    fn start_listing(self: &Rc<Self>, node: BrokerId, servers: BTreeSet<BrokerId>) {
        let whole = self.machines[&node].listed.replace(servers);
        self.start(node);
        self.machines[&node].listed.replace(whole);
    }
}
