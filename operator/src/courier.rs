//! Posts to an address that the administrator gave, such as a chat hook or a trace collector.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Courier(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Courier {
    pub fn new() -> anyhow::Result<Self> {
        let tls =
            rustls::ClientConfig::builder_with_provider(crate::certificates::provider().into())
                .with_safe_default_protocol_versions()?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.with_native_roots()?.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// No error names the URL, which may be a secret.
    pub async fn post(
        &self,
        request: http::request::Builder,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<()> {
        let request = request.body(Full::new(body.into()))?;
        let reply = tokio::time::timeout(PATIENCE, self.0.request(request)).await??;
        ensure!(reply.status().is_success(), "the answer was {}", reply.status());
        Ok(())
    }
}
