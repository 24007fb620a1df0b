//! Policies from a file that is reloaded when it changes.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use callward_engine::Engine;
use callward_engine::bundle::Bundle;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::policy::read_file;

use crate::Sidecar;

const POLL: Duration = Duration::from_millis(100);

pub struct PolicyFile {
    path: PathBuf,
    environment: Environment,
    limits: Limits,
    loaded: Option<Stamp>,
}

/// Changes whether the file is edited in place, replaced, or swapped behind a link.
type Stamp = (u64, u64, i64, i64);

impl PolicyFile {
    pub fn new(path: PathBuf, environment: Environment, limits: Limits) -> Self {
        Self { path, environment, limits, loaded: None }
    }

    pub fn load(&mut self) -> anyhow::Result<Engine> {
        self.loaded = self.stamp();
        let load = || -> anyhow::Result<Engine> {
            let policies = read_file(&std::fs::read(&self.path)?)?;
            Ok(Engine::new(&Bundle::local(self.environment, policies), self.limits)?)
        };
        load().with_context(|| self.path.display().to_string())
    }

    fn stamp(&self) -> Option<Stamp> {
        let file = std::fs::metadata(&self.path).ok()?;
        // A pipe can be read only once.
        file.is_file().then(|| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }

    pub async fn follow(mut self, sidecar: Arc<Sidecar>) {
        let mut previous = self.loaded;
        loop {
            tokio::time::sleep(POLL).await;
            let current = self.stamp();
            // The first half of a file can be a valid policy without its rules, so wait for a pause.
            if std::mem::replace(&mut previous, current) != current || current == self.loaded {
                continue;
            }
            match self.load() {
                Ok(engine) => sidecar.enforce(engine),
                Err(error) => sidecar.keep_policy(&error),
            }
        }
    }
}
