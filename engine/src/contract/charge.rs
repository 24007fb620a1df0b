//! Counts a request against a pod's budgets.

use super::Ledger;
use super::budget::{Budget, Tally, Usage, WHOLE_POD, tool_key};
use super::ledger::later;
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, Mode};
use crate::normalize::{Call, Json};
use crate::set::PolicySet;
use crate::{Decided, Engine, Judgement};
use jiff::Timestamp;

impl PolicySet {
    fn budgets_for(&self, usage: &Usage) -> impl Iterator<Item = &Budget> {
        let policies = self.judges().filter(|policy| !(usage.is_own && policy.grants()));
        policies.flat_map(|policy| &policy.budgets).filter(|budget| budget.covers(usage.call))
    }

    pub(super) fn check_budgets(
        &self,
        ledger: &Ledger,
        usage: &Usage,
        would_run: bool,
        now: Timestamp,
    ) -> Result<(), Fault> {
        self.budgets_for(usage).try_for_each(|budget| match budget.open(ledger, self.mode, now) {
            Some(tally) => budget.check(tally, usage, would_run, now),
            None => budget.check(&Tally::default(), usage, would_run, now),
        })
    }

    fn count(&self, ledger: &mut Ledger, usage: &Usage, has_run: bool, now: Timestamp) {
        let deny = |tally: &mut Tally| tally.denials = tally.denials.saturating_add(1);
        for budget in self.budgets_for(usage).filter(|it| has_run || it.limits.denials.is_some()) {
            let is_open = budget.open(ledger, self.mode, now).is_some();
            ledger.change_tally(self.mode, &budget.key, |tally| {
                if !is_open {
                    *tally = Tally { ends: Some(later(now, budget.window)), ..Tally::default() };
                }
                if has_run { budget.count(tally, usage) } else { deny(tally) }
            });
        }
        if self.reads_session && !usage.is_own {
            ledger.change_tally(self.mode, WHOLE_POD, |it| {
                if has_run { it.count(usage, true) } else { deny(it) }
            });
        }
    }

    /// The `session` variable.
    pub(crate) fn session(&self, ledger: Option<&Ledger>, call: &Call, now: Timestamp) -> Json {
        let tally = ledger.and_then(|ledger| ledger.tally(self.mode, WHOLE_POD));
        Json::of(&serde_json::json!({
            "calls": tally.map_or(0, |tally| tally.calls),
            "toolCalls": tally.and_then(|tally| tally.by_tool.get(&tool_key(call))).unwrap_or(&0),
            "denials": tally.map_or(0, |tally| tally.denials),
            "tainted": ledger.is_some_and(|it| self.judges().any(|policy| it.is_tainted_by(&policy.name, now))),
        }))
    }
}

impl Engine {
    /// Checks the budgets and counts the request in one step, so that calls that race cannot overspend.
    /// `is_own` says that the sidecar asks, for a precondition.
    pub fn charge(
        &self,
        judgement: &mut Judgement,
        is_own: bool,
        ledger: &mut Ledger,
        now: Timestamp,
    ) {
        for set in [&self.enforced].into_iter().chain(&self.shadow).filter(|set| set.keeps_count) {
            let session = judgement.attempt.session();
            let is_batch = set.mode == Mode::Enforce && judgement.enforced().nth(1).is_some();
            let (before, mut refusal) = (is_batch.then(|| ledger.enforced.clone()), None);
            for decided in judgement.decided.iter_mut().filter(|decided| decided.mode == set.mode) {
                if let Err(fault) = charge(set, decided, (session, is_own), ledger, now) {
                    decided.deny(fault.clone());
                    refusal = Some(fault);
                }
            }
            if let Some(fault) = refusal.filter(|_| set.mode == Mode::Enforce) {
                judgement.deny_the_rest(&fault);
                before.into_iter().for_each(|unspent| ledger.enforced = unspent);
            }
        }
    }

    /// How much of each enforced budget is used, by its policy and its name.
    pub fn budget_use<'a>(
        &'a self,
        ledger: &'a Ledger,
        now: Timestamp,
    ) -> impl Iterator<Item = (&'a str, &'a str, f64)> {
        let all = self
            .enforced
            .judges()
            .flat_map(|policy| policy.budgets.iter().map(move |it| (policy, it)));
        all.map(move |(policy, budget)| {
            let used = budget.open(ledger, Mode::Enforce, now).map_or(0.0, |tally| {
                let busiest = tally.by_tool.values().max().copied().unwrap_or(0);
                let shares = [
                    budget.limits.calls.map(|limit| tally.calls as f64 / f64::from(limit)),
                    budget.limits.calls_per_tool.map(|limit| f64::from(busiest) / f64::from(limit)),
                    budget.cost.map(|limit| tally.cost / limit),
                ];
                shares.into_iter().flatten().fold(0.0, f64::max)
            });
            (policy.name.as_str(), budget.limits.name.as_str(), used)
        })
    }
}

fn charge(
    set: &PolicySet,
    decided: &Decided,
    (session, is_own): (Option<&[u8]>, bool),
    ledger: &mut Ledger,
    now: Timestamp,
) -> Result<(), Fault> {
    let cost = decided.particulars.as_ref().map_or(0.0, |particulars| particulars.cost);
    let usage = Usage { call: &decided.call, session, digest: decided.digest, cost, is_own };
    let is_denied = decided.verdict.decision == Decision::Deny;
    let would_run = decided.passes() || set.mode == Mode::Shadow && !is_denied;
    set.check_budgets(ledger, &usage, would_run, now)?;
    // Waiting for a person is no denial, and nor is what the agent could not have avoided.
    let is_blameless = matches!(
        decided.verdict.reason(),
        Reason::BatchRefused
            | Reason::Overloaded
            | Reason::ApprovalUnavailable
            | Reason::CredentialUnavailable
    );
    if would_run || is_denied && !is_blameless {
        set.count(ledger, &usage, would_run, now);
    }
    Ok(())
}
