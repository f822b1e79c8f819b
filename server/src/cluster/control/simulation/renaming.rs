//! Voters that all come back under new advertised names, while their bootstrap servers still work.

use std::rc::Rc;

use super::world::{World, ms};

impl World {
    pub(super) async fn play_renamings(self: &Rc<Self>) {
        self.change_delays();
        self.nodes().into_iter().for_each(|node| self.site.rename(node));
        self.heal();
        self.settle().await;
        for _ in 0..2 {
            // A node without a vote may run on, restart as it was, or get a new name too.
            for node in self.nodes() {
                let fate = if self.voters().contains(&node) { 2 } else { self.draw(0..3) };
                if fate > 0 {
                    self.kill(node);
                }
                if fate > 1 {
                    self.record("new advertised names", node);
                    self.site.rename(node);
                }
            }
            self.heal();
            self.settle().await;
            let has_new_names = async || {
                self.status().await.is_some_and(|status| {
                    status.members.iter().all(|one| one.address == self.site.advertised(one.node))
                })
            };
            let limit = self.limit(ms(20_000), 150);
            self.expect("every member is reached by its new name", limit, has_new_names).await;
        }
    }
}
