//! The same questions for the store and for files.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use callward_engine::audit::Record;
use callward_engine::audit::trail::{Count, Cursor, Filed, Filter, MOST_KEYS, Page, Question};
use callward_engine::labels::Decision;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::files::{Lines, STANDARD_INPUT, Writers};
use super::remote::Remote;
use crate::connection::{Cluster, Connection};
use crate::exit::Refused;

#[derive(clap::Args)]
#[group(id = "trail")]
pub struct Source {
    #[command(flatten)]
    pub(super) connection: Connection,
    /// Read these JSON lines instead of the cluster's store. - is standard input. Can be repeated
    #[arg(short, long = "file", global = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
}

#[derive(Clone)]
pub enum Trail {
    Store(Remote),
    Files(Arc<[PathBuf]>),
}

/// Gives the lines that come after a point.
pub(super) enum Follower {
    Store(Remote, i64),
    Files(Vec<Lines>),
}

impl Source {
    pub async fn open(self) -> anyhow::Result<Trail> {
        if self.files.is_empty() {
            return self.connection.open().await.map(Trail::store);
        }
        let is_alone = self.connection == Connection::default();
        ensure!(is_alone, "a file needs no cluster, so leave out -n, -A and --context");
        Ok(Trail::files(self.files))
    }
}

impl Trail {
    pub fn store(cluster: Cluster) -> Self {
        Self::Store(Remote::new(cluster))
    }

    pub fn files(paths: Vec<PathBuf>) -> Self {
        Self::Files(paths.into())
    }

    pub fn place(&self) -> String {
        let name = |path: &PathBuf| match path.to_str() {
            Some(STANDARD_INPUT) => "standard input".into(),
            _ => path.display().to_string(),
        };
        match self {
            Self::Store(remote) => remote.cluster.place().into(),
            Self::Files(paths) => paths.iter().map(name).collect::<Vec<_>>().join(", "),
        }
    }

    pub(super) fn missing(&self, id: &str) -> anyhow::Error {
        Refused(format!("there is no decision {id} in {}", self.place())).into()
    }

    /// Newest first. For the next page, pass this one's cursor as `before`.
    pub async fn decisions(
        &self,
        filter: &Filter,
        mut before: Option<Cursor>,
        limit: usize,
    ) -> anyhow::Result<Page> {
        let mut all = Page::default();
        if let Self::Store(remote) = self {
            while all.lines.len() < limit {
                let question = Question::Decisions { before, limit: limit - all.lines.len() };
                let page: Page = remote.ask(filter, question).await?;
                all.lines.extend(page.lines);
                (all.cursor, all.has_more, before) =
                    (page.cursor, page.has_more, Some(page.cursor));
                if !page.has_more {
                    break;
                }
            }
            return Ok(all);
        }
        let (mut newest, mut place) = (BTreeMap::new(), 0);
        self.each(&only_decisions(filter), |filed, record| {
            place += 1;
            let cursor = Cursor { micros: record.time.as_microsecond(), place };
            if before.is_none_or(|before| cursor < before) {
                newest.insert(cursor, filed);
            }
            all.has_more |= newest.len() > limit && newest.pop_first().is_some();
            Ok(())
        })
        .await?;
        all.cursor = newest.keys().next().copied().unwrap_or_default();
        Ok(Page { lines: newest.into_values().rev().collect(), ..all })
    }

    /// Oldest first. The filter's times are widened to whole minutes.
    pub async fn counts(&self, filter: &Filter, step_minutes: u32) -> anyhow::Result<Vec<Count>> {
        let round = |time: Option<Timestamp>, mode| {
            let to_minutes = TimestampRound::new().smallest(Unit::Minute).mode(mode);
            time.map(|time| time.round(to_minutes)).transpose()
        };
        let (since, until) =
            (round(filter.since, RoundMode::Floor)?, round(filter.until, RoundMode::Ceil)?);
        let filter = Filter { since, until, ..filter.clone() };
        if let Self::Store(remote) = self {
            return remote.ask(&filter, Question::Counts { step_minutes }).await;
        }
        let (mut counts, step) = (BTreeMap::new(), 60 * i64::from(step_minutes.max(1)));
        self.each(&filter, |_, record| {
            if let Some(kind) = record.mode.zip(record.decision) {
                let time = Timestamp::from_second(record.time.as_second() / step * step)?;
                *counts.entry((time, kind)).or_default() += 1;
            }
            Ok(())
        })
        .await?;
        let count = |((time, (mode, decision)), count)| Count { time, mode, decision, count };
        Ok(counts.into_iter().map(count).collect())
    }

