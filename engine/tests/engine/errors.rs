//! A bad policy is refused with its field and cause, and a good one is read however it was saved.

use callward_engine::Engine;
use callward_engine::bundle::Bundle;
use callward_engine::labels::Environment::Staging;
use callward_engine::limits::Limits;
use callward_engine::policy::read_file;

use crate::support::*;

#[track_caller]
fn expect_errors(manifest: impl Fn(&str) -> String, within: &str, rows: &[(&str, &str, &str)]) {
    for (text, field, cause) in rows {
        let compiled =
            bundle(Staging, &[manifest(text)]).and_then(|it| Engine::new(&it, Limits::default()));
        let error = compiled.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(
            error.contains(&format!(": {within}{field}: ")) && error.contains(cause),
            "{text:.200}\n=> {error}"
        );
    }
}

#[test]
fn the_manifest_and_the_spec() {
    let edited = |edit: &str| {
        let (from, to) = edit.split_once(" > ").unwrap();
        usual("").replace(from, to)
    };
    expect_errors(
        edited,
        "",
        &[
            ("v1alpha1 > v1", "apiVersion", "must be callward.dev/v1alpha1"),
            ("ToolPolicy > Toolpolicy", "kind", "did you mean `ToolPolicy`?"),
            ("name: test > namespace: shop", "metadata.name", "is required"),
            ("  servers: > servers:", "servers", "does it belong under spec?"),
            ("name: crm > name: ops", "spec.servers[1].name", "given twice"),
            ("name: deploy > name: ' deploy'", "spec.servers[0].tools[1].name", "match exactly"),
            (", action: read > ", "spec.servers[0].tools[0].action", "is required"),
            ("action: read > path: /a", "spec.servers[0].tools[0].path", "only a tool on an http"),
            ("dataClass: internal > # none", "spec.servers[0]", "missing field `dataClass`"),
            ("http://ops > ops", "spec.servers[0].url", "not a URL"),
            ("http://ops > http://me:pw@ops", "spec.servers[0].url", "without a user"),
            (
                "protocol: mcp > protocol: mcp\n      tls: {ca: x}",
                "spec.servers[0].tls.ca",
                "https://",
            ),
            ("method: POST,  > ", "spec.servers[1].tools[2].method", "is required"),
            ("POST > GET/POST", "spec.servers[1].tools[2].method", "not an HTTP method"),
            ("/refunds > refunds", "spec.servers[1].tools[2].path", "start with a slash"),
            ("/refunds > '/refunds/:id'", "spec.servers[1].tools[2].path", "takes {name}"),
        ],
    );
    expect_errors(
        usual,
        "spec.",
        &[
            ("posture: lax", "posture", "`permissive`, `balanced`, `strict`"),
            ("rule: []", "rule", "unknown field"),
            ("requireSidecar: true", "requireSidecar", "only a ClusterToolPolicy"),
            (
                "podSelector: {matchExpressions: [{key: a, operator: In}]}",
                "podSelector.matchExpressions[0].values",
                "need values",
            ),
            ("passthrough: [{port: 1}]", "passthrough[0].host", "either host or cidr"),
            ("passthrough: [{host: '*.test', port: 1}]", "passthrough[0].host", "not a host name"),
            ("passthrough: [{cidr: 10.0.0.0/33, port: 1}]", "passthrough[0].cidr", "not a range"),
            ("passthrough: [{host: a, port: 0}]", "passthrough[0].port", "from 1 to 65535"),
        ],
    );
}

