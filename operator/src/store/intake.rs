//! Takes batches of lines. Those that arrive together share one commit.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use super::database::Row;
use super::{Store, writers};
use crate::server::{Reply, text};

const LARGEST_BATCH: usize = 2 << 20;
/// All batches in memory at once. Other writers wait their turn.
const MOST_BYTES: usize = 16 << 20;
/// Rows take more room than their lines, the more so the shorter the lines are.
const MOST_LINES: usize = 10_000;
const READ_TIME: Duration = Duration::from_secs(10);
const COMMIT_TIME: Duration = Duration::from_secs(60);

pub struct Intake {
    room: Arc<Semaphore>,
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

#[derive(Default)]
struct Waiting {
    rows: Vec<Row>,
    /// Dropped unanswered if the commit fails.
    senders: Vec<(oneshot::Sender<()>, OwnedSemaphorePermit)>,
}

impl Default for Intake {
    fn default() -> Self {
        let room = Arc::new(Semaphore::new(MOST_BYTES));
        Self { room, waiting: Mutex::default(), arrived: Notify::new() }
    }
}

pub async fn answer(store: &Store, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let writer = match writers::identify(store, &head.headers).await {
        Ok(writer) => writer,
        Err(refusal) => return refusal.into(),
    };
    let too_large = || {
        let limit = format!("a batch can have {LARGEST_BATCH} bytes and {MOST_LINES} lines");
        text(StatusCode::PAYLOAD_TOO_LARGE, limit)
    };
    let length = body.size_hint().exact().map_or(LARGEST_BATCH, |length| length as usize);
    if length > LARGEST_BATCH {
        return too_large();
    }
    let room = store.intake.room.clone().acquire_many_owned(length as u32).await;
    let body = timeout(READ_TIME, Limited::new(body, length).collect()).await;
    let (Ok(room), Ok(Ok(body))) = (room, body) else {
        return text(StatusCode::BAD_REQUEST, "the batch did not arrive whole");
    };
    let body = body.to_bytes();
    let body = String::from_utf8_lossy(&body);
    let lines = body.lines().count();
    if lines > MOST_LINES {
        return too_large();
    }
    // A line that is no record would be sent for ever, and block all behind it, if it were refused.
    let rows: Vec<_> = body.lines().filter_map(|line| Row::new(&writer, line)).collect();
    if rows.len() < lines {
        let error = anyhow::anyhow!("{} of them, from {writer:?}", lines - rows.len());
        store.failed("dropped lines that are no records", &error);
    }
    let (sender, stored) = oneshot::channel();
    {
        let mut waiting = store.intake.waiting.lock();
        waiting.rows.extend(rows);
        waiting.senders.push((sender, room));
    }
    store.intake.arrived.notify_one();
    match stored.await {
        Ok(()) => text(StatusCode::OK, ""),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "the database cannot be written"),
    }
}

pub async fn keep_committing(store: Arc<Store>) -> anyhow::Result<()> {
    loop {
        store.intake.arrived.notified().await;
        let Waiting { rows, senders } = std::mem::take(&mut *store.intake.waiting.lock());
        let added = async { anyhow::Ok(timeout(COMMIT_TIME, store.database.add(rows)).await??) };
        match added.await {
            Ok(new) => {
                store.metrics.stored(&new);
                if store.settings.traces_url.is_some() {
                    store.metrics.lost_spans.inc_by(store.spans.add(&new));
                }
                senders.into_iter().for_each(|(sender, _)| sender.send(()).unwrap_or_default());
            }
            Err(error) => store.failed("cannot store records", &error),
        }
    }
}
