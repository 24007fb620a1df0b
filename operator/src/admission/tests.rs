//! What other webhooks and hand-made pods can do between injection and validation. The cluster suite
//! covers what a user can submit.

use callward_crds::INJECT_LABEL;
use callward_engine::policy::Kind;
use serde_json::{Value, json};

use super::PodReview;
use super::containers::{items, name_of};
use crate::Settings;
use crate::world::tests::store;
use crate::world::{Labels, World};

fn world(policies: &[(Kind, Value)]) -> World {
    let mut world = World::new(Settings::for_tests(&[]));
    world.set_trust("authority\n");
    for (kind, spec) in policies {
        store(&mut world, *kind, "policy", spec);
    }
    world
}

fn pod() -> Value {
    json!({
        "metadata": {"labels": {INJECT_LABEL: "true"}},
        "spec": {
            "initContainers": [{"name": "prepare", "image": "tools"}],
            "containers": [{"name": "agent", "image": "agent", "env": [{"name": "SSL_CERT_FILE", "value": "/own.pem"}]}],
        },
    })
}

fn inject(world: &World, pod: &Value) -> Value {
    PodReview::new(world, "shop", &Labels::new(), pod).inject().unwrap().unwrap()
}

/// The field that validation refuses, if any.
fn refused(world: &World, pod: &Value) -> Option<String> {
    PodReview::new(world, "shop", &Labels::new(), pod).check_new().err().map(|error| error.field)
}

fn init_names(pod: &Value) -> Vec<&str> {
    items(&pod["spec"]["initContainers"]).map(name_of).collect()
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

#[test]
fn the_redirect_and_the_sidecar_come_before_all_of_the_agents_code() {
    let world = world(&[]);
    let injected = inject(&world, &pod());
    assert_eq!(
        init_names(&injected),
        ["callward-setup", "callward-sidecar", "callward-trust-0", "prepare", "callward-trust-1"]
    );
    assert_eq!(injected["spec"]["initContainers"][4]["env"], pod()["spec"]["containers"][0]["env"]);
    assert_eq!(refused(&world, &injected), None);
    assert_eq!(inject(&world, &injected), injected);
}

#[test]
fn a_container_that_another_webhook_adds_is_refused_until_it_is_equipped() {
    let world = world(&[]);
    let mut pod = inject(&world, &pod());
    push(&mut pod["spec"]["containers"], json!({"name": "logger", "image": "logger"}));
    assert_eq!(
        refused(&world, &pod).unwrap(),
        "spec.containers[1].securityContext.allowPrivilegeEscalation"
    );
    assert_eq!(refused(&world, &inject(&world, &pod)), None);
}

#[test]
fn an_init_container_that_another_webhook_puts_first_is_moved_behind_the_sidecar() {
    let world = world(&[]);
    let mut pod = inject(&world, &pod());
    pod["spec"]["initContainers"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"name": "vault", "image": "vault"}));
    assert_eq!(refused(&world, &pod).unwrap(), "spec.initContainers[0].name");
    let again = inject(&world, &pod);
    assert_eq!(
        init_names(&again)[..4],
        ["callward-setup", "callward-sidecar", "callward-trust-2", "vault"]
    );
    assert_eq!(refused(&world, &again), None);
}

#[test]
fn other_webhooks_additions_to_the_sidecar_are_tolerated() {
    let world = world(&[]);
    let mut pod = inject(&world, &pod());
    let sidecar = &mut pod["spec"]["initContainers"][1];
    push(&mut sidecar["env"], json!({"name": "AWS_ROLE_ARN", "value": "role"}));
    push(&mut sidecar["env"], json!({"name": "TZ", "value": "UTC"}));
    push(&mut sidecar["volumeMounts"], json!({"name": "vault", "mountPath": "/vault/secrets"}));
    push(
        &mut sidecar["volumeMounts"],
        json!({"name": "aws", "mountPath": "/var/run/secrets/eks.amazonaws.com"}),
    );
    sidecar["resources"] = json!({"limits": {"cpu": "1"}});
    assert_eq!(refused(&world, &pod), None);
}

