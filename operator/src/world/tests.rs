//! What the cluster suite cannot stage at will, and a small world for other modules' tests.

use callward_engine::policy::Kind;
use serde_json::{Value, json};

use super::*;

pub fn key(name: &str) -> Key {
    Key { namespace: "shop".into(), name: name.into() }
}

/// The enrolled namespace `shop`, with the pod `agent`.
pub fn shop(flags: &[&str], capture: Option<Capture>) -> World {
    let mut world = World::new(Settings::for_tests(flags));
    world.set_namespace("shop", Some([(ENVIRONMENT_LABEL.into(), "staging".into())].into()));
    world.set_pod(&key("agent"), Some(Pod { capture, ..Pod::default() }));
    world
}

pub fn store(world: &mut World, kind: Kind, name: &str, spec: &Value) -> Arc<StoredPolicy> {
    let namespace = (kind == Kind::ToolPolicy).then(|| "shop".to_owned());
    let metadata = ObjectMeta { name: Some(name.into()), namespace, ..ObjectMeta::default() };
    let policy = Arc::new(StoredPolicy::new(kind, &metadata, spec, &world.settings));
    world.set_policy(&policy.key, Some(policy.clone()));
    policy
}

#[test]
fn an_acknowledgement_does_not_outlive_a_change_that_is_undone() {
    let mut world = shop(&[], Some(Capture::default()));
    let mut tag_under = |posture| {
        let spec = json!({"podSelector": {}, "posture": posture});
        store(&mut world, Kind::ToolPolicy, "own", &spec);
        world.bundle(&key("agent")).unwrap().0
    };
    let (first, second, third) = (tag_under("strict"), tag_under("balanced"), tag_under("strict"));
    assert!(first != second && first == third);

    world.acknowledge(&key("agent"), &first);
    store(&mut world, Kind::ToolPolicy, "own", &json!({"podSelector": {}}));
    assert_eq!(world.pod(&key("agent")).unwrap().1.enforcing, None);
}

#[test]
fn a_policy_whose_selector_is_unreadable_blocks_every_pod_in_its_namespace() {
    let mut world = shop(&[], Some(Capture::default()));
    store(&mut world, Kind::ToolPolicy, "own", &json!({"podSelector": "app=other"}));
    assert_eq!(world.bundle(&key("agent")).unwrap().1.broken, ["ToolPolicy/own is invalid"]);
}

#[test]
fn the_emergency_switch_also_frees_a_pod_whose_policy_is_invalid() {
    let mut world = shop(&["--bypass"], Some(Capture::default()));
    store(&mut world, Kind::ToolPolicy, "own", &json!({"podSelector": {}, "posture": "lax"}));
    let (_, bundle) = world.bundle(&key("agent")).unwrap();
    let modes: Vec<_> = bundle.policies.iter().map(|policy| policy.spec.mode).collect();
    assert!(bundle.broken.is_empty());
    assert_eq!(modes, [Some(callward_engine::labels::Mode::Shadow)]);
}
