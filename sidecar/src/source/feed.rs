//! Policies from the operator. Each request names the bundle in force, which acknowledges it, and
//! the operator holds the request until there is another.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use callward_engine::Engine;
use callward_engine::bundle::{Bundle, ENFORCING_HEADER, FEED_PATH, Store};
use callward_engine::limits::Limits;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{Request, StatusCode};
use tokio::sync::watch;

use super::Operator;
use crate::{Sidecar, state};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

pub struct Feed {
    operator: Arc<Operator>,
    /// Holds the bundle's tag, a line break and the bundle.
    saved: PathBuf,
    limits: Limits,
    seen: String,
    enforcing: String,
    retry: Duration,
    store: watch::Sender<Option<Store>>,
}

impl Feed {
    pub fn new(operator: Arc<Operator>, state_dir: &Path, limits: Limits) -> Self {
        Self {
            operator,
            saved: state_dir.join("bundle"),
            limits,
            seen: String::new(),
            enforcing: String::new(),
            retry: FIRST_RETRY,
            store: watch::Sender::default(),
        }
    }

    /// The store that the bundle in force names.
    pub fn store(&self) -> watch::Receiver<Option<Store>> {
        self.store.subscribe()
    }

    /// The bundle from before a restart, or else the operator's, however long that takes.
    pub async fn first(&mut self) -> Engine {
        let saved = std::fs::read_to_string(&self.saved).unwrap_or_default();
        let mut offered = saved
            .split_once('\n')
            .map(|(tag, bundle)| (tag.to_owned(), bundle.as_bytes().to_vec()));
        loop {
            match offered.map(|(tag, bundle)| self.adopt(tag, &bundle)) {
                Some(Ok(engine)) => return engine,
                Some(Err(error)) => tracing::error!("waiting for a usable policy: {error:#}"),
                None => {}
            }
            offered = self.next().await.ok().flatten();
        }
    }

    pub async fn follow(mut self, sidecar: Arc<Sidecar>) {
        let operator = self.operator.clone();
        tokio::spawn(async move { operator.upstreams.keep_sweeping().await });
        loop {
            let synced = &sidecar.metrics.policy_synced;
            match self.next().await {
                Ok(Some((tag, bundle))) => match self.adopt(tag, &bundle) {
                    Ok(engine) => sidecar.enforce(engine),
                    Err(error) => sidecar.keep_policy(&error),
                },
                Ok(None) => synced.set((self.seen == self.enforcing).into()),
                Err(()) => synced.set(0),
            }
        }
    }

    fn adopt(&mut self, tag: String, text: &[u8]) -> anyhow::Result<Engine> {
        self.seen.clone_from(&tag);
        let bundle: Bundle =
            serde_json::from_slice(text).context("the operator's bundle is unreadable")?;
        let engine = Engine::new(&bundle, self.limits)?;
        if let Err(error) =
            state::save(&self.saved, &[tag.as_bytes(), b"\n", text].concat(), state::PRIVATE)
        {
            // After a restart, no bundle is safer than an older one.
            let _ = std::fs::remove_file(&self.saved);
            tracing::warn!("a restart will have to wait for the operator: {error:#}");
        }
        self.operator.trust(&bundle.operator_ca);
        self.store.send_replace(bundle.store);
        self.enforcing = tag;
        Ok(engine)
    }

    /// After a failure this waits for a random time, so that sidecars do not all return at once.
    async fn next(&mut self) -> Result<Option<(String, Vec<u8>)>, ()> {
        match self.ask().await {
            Ok(news) => {
                self.retry = FIRST_RETRY;
                Ok(news)
            }
            Err(error) => {
                tracing::warn!("no policy from the operator: {error:#}");
                tokio::time::sleep(self.retry.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
                self.retry = SLOWEST_RETRY.min(2 * self.retry);
                Err(())
            }
        }
    }

    async fn ask(&self) -> anyhow::Result<Option<(String, Vec<u8>)>> {
        let request = Request::get(FEED_PATH)
            .header(IF_NONE_MATCH, &self.seen)
            .header(ENFORCING_HEADER, &self.enforcing);
        let reply = self.operator.send(request, Vec::new()).await?;
        if reply.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let tag = reply.headers().get(ETAG).context("the bundle has no tag")?.to_str()?;
        Ok(Some((tag.to_owned(), reply.into_body().into())))
    }
}
