//! One approval's life: asked for, answered, and then spent or expired.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Escalation, Redemption, Ticket};
use crate::audit::Digest;
use crate::fault::{Fault, Reason};
use crate::labels::vocabulary;

/// How many of the binding's first digits an approval's name has.
pub const BINDING_IN_NAME: usize = 10;
const LONGEST_REASON: usize = 500;
/// A workload may have this many finished approvals awaiting clean-up for each pending one allowed.
const FINISHED_PER_PENDING: usize = 5;

vocabulary!(Phase {
    Pending = "Pending",
    Approved = "Approved",
    Rejected = "Rejected",
    Spent = "Spent",
    Expired = "Expired",
});

vocabulary!(Choice {
    Approve = "approve",
    Reject = "reject",
});

/// A call that waits for a person. Only answer can be changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// Who asked.
    pub agent: Caller,
    /// What it asked to do.
    pub call: Escalation,
    /// A digest of the workload, the call and its contract.
    pub binding: String,
    /// When it was asked for.
    #[schemars(with = "String")]
    pub asked_at: Timestamp,
    /// After this it can be neither answered nor used.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    /// Set this to approve or reject. It is turned into a vote under your authenticated name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// The answers so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub votes: Vec<Vote>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    /// Such as Deployment/support-agent. Any of its pods can use the approval.
    pub workload: String,
    /// The pod that asked first.
    pub pod: String,
    /// The pod's service account.
    pub service_account: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    /// approve or reject.
    pub decision: Choice,
    /// Why. The agent is told the reason for a rejection.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    /// Who answered, as the API server authenticated them.
    pub user: String,
    /// When.
    #[schemars(with = "String")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub answer: Answer,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Voter {
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    /// When the call was let through.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The id of the call's audit record.
    pub decision: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// Empty outside a cluster.
    pub namespace: String,
    pub spec: Approval,
    pub spent: Option<Spent>,
}

pub enum Placement<'a> {
    /// The same call has been asked about already, and that answer will count.
    Join(&'a Entry),
    Create(Box<Entry>),
}

impl Escalation {
    /// `workload` is anything that tells the asker apart from every other.
    pub fn binding(&self, workload: &impl Serialize) -> String {
        Digest::of_json(&(workload, &self.digest, &self.contract)).to_string()
    }
}

/// Finds the approval for a call among a workload's own, or makes the next. Everyone who sees the
/// same entries picks the same name, so that creating it is what settles a race.
pub fn place<'a>(
    own: impl Iterator<Item = &'a Entry> + Clone,
    (agent, call, binding): (Caller, Escalation, String),
    most_pending: usize,
    now: Timestamp,
) -> Result<Placement<'a>, Fault> {
    let same = own.clone().filter(|entry| entry.spec.binding == binding);
    if let Some(open) = same.clone().find(|entry| entry.is_open(now)) {
        return Ok(Placement::Join(open));
    }
    let pending = own.clone().filter(|entry| entry.phase(now) == Phase::Pending).count();
    if pending >= most_pending || own.count() >= most_pending * (1 + FINISHED_PER_PENDING) {
        return Err(Fault::too_many_approvals());
    }
    let number = same
        .filter_map(|entry| entry.name.rsplit('-').next()?.parse::<u32>().ok())
        .max()
        .unwrap_or(0)
        + 1;
    let words = call
        .tool
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let tool: String = words.flat_map(|word| word.chars().chain(['-'])).take(32).collect();
    let name = format!(
        "{}-{binding:.BINDING_IN_NAME$}-{number}",
        tool.to_ascii_lowercase().trim_end_matches('-')
    );
    let expires_at = now + SignedDuration::from_secs(call.terms.lifetime_seconds.into());
    let spec = Approval {
        agent,
        call,
        binding,
        asked_at: now,
        expires_at,
        answer: None,
        votes: Vec::new(),
    };
    let name = name.trim_start_matches('-').to_owned();
    Ok(Placement::Create(Box::new(Entry { name, namespace: String::new(), spec, spent: None })))
}

impl Fault {
    pub fn too_many_approvals() -> Self {
        Self::new(
            Reason::TooManyApprovals,
            "Too many calls are waiting for approval, so stop asking until a person has caught up.",
        )
    }

    pub fn approval_unavailable() -> Self {
        Self::new(
            Reason::ApprovalUnavailable,
            "This call needs a person's approval, and nobody can be asked right now, so try again later.",
        )
    }
}

