//! One call, taken through its contracts and its hearing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::binding::Slot;
use super::budget::Usage;
use super::user::Identity;
use super::{Contract, Users};
use crate::audit::{Attempt, Digest};
use crate::compile::Compiled;
use crate::decide::{Cause, Check, Hearing, Verdict};
use crate::fault::{Fault, Reason};
use crate::labels::{Action, Decision, Posture};
use crate::limits::Limits;
use crate::needs::{Halt, Known, Needs};
use crate::normalize::mcp::Message;
use crate::normalize::{Call, Description, Json, Place, Request, Standing, call_digest};
use crate::set::PolicySet;

pub(crate) struct Case<'a> {
    pub set: &'a PolicySet,
    pub place: &'a Place<'a>,
    pub request: &'a Request<'a>,
    pub attempt: &'a Attempt,
    pub message: Option<&'a Message>,
    /// Absent in a dry run, which sends nothing and remembers nothing.
    pub known: Option<&'a Known<'a>>,
    pub users: &'a Users,
    pub limits: &'a Limits,
    pub now: Timestamp,
    pub is_alone: bool,
}

/// What the contracts have found out about a call, or done to it.
#[derive(Debug, Default)]
pub(crate) struct Particulars {
    pub user: Option<Arc<Identity>>,
    pub repeat_of: Option<Uuid>,
    /// The preconditions' results, by name.
    pub results: Option<Json>,
    /// The values that the agent left out.
    pub added: Vec<(Slot, String, Json)>,
    pub(super) once: Option<(Digest, Duration)>,
    pub(super) cost: f64,
    pub(super) checks: Vec<Check>,
    /// The policy whose contract is being looked at, and so the one that a fault is due to.
    pub(super) at: Option<Arc<Compiled>>,
}

/// One policy's contract for the call.
pub(super) struct Party {
    pub description: Description,
    pub contract: Arc<Contract>,
    /// False for a shadow policy, of whose contract only bindings, credentials and shaping apply.
    pub judges: bool,
}

