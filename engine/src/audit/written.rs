//! A line as it is read back: the fields that it is filed, found and verified by.

use jiff::Timestamp;
use serde::Deserialize;

use crate::labels::{Decision, Environment, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Decision,
    Outcome,
    Approval,
    /// From a newer version. It is kept, or the chain would have a gap.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Record {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub time: Timestamp,
    id: Option<String>,
    name: Option<String>,
    pub mode: Option<Mode>,
    pub decision: Option<Decision>,
    pub environment: Option<Environment>,
    pub reason: Option<String>,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub score: Option<i64>,
    pub policy: Option<String>,
    pub state: Option<String>,
    pub agent: Option<Agent>,
    approval: Option<Approval>,
    #[serde(default)]
    pub claimed: Claimed,
    user: Option<User>,
    #[serde(default)]
    pub abridged: Vec<String>,
    pub seq: i64,
    pub prev: String,
    pub hash: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub namespace: String,
    pub pod: String,
    pub workload: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Claimed {
    pub session: Option<String>,
    user: Option<String>,
    pub trace: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Approval {
    name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct User {
    subject: String,
}

impl Record {
    /// What ties lines together: a decision's id, or an approval's name.
    pub fn key(&self) -> &str {
        self.id.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    /// The name of the approval that a decision waited for.
    pub fn approval(&self) -> Option<&str> {
        self.approval.as_ref().map(|approval| approval.name.as_str())
    }

    /// The verified user, or else the claimed one.
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.subject.as_str()).or(self.claimed.user.as_deref())
    }
}
