//! Paths, headers and bodies that a server might read differently, beside ordinary ones that pass.

use callward_engine::normalize::{Body, FormWatch};

use crate::support::*;

fn pod() -> Pod {
    Pod::staging(&[policy(
        "
servers:
  - name: crm
    protocol: http
    url: http://crm.test
    dataClass: public
    tools:
      - {name: get_file, method: GET, path: '/files/{*rest}'}
      - {name: get_keys, method: GET, path: /files/admin/keys, action: grant}
      - {name: get_user, method: GET, path: '/users/{id}'}
      - {name: get_token, method: GET, path: '/users/{id}/token', action: grant}
      - {name: promote, method: GET, path: /users/promote/, action: grant}
      - {name: watch, method: GET, path: /watch, upgrade: true}
      - {name: refund, method: POST, path: /refunds}",
    )])
}

fn get(path: &str) -> String {
    format!("GET http://crm.test{path}")
}

#[test]
fn a_path_that_could_lead_elsewhere_is_refused() {
    let paths = [
        // Dot segments, however they are hidden.
        "/files/../users/7/token",
        "/files/./a",
        "/files/%2e%2E/a",
        "/files/..%2Fa",
        "/files/%252e%252e/a",
        "/files/%2525252e%2525252e/a",
        "/files/..%5Ca",
        "/files/..;/a",
        "/files/..%20/a",
        // Servers that decode before they route, as WSGI and Go do.
        "/users/7%2Ftoken",
        "/users/7%252Ftoken",
        "/files/admin/keys%3F",
        "/files/admin/keys%23",
        // Tomcat's parameters, Express's and IIS's letter case, and Rails's formats.
        "/files/admin;v=1/keys",
        "/files;%2Fx/admin%2Fkeys",
        "/files/ADMIN/keys",
        "/files/admin/%E2%84%AAeys",
        "/files/admin/keys.json",
        "/files/admin/keys.",
        "/files/admin/keys%20",
        // Slashes that are merged, added or dropped.
        "/files/admin//keys",
        "/files/admin%5Ckeys",
        "/files/admin/keys/",
        "/users/promote",
        // Not text at all, or with more readings than are worth following.
        "/files/a%00",
        "/files/a%0A",
        "/files/%c0%ae",
        "/files/%u002e",
        "/files/100%",
        &format!("/files/%{}41", "25".repeat(70)),
    ];
    pod().expect_all(MALFORMED, &paths.map(get));
    pod().expect(&[(get("/files/%61dmin/keys"), "deny grants_access")]);
}

#[test]
fn ordinary_paths_pass() {
    let paths = [
        "/users/ann@example.com",
        "/users/group%2Fproject",
        "/users/Ann%20Lee",
        "/users/%C3%A9mile",
        "/users/100%25",
        "/users/arn:aws:iam::1:user%2Fann",
        "/users/DOMAIN%5Cann",
        "/users/7;v=2",
        "/users/https%3A%2F%2Fa.test%2Fb%2520c%2F%3Fd%3D1%3Be%23f",
        "/users/7?next=../a&q=100%&method=delete&ids[]=1&ids[]=2",
        "/files/.github/workflows/ci.yml",
        "/files/main...topic",
        "/files/docs/",
        "/files/admin/keys2",
    ];
    pod().expect_all(ALLOW, &paths.map(get));
}

#[test]
fn headers_that_name_another_host_method_or_path_are_refused() {
    let rows = [
        ("host: crm.test", ALLOW),
        ("host: CRM.test.:80", ALLOW),
        ("x-http-method-override: get", ALLOW),
        ("accept: a\naccept: b\nx-request-id: 1", ALLOW),
        ("host: other.test", MALFORMED),
        ("host: crm.test:81", MALFORMED),
        ("host: other.test@crm.test", MALFORMED),
        ("host: crm.test\nhost: other.test", MALFORMED),
        ("x-http-method-override: DELETE", MALFORMED),
        ("x_http_method_override: DELETE", MALFORMED),
        ("x-http-method: DELETE", MALFORMED),
        ("x-method-override: DELETE", MALFORMED),
        ("x-original-url: /admin", MALFORMED),
        ("x-rewrite-url: /admin", MALFORMED),
        ("content-type: text/plain\ncontent-type: application/json", MALFORMED),
        ("content-encoding: identity\ncontent-encoding: gzip", MALFORMED),
        ("upgrade: websocket", "deny upgrade_not_allowed"),
    ];
    pod().expect(&rows.map(|(header, expected)| (with_header(&get("/users/7"), header), expected)));
    pod().expect(&[(with_header(&get("/watch"), "upgrade: websocket"), ALLOW)]);
}

#[test]
fn a_field_that_names_another_method_is_refused() {
    let part =
        |name| format!("--x\r\nContent-Disposition: form-data; name={name}\r\n\r\nPUT\r\n--x--");
    let multipart = "multipart/form-data; boundary=x";
    let padded = format!("a=1&{}_method=PUT", "+".repeat(200));
    let rows = [
        ("", FORM, "payment_method=card&method=post&note=_method", ALLOW),
        ("", JSON, r#"{"method":"card","nested":{"_method":"PUT"}}"#, ALLOW),
        ("", multipart, &part("\"payment_method\""), ALLOW),
        ("?_method=POST", JSON, "{}", ALLOW),
        ("?_method=PUT", JSON, "{}", MALFORMED),
        ("?a=1;%5Fmethod=PUT", JSON, "{}", MALFORMED),
        ("?.method=PUT", JSON, "{}", MALFORMED),
        ("?$httpMethod=PUT", JSON, "{}", MALFORMED),
        ("", FORM, "_method=PUT", MALFORMED),
        ("", FORM, "a=1&%5f%6Dethod=PUT", MALFORMED),
        ("", FORM, "[_method]=PUT", MALFORMED),
        ("", FORM, "%2Emethod=PUT", MALFORMED),
        ("", FORM, &padded, MALFORMED),
        ("", "", "_method=PUT", MALFORMED),
        ("", multipart, &part("\"_method\""), MALFORMED),
        ("", multipart, &part("_method"), MALFORMED),
        ("", JSON, r#"{"_method":"PUT"}"#, MALFORMED),
        ("", "application/json; charset=utf-16", r#"{"_method":"PUT"}"#, MALFORMED),
    ];
    for (query, content_type, body, expected) in rows {
        let request = post(&format!("/refunds{query}"), content_type, body);
        pod().expect(&[(&request, expected)]);
        if let Some(mut watch) = FormWatch::of(&parse(&request).0) {
            let streams = body.as_bytes().chunks(1).all(|byte| watch.check(byte).is_ok());
            assert_eq!(streams, expected == ALLOW, "{request}");
        }
    }
}

#[test]
fn a_body_that_no_condition_reads_can_be_anything_but_ambiguous_json() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    pod().expect(&[
        (post("/refunds", "text/csv; charset=latin1", "a;é"), ALLOW),
        (post("/refunds", "application/x-ndjson", "{}\n{}\n"), ALLOW),
        (refund(&nested(128)), ALLOW),
        (refund(&nested(129)), "deny too_large"),
        (refund(r#"{"a":1,"a":2}"#), MALFORMED),
    ]);
    assert_eq!(outcome(&pod().judge_body(&refund(""), Body::Unread).unwrap()), ALLOW);
}
