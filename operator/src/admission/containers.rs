//! The containers and volumes that Callward adds to a pod.
//!
//! Kubernetes' defaults are spelled out, so that a stored pod can be compared with these as it is.

use callward_engine::bundle::{ADMIN_PORT, SECRETS_DIR};
use serde_json::{Value, json};

use crate::Settings;
use crate::settings::AUDIENCE;
use crate::world::Capture;

pub const SETUP: &str = "callward-setup";
pub const SIDECAR: &str = "callward-sidecar";
/// Followed by a number. There is one for each of the agent's containers.
pub const TRUST_PREFIX: &str = "callward-trust-";
pub const CA_VARIABLE: &str = "CALLWARD_OPERATOR_CA";
pub const ROOT: &str = "/var/run/callward";
/// Followed by a number. There is one for each Secret, for the sidecar alone.
pub const SECRET_PREFIX: &str = "callward-secret-";
pub const API_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const CLUSTER_CA_FLAG: &str = "--cluster-ca=";
const PORT_FLAG: &str = "--loopback-port=";

/// A volume and the place where it is mounted.
#[derive(Clone, Copy)]
pub struct Volume(pub &'static str, pub &'static str);

/// Keys and the last bundle. For the sidecar alone.
pub const STATE: Volume = Volume("callward-state", "/var/run/callward/state");
/// For the sidecar alone.
pub const TOKEN: Volume = Volume("callward-token", "/var/run/callward/token");
/// The sidecar writes it, and the agent reads it.
pub const PUBLIC: Volume = Volume("callward-public", "/var/run/callward/public");
/// Each container's roots.
pub const TRUST: Volume = Volume("callward-trust", "/var/run/callward/trust");
/// Kubernetes mounts the pod's API token into every container that has nothing at this path.
const NO_API_TOKEN: Volume = Volume(TOKEN.0, API_ACCOUNT);

impl Volume {
    pub fn writable(self) -> Value {
        json!({"name": self.0, "mountPath": self.1})
    }

    pub fn read_only(self) -> Value {
        json!({"name": self.0, "mountPath": self.1, "readOnly": true})
    }
}

pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

pub fn name_of(object: &Value) -> &str {
    object["name"].as_str().unwrap_or_default()
}

pub fn is_ours(container: &str) -> bool {
    container == SETUP || container == SIDECAR
}

/// Reads a pod's capture off its init containers' names, arguments and mounts, which cannot be changed.
pub fn capture_of<'a>(
    containers: impl Iterator<Item = (&'a str, impl Iterator<Item = &'a str>)>,
) -> Option<Capture> {
    let (mut capture, mut has_sidecar) = (Capture::default(), false);
    for (name, words) in containers {
        if name == SETUP {
            let ports = words.filter_map(|word| word.strip_prefix(PORT_FLAG)?.parse().ok());
            capture.redirect = Some(ports.collect());
        } else if name == SIDECAR {
            has_sidecar = true;
            for word in words {
                capture.covers_api |= word.starts_with(CLUSTER_CA_FLAG);
                let secret = word.strip_prefix(SECRETS_DIR).and_then(|rest| rest.strip_prefix('/'));
                capture.secrets.extend(secret.map(Into::into));
            }
        }
    }
    has_sidecar.then_some(capture)
}

pub fn capture_in(spec: &Value) -> Option<Capture> {
    capture_of(items(&spec["initContainers"]).map(|container| {
        let mounts = items(&container["volumeMounts"]).map(|mount| &mount["mountPath"]);
        (name_of(container), items(&container["args"]).chain(mounts).filter_map(Value::as_str))
    }))
}

pub fn trust_command(container: &str, settings: &Settings) -> Value {
    let (public, out) = (PUBLIC.1, format!("{}/{container}", TRUST.1));
    json!([
        format!("{public}/busybox"),
        "sh",
        format!("{public}/trust.sh"),
        public,
        out,
        settings.sidecar_uid.to_string()
    ])
}

pub struct Parts<'a> {
    pub settings: &'a Settings,
    pub trust: &'a str,
    pub capture: &'a Capture,
}

