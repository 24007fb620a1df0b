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
use crate::labels::Mode;
use crate::normalize::Call;
use crate::policy::{self, FieldError};

/// The most sessions, or distinct calls, that one budget tells apart.
const MOST_KEYS: usize = 2048;
/// The tally that `session` shows.
pub(super) const WHOLE_POD: &str = "";

#[derive(Debug)]
pub(crate) struct Budget {
    /// Its policy's name and its own.
    pub(super) key: String,
    pub(super) window: Duration,
    tools: Vec<WildMatch>,
    pub(super) cost: Option<f64>,
    pub(super) limits: policy::Budget,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tally {
    pub ends: Option<Timestamp>,
    pub(super) calls: u64,
    pub(super) cost: f64,
    pub(super) denials: u32,
    pub by_tool: HashMap<u64, u32>,
    pub by_session: HashMap<u64, u32>,
    pub by_digest: HashMap<u64, u32>,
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

pub(super) fn tool_key(call: &Call) -> u64 {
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

    pub(super) fn covers(&self, call: &Call) -> bool {
        let mut names = call
            .descriptions
            .iter()
            .filter_map(|it| it.tool_name())
            .chain(call.requested.as_deref());
        self.tools.is_empty() || names.any(|name| self.tools.iter().any(|it| it.matches(name)))
    }

    /// A window that the policy has since shortened ends sooner.
    pub(super) fn open<'l>(
        &self,
        ledger: &'l Ledger,
        mode: Mode,
        now: Timestamp,
    ) -> Option<&'l Tally> {
        let is_open = |end: Timestamp| end > now && end <= later(now, self.window);
        ledger.tally(mode, &self.key).filter(|tally| tally.ends.is_some_and(is_open))
    }

    /// A call that is denied anyway is only told of a run of denials.
    pub(super) fn check(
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

    pub(super) fn count(&self, tally: &mut Tally, usage: &Usage) {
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

    pub(super) fn count(&mut self, usage: &Usage, by_tool: bool) {
        (self.calls, self.cost, self.denials) = (self.calls + 1, self.cost + usage.cost, 0);
        if by_tool {
            let count = self.by_tool.entry(tool_key(usage.call)).or_default();
            *count = count.saturating_add(1);
        }
    }
}
