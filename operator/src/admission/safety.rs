//! Refuses what would let one of the agent's containers get round the sidecar.

use callward_engine::policy::FieldError;
use serde_json::Value;

use super::containers::{self, PUBLIC, SECRET_PREFIX, STATE, TOKEN, items, name_of};
use crate::Settings;
use crate::settings::AUDIENCE;

/// The two default capabilities that open a way out.
pub const DROPPED: [&str; 2] = ["SETUID", "NET_RAW"];

/// The rest of a container's default capabilities. One that drops all may add these back.
const HARMLESS: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SYS_CHROOT",
];

const MESH_CONTAINERS: [&str; 9] = [
    "istio-init",
    "istio-validation",
    "istio-proxy",
    "linkerd-init",
    "linkerd-network-validator",
    "linkerd-proxy",
    "kuma-init",
    "kuma-sidecar",
    "consul-dataplane",
];

fn forbid(is_so: bool, field: &str, harm: &str) -> Result<(), FieldError> {
    if is_so {
        Err(FieldError::new(field, format!("is not allowed beside Callward's sidecar, as {harm}")))
    } else {
        Ok(())
    }
}

pub fn drops(container: &Value, capability: &str) -> bool {
    items(&container["securityContext"]["capabilities"]["drop"])
        .any(|listed| listed == capability || listed == "ALL")
}

/// Checks each item of a list, and places an error at the item that caused it.
pub fn each(
    parent: &Value,
    list: &str,
    check: impl Fn(&Value) -> Result<(), FieldError>,
) -> Result<(), FieldError> {
    items(&parent[list]).enumerate().try_for_each(|(index, item)| {
        check(item).map_err(|error| error.within(format!("{list}[{index}]")))
    })
}

pub fn check_pod(spec: &Value, settings: &Settings, has_guardrail: bool) -> Result<(), FieldError> {
    let uid = settings.sidecar_uid.into();
    let check = || {
        forbid(
            spec["hostNetwork"] == true,
            "hostNetwork",
            "the redirect would capture the whole node",
        )?;
        for field in ["hostPID", "shareProcessNamespace"] {
            forbid(spec[field] == true, field, "the agent could reach the sidecar's process")?;
        }
        check_user(spec, uid)?;
        // Without a guardrail these are the choices of the team that also writes the policy.
        let moves_names = "it could move a name that a ClusterToolPolicy relies on";
        forbid(has_guardrail && items(&spec["hostAliases"]).len() > 0, "hostAliases", moves_names)?;
        for field in ["nameservers", "searches"] {
            forbid(
                has_guardrail && items(&spec["dnsConfig"][field]).len() > 0,
                &format!("dnsConfig.{field}"),
                moves_names,
            )?;
        }
        each(spec, "volumes", check_volume)?;
        // The agent's own come first, since a trust container repeats their faults.
        ["containers", "initContainers"].into_iter().try_for_each(|list| {
            each(spec, list, |container| match name_of(container) {
                name if list == "initContainers" && containers::is_ours(name) => Ok(()),
                _ => check_container(container, uid),
            })
        })
    };
    check().map_err(|error| error.within("spec"))
}

fn check_volume(volume: &Value) -> Result<(), FieldError> {
    forbid(
        volume.get("hostPath").is_some(),
        "hostPath",
        "the node holds the sidecar's keys and the container runtime's socket",
    )?;
    let has_our_token = items(&volume["projected"]["sources"])
        .any(|source| source["serviceAccountToken"]["audience"] == AUDIENCE);
    forbid(
        has_our_token && name_of(volume) != TOKEN.0,
        "projected.sources",
        "the agent could pose as the sidecar",
    )
}

fn check_user(holder: &Value, uid: u64) -> Result<(), FieldError> {
    ["runAsUser", "runAsGroup"].into_iter().try_for_each(|field| {
        forbid(
            holder["securityContext"][field] == uid,
            &format!("securityContext.{field}"),
            "the firewall lets the sidecar's id out",
        )
    })
}

pub fn check_container(container: &Value, uid: u64) -> Result<(), FieldError> {
    let context = &container["securityContext"];
    forbid(
        MESH_CONTAINERS.contains(&name_of(container)),
        "name",
        "a service mesh redirects traffic too; turn the mesh off for this pod",
    )?;
    forbid(
        context["privileged"] == true,
        "securityContext.privileged",
        "it could remove the redirect",
    )?;
    for added in items(&context["capabilities"]["add"]).filter_map(Value::as_str) {
        let is_harmless = HARMLESS.contains(&added.to_uppercase().trim_start_matches("CAP_"));
        forbid(
            !is_harmless,
            "securityContext.capabilities.add",
            &format!("{added} could open a way round it"),
        )?;
    }
    forbid(
        context["allowPrivilegeEscalation"] == true,
        "securityContext.allowPrivilegeEscalation",
        "a setuid file could take the sidecar's user",
    )?;
    check_user(container, uid)?;
    let target = container["targetContainerName"].as_str().unwrap_or_default();
    forbid(
        containers::is_ours(target),
        "targetContainerName",
        "it could reach the sidecar's process",
    )?;
    each(container, "volumeMounts", |mount| {
        let name = name_of(mount);
        forbid(
            name == STATE.0 || name == TOKEN.0 || name.starts_with(SECRET_PREFIX),
            "name",
            "that volume holds the sidecar's keys or token, or a tool's credential",
        )?;
        forbid(
            name == PUBLIC.0 && mount["readOnly"] != true,
            "name",
            "only the sidecar may write to that volume",
        )
    })
}