impl Entry {
    pub fn phase(&self, now: Timestamp) -> Phase {
        if self.spent.is_some() {
            Phase::Spent
        } else if self.rejection().is_some() {
            Phase::Rejected
        } else if now >= self.spec.expires_at {
            Phase::Expired
        } else if self.approvers().count() >= self.spec.call.terms.quorum.max(1).into() {
            Phase::Approved
        } else {
            Phase::Pending
        }
    }

    /// Whether the same call gets this answer. A rejection stands until it expires.
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.spent.is_none() && now < self.spec.expires_at
    }

    /// When it was spent, or when it expires.
    pub fn ends_at(&self) -> Timestamp {
        self.spent.as_ref().map_or(self.spec.expires_at, |spent| spent.time)
    }

    fn approvers(&self) -> impl Iterator<Item = &Vote> {
        self.spec.votes.iter().filter(|vote| vote.answer.decision == Choice::Approve)
    }

    fn rejection(&self) -> Option<&Vote> {
        self.spec.votes.iter().find(|vote| vote.answer.decision == Choice::Reject)
    }

    /// Adds a vote, or says why it cannot count. An unspent approval can still be rejected.
    pub fn vote(&mut self, voter: &Voter, answer: Answer, now: Timestamp) -> Result<(), String> {
        let (phase, user) = (self.phase(now), &voter.username);
        let is_member =
            |groups: &&Vec<String>| groups.iter().any(|group| voter.groups.contains(group));
        if let Some(groups) = self.spec.call.terms.groups.iter().find(|groups| !is_member(groups)) {
            return Err(format!(
                "{user} is not in any of the approver groups {}",
                groups.join(", ")
            ));
        }
        if phase != Phase::Pending && (phase, answer.decision) != (Phase::Approved, Choice::Reject)
        {
            return Err(format!("{} is already {}", self.name, phase.as_str().to_lowercase()));
        }
        if answer.decision == Choice::Approve && self.approvers().any(|vote| vote.user == *user) {
            return Err(format!("{user} has approved already, and this needs another person"));
        }
        if answer.reason.chars().count() > LONGEST_REASON {
            return Err(format!("the reason is longer than {LONGEST_REASON} characters"));
        }
        self.spec.votes.push(Vote { user: user.clone(), time: now, answer });
        Ok(())
    }

    /// Marks it spent, if it is approved and for this very call, and tells how it stands for that
    /// call. The caller must store a change atomically before it passes the ticket on.
    pub fn spend(&mut self, binding: &str, redemption: &Redemption, now: Timestamp) -> Ticket {
        if self.spec.binding != binding {
            return redemption.void();
        }
        if self.phase(now) == Phase::Approved {
            self.spent = Some(Spent { time: now, decision: redemption.decision.clone() });
        }
        self.ticket(now)
    }

    pub fn ticket(&self, now: Timestamp) -> Ticket {
        let deciders: Vec<_> =
            self.rejection().map_or_else(|| self.approvers().collect(), |vote| vec![vote]);
        let reasons: Vec<_> = deciders
            .iter()
            .map(|vote| vote.answer.reason.as_str())
            .filter(|reason| !reason.is_empty())
            .collect();
        Ticket {
            name: self.name.clone(),
            phase: self.phase(now),
            approvers: deciders.iter().map(|vote| vote.user.clone()).collect(),
            reason: reasons.join("; "),
            spent_by: self.spent.as_ref().map(|spent| spent.decision.clone()),
            is_new: false,
        }
    }

    /// Writes an `approval` line's fields, for [`crate::audit::Chain::append`].
    pub fn write_record(&self, now: Timestamp, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let Approval { agent, call, votes, .. } = &self.spec;
        let line = serde_json::json!({
            "type": "approval",
            "format": crate::audit::FORMAT,
            "time": format!("{now:.6}"),
            "name": self.name,
            "state": self.phase(now).as_str().to_lowercase(),
            "agent": {"namespace": self.namespace, "pod": agent.pod, "service_account": agent.service_account, "workload": agent.workload},
            "server": call.server,
            "tool": call.tool,
            "digest": call.digest,
            "votes": votes,
            "spent_by": self.spent.as_ref().map(|spent| &spent.decision),
        });
        crate::audit::write_open(&line, out)
    }
}
