//! Bounds on what one pod may ask of its sidecar. Input past one is refused whole.

use std::str::FromStr;

use crate::fault::Fault;
use crate::normalize::Json;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The JSON reader skips values recursively, and stops at this depth.
const DEEPEST_JSON: usize = 199;
/// The HTTP server's smallest read buffer.
const FEWEST_HEADER_BYTES: usize = 8 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A request body that has to be inspected, after decompression.
    pub body_bytes: usize,
    pub header_bytes: usize,
    /// One reply or event that has to be rewritten.
    pub event_bytes: usize,
    /// All bodies and events held in memory at once.
    pub buffered_bytes: usize,
    /// All that the sidecar has allocated. Past it, large transfers and new connections are refused.
    pub memory_bytes: usize,
    /// How long a request's head, or a body that has to be inspected, may take to arrive.
    pub read_seconds: usize,
    pub connections: usize,
    /// Calls that wait for a person at once.
    pub held_calls: usize,
    /// Unanswered approvals of one workload.
    pub pending_approvals: usize,
    pub json_depth: usize,
    /// Messages in one JSON-RPC batch.
    pub batch: usize,
    /// Tools across all of a pod's policies.
    pub tools: usize,
    pub condition_length: usize,
    /// Values read plus loop steps taken by one condition. With `split` or `replace`, bytes of text too.
    pub condition_cost: usize,
    /// How long a Rego module may take over one call.
    pub rego_milliseconds: usize,
    /// Values in arguments that are checked against a schema or shown to Rego.
    pub argument_values: usize,
    /// Calls that are remembered within their idempotency window.
    pub idempotency_keys: usize,
    /// All results that are kept for repeats.
    pub replay_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 8 * MIB,
            header_bytes: 64 * KIB,
            event_bytes: 8 * MIB,
            buffered_bytes: 12 * MIB,
            memory_bytes: 46 * MIB,
            read_seconds: 30,
            connections: 2048,
            held_calls: 1000,
            pending_approvals: 50,
            json_depth: 128,
            batch: 100,
            tools: 5000,
            condition_length: 4096,
            condition_cost: 50_000,
            rego_milliseconds: 50,
            argument_values: 100_000,
            idempotency_keys: 10_000,
            replay_bytes: 2 * MIB,
        }
    }
}

impl Limits {
    pub(crate) fn check_values(&self, arguments: &Json) -> Result<(), Fault> {
        if arguments.has_more_values_than(self.argument_values) {
            return Err(Fault::too_large("The call", self.argument_values, "values"));
        }
        Ok(())
    }

    fn by_name(&mut self) -> [(&'static str, &mut usize); 18] {
        [
            ("bodyBytes", &mut self.body_bytes),
            ("headerBytes", &mut self.header_bytes),
            ("eventBytes", &mut self.event_bytes),
            ("bufferedBytes", &mut self.buffered_bytes),
            ("memoryBytes", &mut self.memory_bytes),
            ("readSeconds", &mut self.read_seconds),
            ("connections", &mut self.connections),
            ("heldCalls", &mut self.held_calls),
            ("pendingApprovals", &mut self.pending_approvals),
            ("jsonDepth", &mut self.json_depth),
            ("batch", &mut self.batch),
            ("tools", &mut self.tools),
            ("conditionLength", &mut self.condition_length),
            ("conditionCost", &mut self.condition_cost),
            ("regoMilliseconds", &mut self.rego_milliseconds),
            ("argumentValues", &mut self.argument_values),
            ("idempotencyKeys", &mut self.idempotency_keys),
            ("replayBytes", &mut self.replay_bytes),
        ]
    }

    fn set(&mut self, setting: &str) -> Result<(), String> {
        let (name, value) = setting.split_once('=').ok_or("write each limit as name=value")?;
        let names = self.by_name().map(|(name, _)| name).join(", ");
        let (_, limit) = (self.by_name().into_iter())
            .find(|(known, _)| *known == name.trim())
            .ok_or_else(|| format!("no limit is called {name:?}; there are {names}"))?;
        *limit = (value.trim().parse::<std::num::NonZeroU32>())
            .map_err(|_| format!("{name} must be a whole number from 1 to {}", u32::MAX))?
            .get() as usize;
        Ok(())
    }
}

/// Reads `name=value,name=value`. Limits that are not named keep their default.
impl FromStr for Limits {
    type Err = String;

    fn from_str(settings: &str) -> Result<Self, String> {
        let mut limits = Self::default();
        for setting in settings.split(',').filter(|setting| !setting.is_empty()) {
            limits.set(setting)?;
        }
        if limits.json_depth > DEEPEST_JSON {
            return Err(format!("jsonDepth can be at most {DEEPEST_JSON}"));
        }
        if limits.header_bytes < FEWEST_HEADER_BYTES {
            return Err(format!("headerBytes must be at least {FEWEST_HEADER_BYTES}"));
        }
        if limits.buffered_bytes < limits.body_bytes.max(limits.event_bytes) {
            return Err("bufferedBytes must be at least bodyBytes and eventBytes".into());
        }
        Ok(limits)
    }
}
