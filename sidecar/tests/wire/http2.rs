//! An agent that speaks HTTP/2, to a server that does not.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio_rustls::TlsConnector;

use crate::support::tls::Identity;
use crate::support::*;

type Body = BoxBody<Bytes, Infallible>;

/// A sidecar for a server behind TLS, and an agent connected to it.
async fn connect(limits: &'static str, identity: &Identity) -> (Rig, SendRequest<Body>, String) {
    let server = Server::new();
    let host = format!("localhost:{}", server.port);
    let mut spec = spec(&format!("https://{host}"));
    for index in 0..2 {
        spec["servers"][index]["tls"] = json!({"ca": identity.pem});
    }
    let sidecar = Program::start(&spec, Options { limits, ..Options::default() });
    let socket = sidecar.tunnel(&host).into_socket();
    socket.set_nonblocking(true).unwrap();
    let mut config = tls::trusting(&sidecar);
    config.alpn_protocols = vec![b"h2".to_vec()];
    let socket = tokio::net::TcpStream::from_std(socket).unwrap();
    let stream =
        TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket);
    let (agent, connection) =
        handshake(TokioExecutor::new(), TokioIo::new(stream.await.unwrap())).await.unwrap();
    tokio::spawn(connection);
    (Rig { sidecar, server, spec }, agent, format!("https://{host}/api"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_request_is_translated_with_its_cookies_and_trailers() {
    let identity = Identity::new();
    let (rig, mut agent, api) = connect("", &identity).await;
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 1.into())]);
    let body = Full::from("{}").with_trailers(std::future::ready(Some(Ok(trailers)))).boxed();
    let request = Request::post(format!("{api}/search")).header("trailer", "sum");
    let request =
        request.header("cookie", "a=1").header("cookie", "b=2").header("content-length", 2);
    let reply = agent.send_request(request.body(body).unwrap());

    let mut server = Wire::new(identity.serve(rig.server.accept()));
    let seen = server.message();
    assert_eq!((seen.line.as_str(), seen.text()), ("POST /api/search HTTP/1.1", "{}"));
    assert_eq!(seen.header("host").unwrap(), format!("localhost:{}", rig.server.port));
    assert_eq!((seen.header("cookie"), seen.header("content-length")), (Some("a=1; b=2"), None));
    assert_eq!(seen.trailers, ["sum: 1"]);

    server.send(
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 2\r\n\r\n",
    );
    let body = reply.await.unwrap().collect().await.unwrap();
    assert_eq!(body.trailers().unwrap()["sum"], "2");
    assert_eq!(body.to_bytes(), "ok");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_with_another_certificate_gets_nothing() {
    let (rig, mut agent, api) = connect("", &Identity::new()).await;
    let reply =
        agent.send_request(Request::get(format!("{api}/watch")).body(Body::default()).unwrap());
    let mut impostor = Identity::new().serve(rig.server.accept());
    assert!(std::io::Read::read(&mut impostor, &mut [0]).is_err());
    assert_eq!(reply.await.unwrap().status(), 502);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_counts_as_a_connection_until_its_reply_ends() {
    let identity = Identity::new();
    let (rig, mut agent, api) = connect("connections=2", &identity).await;
    let watch = || Request::get(format!("{api}/watch")).body(Body::default()).unwrap();
    let first = agent.send_request(watch());
    let mut server = Wire::new(identity.serve(rig.server.accept()));
    server.message();
    server.send(EVENTS);
    let first = first.await.unwrap();
    assert_eq!(first.status(), 200);
    assert_eq!(agent.send_request(watch()).await.unwrap().status(), 503);
    assert_eq!(rig.sidecar.decision(1)["reason"], "overloaded");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_head_past_the_limit_is_refused() {
    let (rig, mut agent, api) = connect("headerBytes=8192", &Identity::new()).await;
    let request = Request::get(format!("{api}/watch")).header("padding", "x".repeat(8192));
    assert_eq!(
        agent.send_request(request.body(Body::default()).unwrap()).await.unwrap().status(),
        413
    );
    assert_eq!(rig.sidecar.decision(0)["reason"], "too_large");
    rig.server.assert_untouched();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_held_stream_that_is_reset_spends_nothing() {
    let identity = Identity::new();
    let (mut rig, mut agent, api) = connect("", &identity).await;
    rig.change(|spec| spec["approval"] = json!({"hold": "1m"}));
    let put = Request::put(format!("{api}/items/1")).body(Body::default());
    let reply = agent.send_request(put.unwrap());
    rig.await_approval(0);
    drop(reply);
    assert_eq!(rig.sidecar.decision(0)["decision"], "escalate");

    let call = Request::post(api.replace("/api", "/mcp")).header("accept", "text/event-stream");
    let call = call.body(Full::from(call_with_progress().to_string()).boxed());
    let mut reply = agent.send_request(call.unwrap()).await.unwrap();
    assert!(reply.frame().await.unwrap().is_ok());
    drop(reply);
    assert_eq!(rig.sidecar.decision(1)["approval"]["state"], "abandoned");

    rig.approve(0);
    rig.approve(1);
    rig.assert_nothing_spent();
}
