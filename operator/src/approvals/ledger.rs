//! The ToolApprovals that this replica knows of, from its watch and from its own writes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use callward_crds::{ApprovalStatus, ToolApproval};
use callward_engine::approval::{Board, Entry, Phase};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::world::Key;

/// All approvals in a namespace and in the cluster, finished ones too, as multiples of what one
/// workload may have pending. With about 22 KiB of text each at most, they bound what agents can put in etcd.
const NAMESPACE_SHARE: usize = 20;
const CLUSTER_SHARE: usize = 100;
/// Far more than are deleted while one reply is on its way.
const MOST_GONE: usize = 1024;

pub struct Stored {
    pub entry: Entry,
    pub status: ApprovalStatus,
    pub uid: String,
    pub version: String,
}

#[derive(Default)]
pub struct Ledger {
    all: RwLock<BTreeMap<Key, Arc<Stored>>>,
    /// The uids that were removed last. Its lock is taken first, and held for a whole change.
    gone: Mutex<VecDeque<String>>,
    changes: watch::Sender<()>,
    pub(super) asking: tokio::sync::Mutex<()>,
}

impl Stored {
    /// One that does not parse approves nothing.
    pub fn of(approval: ToolApproval) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            entry: approval.entry().ok()?,
            status: approval.status.unwrap_or_default(),
            uid: approval.metadata.uid?,
            version: approval.metadata.resource_version?,
        }))
    }

    /// Versions of one resource rise, and a longer number is a greater one.
    fn is_newer_than(&self, other: &Self) -> bool {
        (self.version.len(), &self.version) > (other.version.len(), &other.version)
    }
}

impl Ledger {
    /// For the watch, whose word is final.
    pub fn set(&self, key: &Key, approval: Option<ToolApproval>) {
        let mut gone = self.gone.lock();
        match approval.and_then(Stored::of) {
            Some(stored) => {
                // The late deletion of a namesake may have removed this one.
                gone.retain(|uid| *uid != stored.uid);
                self.insert(key, stored);
            }
            None => self.remove(key, &mut gone),
        }
    }

    /// For a reply, which can come after the watch has told of the approval's deletion.
    pub fn learn(&self, approval: ToolApproval) {
        let (key, gone) = (Key::of(&approval.metadata), self.gone.lock());
        if let Some(stored) = Stored::of(approval).filter(|stored| !gone.contains(&stored.uid)) {
            self.insert(&key, stored);
        }
    }

    /// For one that the API server no longer has. Another may have its name by now.
    pub fn forget(&self, Stored { entry, uid, .. }: &Stored) {
        let key = Key { namespace: entry.namespace.clone(), name: entry.name.clone() };
        let mut gone = self.gone.lock();
        if self.get(&key).is_some_and(|known| known.uid == *uid) {
            self.remove(&key, &mut gone);
        }
    }

    fn insert(&self, key: &Key, stored: Arc<Stored>) {
        let mut all = self.all.write();
        if !all.get(key).is_some_and(|known| known.is_newer_than(&stored)) {
            all.insert(key.clone(), stored);
            self.changes.send_replace(());
        }
    }

    fn remove(&self, key: &Key, gone: &mut VecDeque<String>) {
        if let Some(stored) = self.all.write().remove(key) {
            gone.push_front(stored.uid.clone());
            gone.truncate(MOST_GONE);
            self.changes.send_replace(());
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Stored>> {
        self.all.read().get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stored>> {
        self.all.read().values().cloned().collect()
    }

    fn of_namespace(&self, namespace: &str) -> Vec<Arc<Stored>> {
        let (all, first) =
            (self.all.read(), Key { namespace: namespace.into(), name: String::new() });
        all.range(first..)
            .take_while(|(key, _)| key.namespace == namespace)
            .map(|(_, stored)| stored.clone())
            .collect()
    }

    pub fn of_workload(&self, namespace: &str, workload: &str) -> Vec<Arc<Stored>> {
        let mut all = self.of_namespace(namespace);
        all.retain(|stored| stored.entry.spec.agent.workload == workload);
        all
    }

    /// An agent that can make pods has as many workloads as it likes.
    pub fn has_room(&self, namespace: &str, most_pending: usize) -> bool {
        self.of_namespace(namespace).len() < NAMESPACE_SHARE * most_pending
            && self.all.read().len() < CLUSTER_SHARE * most_pending
    }

    pub fn board(&self, namespace: &str, workload: &str, now: Timestamp) -> Board {
        let phases = self
            .of_workload(namespace, workload)
            .into_iter()
            .map(|stored| (stored.entry.name.clone(), stored.entry.phase(now)));
        phases.filter(|(_, phase)| *phase != Phase::Pending).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn approval(uid: &str, version: &str) -> ToolApproval {
        let call = json!({
            "server": "shop", "tool": "refund", "request": "", "arguments": "", "cut": false,
            "explanation": "", "score": 0, "factors": [], "environment": "production",
            "policy": "", "policyVersion": "", "digest": "", "contract": "",
            "terms": {"groups": [], "quorum": 1, "lifetimeSeconds": 60},
        });
        let time = Timestamp::UNIX_EPOCH;
        let approval = json!({
            "apiVersion": "callward.dev/v1alpha1", "kind": "ToolApproval",
            "metadata": {"namespace": "shop", "name": "a-1", "uid": uid, "resourceVersion": version},
            "spec": {
                "agent": {"workload": "", "pod": "", "serviceAccount": ""},
                "call": call, "binding": "", "askedAt": time, "expiresAt": time,
            },
        });
        serde_json::from_value(approval).unwrap()
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_approval() {
        let (ledger, key) = (Ledger::default(), Key::of(&approval("", "").metadata));
        ledger.set(&key, Some(approval("first", "1")));
        ledger.set(&key, None);
        ledger.learn(approval("first", "2"));
        assert!(ledger.get(&key).is_none());

        ledger.learn(approval("second", "4"));
        ledger.forget(&ledger.get(&key).unwrap());
        ledger.learn(approval("second", "5"));
        assert!(ledger.get(&key).is_none());
    }

    #[test]
    fn the_late_deletion_of_a_namesake_does_not_bar_an_approval() {
        let (ledger, key) = (Ledger::default(), Key::of(&approval("", "").metadata));
        ledger.learn(approval("second", "3"));
        ledger.set(&key, None);
        ledger.set(&key, Some(approval("second", "3")));
        ledger.learn(approval("second", "4"));
        assert_eq!(ledger.get(&key).unwrap().version, "4");
    }
}
