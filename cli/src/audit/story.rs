//! All that is on record about one call.

use callward_engine::audit::trail::Filed;
use callward_engine::audit::{Kind, Record};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::Trail;
use super::fields::Fields;

/// An approval's first line is written a little after the call that asked for it.
const LAG: SignedDuration = SignedDuration::from_secs(2);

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
        let approval = one_life(approval, decision, record.time);
        Ok(Story { decision: decision.clone(), approval, outcome })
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
fn one_life(mut lines: Vec<(Filed, Record)>, decision: &Filed, time: Timestamp) -> Vec<Filed> {
    lines.sort_by_key(|(_, line)| line.time);
    let is = |line: &Record, state| line.state.as_deref() == Some(state);
    let is_over =
        |line: &Record| ["spent", "expired", "rejected"].into_iter().any(|it| is(line, it));
    let votes = |filed: &Filed| Fields::of(filed).value("votes");
    let lives = Vec::from_iter(lines.chunk_by(|(one, a), (other, b)| {
        if is_over(a) {
            a.state == b.state && votes(one) == votes(other)
        } else {
            a.state == b.state || !is(b, "pending")
        }
    }));
    let has_begun = |life: &&[(Filed, Record)]| {
        life.first().is_some_and(|(_, first)| first.time.duration_since(time) <= LAG)
    };
    // A rejection goes on answering retries, and its end has no line.
    let was_rejected = Fields::of(decision).object("approval").text("state") == "rejected";
    let lasted = |life: &&&[(Filed, Record)]| {
        life.last().is_some_and(|(_, last)| {
            last.time >= time || !is_over(last) || was_rejected && is(last, "rejected")
        })
    };
    let latest = lives.iter().rposition(has_begun).unwrap_or(0);
    let life = lives.iter().skip(latest).find(lasted).or(lives.last()).copied().unwrap_or_default();
    life.iter().map(|(filed, _)| filed.clone()).collect()
}
