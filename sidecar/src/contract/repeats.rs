//! What became of each call with an idempotency key. A journal keeps it across restarts.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use callward_engine::audit::Digest;
use callward_engine::contract::{Once, later};
use callward_engine::fault::{Fault, Reason};
use callward_engine::limits::Limits;
use callward_engine::needs::Earlier;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::state;

/// The journal is rewritten once it is this much longer than twice what it then held.
const SLACK: usize = 256 * 1024;

#[derive(Clone)]
pub(crate) struct Repeats(Arc<Mutex<Book>>);

struct Book {
    entries: HashMap<Digest, Entry>,
    /// The keys with a result, oldest first.
    kept: VecDeque<(Digest, Uuid)>,
    kept_bytes: usize,
    turns: HashMap<Digest, Weak<tokio::sync::Mutex<()>>>,
    path: PathBuf,
    journal: Option<File>,
    /// How much more may be appended.
    room: usize,
    limits: Limits,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    first: Uuid,
    ends: Timestamp,
    has_run: bool,
    result: Option<Arc<Kept>>,
}

/// A reply as the first caller got it. For MCP the body is the JSON-RPC response.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(skip)]
    pub body: Bytes,
}

/// The right to act on one key. Calls that race take turns, so only the first is sent.
pub(crate) struct Turn {
    repeats: Repeats,
    pub earlier: [(Digest, Earlier); 1],
    pub result: Option<Arc<Kept>>,
    /// What to put back if the call is claimed and then never sent.
    unsent: Option<Option<Entry>>,
    /// The call under way, and its window, which starts again when the call ends.
    claimed: Option<(Uuid, Duration)>,
    guard: OwnedMutexGuard<()>,
}

impl Entry {
    fn unknown((first, window): (Uuid, Duration)) -> Self {
        Self { first, ends: later(Timestamp::now(), window), has_run: false, result: None }
    }

    fn size(&self) -> usize {
        let headers = |kept: &Kept| {
            kept.headers.iter().map(|(name, value)| 64 + name.len() + value.len()).sum::<usize>()
        };
        self.result.as_ref().map_or(0, |kept| 128 + headers(kept) + kept.body.len())
    }
}

/// A line of JSON, and then the body's own bytes.
fn write_entry(key: Digest, entry: Option<&Entry>, out: &mut Vec<u8>) {
    let body = entry.and_then(|entry| entry.result.as_ref()).map_or(&[][..], |kept| &kept.body);
    out.extend(serde_json::to_vec(&(key, entry, body.len())).unwrap_or_default());
    out.push(b'\n');
    out.extend_from_slice(body);
}

/// Absent at the end, and for a last entry that a crash cut short.
fn read_entry(journal: &mut &[u8]) -> Option<(Digest, Option<Entry>)> {
    let (line, rest) = journal.split_at(memchr::memchr(b'\n', journal)? + 1);
    let (key, mut entry, length): (&str, Option<Entry>, usize) =
        serde_json::from_slice(line).ok()?;
    let (body, rest) = rest.split_at_checked(length)?;
    if let Some(kept) = entry.as_mut().and_then(|entry| entry.result.as_mut()) {
        Arc::make_mut(kept).body = Bytes::copy_from_slice(body);
    }
    *journal = rest;
    Some((key.parse().ok()?, entry))
}

impl Repeats {
    pub(super) fn open(path: PathBuf, limits: &Limits) -> anyhow::Result<Self> {
        let journal = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let (entries, kept, turns) = Default::default();
        let mut book = Book {
            entries,
            kept,
            kept_bytes: 0,
            turns,
            path,
            journal: None,
            room: 0,
            limits: *limits,
        };
        let mut rest = journal.as_slice();
        while let Some((key, entry)) = read_entry(&mut rest) {
            book.remember(key, entry);
        }
        Ok(Self(Arc::new(Mutex::new(book))))
    }

    pub async fn turn(&self, key: Digest) -> Turn {
        let queue = {
            let turns = &mut self.0.lock().turns;
            let queue = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(key, Arc::downgrade(&queue));
            queue
        };
        let guard = queue.lock_owned().await;
        let entry =
            self.0.lock().entries.get(&key).filter(|it| it.ends > Timestamp::now()).cloned();
        let earlier = match &entry {
            None => Earlier::None,
            Some(Entry { first, result: Some(_), .. }) => Earlier::Kept(*first),
            Some(Entry { first, has_run: true, .. }) => Earlier::Lost(*first),
            Some(Entry { first, .. }) => Earlier::Unknown(*first),
        };
        let result = entry.and_then(|entry| entry.result);
        Turn {
            repeats: self.clone(),
            earlier: [(key, earlier)],
            result,
            unsent: None,
            claimed: None,
            guard,
        }
    }
}

