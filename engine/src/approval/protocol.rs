//! What a sidecar and the keeper of approvals tell each other, and how that ends for one call.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Escalation, Phase};
use crate::Decided;
use crate::decide::Cause;
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, vocabulary};
use schemars::JsonSchema;

/// POST an [`Escalation`] to ask, PUT a [`Redemption`] to spend, and GET to wait for a new [`Board`].
pub const PATH: &str = "/v1/approvals";

/// How an approval stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub name: String,
    pub phase: Phase,
    /// Those who approved, or the one who rejected.
    pub approvers: Vec<String>,
    pub reason: String,
    pub spent_by: Option<String>,
    /// This request made it.
    pub is_new: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redemption {
    pub name: String,
    /// The call as it was judged just now.
    pub call: Escalation,
    /// Its decision's id. Sending the same one again is safe, and gives the same answer.
    pub decision: String,
}

impl Redemption {
    /// The answer where the approval is gone, or is for something else.
    pub fn void(&self) -> Ticket {
        let (approvers, reason) = Default::default();
        Ticket {
            name: self.name.clone(),
            phase: Phase::Expired,
            approvers,
            reason,
            spent_by: None,
            is_new: false,
        }
    }
}

/// The names and phases of a workload's approvals that are no longer pending. It only says when to ask.
pub type Board = std::collections::BTreeMap<String, Phase>;

vocabulary!(
    /// What an approval meant for one call.
    State {
        Pending = "pending",
        Approved = "approved",
        Rejected = "rejected",
        Expired = "expired",
        Used = "used",
        Abandoned = "abandoned",
        Unused = "unused",
    }
);

/// The `approval` field of a decision's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Settlement {
    pub name: String,
    pub state: State,
    pub approvers: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Decided {
    /// Notes what the approval says of this call. Only an approval spent by this decision lets it run.
    pub fn settle(&mut self, ticket: &Ticket) {
        let state = match ticket.phase {
            _ if self.verdict.decision != Decision::Escalate => State::Unused,
            Phase::Pending | Phase::Approved => State::Pending,
            Phase::Spent if ticket.spent_by == Some(self.id.to_string()) => State::Approved,
            Phase::Spent => State::Used,
            Phase::Rejected => State::Rejected,
            Phase::Expired => State::Expired,
        };
        let because = Some(&ticket.reason)
            .filter(|reason| !reason.is_empty())
            .map(|reason| format!(" Their reason: {reason}"));
        match state {
            State::Rejected => self.deny(Fault::new(
                Reason::ApprovalRejected,
                format!("A person rejected this call, so do not retry it.{}", because.unwrap_or_default()),
            )),
            State::Used => self.deny(Fault::new(
                Reason::ApprovalUsed,
                "An identical call has just used the approval and run, so check its result instead of retrying.",
            )),
            _ => {}
        }
        let Ticket { name, approvers, reason, .. } = ticket.clone();
        self.approval = Some(Settlement { name, state, approvers, reason });
    }

    /// Keeps the score and the checks, which still explain why a person was asked.
    pub fn deny(&mut self, fault: Fault) {
        (self.verdict.decision, self.verdict.cause) = (Decision::Deny, Cause::Fault(fault));
    }

    /// Whether the call may reach its server.
    pub fn passes(&self) -> bool {
        let is_approved =
            self.approval.as_ref().is_some_and(|approval| approval.state == State::Approved);
        self.verdict.decision.passes() || is_approved && self.verdict.decision == Decision::Escalate
    }

    /// For the agent of a call that did not run.
    pub fn detail(&self) -> Cow<'_, str> {
        let advice = match self.approval.as_ref().map(|approval| approval.state) {
            _ if self.verdict.decision != Decision::Escalate => return self.verdict.detail(),
            Some(State::Expired) => {
                "Nobody answered in time, and sending exactly the same call again asks anew."
            }
            Some(_) => {
                "A person has been asked, so send exactly the same call again later, and it runs once it is approved."
            }
            None => "To have a person asked, send it on its own and not in a batch.",
        };
        format!("{} {advice}", self.verdict.detail()).into()
    }
}
