//! Keeps the world in step with the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use callward_crds::{ClusterToolPolicy, PolicyStatus, ToolPolicy};
use callward_engine::policy::Kind;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;

use super::pod::Watched;
use super::{Key, Labels, StoredPolicy};
use crate::{Operator, Tasks};

const LONGEST_LAG: Duration = Duration::from_secs(2);

/// Starts the watches, and returns once each has delivered all that exists.
pub async fn watch(operator: &Arc<Operator>, tasks: &mut Tasks) {
    let filled = [
        follow(operator, tasks, |operator, key, namespace: Option<Namespace>| {
            let labels = namespace.map(|namespace| namespace.metadata.labels.unwrap_or_default());
            operator.update(|world| world.set_namespace(&key.name, labels));
        }),
        follow(operator, tasks, |operator, key, policy: Option<ToolPolicy>| {
            store(
                operator,
                key,
                Kind::ToolPolicy,
                policy.map(|policy| (policy.metadata, policy.spec.0, policy.status)),
            );
        }),
        follow(operator, tasks, |operator, key, policy: Option<ClusterToolPolicy>| {
            store(
                operator,
                key,
                Kind::ClusterToolPolicy,
                policy.map(|policy| (policy.metadata, policy.spec.0, policy.status)),
            );
        }),
        follow(operator, tasks, |operator, key, pod: Option<Watched>| {
            operator.update(|world| world.set_pod(key, pod.map(Into::into)));
        }),
        follow(operator, tasks, |operator, key, service| {
            operator.update(|world| world.set_service(key, service))
        }),
        follow(operator, tasks, |operator, key, slice| {
            operator.update(|world| world.set_slice(key, slice))
        }),
        follow(operator, tasks, |operator, key, approval| operator.ledger.set(key, approval)),
    ];
    futures::future::join_all(filled).await;
}

/// Waits until the watches have every policy that the API server has for a namespace, and gives
/// the namespace's labels as they are now.
pub async fn catch_up(operator: &Operator, namespace: &str) -> anyhow::Result<Labels> {
    let (client, all) = (|| operator.client.clone(), Default::default());
    let namespaces = Api::<Namespace>::all(client());
    let own = Api::<ToolPolicy>::namespaced(client(), namespace);
    let guardrails = Api::<ClusterToolPolicy>::all(client());
    let (namespace, own, guardrails) = tokio::try_join!(
        namespaces.get_metadata(namespace),
        own.list_metadata(&all),
        guardrails.list_metadata(&all)
    )?;
    let own = own.iter().map(|policy| &policy.metadata);
    for policy in own.chain(guardrails.iter().map(|policy| &policy.metadata)) {
        let is_known = || {
            let world = operator.world.read();
            world.policy(&Key::of(policy)).is_some_and(|known| known.is_version_of(policy))
        };
        let arrival = async {
            while !is_known() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        if tokio::time::timeout(LONGEST_LAG, arrival).await.is_err() {
            anyhow::bail!("it has not received the latest policies yet, so try again");
        }
    }
    Ok(namespace.metadata.labels.unwrap_or_default())
}

/// Compiles outside the lock, and not at all when only the status changed.
fn store(
    operator: &Operator,
    key: &Key,
    kind: Kind,
    policy: Option<(ObjectMeta, Value, Option<PolicyStatus>)>,
) {
    let Some((metadata, spec, status)) = policy else {
        return operator.update(|world| world.set_policy(key, None));
    };
    let known =
        operator.world.read().policy(key).filter(|known| known.is_version_of(&metadata)).cloned();
    if let Some(known) = known {
        return operator.update(|_| *known.status.lock() = status);
    }
    let stored = StoredPolicy::new(kind, &metadata, &spec, &operator.settings);
    if let Err(error) = &stored.checked {
        tracing::error!(
            "{} in {:?} is invalid, so its pods are denied everything: {error}",
            stored.title(),
            key.namespace
        );
    }
    *stored.status.lock() = status;
    operator.update(|world| world.set_policy(key, Some(Arc::new(stored))));
}

/// Calls `apply` with each object, and with `None` for one that is gone, also if it went unseen.
fn follow<K>(
    operator: &Arc<Operator>,
    tasks: &mut Tasks,
    apply: fn(&Operator, &Key, Option<K>),
) -> oneshot::Receiver<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (operator, (filled, receiver)) = (operator.clone(), oneshot::channel());
    tasks.spawn(async move {
        let api = Api::<K>::all(operator.client.clone());
        let mut events = watcher(api, Config::default().page_size(250)).default_backoff().boxed();
        let (mut filled, mut present, mut unconfirmed) =
            (Some(filled), HashSet::new(), HashSet::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unconfirmed.extend(present.drain()),
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let key = Key::of(object.meta());
                    apply(&operator, &key, Some(object));
                    unconfirmed.remove(&key);
                    present.insert(key);
                }
                Ok(Event::Delete(object)) => {
                    let key = Key::of(object.meta());
                    apply(&operator, &key, None);
                    present.remove(&key);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unconfirmed)
                        .iter()
                        .for_each(|key| apply(&operator, key, None));
                    filled.take().map(|filled| filled.send(()));
                }
                Err(error) => tracing::warn!(
                    "the watch of {} failed and will be retried: {error}",
                    K::plural(&())
                ),
            }
        }
        Ok(())
    });
    receiver
}
