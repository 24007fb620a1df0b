//! CEL conditions: what they see, and that an agent cannot steer their answer.

use callward_engine::normalize::Body;

use crate::support::*;

fn denying(when: &str) -> Pod {
    Pod::staging(&[usual(&format!("rules: [{{name: it, when: {when:?}, decision: deny}}]"))])
}

fn form(body: &str) -> String {
    post("/refunds", FORM, body)
}

#[test]
fn a_condition_sees_the_request_the_call_and_the_agent() {
    let request = "GET http://crm.test/customers/a%20b?tag=x&tag=y&q=1+2\nx-team: red";
    for when in [
        "path == '/customers/a b' && call.params.id == 'a b'",
        "query.tag == ['x', 'y'] && query.q == '1 2'",
        "headers['x-team'] == 'red' && !('x-other' in headers)",
        "size(args) == 0 && args.?missing.orValue(1) == 1",
        &format!("0{} == 45", " + 1".repeat(45)),
        "[call.server, call.host, call.method, call.tool] == ['crm', 'crm.test', 'GET', 'get_customer']",
        "[call.action, call.dataClass, call.domain, call.environment] == ['read', 'internal', 'none', 'staging']",
        "[agent.namespace, agent.serviceAccount, agent.class, agent.labels.tenant] == ['shop', 'support', 'general', 'acme']",
        "now.getHours() == 12 && now < timestamp('2027-01-02T00:00:00Z')",
        "path.matches('^/cust') && query.q.split(' ').exists(it, int(it) == 2)",
        &format!("{}true", "path == '/other' || ".repeat(150)),
    ] {
        assert_eq!(denying(when).outcome(request), RULE, "{when}");
    }
}

