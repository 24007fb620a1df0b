//! Where approvals are kept: in a cluster, or in the state folder of a sidecar outside one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use callward_engine::approval::{Answer, Entry, Voter};
use callward_sidecar::approvals::Folder;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::watch;

use super::cluster;
use crate::connection::{Cluster, Connection};
use crate::exit::Refused;

const FOLDER_POLL: Duration = Duration::from_millis(200);
const RECONNECT: Duration = Duration::from_secs(2);

#[derive(clap::Args, Default, PartialEq)]
pub struct Source {
    #[command(flatten)]
    connection: Connection,
    /// Use the state folder of a sidecar outside a cluster, as the operating-system user
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(Clone)]
pub enum Backend {
    Cluster(Cluster),
    Folder { folder: Folder, state_dir: PathBuf },
}

/// The approval that a person means.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub namespace: String,
    pub name: String,
    /// Tells it from a later one that got its name after it was cleaned up.
    pub asked_at: Option<Timestamp>,
}

/// Every approval, oldest first, or why they cannot be read right now.
pub type Snapshot = Result<Arc<[Entry]>, String>;

impl Source {
    pub async fn open(self) -> anyhow::Result<Backend> {
        let Some(state_dir) = self.state_dir else {
            return self.connection.open().await.map(Backend::Cluster);
        };
        let is_alone = self.connection == Connection::default();
        ensure!(is_alone, "--state-dir needs no cluster, so leave out -n, -A and --context");
        Backend::folder(&state_dir)
    }
}

impl Target {
    pub(super) fn missing(&self, place: &str) -> anyhow::Error {
        Refused(format!("there is no approval {} in {place}", self.name)).into()
    }

    pub(super) fn confirm(&self, entry: Entry) -> anyhow::Result<Entry> {
        ensure!(
            self.asked_at.is_none_or(|time| time == entry.spec.asked_at),
            Refused(format!("{} is now another request than the one you saw", self.name))
        );
        Ok(entry)
    }
}

impl Backend {
    pub fn folder(state_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self::Folder { folder: Folder::open(state_dir)?, state_dir: state_dir.into() })
    }

    /// Completes "approvals in …".
    pub fn place(&self) -> String {
        match self {
            Self::Cluster(cluster) => cluster.place().into(),
            Self::Folder { state_dir, .. } => state_dir.display().to_string(),
        }
    }

    pub fn spans_namespaces(&self) -> bool {
        matches!(self, Self::Cluster(Cluster { namespace: None, .. }))
    }

    pub fn target(&self, name: String, asked_at: Option<Timestamp>) -> anyhow::Result<Target> {
        let namespace = match self {
            Self::Cluster(cluster) => cluster.namespace.clone(),
            Self::Folder { .. } => Some(String::new()),
        };
        let namespace = namespace.context("a name needs its namespace, so use -n and not -A")?;
        Ok(Target { namespace, name, asked_at })
    }

    /// The name that a vote is recorded under.
    pub async fn user(&self) -> anyhow::Result<String> {
        match self {
            Self::Cluster(cluster) => cluster::user(cluster).await,
            Self::Folder { .. } => Ok(local_user().username),
        }
    }

    /// Oldest first.
    pub async fn list(&self) -> anyhow::Result<Vec<Entry>> {
        match self {
            Self::Cluster(cluster) => cluster::list(cluster).await,
            Self::Folder { folder, .. } => {
                folder.list().with_context(|| format!("cannot read approvals in {}", self.place()))
            }
        }
    }

    pub async fn find(&self, target: &Target) -> anyhow::Result<Entry> {
        target.confirm(match self {
            Self::Cluster(cluster) => cluster::get(cluster, target).await?.entry()?,
            Self::Folder { .. } => (self.list().await?.into_iter())
                .find(|entry| entry.name == target.name)
                .ok_or_else(|| target.missing(&self.place()))?,
        })
    }

    /// Gives the approval with the new vote in it.
    pub async fn answer(&self, target: &Target, answer: Answer) -> anyhow::Result<Entry> {
        match self {
            Self::Cluster(cluster) => cluster::answer(cluster, target, answer).await,
            Self::Folder { folder, .. } => {
                // One that can take this vote is far from clean-up, so its name still means it.
                let (mut trial, voter) = (self.find(target).await?, local_user());
                trial.vote(&voter, answer.clone(), Timestamp::now()).map_err(Refused)?;
                folder.vote(&target.name, &voter, answer)
            }
        }
    }

    /// Fails if the first look does. Later failures are published, and retried.
    pub async fn follow(&self) -> anyhow::Result<watch::Receiver<Snapshot>> {
        let (sender, receiver) = watch::channel(Ok(self.list().await?.into()));
        let backend = self.clone();
        tokio::spawn(async move {
            let publish = |entries: anyhow::Result<Vec<Entry>>| {
                sender.send(entries.map(Arc::from).map_err(|error| format!("{error:#}"))).ok();
            };
            while !sender.is_closed() {
                let (outcome, pause) = match &backend {
                    Self::Cluster(cluster) => {
                        (Err(cluster::watch(cluster, |all| publish(Ok(all))).await), RECONNECT)
                    }
                    Self::Folder { .. } => (backend.list().await, FOLDER_POLL),
                };
                publish(outcome);
                tokio::time::sleep(pause).await;
            }
        });
        Ok(receiver)
    }
}

fn local_user() -> Voter {
    let username = uzers::get_current_username()
        .map_or_else(|| uzers::get_current_uid().to_string(), |name| name.display().to_string());
    let mut groups = uzers::group_access_list().unwrap_or_default();
    groups.extend(uzers::get_group_by_gid(uzers::get_current_gid()));
    let groups = groups.iter().map(|group| group.name().display().to_string()).collect();
    Voter { username, groups }
}
