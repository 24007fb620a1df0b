//! What the webhook checks of a policy.

use callward_engine::policy::Kind;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::api::{Api, ObjectMeta, PostParams};
use serde::Deserialize;
use serde_json::json;

use super::Request;
use crate::Operator;
use crate::world::StoredPolicy;

/// Gives the warnings that kubectl prints.
pub async fn review(operator: &Operator, request: &Request) -> Result<Vec<String>, String> {
    let Request { object, old_object, namespace, .. } = request;
    // A stored policy that is no longer valid can still be relabelled, or lose a finalizer.
    if object["spec"] == old_object["spec"] {
        return Ok(Vec::new());
    }
    let kind = Kind::deserialize(&object["kind"]).map_err(|error| error.to_string())?;
    let metadata = ObjectMeta { namespace: Some(namespace.clone()), ..ObjectMeta::default() };
    let stored = StoredPolicy::new(kind, &metadata, &object["spec"], &operator.settings);
    let checked = stored.checked.map_err(|error| error.to_string())?;
    // Any change counts: another url or selector sends the same Secret somewhere else.
    let reviews = checked.secrets.iter().map(|secret| check_may_read(operator, request, secret));
    futures::future::try_join_all(reviews).await?;
    Ok(checked.warnings.iter().map(ToString::to_string).collect())
}

async fn check_may_read(
    operator: &Operator,
    request: &Request,
    secret: &str,
) -> Result<(), String> {
    let user = &request.user_info;
    let review = json!({"spec": {
        "user": user["username"],
        "uid": user["uid"],
        "groups": user["groups"],
        "extra": user["extra"],
        "resourceAttributes": {"verb": "get", "resource": "secrets", "namespace": request.namespace, "name": secret},
    }});
    let ask = async {
        let reviews = Api::<SubjectAccessReview>::all(operator.client.clone());
        anyhow::Ok(reviews.create(&PostParams::default(), &serde_json::from_value(review)?).await?)
    };
    let answer = ask.await.map_err(|error| {
        format!("Callward cannot tell whether you may read the Secret {secret}: {error:#}")
    })?;
    if answer.status.is_some_and(|status| status.allowed) {
        return Ok(());
    }
    let name = user["username"].as_str().unwrap_or_default();
    Err(format!(
        "spec.servers: credentials name the Secret {secret}, which {name} may not get; only someone who may can write this policy"
    ))
}
