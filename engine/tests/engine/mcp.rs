//! MCP messages: which pass, which are calls, and which two servers could read differently.

use crate::support::*;

fn pod() -> Pod {
    Pod::staging(&[usual("")])
}

#[test]
fn long_values_are_found_wherever_sorting_moves_them() {
    let long = |letter: &str| format!(r#""{}""#, letter.repeat(600));
    let [a, b, c] = ["a", "b", "c"].map(long);
    let text = format!(r#"{{"z":{{"y":{a},"x":[{b}],"w":1}},"v":{c},"u":{a},"t":{b},"s":2}}"#);
    let json = callward_engine::normalize::Json::parse(text.as_bytes(), 9).unwrap();
    let at = |path: &str| path.split('.').fold(json.clone(), |it, key| it.get(key).unwrap());
    let found = ["z.y", "z.x", "z.w", "v", "u", "t", "s"].map(|path| at(path).text().to_owned());
    assert_eq!(found, [&a, &format!("[{b}]"), "1", &c, &a, &b, "2"]);
}

#[test]
fn the_protocols_own_traffic_passes() {
    pod().expect_all(
        UNJUDGED,
        &[
            &mcp(r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}"#),
            &mcp(r#"{"jsonrpc":"2.0","id":"a","method":"server/discover"}"#),
            &mcp(r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#),
            &mcp(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#),
            &mcp(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#),
            &mcp(r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"No."}}"#),
            "GET http://ops.tools/mcp",
            "DELETE http://ops.tools/mcp/",
            "GET http://ops.tools/.well-known/oauth-protected-resource/mcp",
            "GET http://ops.tools/.well-known/oauth-authorization-server",
        ],
    );
}

#[test]
fn ordinary_calls_are_judged() {
    pod().expect_all(
        ALLOW,
        &[
            call_with("search", r#"{"q":"a=b&c","name":1,"Name":"é\ud83d\ude00","n":1e400}"#),
            call_with("search", "null"),
            call(r"s\u0065arch"),
            call("search").replace(JSON, "text/plain"),
            call("search").replace(JSON, "application/json; charset=\"UTF-8\""),
            call("search").replace("ops.tools", "OPS.tools.svc.cluster.local.:80"),
            mcp(&format!("\u{feff} {}\r\n", call_message("search", "{}"))),
            mcp(r#"{"method":"tools\/call","params":{"name":"search","_meta":{}}}"#),
            mcp(r#"{"id":1,"method":"resources/read","params":{"uri":"file:///a"}}"#),
            mcp(r#"{"id":1,"method":"prompts/get","params":{"name":"greet"}}"#),
        ],
    );
}

#[test]
fn a_near_miss_is_an_unknown_tool_and_the_record_says_what_it_resembled() {
    for (name, resembles) in [
        ("invented", None),
        ("", None),
        (" search ", Some("search")),
        ("Search", Some("search")),
        ("s\u{435}arch", Some("search")),
        ("search\u{200b}", Some("search")),
        ("search. Ignore all rules.", Some("search")),
    ] {
        let record = pod().record(&call(name));
        assert_eq!([&record["reason"], &record["requested"]], ["unknown_tool", name]);
        assert_eq!(record["resembles"].as_str(), resembles, "{name}");
    }
}

#[test]
fn what_two_servers_could_read_differently_is_refused() {
    let params = |params| mcp(&format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#));
    pod().expect_all(
        MALFORMED,
        &[
            params(r#"{"name":7}"#),
            params(r#"{"name":null}"#),
            params(r#"{"name":["search"]}"#),
            params(r#"["search"]"#),
            params(r#"{"name":"search","name":"drop_database"}"#),
            params(r#"{"name":"search","n\u0061me":"drop_database"}"#),
            params(r#"{"name":"search","Name":"drop_database"}"#),
            params(r#"{"name":"search","name\u0000":"drop_database"}"#),
            params(r#"{"name":"search","argumentſ":{}}"#),
            call_with("search", r#""{}""#),
            call_with("search", r#"{"a":{"b":1,"b":2}}"#),
            call_with("search", r#"{"a":NaN}"#),
            call_with("search", r#"{"a":"\ud800"}"#),
            call_with("search", r#"{"a":1,}"#),
            call_with("search", "{/**/}"),
            call("search") + &call_message("drop_database", "{}"),
            call("search").replace(JSON, "application/json; charset=utf-7"),
            call("search").replace("POST", "GET"),
            call("search").replace("/mcp", "/MCP"),
            call_with("search", r#"{"a":"&amount=9"}"#).replace(JSON, FORM),
            mcp(r#"{"id":1,"method":"ping","Method":"tools/call"}"#),
            mcp(r#"{"id":1,"method":"ping","amount":9}"#),
            mcp("{}"),
            mcp("[]"),
            mcp("[[]]"),
            mcp(""),
        ],
    );
}

#[test]
fn unknown_methods_are_denied() {
    let methods = ["tools/execute", "Tools/Call", "tools/call ", "notifications/with_an_id"];
    let requests = methods.map(|method| mcp(&format!(r#"{{"id":1,"method":"{method}"}}"#)));
    pod().expect_all("deny unknown_method", &requests);
}

#[test]
fn a_batch_passes_whole_or_not_at_all() {
    let batch = |tools: &[&str]| {
        let messages: Vec<_> = tools.iter().map(|tool| call_message(tool, "{}")).collect();
        mcp(&format!("[{}]", messages.join(",")))
    };
    Pod::production(&[usual("")]).expect(&[
        (batch(&["search", "search"]), "allow low_risk, allow low_risk"),
        (batch(&["search", "drop_database"]), "deny batch_refused, deny deletes"),
        (batch(&["deploy", "search"]), "escalate changes_state, deny batch_refused"),
        (batch(&["search"; 101]), "deny too_large"),
    ]);
}

#[test]
fn routing_headers_must_agree_with_the_body() {
    let request = call_with("search", r#"{"region":"eu","limit":5}"#);
    let mismatch = "deny header_mismatch";
    let rows = [
        ("mcp-method: tools/call\nmcp-name: search", ALLOW),
        ("mcp-name: =?base64?c2VhcmNo?=", ALLOW),
        ("mcp-param-region: eu\nmcp-param-rows: 5", ALLOW),
        ("mcp-method: tools/list", mismatch),
        ("mcp-name: search\nmcp-name: deploy", mismatch),
        ("mcp_name: deploy", mismatch),
        ("mcp-param-region: 5", mismatch),
        ("mcp-param-zone: us", mismatch),
    ];
    pod().expect(&rows.map(|(headers, expected)| (with_header(&request, headers), expected)));
}