impl Parts<'_> {
    /// These come before all other init containers.
    pub fn containers(&self) -> Vec<Value> {
        let setup = self.capture.redirect.as_ref().map(|ports| self.setup(ports.iter()));
        setup.into_iter().chain([self.sidecar()]).collect()
    }

    pub fn volumes(&self) -> Vec<Value> {
        let token = json!({"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}});
        let cluster_ca = json!({"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}});
        let sources: Vec<_> =
            [token].into_iter().chain(self.capture.covers_api.then_some(cluster_ca)).collect();
        let fixed = [
            json!({"name": STATE.0, "emptyDir": {"medium": "Memory"}}),
            json!({"name": TOKEN.0, "projected": {"defaultMode": 0o644, "sources": sources}}),
            json!({"name": PUBLIC.0, "emptyDir": {}}),
            json!({"name": TRUST.0, "emptyDir": {}}),
        ];
        // A missing Secret denies the calls that need it, and does not keep the pod from starting.
        let secrets = self.secrets().map(|(volume, secret)| {
            json!({"name": volume, "secret": {"secretName": secret, "defaultMode": 0o644, "optional": true}})
        });
        fixed.into_iter().chain(secrets).collect()
    }

    /// Each Secret, after the name of its volume.
    fn secrets(&self) -> impl Iterator<Item = (String, &String)> {
        self.capture
            .secrets
            .iter()
            .enumerate()
            .map(|(index, name)| (format!("{SECRET_PREFIX}{index}"), name))
    }

    fn setup<'p>(&self, ports: impl Iterator<Item = &'p u16>) -> Value {
        let fixed = [
            "setup".into(),
            format!("--uid={}", self.settings.sidecar_uid),
            format!("--state-dir={}", STATE.1),
        ];
        let arguments: Vec<_> =
            fixed.into_iter().chain(ports.map(|port| format!("{PORT_FLAG}{port}"))).collect();
        let mut setup = self.container(SETUP, &arguments, 0, &[]);
        setup["securityContext"]["capabilities"]["add"] = json!(["NET_ADMIN"]);
        setup
    }

    fn sidecar(&self) -> Value {
        let settings = self.settings;
        let mut arguments = vec![
            "pod".into(),
            format!("--operator={}:443", settings.host()),
            format!("--token-file={}/token", TOKEN.1),
            format!("--state-dir={}", STATE.1),
            format!("--public-dir={}", PUBLIC.1),
            format!("--limits={}", settings.limits.text),
        ];
        let mut mounts = vec![TOKEN.read_only(), PUBLIC.writable()];
        mounts.extend(self.secrets().map(|(volume, secret)| {
            json!({"name": volume, "mountPath": format!("{SECRETS_DIR}/{secret}"), "readOnly": true})
        }));
        arguments.extend(
            self.capture.covers_api.then(|| format!("{CLUSTER_CA_FLAG}{}/ca.crt", TOKEN.1)),
        );
        if self.capture.is_transparent() {
            arguments.push("--transparent".into());
            // The copies that set-up made before the agent could change the pod's own.
            let copy = |file| json!({"name": STATE.0, "subPath": file, "mountPath": format!("/etc/{file}"), "readOnly": true});
            mounts.extend(["hosts", "resolv.conf"].map(copy));
        }
        let probe = |path, period, failures| {
            json!({
                "httpGet": {"path": path, "port": ADMIN_PORT, "scheme": "HTTP"},
                "periodSeconds": period,
                "failureThreshold": failures,
                "successThreshold": 1,
                "timeoutSeconds": 5,
            })
        };
        let mut sidecar = self.container(SIDECAR, &arguments, settings.sidecar_uid, &mounts);
        sidecar["restartPolicy"] = "Always".into();
        sidecar["env"] = json!([{"name": CA_VARIABLE, "value": self.trust}]);
        sidecar["ports"] =
            json!([{"name": "callward-admin", "containerPort": ADMIN_PORT, "protocol": "TCP"}]);
        // A restart would not bring the operator back sooner, so the wait for a first policy is long.
        sidecar["startupProbe"] = probe("/ready", 1, 3600);
        sidecar["livenessProbe"] = probe("/live", 10, 6);
        sidecar
    }

    fn container(&self, name: &str, arguments: &[String], user: u32, mounts: &[Value]) -> Value {
        let mounts = [&[STATE.writable(), NO_API_TOKEN.read_only()], mounts].concat();
        json!({
            "name": name,
            "image": self.settings.sidecar_image,
            "imagePullPolicy": self.settings.sidecar_pull_policy,
            "command": ["/usr/local/bin/callward-sidecar"],
            "args": arguments,
            "resources": self.settings.sidecar_resources,
            "volumeMounts": mounts,
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsUser": user,
                "runAsGroup": user,
                "runAsNonRoot": user != 0,
                "privileged": false,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}
