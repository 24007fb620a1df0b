//! All that is on record about one call.

use callward_engine::audit::trail::Filed;
use callward_engine::audit::{Kind, Record};
use serde::Serialize;

use super::Trail;

#[derive(Serialize)]
pub struct Story {
    pub decision: Filed,
    /// The lines of the approval that it waited for, oldest first.
    pub approval: Vec<Filed>,
    pub outcome: Option<Filed>,
}

impl Trail {
    pub async fn story(&self, id: &str) -> anyhow::Result<Story> {
        let (trail, _copies) = self.rereadable()?;
        let lines = trail.about(&[id.into()]).await?;
        let Some((decision, record)) = lines.iter().find(|(_, line)| line.kind == Kind::Decision)
        else {
            return Err(self.missing(id));
        };
        let outcome = outcome_of(decision, &lines).cloned();
        let mut approval = match record.approval() {
            Some(name) => trail.about(&[name.into()]).await?,
            None => Vec::new(),
        };
        approval.retain(|(filed, line)| {
            line.kind == Kind::Approval && filed.namespace == decision.namespace
        });
        Ok(Story { decision: decision.clone(), approval: one_life(approval, record), outcome })
    }
}

/// Only the writer of a decision can say how it ended.
pub(super) fn outcome_of<'a>(decision: &Filed, lines: &'a [(Filed, Record)]) -> Option<&'a Filed> {
    let is_it = |(filed, line): &&(Filed, Record)| {
        line.kind == Kind::Outcome && filed.source == decision.source
    };
    lines.iter().find(is_it).map(|(filed, _)| filed)
}

/// A name is used again once its approval has been cleaned up. This keeps the one that the decision met.
fn one_life(mut lines: Vec<(Filed, Record)>, decision: &Record) -> Vec<Filed> {
    lines.sort_by_key(|(_, line)| line.time);
    let is_over = |line: &Record| matches!(line.state.as_deref(), Some("spent" | "expired"));
    let is_pending = |line: &Record| line.state.as_deref() == Some("pending");
    let lives =
        || lines.chunk_by(|(_, a), (_, b)| a.state == b.state || !is_over(a) && !is_pending(b));
    let lasted = |life: &&[(Filed, Record)]| {
        life.last().is_some_and(|(_, last)| last.time >= decision.time || !is_over(last))
    };
    let life = lives().find(lasted).or_else(|| lives().next_back()).unwrap_or_default();
    life.iter().map(|(filed, _)| filed.clone()).collect()
}
