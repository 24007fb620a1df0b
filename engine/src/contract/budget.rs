//! Budgets and loop detection.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Ledger;
use super::ledger::{key_of, later};
use crate::audit::Digest;
use crate::compile::name_pattern;
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, Mode};
use crate::normalize::{Call, Json};
use crate::policy::{self, FieldError};
use crate::set::PolicySet;
use crate::{Decided, Engine, Judgement};

/// The most sessions, or distinct calls, that one budget tells apart.
const MOST_KEYS: usize = 2048;
/// The tally that `session` shows.
const WHOLE_POD: &str = "";

#[derive(Debug)]
pub(crate) struct Budget {
    /// Its policy's name and its own.
    key: String,
    window: Duration,
    tools: Vec<WildMatch>,
    cost: Option<f64>,
    limits: policy::Budget,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tally {
    pub ends: Option<Timestamp>,
    calls: u64,
    cost: f64,
    denials: u32,
    by_tool: HashMap<u64, u32>,
    by_session: HashMap<u64, u32>,
    by_digest: HashMap<u64, u32>,
}

/// One call, as budgets count it.
pub(super) struct Usage<'a> {
    pub call: &'a Call,
    pub session: Option<&'a [u8]>,
    pub digest: Option<Digest>,
    pub cost: f64,
    /// A precondition's read, which only guardrails count.
    pub is_own: bool,
}

fn tool_key(call: &Call) -> u64 {
    key_of((call.server().map(|server| &server.name), call.tool()))
}

impl Budget {
    pub fn compile(policy: &str, written: &policy::Budget) -> Result<Self, FieldError> {
        let policy::Budget { calls, calls_per_tool, calls_per_session, repeats, denials, .. } =
            *written;
        let cost = written.cost.as_ref().and_then(serde_json::Number::as_f64);
        if [calls, calls_per_tool, repeats, denials].iter().all(Option::is_none) && cost.is_none() {
            return Err(FieldError::new(
                "calls",
                "give at least one of calls, callsPerTool, cost, repeats and denials",
            ));
        }
        if calls_per_session.is_some() && calls.is_none() {
            return Err(FieldError::new(
                "callsPerSession",
                "needs calls too, since an agent can claim a new session",
            ));
        }
        let zeros = [
            ("repeats", repeats == Some(0)),
            ("denials", denials == Some(0)),
            ("cost", cost.is_some_and(|it| it < 0.0)),
        ];
        if let Some((field, _)) = zeros.into_iter().find(|&(_, is_too_low)| is_too_low) {
            return Err(FieldError::new(field, "is so low that it would deny every call"));
        }
        let tools = match written.tools.as_deref() {
            Some([]) => Err("is empty; leave it out to count all tools".into()),
            tools => tools.unwrap_or_default().iter().map(|name| name_pattern(name)).collect(),
        };
        Ok(Self {
            key: format!("{policy}/{}", written.name),
            window: super::time("window", &written.window)?,
            tools: tools.map_err(|cause| FieldError::new("tools", cause))?,
            cost,
            limits: written.clone(),
        })
    }

    fn covers(&self, call: &Call) -> bool {
        let mut names = call
            .descriptions
            .iter()
            .filter_map(|it| it.tool_name())
            .chain(call.requested.as_deref());
        self.tools.is_empty() || names.any(|name| self.tools.iter().any(|it| it.matches(name)))
    }

    /// A window that the policy has since shortened ends sooner.
    fn open<'l>(&self, ledger: &'l Ledger, mode: Mode, now: Timestamp) -> Option<&'l Tally> {
        let is_open = |end: Timestamp| end > now && end <= later(now, self.window);
        ledger.tally(mode, &self.key).filter(|tally| tally.ends.is_some_and(is_open))
    }

    /// A call that is denied anyway is only told of a run of denials.
    fn check(
        &self,
        tally: &Tally,
        usage: &Usage,
        would_run: bool,
        now: Timestamp,
    ) -> Result<(), Fault> {
        let limits = &self.limits;
        let reached =
            |limit: Option<u32>, counts: &HashMap<u64, u32>, key: &dyn Fn() -> Option<u64>| {
                limit.is_some_and(|limit| {
                    key().is_some_and(|key| counts.get(&key).copied().unwrap_or(0) >= limit)
                })
            };
        let (reason, what, field) = if limits.denials.is_some_and(|limit| tally.denials >= limit) {
            (Reason::TooManyDenials, "Too many of your calls in a row were denied", "denials")
        } else if !would_run {
            return Ok(());
        } else if reached(limits.repeats, &tally.by_digest, &|| usage.digest.map(key_of)) {
            (Reason::LoopDetected, "You have made this same call too often", "repeats")
        } else if limits.calls.is_some_and(|limit| tally.calls >= limit.into()) {
            (Reason::BudgetSpent, "Your budget of calls is spent", "calls")
        } else if reached(limits.calls_per_tool, &tally.by_tool, &|| Some(tool_key(usage.call))) {
            (Reason::BudgetSpent, "Your budget for this tool is spent", "callsPerTool")
        } else if reached(limits.calls_per_session, &tally.by_session, &|| {
            Some(tally.session_key(usage))
        }) {
            (Reason::BudgetSpent, "This session's budget of calls is spent", "callsPerSession")
        } else if self
            .cost
            .is_some_and(|limit| tally.cost + usage.cost > limit * (1.0 + f64::EPSILON * 8.0))
        {
            (Reason::BudgetSpent, "This call costs more than is left of your budget", "cost")
        } else {
            return Ok(());
        };
        let end = tally.ends.unwrap_or(later(now, self.window));
        let seconds = end.duration_since(now).as_secs_f64().ceil() as u32;
        let detail =
            format!("{what}, so stop and tell the user; you may try again in {seconds} seconds.");
        let note = format!("The {field} limit of budget {} is reached.", self.key);
        Err(Fault { retry_after: Some(seconds), ..Fault::new(reason, detail).noting(note) })
    }

    fn count(&self, tally: &mut Tally, usage: &Usage) {
        tally.count(usage, self.limits.calls_per_tool.is_some());
        if self.limits.calls_per_session.is_some() {
            *tally.by_session.entry(tally.session_key(usage)).or_default() += 1;
        }
        if let Some(digest) = usage.digest.filter(|_| self.limits.repeats.is_some()) {
            if tally.by_digest.len() >= MOST_KEYS {
                // Calls that were made least often are the least likely to be a loop.
                let mut counts: Vec<_> = tally.by_digest.values().copied().collect();
                let (_, &mut median, _) = counts.select_nth_unstable(MOST_KEYS / 2);
                tally.by_digest.retain(|_, count| *count > median);
            }
            *tally.by_digest.entry(key_of(digest)).or_default() += 1;
        }
    }
}

impl Tally {
    /// Sessions past the most that are told apart share one count.
    fn session_key(&self, usage: &Usage) -> u64 {
        let key = key_of(usage.session);
        if self.by_session.len() < MOST_KEYS || self.by_session.contains_key(&key) {
            key
        } else {
            0
        }
    }

    fn count(&mut self, usage: &Usage, by_tool: bool) {
        (self.calls, self.cost, self.denials) = (self.calls + 1, self.cost + usage.cost, 0);
        if by_tool {
            let count = self.by_tool.entry(tool_key(usage.call)).or_default();
            *count = count.saturating_add(1);
        }
    }
}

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
