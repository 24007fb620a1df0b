//! Requests that a server could read differently from the sidecar.

use crate::support::*;

#[test]
fn unclear_framing_is_refused() {
    let rig = Rig::new();
    for headers in [
        &["Content-Length: 5", "Content-Length: 6"][..],
        &["Content-Length: 5, 6"],
        &["Content-Length: +5"],
        &["Content-Length: -1"],
        &["Content-Length: 0x5"],
        &["Content-Length : 5"],
        &["Transfer-Encoding : chunked"],
        &["Transfer-Encoding: xchunked"],
        &["Transfer-Encoding: gzip, chunked"],
        &["Transfer-Encoding: chunked, identity"],
        &[CHUNKED, CHUNKED],
        &["Transfer-Encoding:", " chunked"],
        &["Accept: a\rTransfer-Encoding: chunked"],
        &["Accept: a\0b"],
    ] {
        let request = [rig.head("POST /api/search", headers), b"0\r\n\r\n".to_vec()].concat();
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400, "{headers:?}");
    }
}

#[test]
fn broken_chunks_are_refused() {
    let rig = Rig::new();
    for body in [
        "zz\r\n{}\r\n",
        "2\n{}\r\n",
        "1\r\n{}\r\n",
        "2;a\nb\r\n{}\r\n",
        "10000000000000002\r\n{}\r\n",
    ] {
        let head = rig.head("POST /api/search", &[JSON, CHUNKED]);
        let request = [&head, body.as_bytes(), b"0\r\n\r\n"].concat();
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400, "{body:?}");
    }
}

#[test]
fn a_length_beside_chunks_hides_no_second_request() {
    let rig = Rig::new();
    for headers in [["Content-Length: 4", CHUNKED], [CHUNKED, "Content-Length: 4"]] {
        let head = rig.head("POST /api/search", &[&headers[..], &[JSON]].concat());
        let hidden = rig.head("DELETE /api/items/1", &[]);
        let seen = rig.passes(&[head, chunk(&hidden), chunk("")].concat());
        assert_eq!(seen.body, hidden);
        assert_eq!(seen.header("transfer-encoding"), None);
    }
}

#[test]
fn each_pipelined_request_is_judged() {
    let rig = Rig::new();
    let both = [rig.head("GET /api/items/1", &[]), rig.head("DELETE /api/items/1", &[])];
    let (mut agent, mut server) = rig.open(&both.concat(), OK);
    agent.expect("ok");
    assert_eq!(agent.message().status(), 403);
    assert_eq!(server.rest(), "");
    rig.server.assert_untouched();
}

#[test]
fn a_request_names_one_host() {
    let rig = Rig::new();
    for request in [
        rig.head("GET /api/items/1", &["Host: localhost:1"]),
        rig.head("GET http://localhost:1/api/items/1", &[]),
        b"GET /api/items/1 HTTP/1.1\r\n\r\n".to_vec(),
        b"\x00\x01 is not HTTP\r\n\r\n".to_vec(),
    ] {
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400);
    }
}

#[test]
fn dot_segments_are_refused_however_they_are_spelled() {
    let rig = Rig::new();
    for id in
        ["../customer", "%2e%2e/customer", "..%2fcustomer", "..;", "%252e%252e", "..%5ccustomer"]
    {
        let request = rig.head(&format!("GET /api/items/{id}"), &[]);
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400, "{id}");
    }
}

#[test]
fn method_overrides_are_refused() {
    let rig = Rig::new();
    let multipart =
        "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--";
    let parts = "Content-Type: multipart/form-data; boundary=b";
    let compressed = rig.head("POST /api/search", &[parts, CHUNKED, "Content-Encoding: gzip"]);
    for request in [
        rig.request("POST /api/search", &["X-HTTP-Method-Override: DELETE"], ""),
        rig.request("POST /api/search", &["X_HTTP_METHOD: DELETE"], ""),
        rig.request("POST /api/search", &["X-Original-URL: /api/customer"], ""),
        rig.request("POST /api/search?_method=DELETE", &[], ""),
        rig.request("POST /api/search", &[FORM], "a=1&%5Fmethod=DELETE"),
        rig.request("POST /api/search", &[JSON], r#"{"_method":"DELETE"}"#),
        rig.request("POST /api/search", &[parts], multipart),
        rig.request("POST /api/search", &[FORM, "Content-Encoding: gzip"], gzip("_method=DELETE")),
        rig.request("POST /api/search", &[FORM, "Content-Encoding: br"], "unreadable"),
        [compressed, chunk(gzip(multipart)), chunk("")].concat(),
    ] {
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400);
    }
}

#[test]
fn a_method_override_stops_a_streamed_form() {
    let rig = Rig::new();
    let mut agent =
        rig.send([rig.head("POST /api/search", &[CHUNKED]), chunk("a=1&_met")].concat());
    let mut server = rig.server.accept();
    server.head();
    assert_eq!(server.chunk().unwrap(), b"a=1&_met");

    agent.send([chunk("hod=DELETE"), chunk("")].concat());
    assert_eq!(server.rest(), "");
    let (reply, denial) = (agent.message(), rig.sidecar.decision(1));
    assert_eq!((reply.status(), &reply.json()["id"]), (400, &denial["id"]));
    assert_eq!(denial["decision"], "deny");
    assert_eq!(rig.sidecar.outcome(0)["error"], "the upload was stopped and denied");
}

#[test]
fn a_compressed_body_is_judged_by_its_content_or_refused() {
    let rig = Rig::new();
    let (gzipped, allowed) = ("Content-Encoding: gzip", gzip(tool_call(1, "query").to_string()));
    let denied = gzip(tool_call(1, "drop").to_string());
    assert_eq!(rig.passes(&rig.request("POST /mcp", &[JSON, gzipped], &allowed)).body, allowed);
    rig.refuses(&rig.request("POST /mcp", &[JSON, gzipped], &denied), "deletes");
    for request in [
        rig.request("POST /mcp", &[JSON, gzipped], [&allowed[..], &denied].concat()),
        rig.request("POST /mcp", &[JSON, gzipped, gzipped], &allowed),
        rig.request("POST /mcp", &[JSON, "Content-Encoding: zstd"], &allowed),
    ] {
        assert_eq!(rig.refuses(&request, "malformed_request").status(), 400);
    }
}
