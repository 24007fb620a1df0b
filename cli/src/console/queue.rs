//! Approvals as the page gets them. Arguments stay text, since JavaScript would round their numbers.

use std::cmp::Reverse;

use callward_engine::approval::{Entry, Phase};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::watch;

use crate::approvals::{Backend, Phased, Snapshot, wording};
use crate::layout::indented;

const MOST_DECIDED: usize = 50;

pub struct Queue {
    pub backend: Backend,
    pub news: watch::Receiver<Snapshot>,
}

impl Queue {
    pub async fn follow(backend: Backend) -> anyhow::Result<Self> {
        Ok(Self { news: backend.follow().await?, backend })
    }
}

#[derive(Serialize)]
pub struct Item<'a> {
    #[serde(flatten)]
    approval: Phased<'a>,
    arguments: String,
    query: String,
    headers: String,
    preview: String,
    terms: String,
    outlook: String,
}

impl<'a> Item<'a> {
    pub fn new(entry: &'a Entry, now: Timestamp) -> Self {
        let call = &entry.spec.call;
        Self {
            approval: Phased::new(entry, now),
            arguments: indented(&call.arguments),
            query: indented(&call.query),
            headers: indented(&call.headers),
            preview: indented(&call.preview),
            terms: wording::terms(&call.terms),
            outlook: wording::outlook(entry, now),
        }
    }
}

/// Those that wait, oldest first, and then the latest of the others, newest first.
pub fn items(entries: &[Entry], now: Timestamp) -> Vec<Item<'_>> {
    let (waiting, mut decided): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.phase(now) == Phase::Pending);
    decided.sort_by_key(|entry| {
        Reverse(entry.spec.votes.last().map_or(entry.spec.expires_at, |vote| vote.time))
    });
    decided.truncate(MOST_DECIDED);
    waiting.into_iter().chain(decided).map(|entry| Item::new(entry, now)).collect()
}
