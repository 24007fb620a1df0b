#[test]
fn the_committed_definitions_are_the_generated_ones() {
    let generated = callward_crds::definitions().unwrap();
    let advice = "run `cargo run --example generate`";
    assert!(include_str!("../definitions.yaml") == generated, "{advice}");
    assert!(include_str!("../../charts/callward/templates/crds.yaml") == generated, "{advice}");
}
