//! The time from a request's bytes to its decision.
#![expect(clippy::unwrap_used, reason = "a benchmark that cannot be set up should stop")]

use callward_engine::Engine;
use callward_engine::audit::Chain;
use callward_engine::bundle::Bundle;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::{Body, Request, origin_of};
use callward_engine::policy::{Kind, Policy};
use criterion::{Criterion, criterion_group, criterion_main};
use jiff::Timestamp;
use serde_json::{Value, json};

/// The sidecar's allocator.
#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

const URL: &str = "http://ops.tools/mcp";

/// Rule n has a condition on tool n.
fn engine(tools: usize, rules: usize) -> Engine {
    let tool = |n| json!({"name": format!("tool_{n}"), "action": "read"});
    let rule = |n| {
        json!({
            "name": format!("rule_{n}"), "match": {"tools": [format!("tool_{n}")]},
            "when": "args.limit > 500", "decision": "deny",
        })
    };
    let spec = json!({
        "servers": [{
            "name": "ops", "protocol": "mcp", "url": URL, "dataClass": "internal",
            "tools": (0..tools).map(tool).collect::<Value>(),
        }],
        "rules": (0..rules).map(rule).collect::<Value>(),
    });
    let policy = Policy::parse(Kind::ToolPolicy, "bench", &spec).unwrap();
    Engine::new(&Bundle::local(Environment::Staging, vec![policy]), Limits::default()).unwrap()
}

/// Each row takes 50 bytes.
fn body(rows: usize) -> String {
    let rows = vec![json!({"id": 123_456, "note": "an ordinary line of text..."}); rows];
    let params = json!({"name": "tool_0", "arguments": {"limit": 20, "rows": rows}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string()
}

fn decide(criterion: &mut Criterion) {
    let request = http::Request::post(URL).header("content-type", "application/json");
    let (head, ()) = request.body(()).unwrap().into_parts();
    let origin = origin_of(&head, false, None).unwrap();
    for (name, engine, body, records) in [
        ("small call", engine(10, 0), body(1), false),
        ("with its record", engine(10, 0), body(1), true),
        ("with a CEL rule", engine(10, 1), body(1), false),
        ("5,000 tools and 1,000 rules", engine(5000, 1000), body(1), false),
        ("1 MB body", engine(10, 0), body(20_000), false),
    ] {
        let body = Body::Whole(body.as_bytes());
        let request = Request { head: &head, origin: &origin, announced_by: None, body };
        let (mut chain, mut log) = (Chain::default(), Vec::new());
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                let judgement = engine.judge(&request, Timestamp::UNIX_EPOCH).unwrap();
                assert!(judgement.passes());
                log.clear();
                for decided in judgement.decided.iter().filter(|_| records) {
                    chain
                        .append(&mut log, |out| engine.write_record(&judgement, decided, out))
                        .unwrap();
                }
                judgement
            });
        });
    }
}

criterion_group!(benches, decide);
criterion_main!(benches);
