//! Approvals outside a cluster: one file each, in the state folder. Whoever can write there can approve.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use callward_engine::approval::{
    Answer, BINDING_IN_NAME, Caller, Entry, Escalation, Placement, Redemption, Ticket, Voter, place,
};
use callward_engine::fault::Fault;
use jiff::{SignedDuration, Timestamp};

use crate::state;

const KEEP_FINISHED: SignedDuration = SignedDuration::from_hours(1);
/// There is one agent, so one workload.
const WORKLOAD: &str = "local";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn create(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join("approvals");
        let made = DirBuilder::new().recursive(true).mode(0o770).create(&path);
        made.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join("approvals");
        std::fs::read_dir(&path).with_context(|| {
            format!("{} is not the state folder of a sidecar", state_dir.display())
        })?;
        Ok(Self(path))
    }

    /// Oldest first. A file that cannot be read approves nothing.
    pub fn list(&self) -> anyhow::Result<Vec<Entry>> {
        self.named_with("")
    }

    fn named_with(&self, part: &str) -> anyhow::Result<Vec<Entry>> {
        let named = std::fs::read_dir(&self.0)?.flatten();
        let paths = named
            .filter(|file| file.file_name().to_string_lossy().contains(part))
            .map(|file| file.path());
        let files =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let mut entries: Vec<Entry> = files
            .filter_map(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok())
            .collect();
        entries.sort_by_key(|entry| entry.spec.asked_at);
        Ok(entries)
    }

    pub fn vote(&self, name: &str, voter: &Voter, answer: Answer) -> anyhow::Result<Entry> {
        self.change(name, |entry| {
            entry
                .vote(voter, answer, Timestamp::now())
                .map(|()| entry.clone())
                .map_err(|why| anyhow!(why))
        })
    }

    pub(super) fn ask(
        &self,
        call: Escalation,
        most_pending: usize,
    ) -> anyhow::Result<Result<Ticket, Fault>> {
        let (_lock, now) = (self.lock()?, Timestamp::now());
        let (agent, binding) =
            (Caller { workload: WORKLOAD.into(), ..Caller::default() }, call.binding(&WORKLOAD));
        // A retry is the usual case, and the name says which few files can be for this call.
        let mut entries = self.named_with(&format!("{binding:.BINDING_IN_NAME$}"))?;
        if !entries.iter().any(|entry| entry.spec.binding == binding && entry.is_open(now)) {
            entries = self.list()?;
        }
        Ok(match place(entries.iter(), (agent, call, binding), most_pending, now) {
            Ok(Placement::Join(entry)) => Ok(entry.ticket(now)),
            Ok(Placement::Create(entry)) => {
                self.save(&entry).map(|()| Ok(Ticket { is_new: true, ..entry.ticket(now) }))?
            }
            Err(fault) => Err(fault),
        })
    }

    pub(super) fn spend(&self, redemption: &Redemption) -> anyhow::Result<Ticket> {
        if !self.path(&redemption.name).try_exists()? {
            return Ok(redemption.void());
        }
        let binding = redemption.call.binding(&WORKLOAD);
        self.change(&redemption.name, |entry| {
            Ok(entry.spend(&binding, redemption, Timestamp::now()))
        })
    }

    /// Removes the approvals that finished long enough ago, each once `record` has taken it.
    pub(super) fn clean_up(&self, record: impl Fn(&Entry) -> bool) -> anyhow::Result<()> {
        let (_lock, now) = (self.lock()?, Timestamp::now());
        let old = self
            .list()?
            .into_iter()
            .filter(|entry| now.duration_since(entry.ends_at()) > KEEP_FINISHED);
        Ok(old.filter(record).try_for_each(|entry| std::fs::remove_file(self.path(&entry.name)))?)
    }

    /// Differs after any change, since every change is a rename or a removal.
    pub(super) fn modified(&self) -> std::io::Result<std::time::SystemTime> {
        std::fs::metadata(&self.0)?.modified()
    }

    fn change<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Entry) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _lock = self.lock()?;
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let text = std::fs::read(self.path(name)).ok().filter(|_| is_name);
        let before: Entry =
            serde_json::from_slice(&text.with_context(|| format!("there is no approval {name}"))?)?;
        let mut entry = before.clone();
        let result = change(&mut entry)?;
        if entry != before {
            self.save(&entry)?;
        }
        Ok(result)
    }

    fn lock(&self) -> anyhow::Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock()?;
        Ok(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    fn save(&self, entry: &Entry) -> anyhow::Result<()> {
        state::save(&self.path(&entry.name), &serde_json::to_vec_pretty(entry)?, state::PUBLIC)
    }
}
