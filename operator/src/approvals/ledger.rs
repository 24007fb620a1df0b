//! The ToolApprovals that this replica knows of, from its watch and from its own writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use callward_crds::{ApprovalStatus, ToolApproval};
use callward_engine::approval::{Board, Entry, Phase};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::world::Key;

/// All approvals in a namespace and in the cluster, finished ones too, as multiples of what one
/// workload may have pending. With about 22 KiB of text each at most, they bound what agents can put in etcd.
const NAMESPACE_SHARE: usize = 20;
const CLUSTER_SHARE: usize = 100;

pub struct Stored {
    pub entry: Entry,
    pub status: ApprovalStatus,
    pub uid: String,
    pub version: String,
}

#[derive(Default)]
pub struct Ledger {
    all: RwLock<BTreeMap<Key, Arc<Stored>>>,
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
    pub fn set(&self, key: &Key, approval: Option<ToolApproval>) {
        let mut all = self.all.write();
        match approval.and_then(Stored::of) {
            Some(stored) if all.get(key).is_some_and(|known| known.is_newer_than(&stored)) => {
                return;
            }
            Some(stored) => all.insert(key.clone(), stored),
            None => all.remove(key),
        };
        self.changes.send_replace(());
    }

    pub fn learn(&self, approval: ToolApproval) {
        self.set(&Key::of(&approval.metadata), Some(approval));
    }

    /// For one that the API server no longer has. Another may have its name by now.
    pub fn forget(&self, Stored { entry, uid, .. }: &Stored) {
        let key = Key { namespace: entry.namespace.clone(), name: entry.name.clone() };
        let mut all = self.all.write();
        if all.get(&key).is_some_and(|known| known.uid == *uid) {
            all.remove(&key);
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
