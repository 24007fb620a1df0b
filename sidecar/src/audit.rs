//! Writes audit lines. A decision reaches the operating system before its call is forwarded, and
//! calls that are in flight together share one write.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use callward_engine::approval::Entry;
use callward_engine::audit::{Chain, Outcome};
use callward_engine::{Engine, Judgement};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::ship::Spool;

/// A batch of this size is written without waiting for more.
const FULL_BATCH: usize = 128 * 1024;
/// How long an outcome waits for a decision's write to take it along.
const OUTCOME_DELAY: Duration = Duration::from_millis(5);

pub struct AuditLog {
    writer: Mutex<Writer>,
    outcomes_waiting: Notify,
    failures: AtomicU64,
}

struct Writer {
    out: File,
    /// Where the chain stands, for output that cannot be read back after a restart.
    bookmark: Option<File>,
    spool: Option<Arc<Spool>>,
    written: Chain,
    pending: Vec<u8>,
    chain: Chain,
    /// Whether `pending` was written, once that is known.
    batch: Arc<OnceLock<bool>>,
    flush_is_due: bool,
    failing: bool,
}

impl AuditLog {
    /// Appends to a file, and continues the chain that it holds.
    pub fn file(path: &Path) -> anyhow::Result<Self> {
        let open = || -> io::Result<Self> {
            let mut out = File::options().read(true).append(true).create(true).open(path)?;
            let (chain, ends_mid_line) = last_link(&out)?;
            if ends_mid_line {
                out.write_all(b"\n")?;
            }
            Ok(Self::new(out, None, chain))
        };
        open().with_context(|| format!("cannot open the audit file {}", path.display()))
    }

    pub fn stdout(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join("audit-chain");
        let bookmark =
            File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let bookmark = bookmark.with_context(|| format!("cannot open {}", path.display()))?;
        let (chain, _) = last_link(&bookmark)?;
        Ok(Self::new(io::stdout().as_fd().try_clone_to_owned()?.into(), Some(bookmark), chain))
    }

    /// Also keeps each line for the store.
    pub fn with_spool(self, spool: Arc<Spool>) -> Self {
        {
            let writer = &mut *self.writer.lock();
            // A kill can come between the write to the spool and the one to the bookmark.
            if let Some(later) = spool.chain().filter(|end| end.length > writer.chain.length) {
                (writer.chain, writer.written) = (later, later);
            }
            writer.spool = Some(spool);
        }
        self
    }

    fn new(out: File, bookmark: Option<File>, chain: Chain) -> Self {
        let (pending, batch) = Default::default();
        let writer = Writer {
            out,
            bookmark,
            spool: None,
            written: chain,
            pending,
            chain,
            batch,
            flush_is_due: false,
            failing: false,
        };
        Self {
            writer: Mutex::new(writer),
            outcomes_waiting: Notify::new(),
            failures: AtomicU64::new(0),
        }
    }

    /// Whether the judgement's lines were written.
    pub(crate) async fn decisions(&self, engine: &Engine, judgement: &Judgement) -> bool {
        let (batch, is_full) = {
            let writer = &mut *self.writer.lock();
            let appended = judgement.decided.iter().try_for_each(|decided| {
                writer
                    .chain
                    .append(&mut writer.pending, |out| engine.write_record(judgement, decided, out))
            });
            if appended.is_err() {
                return false;
            }
            (writer.batch.clone(), writer.pending.len() >= FULL_BATCH)
        };
        // If the caller hangs up while this waits, the line must still be written.
        self.flush_soon();
        if !is_full {
            let_others_join().await;
        }
        if batch.get().is_none() {
            self.flush();
        }
        batch.get() == Some(&true)
    }

    /// The last resort for denials that the log could not take.
    pub(crate) fn decisions_to_stderr(&self, engine: &Engine, judgement: &Judgement) {
        for decided in &judgement.decided {
            let mut line = Vec::new();
            if engine.write_record(judgement, decided, &mut line).is_ok() {
                tracing::error!("not in the audit log: {}}}", String::from_utf8_lossy(&line));
            }
        }
    }

    pub(crate) fn outcome(&self, outcome: &Outcome) {
        let appended = {
            let writer = &mut *self.writer.lock();
            writer.chain.append(&mut writer.pending, |out| outcome.write_record(out))
        };
        self.failures.fetch_add(appended.is_err().into(), Ordering::Relaxed);
        self.flush_soon();
    }

