//! `callward audit` on files. tests/interop/trail runs it on the store, with a real sidecar's lines.

#![cfg(test)]

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use callward_engine::audit::Chain;
use serde_json::{Value, json};

const HOSTILE: &str = "it's $(id) `id` \\ ! \n \x1b[2J \u{9b} \u{202e}";

fn audit(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_callward"));
    command.arg("audit").args(arguments.split(' ')).env("KUBECONFIG", "/nonexistent");
    command
}

/// The exit code and the output, with the lines on standard input.
fn run(arguments: &str, lines: &[String]) -> (i32, String) {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(lines.concat().as_bytes()).unwrap();
    let output = audit(arguments).stdin(input.reopen().unwrap()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn chained(lines: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut chain = Chain::default();
    let link = |line: Value| {
        let mut out = Vec::new();
        let write =
            |out: &mut Vec<u8>| serde_json::to_writer(&mut *out, &line).map(|()| _ = out.pop());
        chain.append(&mut out, write).unwrap();
        String::from_utf8(out).unwrap()
    };
    lines.into_iter().map(link).collect()
}

fn line(kind: &str, second: u8, mut fields: Value) -> Value {
    fields["type"] = kind.into();
    fields["time"] = format!("2027-01-04T09:00:{second:02}.000000Z").into();
    fields
}

fn decision(number: u8, more: Value) -> Value {
    let mut fields = json!({
        "id": format!("id{number}"), "mode": "enforce", "decision": "allow", "reason": "low_risk",
        "server": "shop", "tool": "refund", "claimed": {"session": "s1"},
        "agent": {"namespace": "shop", "pod": "agent", "workload": "Pod/agent"},
    });
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    line("decision", number, fields)
}

fn calls(pod: &str) -> Vec<String> {
    chained((1..=3).flat_map(|number| {
        let agent = json!({"agent": {"namespace": "shop", "pod": pod}});
        [decision(number, agent), line("outcome", number, json!({"id": format!("id{number}")}))]
    }))
}

#[test]
fn verify_finds_every_edit_removal_swap_and_repeat() {
    let whole = calls("agent");
    assert_eq!(run("verify -", &whole).0, 0);
    let is_found = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = whole.clone();
        change(&mut lines);
        run("verify -", &lines).0 == 1
    };
    for at in 0..whole.len() {
        assert!(is_found(&|lines| lines[at] = lines[at].replace("09:00", "09:01")), "edit {at}");
        assert!(
            is_found(&|lines| lines[at] = lines[at].replace("}\n", ",\"score\":1}\n")),
            "add {at}"
        );
        assert!(is_found(&|lines| lines[at] = lines[at].replace("}\n", "\n")), "damage {at}");
        assert!(
            is_found(&|lines| lines[at].insert_str(1, r#""abridged":["x"],"#)),
            "disguise {at}"
        );
        assert!(is_found(&|lines| lines.insert(at, whole[at].clone())), "repeat {at}");
        assert!(is_found(&|lines| lines.push(whole[at].clone())), "replay {at}");
        // A log's start is rotated away, and only the store knows its end.
        let is_inside = at > 0 && at < whole.len() - 1;
        assert_eq!(is_found(&|lines| _ = lines.remove(at)), is_inside, "remove {at}");
        (0..at).for_each(|other| {
            assert!(is_found(&|lines| lines.swap(at, other)), "swap {at} {other}")
        });
    }
    let (_, said) = run("verify -", &[&whole[..2], &whole[4..]].concat());
    assert!(said.contains("Line 3: lines before it are missing: seq 3 to 4"), "{said}");
    assert_eq!(run("verify -", &[]).0, 2);
}

#[test]
fn lines_are_found_among_others_as_kubectl_prints_them() {
    let mix = |(one, other): (String, String)| {
        let quoted = format!("2027-01-04T09:00:00Z  WARN cannot reach {one}");
        let prefixed = format!("[pod/b/callward-sidecar] 2027-01-04T09:00:00.1Z {other}");
        [one, quoted, "{\"level\":\"info\"}\n".into(), prefixed]
    };
    let mut log: Vec<_> = calls("a").into_iter().zip(calls("b")).flat_map(mix).collect();
    assert!(run("verify -", &log).1.contains("no break in 12 lines"));
    assert_eq!(run("export -f - --pod b", &log).1, calls("b").concat());
    log.remove(11);
    assert_eq!(run("verify -", &log).0, 1);
}

#[test]
fn an_outcome_belongs_to_its_workload_also_in_the_next_file() {
    let log = chained([decision(1, json!({})), line("outcome", 2, json!({"id": "id1"}))]);
    let mut first = tempfile::NamedTempFile::new().unwrap();
    first.write_all(log[0].as_bytes()).unwrap();
    let export = format!("export -f {} -f - --workload", first.path().display());
    assert_eq!(run(&format!("{export} Pod/agent"), &log[1..]).1, log.concat());
    assert_eq!(run(&format!("{export} Pod/other"), &log[1..]).1, "");
}

#[test]
fn query_names_a_tool_under_a_pattern_as_it_was_called() {
    let log = chained([decision(1, json!({"tool": "get_*", "requested": "get_order"}))]);
    let (_, table) = run("query -f -", &log);
    assert!(table.contains(" shop/get_order "), "{table}");
}

#[test]
fn query_filters_and_lists_the_newest_first() {
    let denied = json!({"decision": "deny", "tool": null, "requested": HOSTILE});
    let log = chained([decision(3, denied), decision(1, json!({})), decision(2, json!({}))]);
    for (filter, wanted) in [
        ("--limit 2", "id3 id2"),
        ("--decision deny,escalate", "id3"),
        ("--tool refund --since 2027-01-04T09:00:02Z", "id2"),
        ("--until 2027-01-04T09:00:02 --since 2027-01-04", "id1"),
        ("--session s2 --since 7d", ""),
    ] {
        let (code, table) = run(&format!("query -f - {filter}"), &log);
        let ids: Vec<_> = table.lines().skip(1).filter_map(|row| row.rsplit(' ').next()).collect();
        assert_eq!((code, ids.join(" ").as_str()), (0, wanted), "{filter}");
        assert!(table.is_ascii());
    }
    for bad in ["--since soon", "--decision denied", "--limit 0", "-n shop"] {
        assert_eq!(run(&format!("query -f - {bad}"), &log).0, 2, "{bad}");
    }
}

#[test]
fn show_tells_the_story_with_the_approval_that_the_call_met() {
    let approval = |second, state, user| {
        let votes = json!([{"user": user, "decision": "approve", "time": "then"}]);
        let agent = json!({"namespace": "shop"});
        line(
            "approval",
            second,
            json!({"name": "a-1", "state": state, "votes": votes, "agent": agent}),
        )
    };
    let fields = json!({
        "decision": "escalate", "arguments": {"note": HOSTILE}, "repeat_of": "id0",
        "approval": {"name": "a-1", "state": "approved", "approvers": ["ana"]},
        "user": {"issuer": "https://idp", "subject": "u-7"},
        "contract": {"version": "2", "description": "Refunds an order"},
        "checks": [{"policy": "p", "name": "preconditions/paid", "result": "applied", "decision": "id4"}],
    });
    let log = chained([
        approval(1, "spent", "earlier"),
        decision(5, fields),
        approval(6, "spent", "ana"),
        line("outcome", 7, json!({"id": "id5", "status": 201, "duration_us": 1500})),
        approval(9, "pending", "later"),
    ]);
    let (_, told) = run("show id5 -f -", &log);
    let told = told.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "User u-7, verified, from https://idp",
        "Contract 2: Refunds an order",
        "preconditions/paid of p: applied; its read is decision id4",
        "Repeat of id0",
        "Answer approve by ana",
        "after 1.5 ms Status 201",
    ] {
        assert!(told.contains(part), "{part} in {told}");
    }
    assert!(told.is_ascii() && !told.contains("earlier") && !told.contains("later"), "{told}");
    assert_eq!(run("show id6 -f -", &log).0, 1);
}

#[test]
fn show_tells_apart_the_approvals_that_had_one_name() {
    let approval = |second, state, user: &str| {
        let (votes, agent) = (json!([{"user": user}]), json!({"namespace": "shop"}));
        line(
            "approval",
            second,
            json!({"name": "a-1", "state": state, "votes": votes, "agent": agent}),
        )
    };
    let call =
        |second, state| decision(second, json!({"approval": {"name": "a-1", "state": state}}));
    let log = chained([
        call(1, "pending"),
        approval(2, "pending", "ana"),
        approval(3, "rejected", "ana"),
        call(10, "rejected"),
        call(20, "rejected"),
        approval(21, "pending", "ben"),
        approval(25, "rejected", "ben"),
        // The leader was late.
        call(30, "approved"),
        approval(35, "spent", "cy"),
        // This one was deleted by hand.
        approval(40, "pending", "di"),
        approval(41, "approved", "di"),
        approval(50, "pending", "ed"),
        call(55, "approved"),
        approval(56, "spent", "ed"),
    ]);
    for (id, wanted) in
        [(1, "ana ana"), (10, "ana ana"), (20, "ben ben"), (30, "cy"), (55, "ed ed")]
    {
        let story: Value =
            serde_json::from_str(&run(&format!("show id{id} -f - -o json"), &log).1).unwrap();
        let lines = story["approval"].as_array().unwrap().iter();
        let users = lines.map(|it| it["line"]["votes"][0]["user"].as_str().unwrap());
        assert_eq!(Vec::from_iter(users).join(" "), wanted, "id{id}");
    }
}

#[test]
fn no_cell_of_an_export_can_be_a_formula() {
    let formulas =
        ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", "a;\"=1", "＝1", "a\n=1"];
    let log = chained(formulas.map(|text| decision(1, json!({"requested": text}))));
    let (_, table) = run("export -f - --format csv", &log);
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][11]), (formulas.len(), "'=1+1"));
    for cell in rows.iter().flatten().flat_map(|cell| cell.split([';', '\t', '\r', '\n'])) {
        assert!(
            !cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝']),
            "{cell}"
        );
    }
}

