//! Who is asking. The answer comes from TokenReview and from nothing that the caller says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::audit::Digest;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::Operator;
use crate::server::{Reply, text};
use crate::settings::AUDIENCE;
use crate::world::{Key, Pod};

/// Each lane sends at most this many reviews at once, and each takes at least `PACE`: 200 a second.
const LANE_WIDTH: usize = 4;
const PACE: Duration = Duration::from_millis(20);
const LONGEST_REVIEW: Duration = Duration::from_secs(10);
/// How long a review holds for its connection. The token's pod is checked on every request.
pub const REMEMBER: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, Eq)]
pub struct Identity {
    pub pod: Key,
    pub pod_uid: String,
    service_account: String,
}

impl Identity {
    /// Whether this is the token's own pod, and not a later one of its name, and it has a sidecar.
    pub fn is_sidecar_of(&self, pod: &Pod) -> bool {
        pod.uid == self.pod_uid && pod.capture.is_some()
    }

    pub fn runs_as(&self, namespace: &str, service_account: &str) -> bool {
        self.pod.namespace == namespace && self.service_account == service_account
    }
}

/// The namespace and name of the service account that has this user name.
pub fn service_account_of(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix("system:serviceaccount:")?.split_once(':')
}

/// Paces reviews, so that thousands of sidecars reconnecting cannot flood the API server.
pub struct Reviewer {
    /// For sidecars with no policy yet, whose agents are waiting to start.
    starting: Semaphore,
    returning: Semaphore,
}

impl Default for Reviewer {
    fn default() -> Self {
        Self { starting: Semaphore::new(LANE_WIDTH), returning: Semaphore::new(LANE_WIDTH) }
    }
}

/// One connection's last reviewed token.
#[derive(Default)]
pub struct Caller(Mutex<Option<(Digest, Instant, Arc<Identity>)>>);

#[derive(Clone, Copy)]
pub enum Refusal {
    BadToken,
    Unreviewed,
    NoSidecar,
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadToken => text(
                StatusCode::UNAUTHORIZED,
                format!("show a pod's token for the audience {AUDIENCE}"),
            ),
            Refusal::Unreviewed => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the API server did not review the token")
            }
            Refusal::NoSidecar => {
                text(StatusCode::FORBIDDEN, "the token's pod does not exist or has no sidecar")
            }
        }
    }
}

impl Caller {
    pub async fn identify(
        &self,
        operator: &Operator,
        headers: &HeaderMap,
        is_urgent: bool,
    ) -> Result<Arc<Identity>, Refusal> {
        let token = bearer(headers)?;
        let digest = Digest::of(token.as_bytes());
        if let Some((_, _, identity)) = self
            .0
            .lock()
            .as_ref()
            .filter(|(known, since, _)| *known == digest && since.elapsed() < REMEMBER)
        {
            return Ok(identity.clone());
        }
        let reviewed = operator.reviewer.review(&operator.client, token, is_urgent).await;
        let result = match &reviewed {
            Ok(_) => "accepted",
            Err(Refusal::BadToken | Refusal::NoSidecar) => "refused",
            Err(Refusal::Unreviewed) => "failed",
        };
        operator.metrics.token_reviews.with_label_values(&[result]).inc();
        let identity = Arc::new(reviewed?);
        *self.0.lock() = Some((digest, Instant::now(), identity.clone()));
        Ok(identity)
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, Refusal> {
    let value = headers.get(AUTHORIZATION);
    value.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")).ok_or(Refusal::BadToken)
}

impl Reviewer {
    pub async fn review(
        &self,
        client: &Client,
        token: &str,
        is_urgent: bool,
    ) -> Result<Identity, Refusal> {
        let _turn = if is_urgent { &self.starting } else { &self.returning }.acquire().await;
        tokio::join!(Box::pin(review(client, token)), tokio::time::sleep(PACE)).0
    }
}

async fn review(client: &Client, token: &str) -> Result<Identity, Refusal> {
    let spec =
        TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.into()) };
    let (api, request) = (Api::all(client.clone()), TokenReview { spec, ..TokenReview::default() });
    match tokio::time::timeout(LONGEST_REVIEW, api.create(&Default::default(), &request)).await {
        Ok(Ok(review)) => review.status.and_then(identity).ok_or(Refusal::BadToken),
        _ => Err(Refusal::Unreviewed),
    }
}

fn identity(status: TokenReviewStatus) -> Option<Identity> {
    // An authenticator that knows nothing of audiences accepts any token and names none.
    let is_for_us = status.audiences?.iter().any(|audience| audience == AUDIENCE);
    let user = status.user.filter(|_| is_for_us && status.authenticated == Some(true))?;
    let (namespace, service_account) = service_account_of(user.username.as_ref()?)?;
    let extra = |name: &str| {
        user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{name}"))?.first().cloned()
    };
    Some(Identity {
        pod: Key { namespace: namespace.into(), name: extra("pod-name")? },
        pod_uid: extra("pod-uid")?,
        service_account: service_account.into(),
    })
}
