//! What a pod has done so far, as far as later decisions depend on it. All of it is bounded.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::budget::Tally;
use crate::labels::Mode;

const MOST_LISTED: usize = 10_000;
/// How long a definition that was seen is taken to hold.
const DEFINITION_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// By budget. The one with no name counts all that `session` shows.
    pub(super) enforced: HashMap<String, Tally>,
    shadow: HashMap<String, Tally>,
    /// When the taint from each policy's untrusted tools ends.
    taints: HashMap<String, Timestamp>,
    /// The version at which a session last listed a tool.
    listed: HashMap<u64, String>,
    /// The digests of pinned tools' definitions, and when each was seen.
    #[serde(skip)]
    definitions: HashMap<u64, (String, Timestamp)>,
    #[serde(skip)]
    has_changed: bool,
}

/// Stands for text of any length. It is the same after a restart, and a collision only tightens.
pub(super) fn key_of(parts: impl Hash) -> u64 {
    FixedState::default().hash_one(parts)
}

impl Ledger {
    /// Whether there is something new to save since the last time that this was asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub(super) fn tally(&self, mode: Mode, budget: &str) -> Option<&Tally> {
        (if mode == Mode::Enforce { &self.enforced } else { &self.shadow }).get(budget)
    }

    pub(super) fn change_tally(
        &mut self,
        mode: Mode,
        budget: &str,
        change: impl FnOnce(&mut Tally),
    ) {
        self.has_changed = true;
        let tallies = if mode == Mode::Enforce { &mut self.enforced } else { &mut self.shadow };
        match tallies.get_mut(budget) {
            Some(tally) => change(tally),
            None => change(tallies.entry(budget.to_owned()).or_default()),
        }
    }

    /// Drops what has run out. A budget that a policy drops and takes up again is not reset by that.
    pub fn forget_expired(&mut self, now: Timestamp) {
        for tallies in [&mut self.enforced, &mut self.shadow] {
            tallies.retain(|_, tally| tally.ends.is_none_or(|end| end > now));
        }
        self.taints.retain(|_, end| *end > now);
        self.definitions.retain(|_, (_, seen)| is_fresh(*seen, now));
    }

    pub(super) fn taint(&mut self, policy: &str, until: Timestamp) {
        self.has_changed = true;
        let end = self.taints.entry(policy.to_owned()).or_insert(until);
        *end = until.max(*end);
    }

    pub fn is_tainted(&self, now: Timestamp) -> bool {
        self.taints.values().any(|end| *end > now)
    }

    pub(crate) fn is_tainted_by(&self, policy: &str, now: Timestamp) -> bool {
        !self.taints.is_empty() && self.taints.get(policy).is_some_and(|end| *end > now)
    }

    pub(super) fn note_listed(&mut self, key: u64, version: &str) {
        if self.listed.len() >= MOST_LISTED {
            self.listed.clear();
        }
        self.has_changed |= self.listed.insert(key, version.to_owned()).as_deref() != Some(version);
    }

    pub(super) fn listed(&self, key: u64) -> Option<&str> {
        self.listed.get(&key).map(String::as_str)
    }

    pub(super) fn note_definition(&mut self, key: u64, pin: String, now: Timestamp) {
        // A list that gives one name two definitions leaves open which is called.
        let has_twin =
            self.definitions.get(&key).is_some_and(|(other, seen)| *seen == now && *other != pin);
        self.definitions.insert(key, (if has_twin { String::new() } else { pin }, now));
    }

    pub(super) fn definition(&self, key: u64, now: Timestamp) -> Option<&str> {
        self.definitions
            .get(&key)
            .filter(|(_, seen)| is_fresh(*seen, now))
            .map(|(pin, _)| pin.as_str())
    }
}

fn is_fresh(seen: Timestamp, now: Timestamp) -> bool {
    later(seen, DEFINITION_LIFETIME) > now
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