#[test]
fn undo_lists_compensations_newest_first_as_commands_that_a_shell_reads_back() {
    let call = |number, session, compensation| {
        let outcome = json!({"id": format!("id{number}"), "compensation": compensation});
        [
            decision(number, json!({"claimed": {"session": session}})),
            line("outcome", number, outcome),
        ]
    };
    let request =
        |body| json!({"tool": "cancel", "method": "POST", "url": "http://x/it's", "body": body});
    let calls = [
        call(1, "s1", request(Some(HOSTILE))),
        call(2, "s1", json!({"error": "no id"})),
        call(3, "s2", request(None)),
        call(4, "s1", Value::Null),
    ];
    let log = chained(calls.into_iter().flatten());
    let (_, listed) = run("undo --session s1 -f - -o json", &log);
    let ids = listed.lines().map(|step| serde_json::from_str::<Value>(step).unwrap()["id"].clone());
    assert_eq!(Vec::from_iter(ids), ["id2", "id1"]);
    assert!(run("undo id2 -f -", &log).1.contains("no id"));
    assert_eq!([run("undo id9 -f -", &log).0, run("undo -f -", &log).0], [1, 2]);

    let (_, told) = run("undo id1 -f -", &log);
    assert!(told.is_ascii());
    let script = format!("curl() {{ printf '%s\\0' \"$@\"; }}\n{}", told.lines().last().unwrap());
    let words =
        String::from_utf8(Command::new("bash").args(["-c", &script]).output().unwrap().stdout)
            .unwrap();
    let words: Vec<_> = words.split_terminator('\0').collect();
    assert_eq!([words[2], words[4], words[8]], ["POST", "http://x/it's", HOSTILE]);
}

#[test]
fn tail_follows_a_file_through_a_half_written_line_and_a_rotation() {
    let (lines, folder) =
        (chained((1..=4).map(|n| decision(n, json!({})))), tempfile::tempdir().unwrap());
    let (path, (start, end)) = (folder.path().join("audit"), lines[2].split_at(40));
    std::fs::write(&path, lines[..2].concat() + start).unwrap();
    let mut tail =
        audit("tail --lines 1 -o json -f").arg(&path).stdout(Stdio::piped()).spawn().unwrap();
    let mut listed =
        BufReader::new(tail.stdout.take().unwrap()).lines().map(|line| line.unwrap() + "\n");
    let mut seen = Vec::from_iter(listed.next());
    std::fs::File::options().append(true).open(&path).unwrap().write_all(end.as_bytes()).unwrap();
    seen.extend(listed.next());
    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, &lines[3]).unwrap();
    seen.extend(listed.next());
    tail.kill().unwrap();
    tail.wait().unwrap();
    assert_eq!(seen, lines[1..]);
}
