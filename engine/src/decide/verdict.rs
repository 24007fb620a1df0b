//! A decision, with what led to it.

use std::sync::Arc;

use crate::compile::{Clause, Compiled};
use crate::fault::Fault;
use crate::labels::{Decision, Posture};
use crate::posture::Floor;
use crate::score::Factors;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub cause: Cause,
    /// The policy that decided. Absent for a fault.
    pub policy: Option<Arc<Compiled>>,
    pub factors: Option<Factors>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Band(Posture),
    Floor(Posture, Floor),
    Exception(Arc<Clause>),
    Rule(Arc<Clause>),
    /// The answer of a policy's Rego module.
    Rego(Arc<Clause>),
    /// A rule whose condition failed, and why.
    FailedRule(Arc<Clause>, String),
    Fault(Fault),
}

/// A rule or exception whose `match` covered the call, a precondition, or a Rego module.
#[derive(Clone, Debug)]
pub struct Check {
    pub policy: Arc<Compiled>,
    pub clause: Arc<Clause>,
    pub result: CheckResult,
    /// The decision on a precondition's read.
    pub read: Option<uuid::Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Applied,
    NotMet,
    Expired,
    /// A precondition's test holds.
    Met,
    /// A dry run cannot tell.
    NotChecked,
    Failed(String),
}

impl Verdict {
    pub fn fault(fault: Fault) -> Self {
        Self {
            decision: Decision::Deny,
            cause: Cause::Fault(fault),
            policy: None,
            factors: None,
            checks: Vec::new(),
        }
    }

    /// In how many seconds the call could pass, if that is known.
    pub fn retry_after(&self) -> Option<u32> {
        if let Cause::Fault(fault) = &self.cause { fault.retry_after } else { None }
    }

    /// Among equal decisions, the cause that tells the agent most wins.
    pub(super) fn rank(&self) -> (Decision, u8) {
        let help = match self.cause {
            Cause::Band(_) => 0,
            Cause::FailedRule(..) | Cause::Fault(_) => 1,
            Cause::Floor(..) => 2,
            Cause::Exception(_) => 3,
            Cause::Rule(_) | Cause::Rego(_) => 4,
        };
        (self.decision, help)
    }
}
