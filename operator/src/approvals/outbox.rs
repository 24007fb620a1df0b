//! The operator's audit lines on their way to the store. They wait in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::trail::SHIP_PATH;
use parking_lot::Mutex;

use crate::{Operator, Settings, feed};

const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_WAITING: usize = 10_000;
const MOST_PER_REQUEST: usize = 50;

#[derive(Default)]
pub struct Outbox(Mutex<VecDeque<Vec<u8>>>);

impl Outbox {
    pub(super) fn add(&self, settings: &Settings, line: Vec<u8>) {
        let mut lines = self.0.lock();
        if lines.len() >= MOST_WAITING {
            tracing::error!("the spool is full: a record is in this log and not in the store");
        } else if settings.store_address.is_some() {
            lines.push_back(line);
        }
    }
}

/// Runs on every replica, so that one that has stopped leading still sends what it wrote.
pub async fn ship(operator: Arc<Operator>) -> anyhow::Result<()> {
    let (outbox, mut is_failing) = (&operator.outbox.0, false);
    loop {
        let lines: Vec<_> = outbox.lock().iter().take(MOST_PER_REQUEST).cloned().collect();
        if let Some(address) =
            operator.settings.store_address.as_ref().filter(|_| !lines.is_empty())
        {
            match send(&operator, address, lines.concat()).await {
                Ok(()) => {
                    outbox.lock().drain(..lines.len());
                    is_failing = false;
                    continue;
                }
                Err(_) if is_failing => {}
                Err(error) => tracing::warn!("records wait for the audit store: {error:#}"),
            }
            is_failing = true;
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn send(operator: &Operator, address: &str, lines: Vec<u8>) -> anyhow::Result<()> {
    let trust = operator.world.read().trust.clone();
    let client = feed::connect(operator, address, &trust)?;
    let request = http::Request::post(SHIP_PATH).body(lines)?;
    tokio::time::timeout(PATIENCE, client.request_text(request)).await??;
    Ok(())
}
