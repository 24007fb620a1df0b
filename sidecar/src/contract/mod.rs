//! What tool contracts keep between calls. All of it is bounded, and most outlives a restart.

mod keys;
mod repeats;
mod scrub;
mod vault;

use std::path::{Path, PathBuf};
use std::time::Duration;

use callward_engine::contract::{Effects, Ledger};
use callward_engine::limits::Limits;
use jiff::Timestamp;
use parking_lot::Mutex;

use self::repeats::Repeats;
pub(crate) use self::repeats::{Kept, Turn};
pub(crate) use self::scrub::Scrubber;
use self::vault::Vault;
use crate::state;

/// How much of the budgets' counts a sidecar that is killed can forget.
const SAVE_EVERY: Duration = Duration::from_millis(100);

pub struct Contracts {
    pub(crate) ledger: Mutex<Ledger>,
    ledger_file: PathBuf,
    pub(crate) vault: Vault,
    pub(crate) repeats: Repeats,
    pub(crate) changed: tokio::sync::Notify,
    reading_keys: tokio::sync::Mutex<()>,
}

impl Contracts {
    pub fn open(state_dir: &Path, limits: &Limits) -> anyhow::Result<Self> {
        let ledger_file = state_dir.join("ledger.json");
        Ok(Self {
            ledger: Mutex::new(state::load(&ledger_file)?.unwrap_or_default()),
            ledger_file,
            vault: Vault::new(state_dir.join("secrets")),
            repeats: Repeats::open(state_dir.join("repeats"), limits)?,
            changed: Default::default(),
            reading_keys: Default::default(),
        })
    }

    /// In place of `state_dir/secrets`. It has a folder for each Secret.
    pub fn read_secrets_from(&mut self, folder: Option<PathBuf>) {
        folder.into_iter().for_each(|folder| self.vault = Vault::new(folder));
    }

    /// The taint is saved before the agent can have read what caused it.
    pub(crate) fn taint(&self, effects: &Effects) {
        let is_new = effects.taint(&mut self.ledger.lock(), Timestamp::now());
        if is_new { self.save() } else { self.changed.notify_one() }
    }

    pub(crate) fn save(&self) {
        let mut ledger = self.ledger.lock();
        if !ledger.take_changed() {
            return;
        }
        ledger.forget_expired(Timestamp::now());
        let text = serde_json::to_vec(&*ledger).map_err(Into::into);
        if let Err(error) =
            text.and_then(|text| state::save(&self.ledger_file, &text, state::PRIVATE))
        {
            tracing::error!("a restart would forget budgets and taint: {error:#}");
        }
    }

    pub(crate) async fn keep_saving(&self) {
        loop {
            self.changed.notified().await;
            tokio::time::sleep(SAVE_EVERY).await;
            self.save();
        }
    }
}
