//! One server's connections that are free for another request.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::driver::Driver;
use crate::call::RequestBody;

const LONGEST_IDLE: Duration = Duration::from_secs(50);
const MOST_IDLE: usize = 128;
/// How long a call in a crowd waits for a connection to come free, before it opens one more. A quick
/// server then serves a thousand callers over few connections, each of which costs 17 KB.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) enum Sender {
    Http1(http1::SendRequest<RequestBody>, Arc<Driver>),
    Http2(http2::SendRequest<RequestBody>),
}

impl Sender {
    fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_ready(),
            Self::Http2(sender) => sender.is_ready(),
        }
    }

    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender, _) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    free: Mutex<Free>,
    /// Kept so that TLS sessions can be resumed.
    pub tls: OnceLock<Result<Arc<rustls::ClientConfig>, rustls::Error>>,
}

#[derive(Default)]
struct Free {
    idle: Vec<(Sender, Instant)>,
    waiting: VecDeque<oneshot::Sender<Sender>>,
}

impl Pool {
    /// Absent if the caller has to connect.
    pub async fn take(self: &Arc<Self>) -> Option<Sender> {
        let handed = {
            let Free { idle, waiting } = &mut *self.free.lock();
            if let Some(index) = idle.iter().rposition(|(sender, _)| sender.is_ready()) {
                return Some(idle.remove(index).0);
            }
            // Every call that waits for its reply holds the pool. An open stream does not, since its
            // connection will not come free soon.
            if Arc::strong_count(self) <= MOST_IDLE {
                return None;
            }
            let (hand, handed) = oneshot::channel();
            waiting.push_back(hand);
            handed
        };
        let freed = async {
            let mut sender = handed.await.ok()?;
            sender.ready().await.ok().map(|()| sender)
        };
        Box::pin(timeout(PATIENCE, freed)).await.ok()?
    }

    pub fn keep(&self, mut sender: Sender) {
        let Free { idle, waiting } = &mut *self.free.lock();
        while let Some(hand) = waiting.pop_front() {
            let Err(unwanted) = hand.send(sender) else { return };
            sender = unwanted;
        }
        if idle.len() < MOST_IDLE {
            idle.push((sender, Instant::now()));
        }
    }

    /// Whether any connection is left.
    pub fn sweep(&self) -> bool {
        let Free { idle, waiting } = &mut *self.free.lock();
        waiting.retain(|hand| !hand.is_closed());
        idle.retain(|(sender, since)| !sender.is_closed() && since.elapsed() < LONGEST_IDLE);
        !idle.is_empty()
    }
}

/// An HTTP/1.1 connection that is busy with a reply.
pub(crate) struct Lease(Option<(Sender, Weak<Pool>)>);

impl Lease {
    pub(super) fn new(sender: Sender, pool: &Arc<Pool>) -> Self {
        Self(matches!(sender, Sender::Http1(..)).then(|| (sender, Arc::downgrade(pool))))
    }

    /// Has the connection hand over the next piece of the reply now, if that has arrived.
    pub fn hurry(&self) {
        if let Some((Sender::Http1(_, driver), _)) = &self.0 {
            driver.step();
        }
    }

    /// Call this once the reply has been read to its end.
    pub fn release(&mut self) {
        if let Some((sender, pool)) = self.0.take()
            && let Some(pool) = pool.upgrade()
        {
            pool.keep(sender);
        }
    }
}
