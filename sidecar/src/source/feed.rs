//! Policies from the operator. Each request names the bundle in force, which acknowledges it, and
//! the operator holds the request until there is another.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use callward_engine::Engine;
use callward_engine::bundle::{Bundle, ENFORCING_HEADER, FEED_HOLD, FEED_PATH};
use callward_engine::limits::Limits;
use callward_engine::normalize::{Destination, Origin};
use http::header::{AUTHORIZATION, ETAG, HOST, IF_NONE_MATCH};
use http::{Request, StatusCode};
use http_body_util::BodyExt;

use crate::call::RequestBody;
use crate::memory::Memory;
use crate::tls::{Roots, certificates};
use crate::upstream::{Target, Upstreams};
use crate::{Sidecar, state};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

pub struct Feed {
    operator: Destination,
    operator_ca: String,
    token_file: PathBuf,
    /// Holds the bundle's tag, a line break and the bundle.
    saved: PathBuf,
    limits: Limits,
    /// Its own connections, which no load from the agent can shed.
    upstreams: Upstreams,
    seen: String,
    enforcing: String,
    retry: Duration,
}

impl Feed {
    pub fn new(
        operator: Destination,
        operator_ca: String,
        token_file: PathBuf,
        state_dir: PathBuf,
        limits: Limits,
    ) -> Self {
        Self {
            operator,
            operator_ca,
            token_file,
            saved: state_dir.join("bundle"),
            limits,
            upstreams: Upstreams::new(Roots::default(), Memory::unmetered(&limits)),
            seen: String::new(),
            enforcing: String::new(),
            retry: FIRST_RETRY,
        }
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
        (self.enforcing, self.operator_ca) = (tag, bundle.operator_ca);
        Ok(engine)
    }

    /// After a failure this waits for a random time, so that sidecars do not all return at once.
    async fn next(&mut self) -> Result<Option<(String, Vec<u8>)>, ()> {
        let answer = tokio::time::timeout(FEED_HOLD + Duration::from_secs(15), self.ask()).await;
        match answer.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
            Ok(news) => {
                self.retry = FIRST_RETRY;
                Ok(news)
            }
            Err(error) => {
                tracing::warn!("no policy from the operator at {}: {error:#}", self.operator);
                tokio::time::sleep(self.retry.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
                self.retry = SLOWEST_RETRY.min(2 * self.retry);
                Err(())
            }
        }
    }

    async fn ask(&self) -> anyhow::Result<Option<(String, Vec<u8>)>> {
        // The kubelet replaces the token before it expires.
        let token = std::fs::read_to_string(&self.token_file).context("cannot read the token")?;
        let request = Request::get(FEED_PATH)
            .header(HOST, self.operator.to_string())
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(IF_NONE_MATCH, &self.seen)
            .header(ENFORCING_HEADER, &self.enforcing)
            .body(RequestBody::default())?;
        let target = Target {
            origin: Origin { tls: true, destination: self.operator.clone() },
            addresses: None,
            authorities: Some(certificates(self.operator_ca.as_bytes()).collect()),
            http2: false,
        };
        let (response, mut lease) = self.upstreams.send(target, request).await?;
        let (head, body) = response.into_parts();
        let body = body.collect().await?.to_bytes();
        lease.release(Instant::now());
        match head.status {
            StatusCode::NOT_MODIFIED => Ok(None),
            StatusCode::OK => {
                let tag = head.headers.get(ETAG).context("the bundle has no tag")?.to_str()?;
                Ok(Some((tag.to_owned(), body.into())))
            }
            status => bail!("{status}: {}", String::from_utf8_lossy(&body).trim()),
        }
    }
}
