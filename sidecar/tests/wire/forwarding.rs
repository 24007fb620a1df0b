//! Traffic that is let through works as it did.

use crate::support::*;

#[test]
fn an_ordinary_request_and_its_reply_pass_unchanged() {
    let rig = Rig::new();
    let request =
        rig.head("GET /api/items/a%2Fb?q=a+b&q=%7E", &["Cookie: a=1", "Authorization: x"]);
    let reply =
        "HTTP/1.1 404 Nope\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 2\r\n\r\nno";
    let (seen, reply) = rig.exchange(&request, reply);
    assert_eq!(seen.line, "GET /api/items/a%2Fb?q=a+b&q=%7E HTTP/1.1");
    let host = format!("host: {}", rig.server.address);
    assert_eq!(seen.headers, [&host, "cookie: a=1", "authorization: x"]);
    assert_eq!((reply.line.as_str(), reply.text()), ("HTTP/1.1 404 Nope", "no"));
    assert_eq!(reply.headers[..2], ["set-cookie: a", "set-cookie: b"]);
}

#[test]
fn hop_by_hop_and_nominated_headers_go_no_further() {
    let rig = Rig::new();
    let headers = [
        "Connection: X-Private, Content-Length, Host, Upgrade",
        "X-Private: 1",
        "Keep-Alive: timeout=5",
        "Proxy-Authorization: x",
        "Proxy-Connection: keep-alive",
        "TE: gzip",
        "Upgrade: h2c",
        "HTTP2-Settings: AA",
        "X-Forwarded-Host: other",
        "Forwarded: host=other",
    ];
    let reply = "HTTP/1.1 204 No Content\r\nConnection: X-Private\r\nX-Private: 1\r\nKeep-Alive: timeout=5\r\n\r\n";
    let (mut seen, reply) = rig.exchange(&rig.request("POST /api/search", &headers, "abc"), reply);
    seen.headers.sort();
    assert_eq!(seen.headers, ["content-length: 3", &format!("host: {}", rig.server.address)]);
    assert!(reply.headers.iter().all(|header| header.starts_with("callward-")), "{reply:?}");
}

#[test]
fn trailers_pass_both_ways() {
    let rig = Rig::new();
    let reply = "HTTP/1.1 200 OK\r\nConnection: close\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 2\r\n\r\n";
    // The first is read whole, and the second streams.
    for media_type in [JSON, "Content-Type: image/png"] {
        let head =
            rig.head("POST /api/search", &[media_type, CHUNKED, "TE: trailers", "Trailer: Sum"]);
        let request = [head, chunk("{}"), b"0\r\nSum: 1\r\n\r\n".to_vec()].concat();
        let (seen, reply) = rig.exchange(&request, reply);
        assert_eq!((seen.text(), &seen.trailers[..]), ("{}", &["sum: 1".to_owned()][..]));
        assert_eq!((reply.text(), &reply.trailers[..]), ("ok", &["sum: 2".to_owned()][..]));
    }
}

#[test]
fn an_empty_post_keeps_a_length() {
    let rig = Rig::new();
    let chunked = [rig.head("POST /api/search", &[JSON, CHUNKED]), chunk("")].concat();
    for request in [rig.request("POST /api/search", &[], ""), chunked] {
        assert_eq!(rig.passes(&request).header("content-length"), Some("0"));
    }
}

#[test]
fn a_reply_to_head_keeps_its_length_and_both_connections() {
    let rig = Rig::new();
    let request = rig.head("HEAD /api/items/1", &[]);
    let mut agent = rig.send(&request);
    let mut server = rig.server.accept();
    for _ in 0..2 {
        assert_eq!(server.head().line, "HEAD /api/items/1 HTTP/1.1");
        server.send("HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n");
        assert_eq!(agent.head().header("content-length"), Some("77"));
        agent.send(&request);
    }
}

