//! Enough of an MCP client to list tools, over each revision and transport.

use std::collections::VecDeque;

use anyhow::{Context, bail, ensure};
use callward_engine::events::{Event, Piece, Splitter};
use callward_engine::limits::Limits;
use callward_engine::normalize::Json;
use callward_engine::normalize::mcp::STATELESS_REVISION;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use crate::author::values::set;

const HANDSHAKE_REVISION: &str = "2025-11-25";
const REVISION: &str = "mcp-protocol-version";
const SESSION: &str = "mcp-session-id";

type Http = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, String>;

pub struct Client {
    http: Http,
    /// Where messages go.
    url: Uri,
    headers: HeaderMap,
    /// On HTTP+SSE, where all answers come.
    stream: Option<Events>,
    last_id: u64,
}

/// The server answered, but not with a result, so another way of asking may work.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
struct Declined(String);

impl Client {
    pub async fn connect(url: Uri, mut headers: HeaderMap) -> anyhow::Result<Self> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let tls = match url.scheme_str() {
            Some("https") => tls.with_native_roots()?,
            _ => tls.with_root_certificates(RootCertStore::empty()),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().build();
        // A kept connection can be closed just as it is used again.
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        let http = builder.pool_max_idle_per_host(0).build(connector);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut client = Self { http, url, headers, stream: None, last_id: 0 };
        let Err(first) = client.shake_hands().await else { return Ok(client) };
        if first.is::<Declined>() {
            client.headers.insert(REVISION, HeaderValue::from_static(STATELESS_REVISION));
            if client.ask("server/discover", json!({})).await.is_ok() {
                return Ok(client);
            }
            client.headers.remove(REVISION);
            if client.open_stream().await.is_ok() {
                return client.shake_hands().await.map(|()| client);
            }
        }
        Err(first)
    }

    async fn shake_hands(&mut self) -> anyhow::Result<()> {
        let params = json!({"protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": about()});
        let agreed = self.ask("initialize", params).await?.get("protocolVersion");
        let revision = agreed.as_ref().and_then(Json::as_str).context("no revision was agreed")?;
        self.headers.insert(REVISION, revision.parse()?);
        let done = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.send(Method::POST, done.to_string()).await.map(drop)
    }

    async fn open_stream(&mut self) -> anyhow::Result<()> {
        let mut events = Events::new(self.send(Method::GET, String::new()).await?.into_body());
        let event = events.next().await?;
        ensure!(event.name() == "endpoint", "the stream names no endpoint");
        // Only the path is taken, so that the headers never go to another host.
        let (mut url, named) = (self.url.clone().into_parts(), event.data().parse::<Uri>()?);
        url.path_and_query = named.into_parts().path_and_query;
        (self.url, self.stream) = (Uri::from_parts(url)?, Some(events));
        Ok(())
    }

    /// A request's result.
    pub async fn ask(&mut self, method: &'static str, mut params: Value) -> anyhow::Result<Json> {
        self.headers.remove("mcp-method");
        if self.headers.get(REVISION).is_some_and(|revision| revision == STATELESS_REVISION) {
            self.headers.insert("mcp-method", HeaderValue::from_static(method));
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
                "io.modelcontextprotocol/clientInfo": about(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
            set(&mut params, "_meta", meta);
        }
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let (head, body) = self.send(Method::POST, request.to_string()).await?.into_parts();
        self.headers.extend(
            head.headers
                .get(SESSION)
                .map(|id| (http::HeaderName::from_static(SESSION), id.clone())),
        );
        let media = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let answer = match &mut self.stream {
            Some(events) => events.answer(self.last_id).await?,
            None if media.starts_with(b"text/event-stream") => {
                Events::new(body).answer(self.last_id).await?
            }
            None => {
                let whole = Limited::new(body, Limits::default().event_bytes).collect().await;
                let whole = whole.map_err(anyhow::Error::from_boxed)?.to_bytes();
                parse(&whole).context("the answer is not JSON, so this may be no MCP endpoint")?
            }
        };
        let error =
            || Declined(answer.get("error").map_or("nothing".into(), |it| it.text().into()));
        Ok(answer.get("result").ok_or_else(error)?)
    }

    /// Ends the session, which a server is free to refuse.
    pub async fn close(self) {
        if self.headers.contains_key(SESSION) {
            drop(self.send(Method::DELETE, String::new()).await);
        }
    }

    async fn send(&self, method: Method, body: String) -> anyhow::Result<Response<Incoming>> {
        let mut request = Request::builder().method(method).uri(&self.url).body(body)?;
        *request.headers_mut() = self.headers.clone();
        let reply = self.http.request(request).await?;
        match (reply.status(), reply.headers().get("location")) {
            (status, _) if status.is_success() => Ok(reply),
            (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                bail!("the server answered {status}, so give it a credential with --header")
            }
            (_, Some(location)) => bail!("the server redirects to {location:?}, so give that URL"),
            (status, None) => Err(Declined(status.to_string()).into()),
        }
    }
}

fn about() -> Value {
    json!({"name": "callward", "version": env!("CARGO_PKG_VERSION")})
}

fn parse(bytes: &[u8]) -> Option<Json> {
    Json::parse(bytes, Limits::default().json_depth).ok()
}

struct Events {
    body: Incoming,
    splitter: Splitter,
    ready: VecDeque<Piece>,
}

impl Events {
    fn new(body: Incoming) -> Self {
        Self {
            body,
            splitter: Splitter::new(Limits::default().event_bytes),
            ready: VecDeque::new(),
        }
    }

    /// The next event that has data.
    async fn next(&mut self) -> anyhow::Result<Event> {
        loop {
            match self.ready.pop_front() {
                Some(Piece::Event(event)) if !event.data().is_empty() => return Ok(event),
                Some(Piece::Oversized(_)) => bail!("an event is over the size limit"),
                Some(_) => {}
                None => {
                    let frame = self.body.frame().await.context("the stream ended early")??;
                    self.ready.extend(self.splitter.push(&frame.into_data().unwrap_or_default()));
                }
            }
        }
    }

    async fn answer(&mut self, id: u64) -> anyhow::Result<Json> {
        let is_answer = |message: &Json| {
            message.get("method").is_none()
                && message.get("id").is_some_and(|it| it.text() == id.to_string())
        };
        loop {
            if let Some(answer) = parse(self.next().await?.data().as_bytes()).filter(is_answer) {
                return Ok(answer);
            }
        }
    }
}
