//! The webhooks. Each turns a request into a patch, nothing, or a refusal that names its field.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

mod approvals;
mod containers;
mod inject;
mod integrity;
mod pod;
mod policy;
mod safety;
#[cfg(test)]
mod tests;

use std::time::Instant;

use callward_crds::ENVIRONMENT_LABEL;
use http::StatusCode;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::containers::capture_of;
pub use self::pod::PodReview;
use crate::Operator;
use crate::identity::service_account_of;
use crate::server::{Reply, json, read_json, text};
use crate::world::{World, catch_up};

/// Twice the largest object, old and new, with room to spare.
const LARGEST_REVIEW: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Webhook {
    Inject,
    Pods,
    Policies,
    Guard,
    Answers,
    Approvals,
}

impl Webhook {
    pub fn at(path: &str) -> Option<Self> {
        [Self::Inject, Self::Pods, Self::Policies, Self::Guard, Self::Answers, Self::Approvals]
            .into_iter()
            .find(|webhook| path.strip_prefix("/admit/") == Some(webhook.name()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Inject => "inject",
            Self::Pods => "pods",
            Self::Policies => "policies",
            Self::Guard => "guard",
            Self::Answers => "answers",
            Self::Approvals => "approvals",
        }
    }
}

/// Objects stay plain JSON, so that fields from a newer Kubernetes survive a patch and are checked.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    uid: String,
    namespace: String,
    user_info: Value,
    object: Value,
    old_object: Value,
}

type Verdict = Result<Option<json_patch::Patch>, String>;

pub async fn answer(operator: &Operator, webhook: Webhook, body: Incoming) -> Reply {
    #[derive(Deserialize)]
    struct Review {
        request: Request,
    }
    let started = Instant::now();
    let Ok(Review { request }) = read_json(body, LARGEST_REVIEW).await else {
        return text(StatusCode::BAD_REQUEST, "send an AdmissionReview");
    };
    let mut warnings = Vec::new();
    let verdict = match webhook {
        Webhook::Inject | Webhook::Pods => review_pod(operator, webhook, &request).await,
        Webhook::Policies => policy::review(operator, &request).await.map(|found| {
            warnings = found;
            None
        }),
        Webhook::Answers => approvals::stamp(&operator.world.read(), &request),
        Webhook::Approvals => approvals::check(&operator.world.read(), &request),
        Webhook::Guard => guard(&operator.world.read(), &request),
    };
    let mut response =
        json!({"uid": request.uid, "allowed": verdict.is_ok(), "warnings": warnings});
    let timer = operator
        .metrics
        .admission_time
        .with_label_values(&[webhook.name(), &verdict.is_ok().to_string()]);
    match verdict {
        Ok(Some(patch)) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(k8s_openapi::ByteString(json!(patch).to_string().into()));
        }
        Ok(None) => {}
        Err(message) => response["status"] = json!({"code": 403, "message": message}),
    }
    timer.observe(started.elapsed().as_secs_f64());
    json(
        &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

async fn review_pod(operator: &Operator, webhook: Webhook, request: &Request) -> Verdict {
    let name = &request.namespace;
    let is_new = request.old_object.is_null();
    let cached = operator.world.read().labels_of(name);
    let fresh;
    let review = |labels| PodReview::new(&operator.world.read(), name, labels, &request.object);
    let mut pod = review(&cached);
    // A pod can follow its policy or its namespace's labels faster than the watches do.
    let would_go_free = matches!(webhook, Webhook::Inject) && is_new && !pod.is_governed();
    if would_go_free || !cached.contains_key(ENVIRONMENT_LABEL) {
        fresh = catch_up(operator, name).await.map_err(|error| {
            format!("Callward cannot tell whether this pod needs a sidecar: {error:#}")
        })?;
        pod = review(&fresh);
    }
    let changed = match (webhook, is_new) {
        (Webhook::Inject, true) => pod.inject(),
        (Webhook::Inject, false) => pod.confine_debuggers(&request.old_object),
        (_, true) => pod.check_new().map(|()| None),
        (_, false) => pod.check_update(&request.old_object).map(|()| None),
    };
    Ok(changed
        .map_err(|error| error.to_string())?
        .map(|changed| json_patch::diff(&request.object, &changed)))
}

/// The chart sends only the requests that could loosen a policy, so it is enough to see who asks.
fn guard(world: &World, request: &Request) -> Verdict {
    let user = request.user_info["username"].as_str().unwrap_or_default();
    let is_agent = service_account_of(user).is_some_and(|(namespace, account)| {
        let mut pods = world
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(|namespace| namespace.pods.values());
        pods.any(|tracked| tracked.pod.capture.is_some() && tracked.pod.service_account == account)
    });
    if !is_agent {
        return Ok(None);
    }
    Err(format!(
        "{user} is the service account of a pod that Callward protects, so it may not change policies, approvals, the labels that select policies, or a sidecar"
    ))
}
