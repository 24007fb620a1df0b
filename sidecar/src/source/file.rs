//! Policies from a file or folder that is reloaded when it changes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use callward_engine::Engine;
use callward_engine::bundle::Bundle;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::policy::{FileError, read_file};

use crate::Sidecar;

const POLL: Duration = Duration::from_millis(100);

pub struct PolicyFile {
    path: PathBuf,
    environment: Environment,
    limits: Limits,
    loaded: Vec<Stamp>,
}

/// Changes whether the file is edited in place, replaced, or swapped behind a link.
type Stamp = (u64, u64, i64, i64);

impl PolicyFile {
    pub fn new(path: PathBuf, environment: Environment, limits: Limits) -> Self {
        let path = if path == Path::new("-") { "/dev/stdin".into() } else { path };
        Self { path, environment, limits, loaded: Vec::new() }
    }

    /// The path itself, or the YAML and JSON files directly in it, as kubectl reads a folder.
    pub fn list(path: &Path) -> std::io::Result<Vec<PathBuf>> {
        if !path.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let mut files = Vec::new();
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            // Editors and ConfigMap mounts keep their own files under a dot.
            if !name.starts_with('.')
                && [".yaml", ".yml", ".json"].iter().any(|it| name.ends_with(it))
            {
                files.push(entry.path());
            }
        }
        files.sort();
        Ok(files)
    }

    pub fn load(&mut self) -> anyhow::Result<Engine> {
        self.loaded = self.stamps();
        let name = || self.path.display().to_string();
        let mut policies = Vec::new();
        for file in Self::list(&self.path).with_context(name)? {
            let name = || file.display().to_string();
            match read_file(&std::fs::read(&file).with_context(name)?) {
                Err(FileError::Empty) => {}
                found => policies.extend(found.with_context(name)?),
            }
        }
        if policies.is_empty() {
            return Err(FileError::Empty).with_context(name);
        }
        Engine::new(&Bundle::local(self.environment, policies), self.limits).with_context(name)
    }

    fn stamps(&self) -> Vec<Stamp> {
        let files = Self::list(&self.path).unwrap_or_default();
        // A pipe can be read only once.
        (files.iter().flat_map(std::fs::metadata).filter(|file| file.is_file()))
            .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            .collect()
    }

    pub async fn follow(mut self, sidecar: Arc<Sidecar>) {
        let mut previous = self.loaded.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let current = self.stamps();
            // The first half of a file can be a valid policy without its rules, so wait for a pause.
            if std::mem::replace(&mut previous, current.clone()) != current
                || current == self.loaded
            {
                continue;
            }
            match self.load() {
                Ok(engine) => sidecar.enforce(engine),
                Err(error) => sidecar.keep_policy(&error),
            }
        }
    }
}
