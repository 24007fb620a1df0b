//! Requests to the operator and its audit store, under the pod's own token.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use callward_engine::bundle::FEED_HOLD;
use callward_engine::limits::Limits;
use callward_engine::normalize::{Destination, Origin};
use http::header::{AUTHORIZATION, HOST};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use crate::call::RequestBody;
use crate::memory::Memory;
use crate::tls::{Roots, certificates};
use crate::upstream::{Target, Upstreams};

pub struct Operator {
    target: Mutex<Target>,
    token_file: PathBuf,
    /// Its own connections, which no load from the agent can shed.
    pub(super) upstreams: Upstreams,
}

impl Operator {
    pub fn new(destination: Destination, authorities: &str, token_file: PathBuf) -> Self {
        let target = Target {
            origin: Origin { tls: true, destination },
            addresses: None,
            authorities: None,
            http2: false,
        };
        let upstreams = Upstreams::new(Roots::default(), Memory::unmetered(&Limits::default()));
        let operator = Self { target: Mutex::new(target), token_file, upstreams };
        operator.trust(authorities);
        operator
    }

    pub(super) fn trust(&self, authorities: &str) {
        self.target.lock().authorities = Some(certificates(authorities.as_bytes()).collect());
    }

    /// Any status but success, 304 and 429 is an error.
    pub(crate) async fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<Bytes>> {
        let target = self.target.lock().clone();
        self.send_to(target, request, body).await
    }

    /// The store has an address of its own, and shows the operator's certificate.
    pub(crate) async fn send_to_store(
        &self,
        address: &str,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> anyhow::Result<()> {
        let store = Destination::parse(address, 443).context("its address is not valid")?;
        let addresses = self.upstreams.resolver.resolve(&store).await.unwrap_or_default();
        let target = Target { addresses: Some(addresses), ..self.target.lock().clone() };
        let status = self.send_to(target, request, body).await?.status();
        ensure!(status == StatusCode::OK, "{status}");
        Ok(())
    }

    async fn send_to(
        &self,
        target: Target,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<Bytes>> {
        // The kubelet replaces the token before it expires.
        let token = std::fs::read_to_string(&self.token_file).context("cannot read the token")?;
        let request = request
            .header(HOST, target.origin.destination.to_string())
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .body(RequestBody::new(body.into(), None, None, None))?;
        let exchange = async {
            let (response, mut lease) =
                self.upstreams.send(&target, Box::new(request), true).await?;
            let (head, body) = response.into_parts();
            let body = body.collect().await?.to_bytes();
            lease.release();
            anyhow::Ok(Response::from_parts(head, body))
        };
        let reply = tokio::time::timeout(FEED_HOLD + Duration::from_secs(15), exchange)
            .await
            .context("it does not answer")??;
        let status = reply.status();
        let is_expected = [StatusCode::OK, StatusCode::NOT_MODIFIED, StatusCode::TOO_MANY_REQUESTS]
            .contains(&status);
        ensure!(is_expected, "{status}: {}", String::from_utf8_lossy(reply.body()).trim());
        Ok(reply)
    }
}
