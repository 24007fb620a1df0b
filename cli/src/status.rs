//! `callward status`: what the operator reports, with the user's own Kubernetes identity.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail};
use callward_crds::{ClusterToolPolicy, PolicyStatus, ToolPolicy};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::{ListParams, ObjectMeta};

use crate::connection::{Connection, NOT_INSTALLED};
use crate::exit::exit_code;
use crate::terminal::{BAD, BOLD, DIM, GOOD, WARNING, text};

pub async fn run(connection: Connection, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let cluster = connection.open().await?;
    let (client, policies) = (&cluster.client, cluster.api::<ToolPolicy>());
    let policies = match policies.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            bail!(NOT_INSTALLED)
        }
        listed => listed.context("cannot list ToolPolicies")?,
    };
    let guardrails = if_allowed(
        Api::<ClusterToolPolicy>::all(client.clone()).list(&ListParams::default()).await,
    )?;
    let operator = ListParams::default().labels("app.kubernetes.io/name=callward");
    let operator = if_allowed(Api::<Deployment>::all(client.clone()).list(&operator).await)?;

    let mut is_healthy =
        operator.map_or(Ok(true), |found| show_operator(found.items.first(), out))?;
    let stores = ListParams::default().labels("app.kubernetes.io/name=callward-store");
    let stores = if_allowed(Api::<Deployment>::all(client.clone()).list(&stores).await)?;
    stores.iter().flatten().try_for_each(|store| show_store(store, out))?;
    for guardrail in guardrails.into_iter().flatten() {
        is_healthy &= show_policy("ClusterToolPolicy", &guardrail.metadata, guardrail.status, out)?;
    }
    if policies.items.is_empty() {
        let place = cluster.place();
        writeln!(out, "There is no ToolPolicy in {}.", text(place))?;
    }
    for policy in policies {
        is_healthy &= show_policy("ToolPolicy", &policy.metadata, policy.status, out)?;
    }
    Ok(exit_code(is_healthy))
}

/// A team that can see only its own namespace still gets its own policies.
fn if_allowed<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(None),
        other => other.map(Some),
    }
}

fn show_operator(operator: Option<&Deployment>, out: &mut impl Write) -> std::io::Result<bool> {
    let ready =
        operator.and_then(|operator| operator.status.as_ref()?.ready_replicas).unwrap_or_default();
    let wanted = operator.and_then(|operator| operator.spec.as_ref()?.replicas).unwrap_or_default();
    writeln!(out, "{BOLD}Operator{BOLD:#}: {ready} of {wanted} replicas ready")?;
    if ready == 0 {
        writeln!(
            out,
            "  {BAD}Down{BAD:#}: Running pods keep deciding, new pods in enrolled namespaces wait, and the status below may be stale."
        )?;
        match operator.and_then(|operator| operator.metadata.namespace.as_ref()) {
            Some(namespace) => {
                writeln!(out, "    Fix: See kubectl logs -n {namespace} deployment/callward.")?
            }
            None => writeln!(out, "    Fix: Install the Helm chart.")?,
        }
    }
    Ok(ready > 0)
}

/// Policies are enforced without it, so it does not change the exit code.
fn show_store(store: &Deployment, out: &mut impl Write) -> std::io::Result<()> {
    if store.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default() > 0 {
        return writeln!(out, "{BOLD}Audit store{BOLD:#}: ready");
    }
    let namespace = store.metadata.namespace.as_deref().unwrap_or_default();
    writeln!(
        out,
        "{BOLD}Audit store{BOLD:#}: {WARNING}down{WARNING:#}. Records wait in each pod until its spool is full."
    )?;
    writeln!(
        out,
        "    Fix: See kubectl describe -n {namespace} pod -l app.kubernetes.io/name=callward-store."
    )
}

fn show_policy(
    kind: &str,
    policy: &ObjectMeta,
    status: Option<PolicyStatus>,
    out: &mut impl Write,
) -> std::io::Result<bool> {
    let name = policy
        .namespace
        .iter()
        .chain(&policy.name)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join("/");
    write!(out, "\n{BOLD}{kind} {name}{BOLD:#}: ")?;
    let Some(status) =
        status.filter(|status| Some(status.observed_generation) == policy.generation)
    else {
        writeln!(
            out,
            "{BAD}not ready{BAD:#}\n  The operator has not reported on its latest edit yet."
        )?;
        return Ok(false);
    };
    let is_ready = status.ready().is_some_and(|ready| ready.status == "True");
    let (style, state) = if is_ready { (GOOD, "ready") } else { (BAD, "not ready") };
    let facts = [
        status.mode.map(|mode| format!("mode {mode}")),
        status.environment.map(|environment| format!("environment {environment}")),
        status.version.map(|version| format!("version {}", text(&version))),
    ];
    writeln!(
        out,
        "{style}{state}{style:#} ({})",
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )?;
    let PolicyStatus { protected_pods, advisory_pods, unprotected_pods, up_to_date_pods, .. } =
        status;
    writeln!(
        out,
        "  {DIM}Pods: {protected_pods} protected, {advisory_pods} advisory, {unprotected_pods} unprotected; {up_to_date_pods} up to date{DIM:#}"
    )?;
    for problem in &status.problems {
        let style = if problem.reason.is_serious() { BAD } else { WARNING };
        writeln!(
            out,
            "  {style}{:?}{style:#}: {}\n    Fix: {}",
            problem.reason,
            text(&problem.message),
            text(&problem.fix)
        )?;
    }
    Ok(is_ready)
}