#[test]
fn any_other_change_to_the_injected_parts_is_refused() {
    let world = world(&[]);
    let changes = [
        ("/spec/initContainers/0/args/1", json!("--uid=0"), "spec.initContainers[0].args"),
        (
            "/spec/initContainers/1/env/0/value",
            json!("another authority"),
            "spec.initContainers[1].env",
        ),
        (
            "/spec/initContainers/1/securityContext/runAsUser",
            json!(0),
            "spec.initContainers[1].securityContext",
        ),
        (
            "/spec/initContainers/1/startupProbe",
            json!({"exec": {"command": ["sh"]}}),
            "spec.initContainers[1].startupProbe",
        ),
        (
            "/spec/initContainers/1/volumeMounts/0/name",
            json!("mine"),
            "spec.initContainers[1].volumeMounts",
        ),
        ("/spec/initContainers/4/command", json!(["true"]), "spec.containers[0].image"),
        ("/spec/initContainers/4/image", json!("another"), "spec.containers[0].image"),
        ("/spec/volumes/0", json!({"name": "callward-state", "configMap": {}}), "spec.volumes[0]"),
    ];
    for (pointer, value, field) in changes {
        let mut pod = inject(&world, &pod());
        *pod.pointer_mut(pointer).unwrap() = value;
        assert_eq!(refused(&world, &pod).as_deref(), Some(field), "{pointer}");
    }
}

#[test]
fn a_guardrail_has_to_agree_to_proxy_mode() {
    let proxy = json!({"podSelector": {}, "interception": "proxy"});
    let first_container = |guardrail: Value| {
        let world =
            world(&[(Kind::ToolPolicy, proxy.clone()), (Kind::ClusterToolPolicy, guardrail)]);
        init_names(&inject(&world, &pod()))[0].to_owned()
    };
    assert_eq!(first_container(json!({})), "callward-setup");
    assert_eq!(first_container(proxy.clone()), "callward-sidecar");
}

#[test]
fn a_pod_injected_for_proxy_mode_cannot_be_passed_off_under_a_transparent_policy() {
    let advisory = inject(
        &world(&[(Kind::ToolPolicy, json!({"podSelector": {}, "interception": "proxy"}))]),
        &pod(),
    );
    let transparent = world(&[(Kind::ToolPolicy, json!({"podSelector": {}}))]);
    assert_eq!(refused(&transparent, &advisory).unwrap(), "spec.initContainers[0].name");
}

#[test]
fn only_a_guardrail_forbids_host_aliases() {
    let mut pod = inject(&world(&[]), &pod());
    pod["spec"]["hostAliases"] = json!([{"ip": "127.0.0.1", "hostnames": ["crm.example"]}]);
    assert_eq!(refused(&world(&[]), &pod), None);
    assert_eq!(
        refused(&world(&[(Kind::ClusterToolPolicy, json!({}))]), &pod).unwrap(),
        "spec.hostAliases"
    );
}

#[test]
fn no_mount_may_hide_the_sidecars_own_files() {
    let world = world(&[]);
    for path in [
        "/",
        "/var",
        "/run",
        "//etc/ld.so.preload",
        "/./usr/lib",
        "/var/run/callward/state/x",
        "/tmp/../etc",
    ] {
        let mut pod = inject(&world, &pod());
        push(
            &mut pod["spec"]["initContainers"][1]["volumeMounts"],
            json!({"name": "mine", "mountPath": path}),
        );
        assert_eq!(
            refused(&world, &pod).as_deref(),
            Some("spec.initContainers[1].volumeMounts"),
            "{path}"
        );
    }
}

#[test]
fn a_guardrail_in_shadow_mode_changes_nothing_about_a_pod() {
    let shadow = (Kind::ClusterToolPolicy, json!({"mode": "shadow", "requireSidecar": true}));
    let mut pod = pod();
    pod["metadata"] = json!({});
    pod["spec"]["hostAliases"] = json!([{"ip": "127.0.0.1", "hostnames": ["crm.example"]}]);
    assert_eq!(
        PodReview::new(&world(std::slice::from_ref(&shadow)), "shop", &Labels::new(), &pod)
            .inject(),
        Ok(None)
    );
    let proxy = (Kind::ToolPolicy, json!({"podSelector": {}, "interception": "proxy"}));
    assert_eq!(init_names(&inject(&world(&[proxy, shadow]), &pod))[0], "callward-sidecar");
}
