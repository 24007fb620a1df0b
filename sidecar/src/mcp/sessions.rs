//! The 2024 HTTP+SSE transport. Its event stream names the address that takes messages, and carries
//! all answers, so the sidecar's own refusals have to travel on it too.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use callward_engine::compile::Server;
use callward_engine::normalize::Origin;
use http::request::Parts;
use http::{Method, Uri};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Sidecar;

const MOST_UNSENT_ANSWERS: usize = 32;

/// An origin as the agent spells it, and a path with its query.
type Address = (Origin, String);

#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<Address, Session>>);

#[derive(Clone)]
pub(crate) struct Session {
    pub server: Arc<Server>,
    answers: mpsc::Sender<Bytes>,
}

/// Keeps a session known for as long as its stream is open.
pub(super) struct Registration {
    sidecar: Arc<Sidecar>,
    /// The path and query that take its messages.
    pub address: String,
    pub answers: mpsc::Receiver<Bytes>,
}

impl Sessions {
    pub fn find(&self, origin: &Origin, head: &Parts) -> Option<Session> {
        let sessions = self.0.lock();
        if sessions.is_empty() || head.method != Method::POST {
            return None;
        }
        sessions.get(&(origin.clone(), head.uri.path_and_query()?.to_string())).cloned()
    }
}

impl Session {
    /// Whether the stream took the answer.
    pub fn send(&self, answer: &str) -> bool {
        self.answers.try_send(super::event(answer)).is_ok()
    }

    /// Resolves when the stream has ended.
    pub async fn closed(&self) {
        self.answers.closed().await;
    }
}

impl Registration {
    /// Absent if `endpoint` is not an address at the stream's own origin.
    pub fn new(
        sidecar: &Arc<Sidecar>,
        server: &Arc<Server>,
        origin: &Origin,
        stream_path: &str,
        endpoint: &str,
    ) -> Option<Self> {
        let address = resolve(origin, stream_path, endpoint.trim())?;
        let (sender, answers) = mpsc::channel(MOST_UNSENT_ANSWERS);
        sidecar.sessions.0.lock().insert(
            (origin.clone(), address.clone()),
            Session { server: server.clone(), answers: sender },
        );
        Some(Self { sidecar: sidecar.clone(), address, answers })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.answers.close();
        self.sidecar.sessions.0.lock().retain(|_, session| !session.answers.is_closed());
    }
}

fn resolve(origin: &Origin, stream_path: &str, endpoint: &str) -> Option<String> {
    if endpoint.starts_with("http://") || endpoint.starts_with("https://") {
        let url: Uri = endpoint.parse().ok()?;
        return url
            .path_and_query()
            .filter(|_| Origin::of_url(&url).as_ref() == Some(origin))
            .map(ToString::to_string);
    }
    let (folder, _) = stream_path.rsplit_once('/')?;
    Some(match endpoint.chars().next()? {
        '/' => endpoint.to_owned(),
        '?' => format!("{stream_path}{endpoint}"),
        _ => format!("{folder}/{}", endpoint.trim_start_matches("./")),
    })
}