impl Case<'_> {
    pub fn hearing<'c>(&'c self, call: &'c Call, at_best: bool) -> Hearing<'c> {
        let Self { set, place, now, limits, .. } = *self;
        let (users, ledger) = (Some(self.users), self.known.map(|known| known.ledger));
        Hearing { set, place, head: self.request.head, call, now, at_best, users, ledger, limits }
    }

    pub(super) fn parties(&self, call: &Call) -> Vec<Party> {
        let party = |description: &Description| {
            let (contract, judges) =
                (description.contract()?.clone(), self.set.is_judge(&description.policy));
            Some(Party { description: description.clone(), contract, judges })
        };
        call.descriptions.iter().filter_map(party).collect()
    }

    pub fn decide(
        &self,
        call: &mut Call,
    ) -> Result<(Option<Verdict>, Option<Box<Particulars>>), Needs> {
        if !self.set.has_terms || !matches!(call.standing, Standing::Tool) {
            return Ok((self.hearing(call, false).decide()?, None));
        }
        let mut found =
            Box::new(Particulars { user: self.users.first().cloned(), ..Particulars::default() });
        let mut verdict = match self.honour(call, &mut found) {
            Ok(verdict) => verdict,
            Err(halt) => {
                let cause = Cause::Fault(halt.into_fault()?);
                Some(self.verdict(call, Decision::Deny, cause, found.at.clone()))
            }
        };
        // A guardrail's budget has to count even a call that nothing else has anything to say about.
        if verdict.is_none() && self.set.keeps_count {
            verdict = Some(self.verdict(call, Decision::Allow, Cause::Band(Posture::None), None));
        }
        verdict.iter_mut().for_each(|verdict| verdict.checks.append(&mut found.checks));
        Ok((verdict, Some(found)))
    }

    fn verdict(
        &self,
        call: &Call,
        decision: Decision,
        cause: Cause,
        policy: Option<Arc<Compiled>>,
    ) -> Verdict {
        let factors = Some(self.hearing(call, false).described_factors());
        Verdict { decision, cause, policy, factors, checks: Vec::new() }
    }

    fn honour(&self, call: &mut Call, found: &mut Particulars) -> Result<Option<Verdict>, Halt> {
        let parties = self.parties(call);
        let is_denied = |verdict: &Option<Verdict>| {
            verdict.as_ref().is_some_and(|it| it.decision == Decision::Deny)
        };
        self.check_caller(call, found)?;
        // Nothing is sent, or waited for, on behalf of a call that no arguments could get through.
        if parties.iter().any(|it| it.contract.pin.is_some() || it.contract.must_wait()) {
            let at_best = self.hearing(call, true).decide()?;
            if is_denied(&at_best) {
                return Ok(at_best);
            }
        }
        each(&parties, found, |party, found| self.prepare(party, call, found))?;
        let repeat_of = self.earlier(&parties, call, found)?;
        let is_late = parties.iter().any(|party| party.contract.has_late_bindings());
        if is_late && repeat_of.is_none() {
            self.check_budgets(call, found)?;
            each(&parties, found, |party, found| self.check_preconditions(party, call, found))?;
            each(&parties, found, |party, found| self.bind(party, true, call, found))?;
        }
        // The first call's late values are not known to a repeat or a dry run.
        let is_whole = !is_late || repeat_of.is_none() && self.known.is_some();
        if is_whole {
            each(&parties, found, |party, _| self.check_schema(party, call))?;
        }
        let verdict = self.hearing(call, !is_whole && repeat_of.is_some()).decide()?;
        if is_denied(&verdict) {
            return Ok(verdict);
        }
        if let Some(first) = repeat_of {
            found.repeat_of = Some(first);
            let fault = Fault::new(
                Reason::Repeat,
                format!("This repeats call {first}, and gets its result."),
            );
            return Ok(Some(self.verdict(
                call,
                Decision::Audit,
                Cause::Fault(fault),
                found.at.clone(),
            )));
        }
        each(&parties, found, |party, found| self.add_cost(party, call, found))?;
        let verdict = self.heed_taint(call, verdict);
        let escalates = verdict.as_ref().is_some_and(|it| it.decision == Decision::Escalate);
        if escalates || parties.iter().any(|party| party.contract.must_wait()) {
            self.check_budgets(call, found)?;
        }
        if !is_late {
            each(&parties, found, |party, found| self.check_preconditions(party, call, found))?;
        }
        Ok(verdict)
    }

    fn check_caller(&self, call: &Call, found: &mut Particulars) -> Result<(), Fault> {
        match self.hearing(call, false).user_objection() {
            Some((policy, fault)) => {
                found.at = Some(policy.clone());
                Err(fault)
            }
            None => Ok(()),
        }
    }

    /// Early, so that nobody is asked about a call that could not run. It is counted when it does.
    fn check_budgets(&self, call: &Call, found: &mut Particulars) -> Result<(), Fault> {
        let Some(known) = self.known.filter(|_| self.set.keeps_count) else { return Ok(()) };
        found.at = None;
        let digest = call_digest(self.place, self.request, call, Some(found));
        let usage = Usage {
            call,
            session: self.attempt.session(),
            digest,
            cost: found.cost,
            is_own: false,
        };
        self.set.check_budgets(known.ledger, &usage, true, self.now)
    }

    fn heed_taint(&self, call: &Call, verdict: Option<Verdict>) -> Option<Verdict> {
        let is_mild = verdict.as_ref().is_none_or(|verdict| verdict.decision < Decision::Escalate);
        let taints = |policy: &&Arc<Compiled>| {
            let own = call.descriptions.iter().find(|it| Arc::ptr_eq(&it.policy, policy));
            self.known.is_some_and(|known| known.ledger.is_tainted_by(&policy.name, self.now))
                && self.hearing(call, false).merged_factors(policy).action != Action::Read
                && !own
                    .and_then(Description::contract)
                    .is_some_and(|contract| contract.taint_exempt)
        };
        let Some(policy) = self.set.judges().filter(|_| is_mild).find(taints) else {
            return verdict;
        };
        let detail = "This agent has read untrusted content, so for now a call that changes anything needs a person's approval.";
        let cause = Cause::Fault(Fault::new(Reason::Tainted, detail));
        let checks = verdict.map(|verdict| verdict.checks).unwrap_or_default();
        Some(Verdict {
            checks,
            ..self.verdict(call, Decision::Escalate, cause, Some(policy.clone()))
        })
    }
}

impl Contract {
    pub(super) fn has_late_bindings(&self) -> bool {
        self.bindings.iter().any(|binding| binding.is_late())
    }

    fn must_wait(&self) -> bool {
        !self.preconditions.is_empty() || self.idempotency.is_some()
    }
}

fn each(
    parties: &[Party],
    found: &mut Particulars,
    mut step: impl FnMut(&Party, &mut Particulars) -> Result<(), Halt>,
) -> Result<(), Halt> {
    parties.iter().try_for_each(|party| {
        step(party, found).inspect_err(|_| found.at = Some(party.description.policy.clone()))
    })
}
