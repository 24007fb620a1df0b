//! Answers readers. Kubernetes RBAC decides who can create a pass, and the pass's scope is all that its
//! holder sees.

use std::time::Duration;

use callward_engine::audit::trail::{Inquiry, MOST_KEYS, PASS_HEADER, Pass, Question};
use callward_engine::policy::API_VERSION;
use http::request::Parts;
use http::{Request, StatusCode};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use kube::api::{DynamicObject, ObjectList};
use tokio::time::timeout;

use super::Store;
use crate::server::{Reply, json, text};

/// How long a right that was taken away still works.
const PASS_LIFE: SignedDuration = SignedDuration::from_mins(5);
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn answer(store: &Store, head: Parts) -> Reply {
    let late = |_| text(StatusCode::SERVICE_UNAVAILABLE, "the audit store took too long");
    timeout(PATIENCE, inquire(store, head)).await.unwrap_or_else(late)
}

async fn inquire(store: &Store, head: Parts) -> Reply {
    let shown =
        head.headers.get(PASS_HEADER).and_then(|value| value.to_str().ok()?.split_once('/'));
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let refused = || text(StatusCode::UNAUTHORIZED, "show a current audit pass");
    let Some((scope, secret)) = shown.filter(|(scope, _)| is_name(scope)) else { return refused() };
    let scope = Some(scope).filter(|scope| !scope.is_empty());
    match is_current(&store.client, scope, secret).await {
        Ok(true) => {}
        Ok(false) => return refused(),
        Err(error) => {
            tracing::warn!("cannot check a pass: {error:#}");
            return text(StatusCode::SERVICE_UNAVAILABLE, "the audit store cannot check the pass");
        }
    }
    let mut fields = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let asked = fields.find(|(name, _)| name == "q").unwrap_or_default().1;
    let Inquiry { filter, question } = match serde_json::from_str(&asked) {
        Ok(inquiry) => inquiry,
        Err(error) => return text(StatusCode::BAD_REQUEST, format!("a bad question: {error}")),
    };
    if scope.is_some() && filter.namespace.as_deref() != scope {
        return text(StatusCode::FORBIDDEN, "the pass is for another namespace");
    }
    let answered = match question {
        Question::Keys { keys, .. } if keys.len() > MOST_KEYS => {
            return text(StatusCode::BAD_REQUEST, format!("ask for at most {MOST_KEYS} keys"));
        }
        Question::Counts { step_minutes } => {
            store.database.counts(&filter, step_minutes).await.map(|counts| json(&counts))
        }
        question => store.database.page(&filter, &question).await.map(|page| json(&page)),
    };
    answered.unwrap_or_else(|error| {
        store.failed("cannot read records", &error.into());
        text(StatusCode::SERVICE_UNAVAILABLE, "the audit store cannot read its database")
    })
}

async fn is_current(client: &Client, scope: Option<&str>, secret: &str) -> anyhow::Result<bool> {
    let path = format!("{}/{}", Pass::resource(scope).1, Pass::name(secret));
    match client.request(Request::get(path).body(Vec::new())?).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
        found => Ok(!has_expired(&found?)),
    }
}

fn has_expired(pass: &DynamicObject) -> bool {
    let made = pass.metadata.creation_timestamp.as_ref();
    made.is_none_or(|made| Timestamp::now().duration_since(made.0) > PASS_LIFE)
}

pub async fn delete_old_passes(client: &Client) -> anyhow::Result<()> {
    let sweep = async {
        for all in [format!("/apis/{API_VERSION}/auditpasses"), Pass::resource(None).1] {
            let passes: ObjectList<DynamicObject> =
                client.request(Request::get(all).body(Vec::new())?).await?;
            for DynamicObject { metadata, .. } in passes.into_iter().filter(has_expired) {
                let (_, collection) = Pass::resource(metadata.namespace.as_deref());
                let path = format!("{collection}/{}", metadata.name.unwrap_or_default());
                match client.request_text(Request::delete(path).body(Vec::new())?).await {
                    // Another replica was first.
                    Err(kube::Error::Api(status)) if status.is_not_found() => {}
                    deleted => drop(deleted?),
                }
            }
        }
        Ok(())
    };
    timeout(PATIENCE, sweep).await?
}
