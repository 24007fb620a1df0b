//! `callward approvals` on the state folder of the real sidecar, as the demo sets it up.

#![cfg(test)]

#[path = "../src/demo/stage.rs"]
#[expect(dead_code, reason = "only the demo reads the metrics")]
mod stage;
#[path = "../src/demo/tool_server.rs"]
mod tool_server;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;

use callward_engine::labels::Environment;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use self::stage::Stage;

/// A call that the sidecar holds.
struct Held {
    name: String,
    stage: Arc<Stage>,
    call: JoinHandle<anyhow::Result<(Value, Value)>>,
    runtime: Runtime,
}

impl Held {
    fn new(terms: &str, arguments: Value) -> Self {
        let policy = include_str!("../src/demo/policy.yaml")
            .replace("approval: {", &format!("approval: {{{terms}"));
        let runtime = Runtime::new().unwrap();
        let stage =
            Arc::new(runtime.block_on(Stage::start(&policy, Environment::Production)).unwrap());
        let caller = stage.clone();
        let call = runtime.spawn(async move { caller.call("deploy_service", &arguments).await });
        Self { name: runtime.block_on(stage.held()).unwrap().name, stage, call, runtime }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_callward"));
        command.env_clear().args(["approvals", "--state-dir"]).arg(self.stage.state.path());
        command.args(arguments);
        command
    }

    /// All that it printed, having exited with `code`.
    fn run(&self, arguments: &[&str], code: i32) -> String {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{text}");
        text
    }

    fn reply(&mut self) -> String {
        self.runtime.block_on(&mut self.call).unwrap().unwrap().0.to_string()
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part} is missing from:\n{text}");
}

fn id(option: &str) -> String {
    let output = Command::new("id").arg(option).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn approving_completes_the_call_and_closes_the_approval() {
    let mut held = Held::new(&format!("groups: ['{}'], ", id("-gn")), json!({"name": "checkout"}));
    assert_has(&held.run(&["list"], 0), &format!("{}   Pending", held.name));
    let said = held.run(&["approve", &held.name], 0);
    assert_has(&said, &format!("Approved {} as {}. It runs once", held.name, id("-un")));
    assert_has(&held.reply(), "deployed checkout");
    assert_has(&held.run(&["list"], 0), "There are no open approvals");
    assert_has(&held.run(&["list", "--all"], 0), "Spent");
    assert_has(&held.run(&["approve", &held.name], 1), "is already spent");
}

#[test]
fn the_reason_for_a_rejection_reaches_the_agent() {
    let mut held = Held::new("", json!({}));
    held.run(&["reject", &held.name, "--reason", "Not on a Friday."], 0);
    assert_has(&held.reply(), "Not on a Friday.");
    assert_has(&held.run(&["show", &held.name], 0), "ago: Not on a Friday.");
    assert!(held.stage.server.calls.lock().is_empty());
}

#[test]
fn a_quorum_asks_for_a_second_person() {
    let held = Held::new("quorum: 2, ", json!({}));
    assert_has(&held.run(&["approve", &held.name], 0), "A second person must approve");
    assert_has(&held.run(&["approve", &held.name], 1), "this needs another person");
    assert_has(&held.run(&["list"], 0), "1/2");
}

#[test]
fn a_refusal_exits_with_1_and_a_mistake_with_2() {
    let held = Held::new("groups: [finance], ", json!({}));
    assert_has(&held.run(&["approve", &held.name], 1), "approver groups finance");
    assert_has(&held.run(&["show", "other-1"], 1), "there is no approval other-1");
    let earlier = ["approve", &held.name, "--asked-at", "2020-01-01T00:00:00Z"];
    assert_has(&held.run(&earlier, 1), "another request than the one you saw");
    assert_has(&held.run(&["list", "-n", "shop"], 2), "--state-dir needs no cluster");
}

#[test]
fn numbers_are_exact_and_foreign_text_cannot_act_on_the_terminal() {
    let note = "\x1b[2J\u{9b}\u{202e}\u{e0041}";
    let held = Held::new("", json!({"id": 9_007_199_254_740_993_u64, "note": note}));
    held.run(&["reject", &held.name, "--reason", note], 0);
    let shown = held.run(&["show", &held.name], 0);
    assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\u{e0041}']), "{shown}");
    assert_has(&shown, "│   \"id\": 9007199254740993,\n");
    assert_has(&shown, r"\u{1b}[2J\u{9b}\u{202e}\u{e0041}");
    assert_has(&shown, "█████······· 25  environment: production");
    assert!(!shown.contains("CUT"));

    let listed = held.run(&["list", "-o", "json"], 0);
    assert!(listed.is_ascii(), "{listed}");
    let listed: Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(listed["items"][0]["spec"]["votes"][0]["reason"], note);
    let arguments = listed["items"][0]["spec"]["call"]["arguments"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(arguments).unwrap()["note"], note);
}

#[test]
fn only_the_parts_of_a_contract_that_exist_are_shown() {
    let held = Held::new("", json!({}));
    let shown = held.run(&["show", &held.name], 0);
    assert_has(&shown, "\nVersion    2.1\nPurpose    Rolls a new version of a service out");
    for label in ["For user", "Headers", "Preview"] {
        assert!(!shown.contains(label), "{shown}");
    }
}

#[test]
fn a_cut_is_marked() {
    let held = Held::new("", json!({"note": "long ".repeat(4000)}));
    assert_has(&held.run(&["show", &held.name], 0), "\nCUT        This is not the whole call.");
}

#[test]
fn a_watch_prints_each_change() {
    let held = Held::new("", json!({}));
    let mut watch = held.command(&["watch", "-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let first = next();
    held.run(&["reject", &held.name], 0);
    let second = next();
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert_eq!([&first["phase"], &second["phase"]], ["Pending", "Rejected"]);
}
