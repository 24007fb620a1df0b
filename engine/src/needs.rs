//! What a decision can depend on beyond the request. The engine does no I/O, so it asks.

use uuid::Uuid;

use crate::audit::Digest;
use crate::contract::{Ledger, Probe};
use crate::fault::Fault;
use crate::normalize::Json;

/// Get this, and ask again.
#[derive(Debug)]
pub enum Needs {
    /// The body that was left unread.
    Body,
    /// What became of any earlier call with this idempotency key.
    Earlier(Digest),
    /// The result of a precondition's read.
    Reading(Box<Probe>),
    /// The server's tool definitions, noted in the ledger.
    Definitions(Box<Probe>),
    /// The issuer's keys again, as a token was signed with one that is not known.
    Keys,
}

/// The answers so far.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub ledger: &'a Ledger,
    pub earlier: &'a [(Digest, Earlier)],
    pub readings: &'a [Reading],
    /// The server was just asked for its definitions, so one that is not in the ledger is not to be had.
    pub has_listed: bool,
    pub has_renewed_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    None,
    /// Its result can be given again.
    Kept(Uuid),
    /// It ran, but its result is gone.
    Lost(Uuid),
    /// It may or may not have had its effect.
    Unknown(Uuid),
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub probe: Digest,
    /// The read's own decision.
    pub decision: Option<Uuid>,
    /// The error says why there is none.
    pub result: Result<Json, String>,
}

/// Why a stage cannot go on.
#[derive(Debug)]
pub(crate) enum Halt {
    Needs(Needs),
    Fault(Fault),
}

impl From<Needs> for Halt {
    fn from(needs: Needs) -> Self {
        Self::Needs(needs)
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Halt {
    /// A fault is an outcome like any other, but a need ends the judging.
    pub fn into_fault(self) -> Result<Fault, Needs> {
        match self {
            Self::Needs(needs) => Err(needs),
            Self::Fault(fault) => Ok(fault),
        }
    }
}
