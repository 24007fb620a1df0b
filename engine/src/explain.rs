//! Stage 4: a verdict in words. People get the scores and names; the agent gets a way forward.

use std::borrow::Cow;
use std::fmt::{self, Display};

use crate::decide::{Cause, Verdict};
use crate::fault::{Reason, UNCHECKABLE};
use crate::labels::Decision;
use crate::posture::Floor;

impl Floor {
    fn reason(self) -> Reason {
        match self {
            Self::Sensitive => Reason::SensitiveData,
            Self::Change => Reason::ChangesState,
            Self::Irreversible => Reason::Irreversible,
            Self::Delete => Reason::Deletes,
            Self::Grant => Reason::GrantsAccess,
        }
    }

    fn subject(self) -> &'static str {
        match self {
            Self::Sensitive => "touches sensitive data or systems",
            Self::Change => "changes something",
            Self::Irreversible => "cannot be undone",
            Self::Delete => "deletes something",
            Self::Grant => "grants access",
        }
    }
}

impl Decision {
    fn verb(self) -> &'static str {
        match self {
            Self::Allow => "allows",
            Self::Audit => "audits",
            Self::Escalate => "escalates",
            Self::Deny => "denies",
        }
    }
}

impl Verdict {
    pub fn reason(&self) -> Reason {
        match &self.cause {
            Cause::Band(_) if self.decision == Decision::Allow => Reason::LowRisk,
            Cause::Band(_) => Reason::RiskScore,
            Cause::Floor(_, floor) => floor.reason(),
            Cause::Exception(_) => Reason::Exception,
            Cause::Rule(_) => Reason::Rule,
            Cause::Rego(_) => Reason::Rego,
            Cause::FailedRule(..) => Reason::ConditionError,
            Cause::Fault(fault) => fault.reason,
        }
    }

    /// The rule or exception that decided, if one did.
    pub fn clause(&self) -> Option<&str> {
        match &self.cause {
            Cause::Exception(clause)
            | Cause::Rule(clause)
            | Cause::Rego(clause)
            | Cause::FailedRule(clause, _) => Some(&clause.name),
            Cause::Band(_) | Cause::Floor(..) | Cause::Fault(_) => None,
        }
    }

    /// For people.
    pub fn explanation(&self) -> impl Display {
        fmt::from_fn(|f| {
            let verb = self.decision.verb();
            match (&self.cause, &self.factors) {
                (Cause::Band(posture), Some(factors)) => {
                    write!(
                        f,
                        "The {posture} posture {verb} a call that scores {}.",
                        factors.score()
                    )
                }
                (Cause::Floor(posture, floor), Some(factors)) => {
                    let (subject, environment) = (floor.subject(), factors.environment);
                    write!(
                        f,
                        "In {environment}, the {posture} posture {verb} a call that {subject}."
                    )
                }
                (Cause::Exception(clause) | Cause::Rule(clause) | Cause::Rego(clause), _) => {
                    match clause.name.strip_prefix("rules/") {
                        Some(name) => write!(f, "Rule {name} {verb} this call")?,
                        None if matches!(self.cause, Cause::Rego(_)) => {
                            write!(f, "Rego {verb} this call")?
                        }
                        None => write!(f, "An exception {verb} this call")?,
                    }
                    clause
                        .text
                        .as_ref()
                        .map_or(Ok(()), |text| write!(f, ": {}", text.trim_end_matches('.')))?;
                    f.write_str(".")
                }
                (Cause::FailedRule(clause, why), _) => {
                    let name = clause.name.trim_start_matches("rules/");
                    write!(f, "The condition of rule {name} failed: {}.", why.trim_end_matches('.'))
                }
                (Cause::Fault(fault), _) if let Some(note) = &fault.note => f.write_str(note),
                _ => f.write_str(&self.detail()),
            }
        })
    }

    /// For the agent of a call that did not run. It holds no score, rule text or tool name.
    pub fn detail(&self) -> Cow<'_, str> {
        let what = match &self.cause {
            Cause::Fault(fault) => return Cow::Borrowed(&fault.detail),
            Cause::Rule(clause) | Cause::Rego(clause) if let Some(message) = &clause.text => {
                return Cow::Borrowed(message);
            }
            Cause::FailedRule(..) => return UNCHECKABLE.into(),
            Cause::Floor(_, floor) => floor.subject(),
            Cause::Band(_) => "is risky",
            Cause::Rule(_) | Cause::Rego(_) | Cause::Exception(_) => "is restricted by policy",
        };
        Cow::Owned(if self.decision == Decision::Escalate {
            format!("This call {what} and needs a person's approval here.")
        } else {
            format!(
                "This call {what} and is not allowed here, so do not retry it and take another approach."
            )
        })
    }
}
