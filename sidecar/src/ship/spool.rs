//! Lines that wait for the store, in numbered files that outlive a restart of the sidecar.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use callward_engine::audit::{Chain, LONGEST_SHIPPED, abridge};
use callward_engine::bundle::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// A file of this size takes no more lines. Each file is one request.
const FULL_FILE: usize = 512 * 1024;
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub struct Spool {
    dir: PathBuf,
    store: watch::Receiver<Option<Store>>,
    state: Mutex<State>,
    /// Told when a file is begun or closed.
    progress: Notify,
}

#[derive(Default)]
struct State {
    /// Each file's number and length, oldest first.
    files: VecDeque<(u64, usize)>,
    /// The last of them, while it takes lines.
    open: Option<File>,
    bytes: usize,
    dropped: u64,
    complained: Option<Instant>,
}

impl Spool {
    pub fn open(
        state_dir: &Path,
        store: watch::Receiver<Option<Store>>,
    ) -> anyhow::Result<Arc<Self>> {
        let dir = state_dir.join("spool");
        let found = fs::create_dir_all(&dir).and_then(|()| fs::read_dir(&dir));
        let found = found.with_context(|| format!("cannot open {}", dir.display()))?;
        let number_and_length = |file: fs::DirEntry| {
            Some((file.file_name().to_str()?.parse().ok()?, file.metadata().ok()?.len() as usize))
        };
        let mut files: Vec<_> = found.flatten().filter_map(number_and_length).collect();
        files.sort_unstable();
        let bytes = files.iter().map(|(_, length)| length).sum();
        let state = Mutex::new(State { files: files.into(), bytes, ..State::default() });
        Ok(Arc::new(Self { dir, store, state, progress: Notify::new() }))
    }

    /// Whether all of these whole lines were kept.
    pub(crate) fn add(&self, lines: &[u8]) -> bool {
        let Some(capacity) = self.store.borrow().as_ref().map(|store| store.spool_bytes) else {
            return false;
        };
        let state = &mut *self.state.lock();
        let mut add = |lines: &[u8]| match self.write(state, lines, capacity) {
            Ok(()) => true,
            Err(error) => {
                state.drop_lines(lines, &error);
                false
            }
        };
        if lines.len() <= LONGEST_SHIPPED {
            return add(lines);
        }
        let mut start = 0;
        memchr::memchr_iter(b'\n', lines).fold(true, |has_all, end| {
            let line = lines.get(std::mem::replace(&mut start, end + 1)..=end).unwrap_or_default();
            has_all
                & match line.len() {
                    ..=LONGEST_SHIPPED => add(line),
                    _ => abridge(line).is_ok_and(|line| add(&line)),
                }
        })
    }

    fn write(&self, state: &mut State, lines: &[u8], capacity: usize) -> io::Result<()> {
        if state.bytes + lines.len() > capacity {
            return Err(io::Error::other("the spool is full"));
        }
        if state.open.is_none() {
            let number = state.files.back().map_or(0, |(number, _)| number + 1);
            state.open = Some(File::create(self.path(number))?);
            state.files.push_back((number, 0));
            self.progress.notify_one();
        }
        if let Some((file, (_, length))) = state.open.as_ref().zip(state.files.back_mut()) {
            if let Err(error) = file.write_all_at(lines, *length as u64) {
                return file.set_len(*length as u64).and(Err(error));
            }
            *length += lines.len();
            state.bytes += lines.len();
            if *length >= FULL_FILE {
                state.open = None;
                self.progress.notify_one();
            }
        }
        Ok(())
    }

    /// Resolves once a file is closed, or has been open for `gather`.
    pub(super) async fn until_due(&self, gather: Duration) {
        while self.state.lock().files.is_empty() {
            self.progress.notified().await;
        }
        let closed = async {
            while self.state.lock().is_oldest_open() {
                self.progress.notified().await;
            }
        };
        let _ = tokio::time::timeout(gather, closed).await;
    }

    /// Closes the oldest file, and reads it.
    pub(super) fn oldest(&self) -> io::Result<Vec<u8>> {
        let mut state = self.state.lock();
        if state.is_oldest_open() {
            state.open = None;
        }
        match state.files.front().map(|&(number, _)| self.whole_lines(number)) {
            // Any other failure may pass. How many lines are gone is not known, only that some are.
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                state.drop_lines(b"\n", &error);
                Ok(Vec::new())
            }
            read => read.unwrap_or(Ok(Vec::new())),
        }
    }

    pub(super) fn remove_oldest(&self) {
        let mut state = self.state.lock();
        if let Some((number, length)) = state.files.pop_front() {
            state.bytes -= length;
            let _ = fs::remove_file(self.path(number));
        }
    }

    /// Where the chain stands after the last line here.
    pub(crate) fn chain(&self) -> Option<Chain> {
        let state = self.state.lock();
        state
            .files
            .iter()
            .rev()
            .find_map(|&(number, _)| Chain::after(&self.whole_lines(number).ok()?))
    }

    /// A kill can cut the last line short. Its call never ran.
    fn whole_lines(&self, number: u64) -> io::Result<Vec<u8>> {
        let mut lines = fs::read(self.path(number))?;
        lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |end| end + 1));
        Ok(lines)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }

    pub(super) fn address(&self) -> Option<String> {
        self.store.borrow().as_ref().map(|store| store.address.clone())
    }

    pub(crate) fn backlog(&self) -> usize {
        self.state.lock().bytes
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }
}

impl State {
    fn is_oldest_open(&self) -> bool {
        self.open.is_some() && self.files.len() == 1
    }

    fn drop_lines(&mut self, lines: &[u8], why: &io::Error) {
        self.dropped += memchr::memchr_iter(b'\n', lines).count() as u64;
        if self.complained.is_none_or(|when| when.elapsed() >= COMPLAIN_EVERY) {
            self.complained = Some(Instant::now());
            let count = self.dropped;
            tracing::error!("{why}: {count} records so far are in this log and not in the store");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_read_is_kept_and_one_that_is_gone_is_counted() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store { address: "store".into(), spool_bytes: 1024 };
        let (_sender, store) = watch::channel(Some(store));
        let spool = Spool::open(dir.path(), store).unwrap();
        assert!(spool.add(b"{}\n"));
        let (file, aside) = (spool.path(0), dir.path().join("aside"));

        fs::rename(&file, &aside).unwrap();
        fs::create_dir(&file).unwrap();
        assert!(spool.oldest().is_err());
        fs::remove_dir(&file).unwrap();
        fs::rename(&aside, &file).unwrap();
        assert_eq!((spool.oldest().unwrap(), spool.dropped()), (b"{}\n".to_vec(), 0));

        fs::remove_file(&file).unwrap();
        assert_eq!((spool.oldest().unwrap(), spool.dropped()), (Vec::new(), 1));
    }
}