    /// Whether the approval's line was written.
    pub(crate) fn approval(&self, entry: &Entry) -> bool {
        let batch = {
            let writer = &mut *self.writer.lock();
            let fields = |out: &mut _| entry.write_record(Timestamp::now(), out);
            writer.chain.append(&mut writer.pending, fields).map(|()| writer.batch.clone())
        };
        self.flush();
        batch.is_ok_and(|batch| batch.get() == Some(&true))
    }

    fn flush_soon(&self) {
        if !std::mem::replace(&mut self.writer.lock().flush_is_due, true) {
            self.outcomes_waiting.notify_one();
        }
    }

    pub(crate) async fn keep_flushing(&self) {
        loop {
            self.outcomes_waiting.notified().await;
            tokio::time::sleep(OUTCOME_DELAY).await;
            self.writer.lock().flush_is_due = false;
            self.flush();
        }
    }

    pub fn flush(&self) {
        let mut writer = self.writer.lock();
        if writer.pending.is_empty() {
            return;
        }
        let result = writer.write_pending();
        // Lines that only the spool took are on record too.
        let is_spooled = writer.spool.as_ref().is_some_and(|spool| spool.add(&writer.pending));
        let is_recorded = result.is_ok() || is_spooled;
        writer.settle(is_recorded);
        match (&result, std::mem::replace(&mut writer.failing, result.is_err())) {
            (Err(error), false) if is_recorded => {
                tracing::error!(
                    "only the store gets records, as the audit log cannot be written: {error}"
                )
            }
            (Err(error), false) => {
                tracing::error!("denying every call, as the audit log cannot be written: {error}")
            }
            (Ok(()), true) => tracing::info!("the audit log can be written again"),
            _ => {}
        }
        self.failures.fetch_add(result.is_err().into(), Ordering::Relaxed);
        let _ = std::mem::take(&mut writer.batch).set(is_recorded);
        writer.pending.clear();
        writer.pending.shrink_to(2 * FULL_BATCH);
    }

    pub(crate) fn spool(&self) -> Option<Arc<Spool>> {
        self.writer.lock().spool.clone()
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }
}

impl Writer {
    /// Writes all pending lines or, as far as the output allows, none.
    fn write_pending(&mut self) -> io::Result<()> {
        let mut rest = self.pending.as_slice();
        while !rest.is_empty() {
            match self.out.write(rest) {
                Ok(written) if written > 0 => rest = rest.get(written..).unwrap_or_default(),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // A parent process can leave its pipe non-blocking. A slow reader is no failure.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                failure => {
                    let partial = (self.pending.len() - rest.len()) as u64;
                    let _ = self
                        .out
                        .metadata()
                        .and_then(|file| self.out.set_len(file.len().saturating_sub(partial)));
                    return failure.and(Err(io::ErrorKind::WriteZero.into()));
                }
            }
        }
        Ok(())
    }

    /// Moves the chain past the pending lines, or back to before them.
    fn settle(&mut self, is_recorded: bool) {
        if !is_recorded {
            self.chain = self.written;
            return;
        }
        self.written = self.chain;
        if let Some((bookmark, tail)) =
            self.bookmark.as_ref().zip(self.pending.last_chunk::<{ Chain::TAIL_BYTES }>())
        {
            // Without it a restart begins a new chain, which is no reason to deny a recorded call.
            let _ = bookmark.write_all_at(tail, 0);
        }
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Goes to the back of the run queue. Tokio's `yield_now` would also wait for a poll of the sockets.
async fn let_others_join() {
    let mut queued = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Where the chain in a file stands, and whether a crash cut its last line short.
fn last_link(file: &File) -> io::Result<(Chain, bool)> {
    const WINDOW: u64 = 64 * 1024;
    let length = file.metadata()?.len();
    let (mut end, mut ends_mid_line) = (length, false);
    while end > 0 {
        let start = end.saturating_sub(WINDOW);
        let mut window = vec![0; (length.min(end + Chain::TAIL_BYTES as u64) - start) as usize];
        file.read_exact_at(&mut window, start)?;
        ends_mid_line |= end == length && !window.ends_with(b"\n");
        if let Some(chain) = Chain::after(&window) {
            return Ok((chain, ends_mid_line));
        }
        end = start;
    }
    Ok((Chain::default(), ends_mid_line))
}