#[test]
fn rules_and_exceptions() {
    expect_errors(
        |it| usual(&format!("rules: [{{name: it, {it}}}]")),
        "spec.rules[0].",
        &[
            ("decision: allow", "decision", "can only tighten"),
            (
                "decision: deny, match: {environments: [prod]}",
                "match.environments[0]",
                "did you mean `production`?",
            ),
            ("decision: deny, match: {tools: []}", "match.tools", "all or none"),
            ("decision: deny, match: {tools: [refund\u{a0}]}", "match.tools", "space at one end"),
            ("decision: deny, match: {hosts: ['http://a']}", "match.hosts", "not a host name"),
        ],
    );
    let exception = |it: &str| format!("exceptions: [{{decision: allow, {it}}}]");
    expect_errors(
        |it| usual(&exception(it)),
        "spec.exceptions[0].",
        &[
            ("match: {}, reason: Why", "match.tools", "must name its tools"),
            ("match: {tools: [serach]}, reason: Why", "match.tools", "lists no tool \"serach\""),
            ("match: {tools: [search]}, reason: ' '", "reason", "must say why"),
            ("match: {tools: [search]}, reason: Why, expires: 01/02/2027", "expires", "2027-03-01"),
        ],
    );
    expect_errors(
        |it| guardrail(&exception(it)),
        "spec.",
        &[("match: {}, reason: Why", "exceptions", "no posture")],
    );
}

#[test]
fn conditions() {
    let rule =
        |when: &str| usual(&format!("rules: [{{name: it, decision: deny, when: {when:?}}}]"));
    let deep = [
        "1".to_owned() + &"+1".repeat(2000),
        "args".to_owned() + &".a".repeat(2000),
        "(".repeat(4000),
        "[".repeat(4000),
    ];
    expect_errors(
        rule,
        "spec.rules[0].",
        &[
            ("args.a >", "when", "column"),
            ("arg.a > 1", "when", "no variable arg"),
            ("call.name == 'a'", "when", "call has no field name"),
            ("path.id == 'a'", "when", "call.params.id"),
            ("headers['X-Team'] == 'a'", "when", "lower case"),
            ("path.beginsWith('a')", "when", "no function beginsWith"),
            ("path.matches('(')", "when", "not a usable pattern"),
            ("path.matches(args.a)", "when", "written in quotes"),
            (&" ".repeat(4097), "when", "limit of 4096 bytes"),
            (&deep[0], "when", "levels deep"),
            (&deep[1], "when", "levels deep"),
            (&deep[2], "when", "column"),
            (&deep[3], "when", "recursion limit"),
        ],
    );
}

#[test]
fn the_tool_limit_covers_all_of_a_pods_policies() {
    let limits = "tools=10".parse().unwrap();
    let error =
        Engine::new(&bundle(Staging, &[usual(""), usual("")]).unwrap(), limits).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("spec.servers: the pod's policies have more than the limit of 10 tools")
    );
}

#[test]
fn a_file_reads_the_same_from_any_editor_and_among_other_manifests() {
    let text = usual("");
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let among = format!("---\nkind: Service\n---\n{text}\n---\n");
    let texts = [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), among];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read_file(&bytes).unwrap(), read_file(text.as_bytes()).unwrap());
    }
}

#[test]
fn every_example_compiles() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    let policies: Vec<_> =
        paths.flat_map(|path| read_file(&std::fs::read(path).unwrap()).unwrap()).collect();
    assert!(policies.len() >= 2);
    Engine::new(&Bundle::local(Staging, policies), Limits::default()).unwrap();
}

#[test]
fn approval_settings() {
    expect_errors(
        |settings| usual(&format!("approval: {{{settings}}}")),
        "spec.approval.",
        &[
            ("hold: soon", "hold", "not a time from 0s to 1h"),
            ("hold: -1s", "hold", "not a time from 0s to 1h"),
            ("hold: 61m", "hold", "not a time from 0s to 1h"),
            ("expiresAfter: 0s", "expiresAfter", "not a time from 1s to 168h"),
            ("expiresAfter: 169h", "expiresAfter", "not a time from 1s to 168h"),
            ("groups: []", "groups", "nobody could approve"),
            ("quorum: 0", "quorum", "from 1 to 5"),
            ("quorum: 6", "quorum", "from 1 to 5"),
        ],
    );
}
