//! Adds the sidecar to a pod, and makes the agent's containers trust it and stay behind it.

use callward_engine::bundle::{ADMIN_PORT, PROXY_PORT, PROXY_VARIABLES, TRUST_VARIABLES};
use callward_engine::policy::FieldError;
use serde_json::{Value, json};

use super::containers::{self, API_ACCOUNT, PUBLIC, Parts, TRUST, TRUST_PREFIX, items, name_of};
use super::safety::{DROPPED, drops};
use crate::world::Capture;

/// What a trust container needs in order to see the roots as its agent does.
const INHERITED: [&str; 8] = [
    "image",
    "imagePullPolicy",
    "workingDir",
    "env",
    "envFrom",
    "volumeMounts",
    "resources",
    "securityContext",
];

fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    *list = items(list).cloned().chain(more).collect();
}

pub fn add_parts(pod: &mut Value, parts: &Parts) -> Result<(), FieldError> {
    let (spec, volumes) = (&mut pod["spec"], parts.volumes());
    let is_taken = |volume: &Value| volumes.iter().any(|ours| name_of(ours) == name_of(volume));
    if let Some(index) = items(&spec["volumes"]).position(is_taken) {
        return Err(FieldError::new(
            format!("spec.volumes[{index}].name"),
            "is the name of one of Callward's volumes",
        ));
    }
    append(&mut spec["volumes"], volumes);
    spec["initContainers"] =
        parts.containers().into_iter().chain(items(&spec["initContainers"]).cloned()).collect();
    for secret in parts.settings.sidecar_pull_secrets.iter().map(|name| json!({"name": name})) {
        if !items(&spec["imagePullSecrets"]).any(|known| *known == secret) {
            append(&mut spec["imagePullSecrets"], [secret]);
        }
    }
    // These can name only one port, and the agent's own metrics keep it.
    let annotations = &mut pod["metadata"]["annotations"];
    if annotations["prometheus.io/scrape"].as_str().is_none() {
        annotations["prometheus.io/scrape"] = "true".into();
        annotations["prometheus.io/port"] = ADMIN_PORT.to_string().into();
    }
    Ok(())
}

/// Another webhook may have put its own init container first.
pub fn move_parts_first(spec: &mut Value) {
    if let Some(all) = spec["initContainers"].as_array_mut() {
        all.sort_by_key(|container| !containers::is_ours(name_of(container)));
    }
}

/// Leaves equipped containers alone, so it can run again after another webhook has added some.
pub fn equip_containers(spec: &mut Value, parts: &Parts, has_loopback_server: bool) {
    let is_trust = |container: &&Value| name_of(container).starts_with(TRUST_PREFIX);
    let mut numbers = items(&spec["initContainers"]).filter(is_trust).count()..;
    let mut equip = |container: &mut Value| {
        let is_equipped = items(&container["volumeMounts"]).any(|mount| name_of(mount) == TRUST.0);
        if is_equipped || containers::is_ours(name_of(container)) {
            return None;
        }
        confine(container);
        append(&mut container["volumeMounts"], [PUBLIC.read_only()]);
        let trust = trust_container(container, numbers.next()?, parts);
        append(&mut container["volumeMounts"], [TRUST.read_only()]);
        let folder = format!("{}/{}", TRUST.1, name_of(container));
        set_variables(
            container,
            TRUST_VARIABLES.map(|name| (name, format!("{folder}/{name}.pem"))),
        );
        if !parts.capture.is_transparent() {
            use_proxy(container, has_loopback_server);
        }
        if parts.capture.covers_api {
            route_api_calls(container);
        }
        Some(trust)
    };
    // Each comes just before its container, since an earlier one may write the roots that it mounts.
    let mut ordered = Vec::new();
    for mut container in items(&spec["initContainers"]).cloned() {
        ordered.extend(equip(&mut container));
        ordered.push(container);
    }
    ordered.extend(spec["containers"].as_array_mut().into_iter().flatten().filter_map(equip));
    spec["initContainers"] = ordered.into();
}

/// Kubernetes clients dial an address, and trust only the `ca.crt` beside their token. `trust.sh`
/// makes a folder to stand in for that one.
fn route_api_calls(container: &mut Value) {
    set_variables(container, [("KUBERNETES_SERVICE_HOST", "kubernetes.default.svc".into())]);
    let folder = format!("{}/account", name_of(container));
    let mut mounts = container["volumeMounts"].as_array_mut().into_iter().flatten();
    let Some(own) = mounts.find(|mount| mount["mountPath"] == API_ACCOUNT) else { return };
    own["mountPath"] = format!("{API_ACCOUNT}-own").into();
    let stand_in =
        json!({"name": TRUST.0, "subPath": folder, "mountPath": API_ACCOUNT, "readOnly": true});
    append(&mut container["volumeMounts"], [stand_in]);
}

fn trust_container(agent: &Value, number: usize, parts: &Parts) -> Value {
    let mut trust: Value = INHERITED
        .into_iter()
        .filter_map(|field| Some((field, agent.get(field)?.clone())))
        .collect();
    trust["name"] = format!("{TRUST_PREFIX}{number}").into();
    trust["command"] = containers::trust_command(name_of(agent), parts.settings);
    trust["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    append(&mut trust["volumeMounts"], [TRUST.writable()]);
    trust
}

pub fn equip_debugger(container: &mut Value, capture: &Capture) {
    confine(container);
    // Nothing can check this image's USER, so it gets a group that the firewall does not let out.
    let context = &mut container["securityContext"];
    if context["runAsUser"].as_u64().or(context["runAsGroup"].as_u64()).is_none() {
        context["runAsGroup"] = 65534.into();
    }
    if !items(&container["volumeMounts"]).any(|mount| *mount == PUBLIC.read_only()) {
        append(&mut container["volumeMounts"], [PUBLIC.read_only()]);
    }
    set_variables(
        container,
        TRUST_VARIABLES.map(|name| (name, format!("{}/ca-bundle.pem", PUBLIC.1))),
    );
    if !capture.is_transparent() {
        use_proxy(container, false);
    }
}

/// Takes away the means to become the sidecar's user or to build packets by hand.
fn confine(container: &mut Value) {
    container["securityContext"]["allowPrivilegeEscalation"] = false.into();
    for capability in DROPPED {
        if !drops(container, capability) {
            append(&mut container["securityContext"]["capabilities"]["drop"], [capability.into()]);
        }
    }
}

fn use_proxy(container: &mut Value, has_loopback_server: bool) {
    let proxy = PROXY_VARIABLES.map(|name| (name, format!("http://127.0.0.1:{PROXY_PORT}")));
    let direct = if has_loopback_server { "" } else { "localhost,127.0.0.1,::1" };
    let direct = ["NO_PROXY", "no_proxy"].map(|name| (name, direct.to_owned()));
    // Node's fetch ignores the others without this one.
    set_variables(
        container,
        proxy.into_iter().chain(direct).chain([("NODE_USE_ENV_PROXY", "1".into())]),
    );
}

fn set_variables(
    container: &mut Value,
    variables: impl IntoIterator<Item = (&'static str, String)>,
) {
    let ours: Vec<_> =
        variables.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let others = items(&container["env"])
        .filter(|variable| ours.iter().all(|ours| name_of(ours) != name_of(variable)));
    // Ours come first, so that the agent's can refer to them.
    container["env"] = ours.iter().chain(others).cloned().collect();
}
