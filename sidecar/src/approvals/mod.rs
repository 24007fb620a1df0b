//! Asks people about escalated calls: through the operator, or through a folder outside a cluster.

mod folder;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use callward_engine::approval::{Board, Escalation, PATH, Phase, Redemption, Ticket};
use callward_engine::audit::Digest;
use callward_engine::fault::Fault;
use callward_engine::limits::Limits;
use http::header::IF_NONE_MATCH;
use http::{Request, StatusCode};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

pub use self::folder::Folder;
use crate::Sidecar;
use crate::mcp::Cancellations;
use crate::source::Operator;

/// Long enough to find the other replica of an operator that is restarting.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_millis(250);
const ASKING_AT_ONCE: usize = 4;
const FOLDER_POLL: Duration = Duration::from_millis(10);
/// A folder's time can be too coarse to tell two quick changes apart.
const FOLDER_REREAD: Duration = Duration::from_millis(500);

pub enum Desk {
    Operator(Arc<Operator>),
    Folder(Folder),
}

pub(crate) struct Approvals {
    desk: Desk,
    most_pending: usize,
    /// One permit for each held call.
    pub held: Semaphore,
    pub cancellations: Cancellations,
    /// Apart, so that a flood of questions cannot delay a call that has been approved.
    asking: Semaphore,
    spending: Semaphore,
    /// All held calls share one request for news.
    board: watch::Sender<Board>,
    has_readers: Notify,
}

impl Approvals {
    pub fn new(desk: Desk, limits: &Limits) -> Self {
        Self {
            desk,
            most_pending: limits.pending_approvals,
            held: Semaphore::new(limits.held_calls),
            cancellations: Cancellations::default(),
            asking: Semaphore::new(ASKING_AT_ONCE),
            spending: Semaphore::new(ASKING_AT_ONCE),
            board: watch::Sender::default(),
            has_readers: Notify::new(),
        }
    }

    /// Makes the call's approval, or joins the one that the same call made before.
    pub async fn ask(&self, call: &Escalation) -> Result<Ticket, Fault> {
        persist(&self.asking, async || match &self.desk {
            Desk::Operator(operator) => send(operator, Request::post(PATH), call).await,
            Desk::Folder(folder) => {
                let (folder, call, most_pending) =
                    (folder.clone(), call.clone(), self.most_pending);
                spawn_blocking(move || folder.ask(call, most_pending)).await?
            }
        })
        .await
    }

    /// Spends the approval if it is approved, and tells how it stands either way.
    pub async fn spend(&self, redemption: &Redemption) -> Result<Ticket, Fault> {
        persist(&self.spending, async || match &self.desk {
            Desk::Operator(operator) => send(operator, Request::put(PATH), redemption).await,
            Desk::Folder(folder) => {
                let (folder, redemption) = (folder.clone(), redemption.clone());
                spawn_blocking(move || folder.spend(&redemption)).await?.map(Ok)
            }
        })
        .await
    }

    pub fn news(&self) -> watch::Receiver<Board> {
        let mut news = self.board.subscribe();
        news.mark_changed();
        self.has_readers.notify_one();
        news
    }

    pub async fn keep_board(&self) {
        let mut folder_seen = None;
        loop {
            if self.board.is_closed() {
                self.board.send_replace(Board::new());
                self.has_readers.notified().await;
            }
            match self.next_board(&mut folder_seen).await {
                Ok(next) => drop(
                    self.board.send_if_modified(|board| std::mem::replace(board, next) != *board),
                ),
                Err(error) => {
                    tracing::warn!("no news of approvals: {error:#}");
                    sleep(2 * RETRY).await;
                }
            }
        }
    }

    async fn next_board(&self, folder_seen: &mut Option<SystemTime>) -> anyhow::Result<Board> {
        let folder = match &self.desk {
            Desk::Operator(operator) => {
                let known = Digest::of_json(&*self.board.borrow()).short();
                let reply = operator
                    .send(Request::get(PATH).header(IF_NONE_MATCH, known), Vec::new())
                    .await?;
                return Ok(serde_json::from_slice(reply.body())?);
            }
            Desk::Folder(folder) => folder.clone(),
        };
        let reread_at = Instant::now() + FOLDER_REREAD;
        while Some(folder.modified()?) == *folder_seen && Instant::now() < reread_at {
            sleep(FOLDER_POLL).await;
        }
        *folder_seen = Some(folder.modified()?);
        let entries = spawn_blocking(move || folder.list()).await??;
        let phases =
            entries.iter().map(|entry| (entry.name.clone(), entry.phase(Timestamp::now())));
        Ok(phases.filter(|(_, phase)| *phase != Phase::Pending).collect())
    }
}

impl Sidecar {
    /// In a cluster the operator does this.
    pub(crate) async fn keep_folder_tidy(self: Arc<Self>) {
        while let Desk::Folder(folder) = &self.approvals.desk {
            let (folder, sidecar) = (folder.clone(), self.clone());
            if let Ok(Err(error)) =
                spawn_blocking(move || folder.clean_up(|entry| sidecar.audit.approval(entry))).await
            {
                tracing::warn!("cannot clean up approvals: {error:#}");
            }
            sleep(Duration::from_secs(60)).await;
        }
    }
}

async fn send(
    operator: &Operator,
    request: http::request::Builder,
    body: &impl Serialize,
) -> anyhow::Result<Result<Ticket, Fault>> {
    let reply = operator.send(request, serde_json::to_vec(body)?).await?;
    if reply.status() == StatusCode::TOO_MANY_REQUESTS {
        return Ok(Err(Fault::too_many_approvals()));
    }
    serde_json::from_slice(reply.body()).map(Ok).context("the operator's answer is unreadable")
}

/// Both operations are safe to repeat.
async fn persist<F>(turns: &Semaphore, attempt: impl Fn() -> F) -> Result<Ticket, Fault>
where
    F: Future<Output = anyhow::Result<Result<Ticket, Fault>>>,
{
    let (deadline, mut last_error) = (Instant::now() + PATIENCE, None);
    let attempts = async {
        let _turn = turns.acquire().await;
        loop {
            match Box::pin(attempt()).await {
                Ok(answer) => return answer,
                Err(error) => last_error = Some(error),
            }
            sleep(RETRY).await;
        }
    };
    timeout_at(deadline, attempts).await.unwrap_or_else(|_| {
        tracing::warn!(
            "cannot reach approvals: {:#}",
            last_error.unwrap_or_else(|| anyhow::anyhow!("there was no answer"))
        );
        Err(Fault::approval_unavailable())
    })
}
