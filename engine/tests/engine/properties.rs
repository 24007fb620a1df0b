//! What must hold for every policy and every JSON value.

use callward_engine::labels::*;
use callward_engine::normalize::Json;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::*;

/// Two values of a vocabulary, the milder first.
fn rising<T: Copy + Ord + std::fmt::Debug>(all: &'static [T]) -> impl Strategy<Value = [T; 2]> {
    (select(all), select(all)).prop_map(|(a, b)| [a.min(b), a.max(b)])
}

fn servers(data_class: DataClass, tool: Value) -> Value {
    let url = "http://ops.tools/mcp";
    json!([{"name": "ops", "protocol": "mcp", "url": url, "dataClass": data_class, "tools": [tool]}])
}

fn decide(environment: Environment, manifests: &[String]) -> Decision {
    let judgement = Pod::new(environment, manifests).judge(&call_with("tool", r#"{"n":1}"#));
    judgement.decided[0].verdict.decision
}

/// A rule or an exception, whose condition may hold, not hold or fail.
fn clause(decisions: &'static [Decision]) -> impl Strategy<Value = Value> {
    let matches = prop_oneof![
        Just(json!({"tools": ["t*"]})),
        select(Action::ALL).prop_map(|it| json!({"tools": ["tool"], "actions": [it]})),
        select(DataClass::ALL).prop_map(|it| json!({"tools": ["tool"], "dataClasses": [it]})),
    ];
    let conditions =
        &["true", "args.n > 1", "args.n > 2", "call.dataClass == 'public'", "args.missing"];
    (matches, select(conditions), select(decisions)).prop_map(
        |(matches, when, decision)| json!({"match": matches, "when": when, "decision": decision}),
    )
}

#[derive(Clone, Debug)]
struct Spec {
    posture: Posture,
    servers: Value,
    rules: Vec<Value>,
    exceptions: Vec<Value>,
}

prop_compose! {
    fn spec()(
        posture in select(&Posture::ALL[1..]),
        action in select(&Action::ALL[..5]),
        data_class in select(DataClass::ALL),
        rules in vec(clause(&Decision::ALL[1..]), 0..3),
        exceptions in vec(clause(Decision::ALL), 0..4),
    ) -> Spec {
        let servers = servers(data_class, json!({"name": "tool", "action": action}));
        Spec { posture, servers, rules, exceptions }
    }
}

impl Spec {
    fn text(&self) -> String {
        let Self { posture, servers, mut rules, mut exceptions } = self.clone();
        rules.iter_mut().zip(0..).for_each(|(rule, n)| rule["name"] = format!("r{n}").into());
        exceptions.iter_mut().for_each(|exception| exception["reason"] = "Why".into());
        json!({"posture": posture, "servers": servers, "rules": rules, "exceptions": exceptions})
            .to_string()
    }

    fn reversed(&self) -> Self {
        let reverse = |clauses: &[Value]| clauses.iter().rev().cloned().collect();
        Self { rules: reverse(&self.rules), exceptions: reverse(&self.exceptions), ..self.clone() }
    }
}

fn value() -> impl Strategy<Value = Value> {
    let text = r#"[a-c "\\/\x00\n\x7fé😀]{0,4}"#;
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(|it| json!(it)),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|it| json!(f64::from(it) / 8.0)),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            btree_map(text, inner, 0..5).prop_map(|it| json!(it))
        ]
    })
}

/// The same value with its keys in reverse order, other spacing and other escapes.
fn respelled(value: &Value) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>()
        )
    };
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            format!("[ {} ]", items.iter().map(respelled).collect::<Vec<_>>().join(" ,\t"))
        }
        Value::Object(members) => {
            let members = members
                .iter()
                .rev()
                .map(|(key, it)| format!("{} : {}", quoted(key), respelled(it)));
            format!("{{ {} }}", members.collect::<Vec<_>>().join(" , "))
        }
        other => other.to_string(),
    }
}

pub fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn raising_factors_or_the_posture_never_softens(
        posture in rising(&Posture::ALL[1..]),
        action in rising(Action::ALL),
        environment in rising(Environment::ALL),
        data_class in rising(DataClass::ALL),
        class in rising(AgentClass::ALL),
        domain in rising(Domain::ALL),
        irreversible in rising(&[false, true]),
    ) {
        // Step n has the first n of them raised.
        let decisions = (0..=7).map(|step| {
            let at = |position: usize| usize::from(position < step);
            let tool = json!({
                "name": "tool", "action": action[at(0)], "domain": domain[at(1)],
                "irreversible": irreversible[at(6)],
            });
            let servers = servers(data_class[at(2)], tool);
            let spec = json!({
                "posture": posture[at(5)], "agentClass": class[at(3)], "servers": servers,
            });
            decide(environment[at(4)], &[policy(&spec.to_string())])
        });
        prop_assert!(decisions.is_sorted());
    }

    #[test]
    fn order_never_matters(specs in vec(spec(), 1..4), environment in select(Environment::ALL)) {
        let forwards: Vec<_> = specs.iter().map(|it| policy(&it.text())).collect();
        let backwards = specs.iter().rev().map(Spec::reversed);
        let backwards: Vec<_> = backwards.map(|it| policy(&it.text())).collect();
        prop_assert_eq!(decide(environment, &forwards), decide(environment, &backwards));
    }

    #[test]
    fn adding_a_rule_or_a_guardrail_never_softens(
        mut own in spec(),
        other in spec(),
        rule in clause(&Decision::ALL[1..]),
        environment in select(Environment::ALL),
    ) {
        let before = decide(environment, &[policy(&own.text())]);
        let guarded = [policy(&own.text()), guardrail(&other.text())];
        prop_assert!(before <= decide(environment, &guarded));
        own.rules.push(rule);
        prop_assert!(before <= decide(environment, &[policy(&own.text())]));
    }

    #[test]
    fn canonical_json_has_one_spelling_and_agrees_with_serde_json(value in value()) {
        let canonical = |text: String| Json::parse(text.as_bytes(), 128).unwrap().text().to_owned();
        let text = canonical(respelled(&value));
        prop_assert_eq!(&text, &canonical(value.to_string()));
        prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }

    #[test]
    fn the_digest_ignores_spelling_and_the_json_rpc_id(value in value()) {
        let pod = Pod::staging(&[usual("")]);
        let digest = |request: &str| pod.judge(request).decided[0].digest.unwrap();
        let arguments = json!({"a": value, "b": 1});
        let other = call_with("search", &respelled(&arguments)).replace(r#""id":1"#, r#""id":"x""#);
        prop_assert_eq!(digest(&call_with("search", &arguments.to_string())), digest(&other));
    }
}
