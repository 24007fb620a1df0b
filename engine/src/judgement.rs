//! What the engine answers.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use crate::approval::Settlement;
use crate::audit::{Attempt, Digest};
use crate::compile::Server;
use crate::contract::{Effects, Particulars};
use crate::decide::Verdict;
use crate::fault::Fault;
use crate::labels::Mode;
use crate::normalize::mcp::{Message, Messages};
use crate::normalize::{Call, Json};

/// What becomes of one request.
#[derive(Debug)]
pub struct Judgement {
    pub time: Timestamp,
    pub attempt: Attempt,
    /// One for each record to write: those that are enforced, then those in shadow mode.
    pub decided: Vec<Decided>,
    /// The MCP messages in the request. If it does not pass, `decided` starts with one for each.
    pub messages: Option<Messages>,
    /// The declared server that the request is for.
    pub server: Option<Arc<Server>>,
    /// Whether the request is for an MCP endpoint.
    pub is_mcp: bool,
    /// What the contracts ask of the sidecar.
    pub effects: Option<Box<Effects>>,
}

#[derive(Debug)]
pub struct Decided {
    pub id: Uuid,
    pub mode: Mode,
    pub call: Call,
    pub digest: Option<Digest>,
    pub verdict: Verdict,
    /// Set once a person has been asked about the call.
    pub approval: Option<Settlement>,
    /// Those that the tool declares.
    pub(crate) headers: Option<Json>,
    pub(crate) particulars: Option<Box<Particulars>>,
}

impl Judgement {
    pub(crate) fn new(attempt: Attempt, time: Timestamp) -> Self {
        Self {
            time,
            attempt,
            decided: Vec::new(),
            messages: None,
            server: None,
            is_mcp: false,
            effects: None,
        }
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Decided> {
        self.decided.iter().filter(|decided| decided.mode == Mode::Enforce)
    }

    pub fn each_message(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().flat_map(|messages| &messages.all)
    }

    /// Nothing is forwarded unless all of it may pass.
    pub fn passes(&self) -> bool {
        self.enforced().all(Decided::passes)
    }

    /// Once one call of a request is denied after all, none of them runs.
    pub(crate) fn deny_the_rest(&mut self, fault: &Fault) {
        let is_shadow = |decided: &mut Decided| decided.mode == Mode::Shadow;
        let shadow: Vec<_> = self.decided.extract_if(.., is_shadow).collect();
        self.overrule(fault);
        self.decided.extend(shadow);
    }

    /// Denies whatever would have passed.
    pub fn overrule(&mut self, fault: &Fault) {
        self.decided.retain(|decided| decided.mode == Mode::Enforce);
        let calls =
            self.messages.as_ref().map_or(self.decided.len().max(1), |messages| messages.all.len());
        if self.decided.len() != calls {
            self.decided =
                (0..calls).map(|_| Decided::refusal(Mode::Enforce, fault, self.time)).collect();
        }
        for decided in self.decided.iter_mut().filter(|decided| decided.passes()) {
            decided.deny(fault.clone());
        }
    }
}

impl Decided {
    pub(crate) fn new(
        mode: Mode,
        call: Call,
        digest: Option<Digest>,
        verdict: Verdict,
        now: Timestamp,
    ) -> Self {
        let (seconds, nanoseconds) =
            (now.as_second().unsigned_abs(), now.subsec_nanosecond().unsigned_abs());
        let id = Uuid::new_v7(uuid::Timestamp::from_unix(uuid::NoContext, seconds, nanoseconds));
        Self { id, mode, call, digest, verdict, approval: None, headers: None, particulars: None }
    }

    pub(crate) fn refusal(mode: Mode, fault: &Fault, now: Timestamp) -> Self {
        Self::new(mode, Call::refused(fault.clone()), None, Verdict::fault(fault.clone()), now)
    }
}