    /// Every matching line, in the order in which it was stored.
    pub(super) async fn each(
        &self,
        filter: &Filter,
        mut take: impl FnMut(Filed, Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Store(remote) => {
                let take = |filed: Filed| {
                    filed.record().map_err(Into::into).and_then(|record| take(filed, record))
                };
                pages(remote, filter, |after| Question::Lines { after }, take).await
            }
            Self::Files(paths) => {
                // A chain goes on from a rotated log to the next.
                let mut writers = Writers::default();
                for path in paths.iter() {
                    let mut lines = Lines::open(path)?;
                    lines.writers = writers;
                    while let Some((filed, record)) = lines.next_match(filter, true)? {
                        take(filed, record)?;
                    }
                    writers = lines.writers;
                }
                Ok(())
            }
        }
    }

    /// The lines about these decisions and approvals.
    pub(super) async fn about(&self, keys: &[String]) -> anyhow::Result<Vec<(Filed, Record)>> {
        let (mut found, all) = (Vec::new(), Filter::default());
        let Self::Store(remote) = self else {
            let keys: HashSet<_> = keys.iter().map(String::as_str).collect();
            self.each(&all, |filed, record| {
                found.extend(keys.contains(record.key()).then_some((filed, record)));
                Ok(())
            })
            .await?;
            return Ok(found);
        };
        for keys in keys.chunks(MOST_KEYS) {
            let take =
                |filed: Filed| Ok(filed.record().map(|record| found.push((filed, record)))?);
            pages(remote, &all, |after| Question::Keys { keys: keys.into(), after }, take).await?;
        }
        Ok(found)
    }

    /// A trail that can be asked twice, which a pipe cannot. The copies last as long as the second value.
    pub(super) fn rereadable(&self) -> anyhow::Result<(Self, Vec<tempfile::TempPath>)> {
        let Self::Files(paths) = self else { return Ok((self.clone(), Vec::new())) };
        let mut copies = Vec::new();
        let mut keep = |path: &Path| -> anyhow::Result<PathBuf> {
            let lines = Lines::open(path)?;
            Ok(if lines.can_grow {
                path.into()
            } else {
                copies.push_mut(lines.keep()?).to_path_buf()
            })
        };
        let paths = paths.iter().map(|path| keep(path)).collect::<anyhow::Result<_>>()?;
        Ok((Self::files(paths), copies))
    }

    /// The last few lines, oldest first, and a follower for those after them.
    pub(super) async fn follow(
        &self,
        filter: &Filter,
        earlier: usize,
    ) -> anyhow::Result<(Vec<Filed>, Follower)> {
        match self {
            Self::Store(remote) => {
                let end = remote.ask::<Page>(filter, Question::End).await?.cursor.place;
                let mut lines = self.decisions(filter, None, earlier).await?.lines;
                // What arrived meanwhile is left to the follower.
                let newer: Page = remote.ask(filter, Question::Lines { after: end }).await?;
                lines.retain(|old| !newer.lines.iter().any(|new| new.line.get() == old.line.get()));
                lines.reverse();
                Ok((lines, Follower::Store(remote.clone(), end)))
            }
            Self::Files(paths) => {
                let mut files = paths
                    .iter()
                    .map(|path| Lines::open(path))
                    .collect::<anyhow::Result<Vec<_>>>()?;
                let mut last = VecDeque::new();
                for file in files.iter_mut().filter(|file| file.can_grow) {
                    while let Some((filed, _)) = file.next_match(filter, false)? {
                        last.push_back(filed);
                        last.drain(..last.len().saturating_sub(earlier));
                    }
                }
                Ok((last.into(), Follower::Files(files)))
            }
        }
    }
}

impl Follower {
    /// Absent once a pipe has ended.
    pub async fn next(&mut self, filter: &Filter) -> anyhow::Result<Option<Vec<Filed>>> {
        match self {
            Self::Store(remote, after) => {
                let page: Page = remote.ask(filter, Question::Lines { after: *after }).await?;
                *after = page.cursor.place;
                Ok(Some(page.lines))
            }
            Self::Files(files) => {
                let mut lines = Vec::new();
                for file in files {
                    match (file.can_grow, file.next_match(filter, false)?) {
                        (_, Some((filed, _))) => lines.push(filed),
                        (true, None) => file.follow_rotation()?,
                        (false, None) => return Ok(None),
                    }
                }
                Ok(Some(lines))
            }
        }
    }
}

pub(super) fn only_decisions(filter: &Filter) -> Filter {
    let decisions = if filter.decisions.is_empty() { Decision::ALL } else { &filter.decisions };
    Filter { decisions: decisions.into(), ..filter.clone() }
}

async fn pages(
    remote: &Remote,
    filter: &Filter,
    question: impl Fn(i64) -> Question,
    mut take: impl FnMut(Filed) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut after = 0;
    loop {
        let page: Page = remote.ask(filter, question(after)).await?;
        page.lines.into_iter().try_for_each(&mut take)?;
        if !page.has_more {
            return Ok(());
        }
        after = page.cursor.place;
    }
}
