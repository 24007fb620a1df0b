//! Every judgement is both written and counted, even if its caller hangs up in between.

use std::time::Duration;

use callward_engine::audit::Outcome;
use callward_engine::fault::{Fault, Reason};
use callward_engine::{Engine, Judgement};
use uuid::Uuid;

use crate::Sidecar;

impl Sidecar {
    /// A judgement that cannot be written becomes a denial.
    pub(crate) async fn record(&self, engine: &Engine, judgement: &mut Judgement) {
        if judgement.decided.is_empty() {
            return;
        }
        let mut recording = Recording { sidecar: self, engine, judgement, is_abandoned: true };
        let is_written = self.audit.decisions(engine, recording.judgement).await;
        recording.is_abandoned = false;
        if !is_written {
            let detail = "The call could not be recorded, so it did not run; try again later.";
            recording.judgement.overrule(&Fault::new(Reason::AuditUnavailable, detail));
            self.audit.decisions_to_stderr(engine, recording.judgement);
        }
    }
}

struct Recording<'a> {
    sidecar: &'a Sidecar,
    engine: &'a Engine,
    judgement: &'a mut Judgement,
    is_abandoned: bool,
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.sidecar.metrics.decided(self.engine, self.judgement);
        if self.is_abandoned && self.judgement.passes() {
            for id in with_outcome(self.judgement) {
                self.sidecar.audit.outcome(&Outcome {
                    id,
                    time: self.judgement.time,
                    status: None,
                    duration: Duration::ZERO,
                    error: Some("the connection to the agent closed before the call was sent"),
                    compensation: None,
                });
            }
        }
    }
}

/// The records that get an outcome: those that were enforced, or else the shadow ones.
pub(crate) fn with_outcome(judgement: &Judgement) -> impl Iterator<Item = Uuid> {
    let mode = judgement.decided.first().map(|first| first.mode);
    judgement
        .decided
        .iter()
        .filter(move |decided| Some(decided.mode) == mode)
        .map(|decided| decided.id)
}