impl Book {
    fn remember(&mut self, key: Digest, entry: Option<Entry>) {
        self.kept_bytes += entry.as_ref().map_or(0, Entry::size);
        self.kept.extend(entry.as_ref().filter(|it| it.result.is_some()).map(|it| (key, it.first)));
        let old = match entry {
            Some(entry) => self.entries.insert(key, entry),
            None => self.entries.remove(&key),
        };
        self.kept_bytes -= old.as_ref().map_or(0, Entry::size);
        while self.kept_bytes > self.limits.replay_bytes
            && let Some((oldest, first)) = self.kept.pop_front()
        {
            if let Some(entry) = self.entries.get_mut(&oldest).filter(|it| it.first == first) {
                self.kept_bytes -= entry.size();
                entry.result = None;
            }
        }
    }

    fn forget_expired(&mut self) {
        let now = Timestamp::now();
        self.entries.retain(|_, entry| entry.ends > now);
        self.kept.retain(|(key, first)| self.entries.get(key).is_some_and(|it| it.first == *first));
        self.kept_bytes = self.entries.values().map(Entry::size).sum();
        self.turns.retain(|_, queue| queue.strong_count() > 0);
    }

    fn set(&mut self, key: Digest, entry: Option<Entry>) -> anyhow::Result<()> {
        let mut text = Vec::new();
        write_entry(key, entry.as_ref(), &mut text);
        self.remember(key, entry);
        // After a failed write the journal's end is not to be trusted, so it is written anew.
        match (self.journal.take(), self.room.checked_sub(text.len())) {
            (Some(mut journal), Some(room)) => {
                journal.write_all(&text)?;
                (self.journal, self.room) = (Some(journal), room);
                Ok(())
            }
            _ => self.rewrite(),
        }
    }

    fn rewrite(&mut self) -> anyhow::Result<()> {
        self.forget_expired();
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.first);
        let mut text = Vec::new();
        entries.into_iter().for_each(|(key, entry)| write_entry(*key, Some(entry), &mut text));
        state::save(&self.path, &text, state::PRIVATE)?;
        self.journal = Some(File::options().append(true).mode(state::PRIVATE).open(&self.path)?);
        self.room = text.len() + SLACK;
        Ok(())
    }
}

impl Turn {
    fn key(&self) -> Digest {
        let [(key, _)] = self.earlier;
        key
    }

    /// From here on the outcome counts as unknown, also to a sidecar that restarts.
    pub fn claim(&mut self, once: &Once, decision: Uuid) -> Result<(), Fault> {
        let (key, book) = (self.key(), &mut *self.repeats.0.lock());
        let refusal = |note: String| {
            let detail = "This call could not be protected against running twice, so it did not run; try again later.";
            Fault::new(Reason::Overloaded, detail).noting(note)
        };
        let limit = book.limits.idempotency_keys;
        if book.entries.len() >= limit {
            book.forget_expired();
        }
        if book.entries.len() >= limit && !book.entries.contains_key(&key) {
            return Err(refusal(format!("The limit of {limit} idempotency keys is reached.")));
        }
        self.unsent = Some(book.entries.get(&key).cloned());
        self.claimed = Some((decision, once.window));
        let entry = Entry::unknown((decision, once.window));
        book.set(key, Some(entry))
            .map_err(|error| refusal(format!("The key cannot be saved: {error:#}.")))
    }

    pub fn mark_sent(&mut self) {
        self.unsent = None;
    }

    /// The call had no effect, so a repeat may run.
    pub fn release(mut self) {
        self.claimed = None;
        self.save(None);
    }

    pub fn finish(mut self, result: Option<Kept>) {
        let room = self.repeats.0.lock().limits.replay_bytes;
        let result = result.filter(|kept| kept.body.len() < room).map(Arc::new);
        let entry =
            self.claimed.take().map(|it| Entry { has_run: true, result, ..Entry::unknown(it) });
        self.save(entry);
    }

    fn save(&self, entry: Option<Entry>) {
        if let Err(error) = self.repeats.0.lock().set(self.key(), entry) {
            tracing::error!("a restart would take a call's outcome for unknown: {error:#}");
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(before) = self.unsent.take() {
            self.save(before);
        } else if let Some(claimed) = self.claimed {
            self.save(Some(Entry::unknown(claimed)));
        }
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.guard)) == 1 {
            self.repeats.0.lock().turns.remove(&self.key());
        }
    }
}
