//! The console's HTTP: the page's files for anyone, and everything else for its one browser.

use std::fmt::Display;

use anyhow::ensure;
use callward_engine::approval::Answer;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::queue::{Item, items};
use super::{Console, Shown, decisions};
use crate::approvals::Target;
use crate::audit::Trail;
use crate::exit::Refused;

const LARGEST_BODY: usize = 16 * 1024;
const HTML: &str = "text/html; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("page/index.html")),
    ("/decisions", HTML, include_str!("page/index.html")),
    ("/style.css", STYLE, include_str!("page/style.css")),
    ("/decisions.css", STYLE, include_str!("page/decisions.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/approvals.js", SCRIPT, include_str!("page/approvals.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/decisions.js", SCRIPT, include_str!("page/decisions.js")),
    ("/detail.js", SCRIPT, include_str!("page/detail.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/filters.js", SCRIPT, include_str!("page/filters.js")),
    ("/list.js", SCRIPT, include_str!("page/list.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/story.js", SCRIPT, include_str!("page/story.js")),
    ("/trail.js", SCRIPT, include_str!("page/trail.js")),
];

const PROTECTIONS: [(HeaderName, &str); 6] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

#[derive(Deserialize)]
struct Ballot {
    target: Target,
    answer: Answer,
}

impl Console {
    pub(super) async fn reply(&self, request: Request<Incoming>) -> Response<String> {
        let (head, body) = request.into_parts();
        if !self.access.is_same_origin(&head.headers) {
            return failure(StatusCode::FORBIDDEN, "the console answers only its own page");
        }
        if let Some((_, media, text)) = FILES.iter().find(|(path, ..)| *path == head.uri.path()) {
            return response(StatusCode::OK, media, (*text).into());
        }
        let result = match (head.method, head.uri.path()) {
            (Method::POST, "/api/session") => match self.access.exchange(&head.headers) {
                Some(secret) => Ok(json!(secret)),
                None => return failure(StatusCode::UNAUTHORIZED, "this link no longer works"),
            },
            _ if !self.access.admits(&head.headers) => {
                return failure(StatusCode::UNAUTHORIZED, "the console is for another browser");
            }
            (Method::GET, "/api/queue") => self.queue(),
            (Method::POST, "/api/answer") => self.answer(body).await,
            (Method::POST, "/api/trail") => self.trail(body).await,
            _ => return failure(StatusCode::NOT_FOUND, "there is no such page"),
        };
        match result {
            Ok(value) => response(StatusCode::OK, "application/json", value.to_string()),
            Err(error) if error.is::<Refused>() => {
                failure(StatusCode::CONFLICT, &error.to_string())
            }
            Err(error) => failure(StatusCode::BAD_GATEWAY, &format!("{error:#}")),
        }
    }

    fn queue(&self) -> anyhow::Result<Value> {
        let Shown { queue, trail, user, place } = &self.shown;
        let entries = queue.as_ref().map_or(Ok([].into()), |queue| queue.news.borrow().clone());
        let entries = entries.map_err(anyhow::Error::msg)?;
        let spans_namespaces = match trail {
            Trail::Store(remote) => remote.cluster.namespace.is_none(),
            Trail::Files(_) => queue.as_ref().map_or(true, |it| it.backend.spans_namespaces()),
        };
        Ok(json!({
            "user": user,
            "place": place,
            "spansNamespaces": spans_namespaces,
            "whyNone": queue.as_ref().err(),
            "items": items(&entries, Timestamp::now()),
        }))
    }

    async fn answer(&self, body: Incoming) -> anyhow::Result<Value> {
        let Ballot { target, answer } = read(body).await?;
        ensure!(target.asked_at.is_some(), unreadable("askedAt is missing"));
        let queue = self.shown.queue.as_ref().map_err(|why| Refused(why.clone()))?;
        let entry = queue.backend.answer(&target, answer).await?;
        Ok(json!(Item::new(&entry, Timestamp::now())))
    }

    async fn trail(&self, body: Incoming) -> anyhow::Result<Value> {
        decisions::ask(self.shown.trail.clone(), read(body).await?).await
    }
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Refused> {
    let body = Limited::new(body, LARGEST_BODY).collect().await.map_err(unreadable)?;
    serde_json::from_slice(&body.to_bytes()).map_err(unreadable)
}

fn unreadable(why: impl Display) -> Refused {
    Refused(format!("the request is unreadable: {why}"))
}

fn failure(status: StatusCode, why: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", why.into())
}

fn response(status: StatusCode, media: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in PROTECTIONS.into_iter().chain([(header::CONTENT_TYPE, media)]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
