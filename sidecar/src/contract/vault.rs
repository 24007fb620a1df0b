//! The values of credentials, read from files that follow their Secrets.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::contract::Credential;
use callward_engine::fault::{Fault, Reason};
use http::HeaderValue;
use parking_lot::Mutex;

use super::scrub::Echoes;

const READ_AGAIN_AFTER: Duration = Duration::from_millis(500);
const LONGEST_VALUE: u64 = 16 * 1024;
/// A server can still know a value for a while after it was replaced.
const VALUES_REMEMBERED: usize = 3;

pub(crate) struct Vault {
    folder: PathBuf,
    files: Mutex<HashMap<String, File>>,
}

#[derive(Default)]
struct File {
    read: Option<Instant>,
    current: Option<Arc<Secret>>,
    /// The newest last.
    seen: Vec<Arc<Secret>>,
}

/// It has neither `Debug` nor `Display`, so it cannot be printed.
pub(super) struct Secret {
    value: Vec<u8>,
    pub echoes: Echoes,
}

impl Vault {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, files: Mutex::default() }
    }

    pub fn header(&self, credential: &Credential) -> Result<HeaderValue, Fault> {
        let text = self.with_file(credential, |file| {
            Some([credential.prefix.as_bytes(), &file.current.as_ref()?.value].concat())
        });
        let mut value = text.and_then(|text| HeaderValue::try_from(text).ok()).ok_or_else(|| {
            let detail = "This tool's credential is not available, so tell the user and try again later.";
            let note = format!("The credential {} is missing, empty, too long or not one line.", credential.file);
            Fault::new(Reason::CredentialUnavailable, detail).noting(note)
        })?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Adds the values, present and recent, that `secrets` does not have yet.
    pub(super) fn collect(&self, credential: &Credential, secrets: &mut Vec<Arc<Secret>>) {
        self.with_file(credential, |file| {
            for secret in &file.seen {
                if !secrets.iter().any(|other| Arc::ptr_eq(other, secret)) {
                    secrets.push(secret.clone());
                }
            }
        });
    }

    fn with_file<T>(&self, credential: &Credential, read: impl FnOnce(&File) -> T) -> T {
        let mut files = self.files.lock();
        let is_fresh = |file: &&File| file.read.is_some_and(|at| at.elapsed() < READ_AGAIN_AFTER);
        if let Some(file) = files.get(&credential.file).filter(is_fresh) {
            return read(file);
        }
        let file = files.entry(credential.file.clone()).or_default();
        file.update(self.read(&credential.file));
        read(file)
    }

    /// Without the byte order mark or final newline that an editor or `echo` adds.
    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(self.folder.join(name)).ok()?;
        file.take(LONGEST_VALUE + 1)
            .read_to_end(&mut bytes)
            .ok()
            .filter(|&it| it as u64 <= LONGEST_VALUE)?;
        let value = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).trim_ascii();
        (!value.is_empty()).then(|| value.into())
    }
}

impl File {
    fn update(&mut self, value: Option<Vec<u8>>) {
        self.read = Some(Instant::now());
        if self.current.as_ref().map(|secret| &secret.value) == value.as_ref() {
            return;
        }
        self.current = value.map(|value| Arc::new(Secret { echoes: Echoes::of(&value), value }));
        self.seen.extend(self.current.clone());
        self.seen.drain(..self.seen.len().saturating_sub(VALUES_REMEMBERED));
    }
}
