//! The person who answers, through the sidecar's state folder. Approvals are numbered oldest first.

use std::path::PathBuf;

use callward_engine::approval::{Answer, Choice, Entry, Voter};
use callward_sidecar::approvals::Folder;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Options, Rig, Wire, wait_for};

impl Rig {
    /// It holds a call for longer than any test waits.
    pub fn holding(limits: &'static str) -> Self {
        let options = Options { limits, ..Options::default() };
        Self::with(options, |spec| spec["approval"] = json!({"hold": "10m"}))
    }

    fn folder(&self) -> Folder {
        Folder::open(&self.sidecar.path("state")).unwrap()
    }

    pub fn approvals(&self) -> Vec<Entry> {
        self.folder().list().unwrap()
    }

    #[track_caller]
    pub fn await_approval(&self, index: usize) -> Entry {
        wait_for("an approval", || self.approvals().into_iter().nth(index))
    }

    pub fn approval_file(&self, index: usize) -> PathBuf {
        self.sidecar.path(&format!("state/approvals/{}.json", self.await_approval(index).name))
    }

    #[track_caller]
    pub fn await_held(&self, count: u64) {
        wait_for("held calls", || {
            self.sidecar.metric("callward_held_calls").filter(|it| *it == count)
        });
    }

    /// Sends a call that makes a new approval, and returns once it has.
    #[track_caller]
    pub fn hold(&self, request: &[u8]) -> Wire {
        let (before, agent) = (self.approvals().len(), self.send(request));
        self.await_approval(before);
        agent
    }

    pub fn approve(&self, index: usize) {
        self.vote(index, Choice::Approve, "");
    }

    pub fn vote(&self, index: usize, decision: Choice, reason: &str) {
        let voter = Voter { username: "approver-1".into(), groups: Vec::new() };
        let answer = Answer { decision, reason: reason.into() };
        self.folder().vote(&self.await_approval(index).name, &voter, answer).unwrap();
    }

    pub fn expire(&self, index: usize, hours_ago: i64) {
        let mut entry = self.await_approval(index);
        entry.spec.expires_at = Timestamp::now() - SignedDuration::from_hours(hours_ago);
        std::fs::write(self.approval_file(index), json!(entry).to_string()).unwrap();
    }

    #[track_caller]
    pub fn assert_nothing_spent(&self) {
        self.await_held(0);
        assert!(self.approvals().iter().all(|entry| entry.spent.is_none()));
        self.server.assert_untouched();
    }
}
