use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{Agent, Desk, assert_has, spec};

fn work(agent: Agent) {
    ["list_tables", "delete_rows", "get_size", "*", "a\n  - {name: b}", "Drop_Table"]
        .into_iter()
        .for_each(|tool| agent.call(tool));
    for (method, path) in [
        ("GET", "/api/orders/1"),
        ("GET", "/api/v2/users/17"),
        ("GET", "/api/v2/users/cus_9f"),
        ("DELETE", "/api/files/{*all}"),
    ] {
        assert_eq!(agent.send(method, path, ""), 200);
    }
}

#[test]
fn a_policy_gains_what_was_called_and_keeps_its_comments() {
    let desk = Desk::new();
    desk.edit("shadow.yaml", &[("  servers:", "  mode: shadow\n  servers:")]);
    work(desk.agent("-p shadow.yaml"));
    let draft = desk.run("learn -p shadow.yaml audit.jsonl", 0);
    let mut lines = draft.lines();
    assert!(desk.read("shadow.yaml").lines().all(|old| lines.any(|new| new == old)), "{draft}");
    assert_has(
        &draft,
        &[
            "- {name: delete_rows, action: delete} # REVIEW: 1 call\n",
            "- {name: get_size, action: read} # REVIEW: 1 call; only the name says that it reads\n",
            "it looks like drop_table",
            "# REVIEW: left out *: its name is a pattern",
            r#"- {name: get_v2_users_id, method: GET, path: "/v2/users/{id}"} # REVIEW: 2 calls"#,
            r#"method: DELETE, path: "/files/{id}"}"#,
        ],
    );
    let learned = spec(&draft);
    assert_eq!(
        [0, 1].map(|server| learned["servers"][server]["tools"].as_array().unwrap().len()),
        [5, 4]
    );

    let as_json = json!({"apiVersion": "callward.dev/v1alpha1", "kind": "ToolPolicy", "metadata": {"name": "shop"}, "spec": spec(&desk.read("shadow.yaml"))});
    assert_eq!(
        spec(&desk.pipe(as_json.to_string().as_bytes(), "learn -p - audit.jsonl", 0)),
        learned
    );
    let over_sse = desk.read("audit.jsonl").replace(r#""path":"/mcp""#, r#""path":"/messages""#);
    assert_eq!(desk.pipe(over_sse.as_bytes(), "learn -p shadow.yaml", 0), draft);
    desk.write("draft.yaml", &draft);
    assert_eq!(spec(&desk.run("learn -p draft.yaml audit.jsonl", 0)), learned);
}

#[test]
fn from_nothing_a_draft_lets_the_same_calls_through() {
    let (desk, database) = (Desk::new(), Desk::new());
    desk.write("empty.yaml", &desk.run("init --shadow --empty", 0));
    let agent = desk.agent("-p empty.yaml");
    assert_eq!(agent.send("GET", "/orders/1001", ""), 200);
    let mut tunnel = TcpStream::connect(&agent.proxy).unwrap();
    write!(tunnel, "CONNECT {0} HTTP/1.1\r\nhost: {0}\r\n\r\n", database.server).unwrap();
    let mut lines = BufReader::new(tunnel.try_clone().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.is_empty()));
    tunnel.write_all(&[0; 16]).unwrap();
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    drop((lines, tunnel, agent));

    let draft = desk.run("learn audit.jsonl", 0);
    let port: u16 = database.server.rsplit(':').next().unwrap().parse().unwrap();
    assert_eq!(spec(&draft)["passthrough"], json!([{"cidr": "127.0.0.1", "port": port}]));
    desk.write("draft.yaml", &draft.replace("mode: shadow", "mode: enforce"));
    let agent = desk.agent("-p draft.yaml");
    assert_eq!(["GET", "DELETE"].map(|method| agent.send(method, "/orders/2002", "")), [200, 403]);
}

#[test]
fn nothing_is_learned_from_what_an_enforced_policy_refused() {
    let desk = Desk::new();
    desk.agent("-p policy.yaml").call("drop_all");
    assert_has(&desk.run("learn -p policy.yaml audit.jsonl", 2), &["no record in shadow mode"]);
}
