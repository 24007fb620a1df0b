//! A forwarded request's outcome.

use std::sync::Arc;
use std::time::Instant;

use callward_engine::audit::Outcome;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::Sidecar;

/// A forwarded request. Dropping it records the outcome, so that no way of ending can skip that.
pub(super) struct Flight {
    sidecar: Arc<Sidecar>,
    decisions: Vec<Uuid>,
    pub started: Instant,
    pub status: Option<StatusCode>,
    pub compensation: Option<Box<RawValue>>,
    /// Absent until the reply ends or fails.
    result: Option<Result<(), String>>,
}

impl Flight {
    pub fn start(sidecar: Arc<Sidecar>, decisions: Vec<Uuid>) -> Self {
        Self {
            sidecar,
            decisions,
            started: Instant::now(),
            status: None,
            compensation: None,
            result: None,
        }
    }

    pub fn end(&mut self, result: Result<(), String>) {
        self.result.get_or_insert(result);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let error = match &self.result {
            Some(result) => result.as_ref().err().map(String::as_str),
            None => Some("the connection to the agent closed first"),
        };
        let (time, duration) = (Timestamp::now(), self.started.elapsed());
        for &id in &self.decisions {
            self.sidecar.audit.outcome(&Outcome {
                id,
                time,
                status: self.status.map(u16::from),
                duration,
                error,
                compensation: self.compensation.as_deref(),
            });
        }
    }
}
