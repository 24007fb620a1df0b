//! The leader's care of approvals: their phase, their audit lines, notifications and clean-up.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::approval::{Entry, Phase};
use callward_engine::audit::Chain;
use jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use serde_json::json;

use super::ledger::Stored;
use super::notify::Notifier;
use super::{api, patch_status};
use crate::Operator;
use crate::metrics::Metrics;

/// Also keeps these writes out of the way of a spend that follows an approval at once.
const PAUSE: Duration = Duration::from_millis(500);

pub async fn tend(operator: &Operator) {
    let keep_books = async {
        let mut trail = Trail::default();
        loop {
            let (all, now) = (operator.ledger.all(), Timestamp::now());
            trail.unconfirmed.retain(|uid, _| all.iter().any(|stored| stored.uid == *uid));
            count_pending(&operator.metrics, &all, now);
            for stored in all {
                match tend_one(operator, &stored, &mut trail).await {
                    Ok(()) => {}
                    Err(error) => match error.downcast_ref() {
                        Some(kube::Error::Api(status)) if status.is_conflict() => {}
                        Some(kube::Error::Api(status)) if status.is_not_found() => {
                            operator.ledger.forget(&stored)
                        }
                        _ => tracing::warn!(
                            "cannot update the approval {}: {error:#}",
                            stored.entry.name
                        ),
                    },
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::join!(keep_books, Notifier::new(operator).run());
}

async fn tend_one(operator: &Operator, stored: &Stored, trail: &mut Trail) -> anyhow::Result<()> {
    let Stored { entry, status, uid, version } = stored;
    let now = Timestamp::now();
    let phase = entry.phase(now);
    if status.phase != Some(phase) {
        // The line comes first: a crash in between repeats it, and never loses it.
        trail.record(operator, stored, now)?;
        let patch = json!({"metadata": {"resourceVersion": version}, "status": {"phase": phase}});
        patch_status(operator, entry, patch).await?;
        trail.unconfirmed.remove(uid);
        count_change(&operator.metrics, entry, status.phase, phase);
    } else if now.duration_since(entry.ends_at()) > operator.settings.keep_approvals {
        let this_one = Preconditions { uid: Some(uid.clone()), resource_version: None };
        api(operator, &entry.namespace)
            .delete(&entry.name, &DeleteParams::default().preconditions(this_one))
            .await?;
        operator.ledger.forget(stored);
    }
    Ok(())
}

/// The audit lines on standard output, one for each phase that an approval is seen in.
#[derive(Default)]
struct Trail {
    /// One for each namespace, so that whoever may read only that one can verify it.
    chains: HashMap<String, Chain>,
    /// By uid, the phases that have their line but are not in the status yet.
    unconfirmed: HashMap<String, Phase>,
}

impl Trail {
    fn record(
        &mut self,
        operator: &Operator,
        Stored { entry, uid, .. }: &Stored,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let phase = entry.phase(now);
        if self.unconfirmed.get(uid) != Some(&phase) {
            let mut line = Vec::new();
            let chain = self.chains.entry(entry.namespace.clone()).or_default();
            chain.append(&mut line, |out| entry.write_record(now, out))?;
            std::io::stdout().write_all(&line)?;
            operator.outbox.add(&operator.settings, line);
            self.unconfirmed.insert(uid.clone(), phase);
        }
        Ok(())
    }
}

fn count_pending(metrics: &Metrics, all: &[Arc<Stored>], now: Timestamp) {
    let gauges = metrics.by_namespace.lock();
    gauges.pending_approvals.reset();
    for stored in all.iter().filter(|stored| stored.entry.phase(now) == Phase::Pending) {
        gauges.pending_approvals.with_label_values(&[&stored.entry.namespace]).inc();
    }
}

fn count_change(metrics: &Metrics, entry: &Entry, before: Option<Phase>, phase: Phase) {
    // A held call spends its approval before the phase Approved is ever written.
    if phase == Phase::Spent && before != Some(Phase::Approved) {
        metrics.approvals(Phase::Approved).inc();
    }
    if phase != Phase::Pending {
        metrics.approvals(phase).inc();
    }
    if let Some(vote) = entry.spec.votes.last().filter(|_| {
        before <= Some(Phase::Pending) && phase != Phase::Expired && phase != Phase::Pending
    }) {
        metrics.approval_wait.observe(vote.time.duration_since(entry.spec.asked_at).as_secs_f64());
    }
}