#[test]
fn a_reply_that_ends_with_its_connection_arrives_whole() {
    let rig = Rig::new();
    let (_, reply) = rig.exchange(&rig.head("GET /api/items/1", &[]), "HTTP/1.0 200 OK\r\n\r\nall");
    assert_eq!(reply.text(), "all");
}

#[test]
fn only_a_read_is_sent_again_when_a_kept_connection_fails() {
    let rig = Rig::new();
    let kept = "HTTP/1.1 204 No Content\r\n\r\n";
    let read = rig.head("GET /api/items/1", &[]);
    let (mut agent, mut server) = rig.open(&read, kept);
    agent.send(&read);
    server.message();
    drop(server);
    let mut server = rig.server.accept();
    server.message();
    server.send(kept);
    assert_eq!(agent.message().status(), 204);

    agent.send(rig.request("POST /api/search", &[], "abc"));
    server.message();
    drop(server);
    assert_eq!(agent.message().status(), 502);
    rig.server.assert_untouched();
}

#[test]
fn an_upgrade_needs_the_tool_to_opt_in_and_the_agent_to_ask() {
    let rig = Rig::new();
    let request = rig.head("GET /api/items/1", &["Connection: Upgrade", "Upgrade: SPDY/3.1"]);
    assert_eq!(rig.refuses(&request, "upgrade_not_allowed").status(), 403);
    let switch = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n";
    assert_eq!(rig.exchange(&rig.head("GET /api/items/1", &[]), switch).1.status(), 502);
}

#[test]
fn event_streams_are_flushed_and_outlive_the_read_timeout() {
    let rig = Rig::limited("readSeconds=1");
    let requests = [
        rig.head("GET /api/watch", &[]),
        rig.head("GET /mcp", &[]),
        rig.mcp(tool_call(1, "query")),
    ];
    let streams = requests.map(|request| rig.open(&request, EVENTS));
    // A connection that is opened later and says nothing shows when the timeout has passed.
    assert_eq!(rig.send("").rest(), "");
    for (mut agent, mut server) in streams {
        server.send(chunk("data: late\n\n"));
        assert_eq!(agent.chunk().unwrap(), b"data: late\n\n");
    }
}

#[test]
fn a_get_that_changes_something_is_never_sent_twice() {
    let rig = Rig::changed(|spec| {
        spec["posture"] = "permissive".into();
        spec["servers"][1]["tools"][0]["action"] = "write".into();
    });
    let call = rig.head("GET /api/items/1", &[]);
    let (mut agent, mut server) = rig.open(&call, "HTTP/1.1 204 No Content\r\n\r\n");
    agent.send(&call);
    server.message();
    drop(server);
    assert_eq!(agent.message().status(), 502);
    rig.server.assert_untouched();
}

#[test]
fn events_that_arrive_with_a_break_are_all_passed_on() {
    let rig = Rig::new();
    let events: Vec<_> = (0..40).map(|number| format!("data: {number}\n\n")).collect();
    for request in [rig.head("GET /api/watch", &[]), rig.head("GET /mcp", &[])] {
        let (mut agent, mut server) = rig.open(&request, EVENTS);
        server.send([events.iter().flat_map(chunk).collect(), b"no chunk\r\n".to_vec()].concat());
        for event in &events {
            assert_eq!(agent.chunk().unwrap(), event.as_bytes());
        }
        assert_eq!(agent.rest(), "");
    }
}

#[test]
fn a_crowd_of_calls_all_reach_a_server_that_answers_none_until_it_has_all() {
    let rig = Rig::new();
    let call = |number| rig.head(&format!("GET /api/items/{number}"), &[]);
    let agents: Vec<_> = (0..200).map(|number| rig.send(call(number))).collect();
    let servers: Vec<_> = agents.iter().map(|_| rig.server.accept()).collect();
    for mut server in servers {
        let line = server.head().line;
        server.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{line}", line.len()));
    }
    for (number, mut agent) in agents.into_iter().enumerate() {
        assert_eq!(agent.message().text(), format!("GET /api/items/{number} HTTP/1.1"));
    }
}
