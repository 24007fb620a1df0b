//! Destinations that are not tools, and attempts to reach a tool as if it were one.

use serde_json::json;

use crate::support::*;

/// A second server that may be reached as `localhost`, and that name with its port.
fn by_name() -> (Rig, Server, String) {
    let other = Server::new();
    let rig = Rig::changed(|spec| {
        spec["passthrough"] = json!([{"host": "localhost", "port": other.port}])
    });
    let name = format!("localhost:{}", other.port);
    (rig, other, name)
}

#[test]
fn a_server_may_speak_first() {
    let (named, ranged) = (Server::new(), Server::new());
    let entries = json!([{"host": "localhost", "port": named.port}, {"cidr": "127.0.0.0/8", "port": ranged.port}]);
    let rig = Rig::changed(|spec| spec["passthrough"] = entries);
    for (server, target) in
        [(&named, format!("localhost:{}", named.port)), (&ranged, ranged.address.clone())]
    {
        let mut agent = rig.sidecar.tunnel(&target);
        let mut server = server.accept();
        server.send("hello");
        agent.expect("hello");
        agent.send("login");
        server.expect("login");
        drop(server);
        assert_eq!(agent.rest(), "");
    }
    let counted =
        format!(r#"callward_passthrough_total{{destination="localhost:{}"}}"#, named.port);
    assert_eq!(rig.sidecar.metric(&counted), Some(1));
    assert_eq!(rig.sidecar.lines(), [""; 0]);
}

#[test]
fn whatever_the_client_says_first_is_relayed_as_it_is() {
    let (rig, other, name) = by_name();
    let hello = tls::hello(&rig.sidecar, "localhost");
    for greeting in [&hello[..], b"\0\0\0\x08\x04\xd2\x16\x2f", b"PING\r\n", b"NO-LINE-END"] {
        let mut agent = rig.sidecar.tunnel(&name);
        greeting.iter().for_each(|&byte| agent.send([byte]));
        other.accept_speaking().expect(greeting);
    }
}

#[test]
fn plain_http_is_relayed_unjudged() {
    let (rig, other, name) = by_name();
    let mut agent = rig.send(head(&name, &format!("DELETE http://{name}/a/../b"), &[]));
    let mut server = other.accept();
    assert_eq!(server.message().line, "DELETE /a/../b HTTP/1.1");
    server.send(OK);
    assert_eq!(agent.message().text(), "ok");
    assert_eq!(rig.sidecar.lines(), [""; 0]);
}

#[test]
fn a_slow_or_short_first_write_is_still_judged() {
    let (rig, other, name) = by_name();
    let request = rig.head("DELETE /api/items/1", &[]);
    let mut slow = rig.sidecar.tunnel(&name);
    // The sidecar dials once it has given up waiting for the client.
    let mut dialled = other.accept();
    for mut agent in [rig.sidecar.tunnel(&rig.server.address), rig.send("")] {
        request.iter().for_each(|&byte| agent.send([byte]));
        assert_eq!(agent.message().json()["reason"], "deletes");
    }
    request.iter().for_each(|&byte| slow.send([byte]));
    assert_eq!(slow.message().json()["reason"], "deletes");
    assert_eq!(dialled.rest(), "");
    rig.server.assert_untouched();
}

#[test]
fn a_passthrough_name_as_sni_opens_no_relay_to_a_tool() {
    let (rig, other, _) = by_name();
    let mut agent = tls::client(&rig.sidecar, "localhost", rig.sidecar.tunnel(&rig.server.address));
    agent.send(rig.head("DELETE /api/items/1", &[]));
    assert_eq!(agent.message().status(), 403);
    rig.server.assert_untouched();
    other.assert_untouched();
}

#[test]
fn another_name_as_sni_or_host_is_not_relayed_to_a_passthrough() {
    let (rig, _other, name) = by_name();
    let mut agent = tls::client(&rig.sidecar, "forged.localhost", rig.sidecar.tunnel(&name));
    agent.send(head("127.0.0.2", "GET /", &[]));
    assert_eq!(agent.message().json()["reason"], "unknown_destination");
    let mut agent = rig.sidecar.tunnel(&name);
    agent.send(head("127.0.0.2", "GET /", &[]));
    assert_eq!(agent.message().json()["reason"], "unknown_destination");
}

#[test]
fn an_entry_that_covers_a_declared_server_does_not_open_it() {
    let mut rig = Rig::new();
    let (port, alias) = (rig.server.port, format!("localhost:{}", rig.server.port));
    for (entry, reason) in [
        (json!({"host": "localhost", "port": port}), "passthrough_covers_server"),
        (json!({"cidr": "127.0.0.1/32", "port": port}), "unknown_destination"),
    ] {
        rig.change(|spec| spec["passthrough"] = json!([entry]));
        for line in [format!("CONNECT {alias}"), "DELETE /api/items/1".into()] {
            assert_eq!(rig.refuses(&head(&alias, &line, &[]), reason).status(), 403);
        }
        let mut agent = rig.sidecar.tunnel(&rig.server.address);
        agent.send(rig.head("DELETE /api/items/1", &[]));
        assert_eq!(agent.message().json()["reason"], "deletes");
        let mut agent =
            tls::client(&rig.sidecar, "localhost", rig.sidecar.tunnel(&rig.server.address));
        agent.send(head(&alias, "DELETE /api/items/1", &[]));
        assert_eq!(agent.message().status(), 403);
    }
    rig.server.assert_untouched();
}

#[test]
fn an_entry_cannot_lead_back_to_the_sidecar() {
    let mut rig = Rig::new();
    let proxy = rig.sidecar.proxy.clone();
    let port: u16 = proxy.rsplit(':').next().unwrap().parse().unwrap();
    rig.change(|spec| spec["passthrough"] = json!([{"cidr": "127.0.0.0/8", "port": port}]));
    assert_eq!(rig.refuses(&head(&proxy, "GET /", &[]), "unknown_destination").status(), 403);
}

#[test]
fn a_host_that_a_rule_denies_is_not_relayed_under_a_range() {
    let other = Server::new();
    let rig = Rig::changed(|spec| {
        spec["passthrough"] = json!([{"cidr": "127.0.0.0/8", "port": other.port}]);
        spec["rules"] =
            json!([{"name": "not-there", "match": {"hosts": ["localhost"]}, "decision": "deny"}]);
    });
    let mut agent = rig.sidecar.tunnel(&other.address);
    agent.send(head(&format!("localhost:{}", other.port), "DELETE /", &[]));
    assert_eq!(agent.message().json()["reason"], "unknown_destination");

    agent.send(head(&other.address, "GET /", &[]));
    assert_eq!(other.accept_speaking().message().line, "GET / HTTP/1.1");
}

#[test]
fn http_1_0_needs_no_host_header() {
    let (rig, other, name) = by_name();
    let mut agent = rig.sidecar.tunnel(&name);
    agent.send("GET / HTTP/1.0\r\n\r\n");
    assert_eq!(other.accept_speaking().message().header("host"), Some(name.as_str()));
}
