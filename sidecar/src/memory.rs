//! Keeps the sidecar within its memory, however many large or slow requests arrive at once.

use std::sync::Arc;

use callward_engine::fault::{Fault, Reason};
use callward_engine::limits::Limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bodies up to this size never wait behind large ones.
pub(crate) const SMALL: usize = 64 * 1024;

/// A few replies up to this size are read whole at once, and larger ones take turns.
pub(crate) const MODEST: usize = 1024 * 1024 + SMALL;

/// Judging, recording or filtering a body takes up to this many times its size for a moment.
const WORKING_COPIES: usize = 4;

/// What held calls always leave for large transfers.
const BULK_BESIDE_HELD: usize = 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Memory {
    allocated: fn() -> usize,
    limit: usize,
    largest_body: usize,
    buffers: Arc<Semaphore>,
    /// Replies have their own, or one could wait for a request that waits for it.
    modest_replies: Arc<Semaphore>,
    large_replies: Arc<Semaphore>,
}

/// A share of the total for buffered bodies, given back when dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Memory {
    /// `allocated` tells how many bytes the process has on its heap.
    pub fn new(limits: &Limits, allocated: fn() -> usize) -> Self {
        Self {
            allocated,
            limit: limits.memory_bytes,
            largest_body: limits.body_bytes,
            buffers: Arc::new(Semaphore::new(limits.buffered_bytes)),
            modest_replies: Arc::new(Semaphore::new(4)),
            large_replies: Arc::new(Semaphore::new(1)),
        }
    }

    /// Never refuses anything.
    pub fn unmetered(limits: &Limits) -> Self {
        Self::new(limits, || 0)
    }

    /// Whether a new connection or request can be taken on. Many small buffers take about a third
    /// more than their sizes add up to, so they stop well short of the limit.
    pub(crate) fn has_room(&self) -> bool {
        self.fits(self.limit / 5)
    }

    /// Large transfers give way first, so that stalled ones leave room for ordinary calls.
    pub(crate) fn has_room_for_bulk(&self) -> bool {
        self.fits(self.kept_from_bulk())
    }

    fn kept_from_bulk(&self) -> usize {
        self.limit / 5 * 2
    }

    pub(crate) fn has_room_to_parse(&self, length: usize) -> bool {
        length <= SMALL || self.fits(WORKING_COPIES * length)
    }

    /// A call that waits for a person keeps its body, which must leave room for any other.
    pub(crate) fn has_room_to_hold(&self, length: usize) -> bool {
        self.fits(self.kept_from_bulk() + BULK_BESIDE_HELD)
            && (length <= SMALL || self.buffers.available_permits() >= self.largest_body)
    }

    fn fits(&self, bytes: usize) -> bool {
        (self.allocated)() + bytes <= self.limit
    }

    /// A reply that outgrows [`MODEST`] asks again, and may hold its first reservation meanwhile.
    pub(crate) async fn reserve_reply(&self, bytes: usize) -> Reservation {
        let lane = if bytes <= MODEST { &self.modest_replies } else { &self.large_replies };
        Reservation { _permit: lane.clone().acquire_owned().await.ok() }
    }

    /// Waits its turn. Hold no other reservation meanwhile, or two bodies can wait for each other.
    pub(crate) async fn reserve(&self, bytes: usize) -> Reservation {
        Reservation { _permit: self.buffers.clone().acquire_many_owned(bytes as u32).await.ok() }
    }
}

pub(crate) fn overloaded() -> Fault {
    Fault::new(
        Reason::Overloaded,
        "Too much is in flight at once, so wait a moment and send less at a time.",
    )
}