#[test]
fn a_value_of_another_type_is_an_error_and_not_just_unequal() {
    for (when, value, expected) in [
        ("args.it > 500", "500", ALLOW),
        ("args.it > 500", "500.5", RULE),
        ("args.it > 500", "1e3", RULE),
        ("args.it > 500", "1e999", RULE),
        ("args.it > 500", "18446744073709551615", RULE),
        ("args.it > 500", "123456789012345678901234567890", RULE),
        ("args.it > 500", "\"501\"", UNCHECKABLE),
        ("args.it > 500", "[501]", UNCHECKABLE),
        ("args.it > 500", "null", UNCHECKABLE),
        ("double(args.it) > 500", "500", ALLOW),
        ("double(args.it) > 500", "\"19.99\"", ALLOW),
        ("double(args.it) > 500", "500.99", RULE),
        ("double(args.it) > 500", "\"500.99\"", RULE),
        ("double(args.it) > 500", "18446744073709551615", RULE),
        ("double(args.it) > 500", "\"inf\"", RULE),
        ("double(args.it) > 500", "\"NaN\"", UNCHECKABLE),
        ("double(args.it) > 500", "\"-nan\"", UNCHECKABLE),
        ("double(args.it) > 500", "true", UNCHECKABLE),
        ("args.it == 1", "1.0", RULE),
        ("args.it == 9007199254740993", "9007199254740992", ALLOW),
        ("args.it == true", "false", ALLOW),
        ("args.it == true", "null", ALLOW),
        ("args.it == true", "\"true\"", UNCHECKABLE),
        ("args.it == true", "1", UNCHECKABLE),
        ("args.it in ['root']", "\"ann\"", ALLOW),
        ("args.it in ['root']", "[\"root\"]", UNCHECKABLE),
        ("args.it in [1, 2]", "2.0", RULE),
        ("'root' in args.it", "[]", ALLOW),
        ("'root' in args.it", "\"root\"", UNCHECKABLE),
        ("args.it.matches('^a')", "1", UNCHECKABLE),
        ("args.it", "1", UNCHECKABLE),
        ("args.other > 1", "1", UNCHECKABLE),
        ("has(args.other) && args.other > 1", "1", ALLOW),
    ] {
        let got = denying(when).outcome(&refund(&format!(r#"{{"it":{value}}}"#)));
        assert_eq!(got, expected, "{when} with {value}");
    }
}

#[test]
fn a_field_cannot_hide_from_the_condition_that_reads_it() {
    let pod = denying("has(args.max_sum) && int(args.max_sum) > 500");
    pod.expect_all(
        UNCHECKABLE,
        &[
            refund(r#"{"MAX_SUM":501}"#),
            refund(r#"{"max_sum":1,"maxSum":501}"#),
            refund(r#"{"max_ſum":501}"#),
            refund(r#"{"max_sum":501} trailing"#),
            refund("{max_sum:501}"),
            post("/refunds?max_sum=501", JSON, "{}"),
            post("/refunds?maxSum=501", JSON, r#"{"max_sum":1}"#),
            post("/refunds", "application/json; charset=utf-7", "{}"),
            post("/refunds", "text/plain", r#"{"max_sum":1,"max_sum":501}"#),
            post("/refunds", "application/xml", "<max_sum>501</max_sum>"),
            form("max_sum=1&max_sum=501"),
            form("max_sum[]=501"),
            form("[max_sum]=501"),
            form("max.sum=501"),
            form("+max_sum=501"),
            form("a=1;max_sum=501"),
            form(r#"{"a":"&max_sum=501&"}"#),
            form(r#"{"max_sum":501}&a=1"#),
        ],
    );
    pod.expect(&[
        (post("/refunds", "text/plain", r#"{"max_sum":501}"#), RULE),
        (form(r#"{"max_sum":501}"#), RULE),
        (form("max%5Fsum=501"), RULE),
        (post("/refunds?max_sum=501", JSON, r#"{"max_sum":1}"#), MALFORMED),
        (form("max_sum=5&note=a;b&tags[]=x&tags[]=y"), ALLOW),
        (refund(r#"{"max_sum":5,"_max_sum":501,"other":{"maxSum":501},"a":1,"A":2}"#), ALLOW),
        (post("/refunds?page=2", JSON, r#"{"max_sum":5}"#), ALLOW),
        (refund(""), ALLOW),
    ]);
}

#[test]
fn nested_fields_are_told_from_their_neighbours() {
    denying("args.card.country != 'de'").expect(&[
        (form("card[country]=de&card[name]=Ann"), ALLOW),
        (form("card[country]=de&card[Country]=us"), UNCHECKABLE),
        (form("card[country]=de&card[country][]=us"), UNCHECKABLE),
        (form("card[country]=de&card=us"), UNCHECKABLE),
    ]);
    denying("args.card.country != 'de'").expect(&[
        (refund(r#"{"card":{"country":"de","name":"Ann"}}"#), ALLOW),
        (refund(r#"{"card":{"country":"de","Country":"us"}}"#), UNCHECKABLE),
    ]);
}

#[test]
fn headers_queries_and_path_parameters_cannot_hide_either() {
    let pod = denying("'x-force' in headers || has(query.force) || call.params.id == 'root'");
    let rows = [
        ("7?forced=1\nx-forced: 1", ALLOW),
        ("7\nx-force: 1", RULE),
        ("7\nx_force: 1", UNCHECKABLE),
        ("7\nx-force: 1\nx-force: 0", UNCHECKABLE),
        ("7?%66orce", RULE),
        ("7?Force=1", UNCHECKABLE),
        ("7?a=1;force=1", UNCHECKABLE),
        ("7\n\n{\"force\":1}", UNCHECKABLE),
        ("r%6Fot", RULE),
        ("r%256Fot", RULE),
        ("root;v=1", RULE),
    ];
    pod.expect(&rows.map(|(rest, it)| (format!("GET http://crm.test/customers/{rest}"), it)));
}

#[test]
fn cost_is_bounded_and_counts_only_what_is_read() {
    let list = |length| refund(&format!(r#"{{"n":1,"it":[{}1]}}"#, "1,".repeat(length)));
    let text = |length| refund(&format!(r#"{{"it":"{}"}}"#, ",".repeat(length)));
    for (when, request, expected) in [
        ("args.n > 1", list(60_000), ALLOW),
        ("args.it.exists(a, a > 1)", list(1000), ALLOW),
        ("args.it.exists(a, a > 1)", list(60_000), UNCHECKABLE),
        ("args.it.exists(a, args.it.exists(b, a > b))", list(1000), UNCHECKABLE),
        ("args.it.contains('x')", text(60_000), ALLOW),
        ("'x' in args.it.split(',')", text(1000), ALLOW),
        ("'x' in args.it.split(',')", text(60_000), UNCHECKABLE),
    ] {
        assert_eq!(denying(when).outcome(&request), expected, "{when}");
    }
}

#[test]
fn the_body_is_asked_for_only_if_a_condition_reads_it() {
    for (when, request, asks) in [
        ("args.it > 1", refund(""), true),
        ("path == '/'", refund(""), false),
        ("has(query.it)", refund(""), false),
        ("has(query.it)", form(""), true),
    ] {
        assert_eq!(denying(when).judge_body(&request, Body::Unread).is_err(), asks, "{when}");
    }
}
