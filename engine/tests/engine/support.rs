//! Policies are written as YAML specs, requests as on the wire, and outcomes as `decision reason`.

use std::time::Duration;

use callward_engine::approval::Escalation;
use callward_engine::audit::Chain;
use callward_engine::bundle::{Agent, Bundle};
use callward_engine::fault::Fault;
use callward_engine::labels::{Environment, Mode};
use callward_engine::limits::Limits;
use callward_engine::needs::Needs;
use callward_engine::normalize::{Body, Request, origin_of};
use callward_engine::policy::{FileError, read_file};
use callward_engine::{Engine, Judgement};
use http::request::Parts;
use jiff::Timestamp;
use serde_json::Value;

pub const ALLOW: &str = "allow low_risk";
pub const RULE: &str = "deny rule";
pub const UNCHECKABLE: &str = "deny condition_error";
pub const MALFORMED: &str = "deny malformed_request";
pub const UNKNOWN_TOOL: &str = "deny unknown_tool";
/// The request passes, and there is no decision to record.
pub const UNJUDGED: &str = "";

pub const JSON: &str = "application/json";
pub const FORM: &str = "application/x-www-form-urlencoded";

/// An MCP server and a REST one, for tests that are about something else.
pub const SERVERS: &str = "
servers:
  - name: ops
    protocol: mcp
    url: http://ops.tools/mcp
    dataClass: internal
    tools:
      - {name: search, action: read}
      - {name: deploy, action: write}
      - {name: drop_database, action: delete}
  - name: crm
    protocol: http
    url: http://crm.test
    dataClass: internal
    tools:
      - {name: get_customer, method: GET, path: '/customers/{id}'}
      - {name: erase_customer, method: DELETE, path: '/customers/{id}'}
      - {name: refund, method: POST, path: /refunds}
";

pub fn now() -> Timestamp {
    "2027-01-01T12:00:00Z".parse().unwrap()
}

fn manifest(kind: &str, spec: &str) -> String {
    let spec = spec.replace('\n', "\n  ");
    format!(
        "apiVersion: callward.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: test}}\nspec:\n  {spec}"
    )
}

pub fn policy(spec: &str) -> String {
    manifest("ToolPolicy", spec)
}

pub fn guardrail(spec: &str) -> String {
    manifest("ClusterToolPolicy", spec)
}

/// A ToolPolicy with [`SERVERS`] and these further fields.
pub fn usual(fields: &str) -> String {
    policy(&format!("{SERVERS}{fields}"))
}

pub fn post(path: &str, content_type: &str, body: &str) -> String {
    format!("POST http://crm.test{path}\ncontent-type: {content_type}\n\n{body}")
}

pub fn refund(body: &str) -> String {
    post("/refunds", JSON, body)
}

pub fn mcp(body: &str) -> String {
    format!("POST http://ops.tools/mcp\ncontent-type: {JSON}\n\n{body}")
}

pub fn call_message(tool: &str, arguments: &str) -> String {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

pub fn call_with(tool: &str, arguments: &str) -> String {
    mcp(&call_message(tool, arguments))
}

pub fn call(tool: &str) -> String {
    call_with(tool, "{}")
}

pub fn with_header(request: &str, header: &str) -> String {
    let (line, rest) = request.split_once('\n').unwrap_or((request, ""));
    format!("{line}\n{header}\n{rest}")
}

pub fn parse(request: &str) -> (Parts, &str) {
    let (head, body) = request.split_once("\n\n").unwrap_or((request, ""));
    let mut lines = head.lines();
    let (method, uri) = lines.next().unwrap().split_once(' ').unwrap();
    let request = (lines.map(|line| line.split_once(": ").unwrap()))
        .fold(http::Request::builder(), |request, (name, value)| request.header(name, value));
    (request.method(method).uri(uri).body(()).unwrap().into_parts().0, body)
}

pub fn bundle(environment: Environment, manifests: &[String]) -> Result<Bundle, FileError> {
    let agent = Agent {
        namespace: "shop".into(),
        pod: "support-0".into(),
        service_account: "support".into(),
        workload: "StatefulSet/support".into(),
        labels: [("tenant".into(), "acme".into())].into(),
    };
    let policies = read_file(manifests.join("\n---\n").as_bytes())?;
    Ok(Bundle { agent, ..Bundle::local(environment, policies) })
}

pub struct Pod(pub Engine);

impl Pod {
    pub fn new(environment: Environment, manifests: &[String]) -> Self {
        Self(Engine::new(&bundle(environment, manifests).unwrap(), Limits::default()).unwrap())
    }

    pub fn staging(manifests: &[String]) -> Self {
        Self::new(Environment::Staging, manifests)
    }

    pub fn production(manifests: &[String]) -> Self {
        Self::new(Environment::Production, manifests)
    }

    /// Judges the request with `body` in place of its own.
    pub fn judge_body(&self, request: &str, body: Body) -> Result<Judgement, Needs> {
        let (head, _) = parse(request);
        let refuse = |fault: Fault| Ok(self.0.refuse(Default::default(), &fault, now()));
        origin_of(&head, false, None).map_or_else(refuse, |origin| {
            self.0.judge(&Request { head: &head, origin: &origin, announced_by: None, body }, now())
        })
    }

    pub fn judge(&self, request: &str) -> Judgement {
        self.judge_body(request, Body::Whole(parse(request).1.as_bytes())).unwrap()
    }

    /// What a person is asked about the request, and how long it is held.
    pub fn escalation(&self, request: &str) -> Option<(Escalation, Duration)> {
        let (head, body) = parse(request);
        let (origin, body) =
            (&origin_of(&head, false, None).unwrap(), Body::Whole(body.as_bytes()));
        let request = Request { head: &head, origin, announced_by: None, body };
        self.0.escalation(&request, &self.0.judge(&request, now()).unwrap())
    }

    pub fn outcome(&self, request: &str) -> String {
        outcome(&self.judge(request))
    }

    /// Reports every row whose outcome is not the expected one.
    #[track_caller]
    pub fn expect(&self, rows: &[(impl AsRef<str>, &str)]) {
        let wrong = rows.iter().filter_map(|(request, expected)| {
            let (request, got) = (request.as_ref(), self.outcome(request.as_ref()));
            (got != *expected).then(|| format!("{request:.300}\n=> {got:?}, not {expected:?}\n\n"))
        });
        let wrong: String = wrong.collect();
        assert!(wrong.is_empty(), "{wrong}");
    }

    #[track_caller]
    pub fn expect_all(&self, expected: &str, requests: &[impl AsRef<str>]) {
        self.expect(&requests.iter().map(|request| (request, expected)).collect::<Vec<_>>());
    }

    pub fn log(&self, request: &str, chain: &mut Chain) -> String {
        let (judgement, mut log) = (self.judge(request), Vec::new());
        for decided in &judgement.decided {
            chain.append(&mut log, |out| self.0.write_record(&judgement, decided, out)).unwrap();
        }
        String::from_utf8(log).unwrap()
    }

    pub fn record(&self, request: &str) -> Value {
        serde_json::from_str(&self.log(request, &mut Chain::default())).unwrap()
    }
}

/// Each record's decision and reason. Those of shadow mode are in parentheses.
pub fn outcome(judgement: &Judgement) -> String {
    let each = judgement.decided.iter().map(|decided| {
        let text = format!("{} {}", decided.verdict.decision, decided.verdict.reason());
        if decided.mode == Mode::Shadow { format!("({text})") } else { text }
    });
    each.collect::<Vec<_>>().join(", ")
}
