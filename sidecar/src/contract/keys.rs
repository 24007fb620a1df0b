//! Keeps the keys of users' issuers current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use callward_engine::contract::Verifier;
use callward_engine::normalize::Origin;
use http::header::HOST;
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::time::{sleep, timeout};

use crate::Sidecar;
use crate::call::RequestBody;
use crate::upstream::Target;

const REFRESH: Duration = Duration::from_secs(60);
/// However many bad tokens an agent sends, the issuer is asked no more often.
const PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_KEY_SET: usize = 256 * 1024;

impl Sidecar {
    pub(crate) async fn keep_keys(self: Arc<Self>) {
        loop {
            sleep(REFRESH).await;
            for verifier in self.engine().verifiers() {
                self.read_keys(verifier, REFRESH / 2).await;
            }
        }
    }

    /// For a token whose key is not known. Calls that ask together share one request.
    pub(crate) async fn renew_keys(&self) {
        for verifier in self.engine().verifiers().filter(|verifier| verifier.is_in_doubt()) {
            self.read_keys(verifier, PAUSE).await;
        }
    }

    async fn read_keys(&self, verifier: &Verifier, unless_within: Duration) {
        let Some(url) = &verifier.keys_url else { return };
        let _only = self.contracts.reading_keys.lock().await;
        if !verifier.is_due(jiff::Timestamp::now(), unless_within) {
            return;
        }
        let keys = timeout(PATIENCE, self.fetch(url)).await.context("it does not answer");
        let trusted =
            keys.flatten().and_then(|keys| verifier.trust(&keys).map_err(anyhow::Error::msg));
        verifier.note_reading(jiff::Timestamp::now());
        if let Err(error) = trusted {
            tracing::warn!("cannot read the keys at {url}: {error:#}");
        }
    }

    async fn fetch(&self, url: &Uri) -> anyhow::Result<bytes::Bytes> {
        let origin = Origin::of_url(url).context("it is no address")?;
        let host = url.authority().map_or("", |authority| authority.as_str());
        let request = Request::get(url).header(HOST, host).body(RequestBody::default())?;
        let target = Target { origin, addresses: None, authorities: None, http2: false };
        let (response, _) = self.upstreams.send(&target, Box::new(request), true).await?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let body = Limited::new(response.into_body(), LARGEST_KEY_SET).collect().await;
        Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
    }
}
