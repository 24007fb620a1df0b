//! Sends the spool to the audit store, off the path of any call. A file is deleted only once the store
//! has it, and the store ignores lines that it has seen.

mod spool;

use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::trail::SHIP_PATH;
use http::Request;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::spool::Spool;
use crate::source::Operator;

/// How long a line waits for others to share its request.
const GATHER: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);
/// With the wait for calls in flight, this stays within Kubernetes' default grace of 30 seconds.
const LAST_CHANCE: Duration = Duration::from_secs(10);

pub struct Shipper {
    spool: Arc<Spool>,
    finishing: CancellationToken,
    task: JoinHandle<()>,
}

impl Shipper {
    pub fn start(operator: Arc<Operator>, spool: Arc<Spool>) -> Self {
        let finishing = CancellationToken::new();
        let task = tokio::spawn(ship(operator, spool.clone(), finishing.clone()));
        Self { spool, finishing, task }
    }

    /// Sends what is left. The spool ends with the pod.
    pub async fn finish(self) {
        self.finishing.cancel();
        if timeout(LAST_CHANCE, self.task).await.is_err() {
            let bytes = self.spool.backlog();
            tracing::error!("{bytes} bytes of records did not reach the store before the end");
        }
    }
}

async fn ship(operator: Arc<Operator>, spool: Arc<Spool>, finishing: CancellationToken) {
    let mut retry = None;
    loop {
        if finishing.run_until_cancelled(spool.until_due(GATHER)).await.is_none()
            && spool.backlog() == 0
        {
            return;
        }
        let sent = match (spool.address(), spool.oldest()) {
            (Some(_), Err(error)) => {
                Err(anyhow::Error::new(error).context("cannot read the spool"))
            }
            (Some(address), Ok(lines)) if !lines.is_empty() => {
                let sending = operator.send_to_store(&address, Request::post(SHIP_PATH), lines);
                timeout(PATIENCE, sending).await.unwrap_or_else(|late| Err(late.into()))
            }
            // The store was turned off.
            _ => Ok(()),
        };
        match sent {
            Ok(()) => {
                spool.remove_oldest();
                if retry.take().is_some() {
                    tracing::info!("the audit store takes records again");
                }
            }
            Err(error) => {
                if retry.is_none() {
                    tracing::warn!("records wait for the audit store: {error:#}");
                }
                let wait = retry.map_or(FIRST_RETRY, |wait| SLOWEST_RETRY.min(2 * wait));
                retry = Some(wait);
                sleep(wait.mul_f64(0.5 + 0.5 * fastrand::f64())).await;
            }
        }
    }
}
