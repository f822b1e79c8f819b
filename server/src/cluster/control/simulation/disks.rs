//! Incidents in which one node's disk is lost, or is put back from an older copy.

use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use stave_protocol::BrokerId;
use tokio::time::sleep;
use uuid::Uuid;

use super::host::Disk;
use super::world::{World, ms};
use crate::data_dir::MemberInfo;

impl World {
    /// The node's disk, which is a new and empty one if it had none.
    pub(super) fn disk(&self, node: BrokerId) -> Arc<Disk> {
        let empty = || self.new_disk(MemberInfo::new(self.site.random_id()));
        self.machines[&node].disk.borrow_mut().get_or_insert_with(empty).clone()
    }

    pub(super) fn member(&self, node: BrokerId) -> Uuid {
        self.disk(node).member_info.lock().unwrap().member
    }

    fn new_disk(&self, member_info: MemberInfo) -> Arc<Disk> {
        let path = self.root.path().join(self.site.random_id().to_string());
        fs::create_dir(&path).unwrap();
        Arc::new(Disk { path, member_info: member_info.into() })
    }

    /// A snapshot of the node's disk as it is at this instant.
    pub(super) fn back_up(&self, node: BrokerId) -> Arc<Disk> {
        self.copy(&self.disk(node))
    }

    pub(super) fn copy(&self, disk: &Disk) -> Arc<Disk> {
        let backup = self.new_disk(*disk.member_info.lock().unwrap());
        copy_contents(&disk.path, &backup.path);
        backup
    }

    /// Stops the node, and returns the disk that it had.
    pub(super) fn replace_disk(
        &self,
        node: BrokerId,
        disk: Option<Arc<Disk>>,
    ) -> Option<Arc<Disk>> {
        self.kill(node);
        self.machines[&node].disk.replace(disk)
    }

    pub(super) async fn wipe_a_disk(self: &Rc<Self>) {
        let node = self.pick(self.nodes()).unwrap();
        self.record("wiped disks", node);
        self.replace_disk(node, None);
        self.start(node);
        self.random_faults().await;
    }

    /// The other nodes run on.
    pub(super) async fn restore_a_disk(self: &Rc<Self>) {
        let node = self.pick(self.nodes()).unwrap();
        let (backup, member) = (self.back_up(node), self.member(node));
        if self.one_in(2) {
            self.random_faults().await;
        }
        self.settle().await;
        self.record("restored disks", node);
        self.replace_disk(node, Some(backup));
        self.pause(0..1000).await;
        self.start(node);
        self.settle().await;
        if self.member(node) != member {
            self.record("returns as a new member", node);
        }
    }

    /// Changes commit on a bare majority, and all power fails. One of that majority comes back from
    /// an older copy, so that it and those that were cut off are a majority that lacks the changes.
    pub(super) async fn restore_a_disk_in_an_outage(self: &Rc<Self>) {
        let controller = self.await_controller().await;
        let mut voters = self.voters();
        self.site.rng.lock().unwrap().shuffle(&mut voters);
        voters.sort_by_key(|&node| node != controller);
        let (majority, cut_off) = voters.split_at(voters.len() / 2 + 1);
        let node = *self.pick(majority).unwrap();
        let backup = self.back_up(node);
        self.partition(cut_off);
        let limit = self.limit(ms(1000), 10);
        self.create_topic(controller, limit).await;
        self.take_producer_id(controller).await;

        self.record("restored disks after an outage", node);
        self.nodes().into_iter().for_each(|node| self.cut_power(node));
        self.replace_disk(node, Some(backup));
        self.site.network.faults.send_modify(|faults| faults.cuts.clear());
        cut_off.iter().chain([&node]).for_each(|&node| self.start(node));
        sleep(ms(self.draw(0..1500))).await;
    }
}

fn copy_contents(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir(&target).unwrap();
            copy_contents(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}
