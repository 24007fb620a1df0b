//! One call that a person describes, on the command line or in a table.

use anyhow::Context;
use callward_engine::audit::Attempt;
use callward_engine::fault::{Fault, Reason};
use callward_engine::labels::Mode;
use callward_engine::limits::Limits;
use callward_engine::normalize::Json;
use callward_engine::{Decided, Engine, Judgement, Rehearsal};
use http::HeaderMap;
use jiff::Timestamp;

use super::policies::Policies;

pub struct Call {
    pub server: Option<String>,
    pub tool: String,
    pub arguments: Option<Json>,
    pub path: Option<String>,
    pub headers: HeaderMap,
    pub user: Option<Json>,
    pub time: Timestamp,
}

pub fn json(text: &str) -> anyhow::Result<Json> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).context("it is not JSON")?;
    Json::parse(text.as_bytes(), Limits::default().json_depth)
        .map_err(|error| Fault::from(error).into())
}

impl Call {
    pub fn rehearse(&self, engine: &Engine) -> anyhow::Result<Judgement> {
        let rehearsal = Rehearsal {
            server: self.server.as_deref(),
            tool: &self.tool,
            form: None,
            arguments: self.arguments.as_ref(),
            target: self.path.as_deref(),
            headers: self.headers.clone(),
            user: self.user.as_ref(),
        };
        match engine.rehearse(&rehearsal, self.time) {
            Err(fault) if fault.reason == Reason::UnknownTool => {
                Ok(engine.refuse(Attempt::default(), &fault, self.time))
            }
            other => Ok(other?),
        }
    }

    /// A clause that names the listed tool which may have been meant, or nothing.
    pub fn suggestion(&self, policies: &Policies) -> String {
        let tools = policies.servers().flat_map(|server| &server.tools);
        callward_engine::policy::suggestion(&self.tool, tools.map(|tool| tool.name.as_str()))
    }
}

/// What the policies say, counting those in shadow mode as if they were enforced.
pub fn ruling(judgement: &Judgement) -> anyhow::Result<&Decided> {
    let shadow = judgement.decided.iter().find(|decided| decided.mode == Mode::Shadow);
    shadow.or(judgement.decided.first()).context("no policy has anything to say about this call")
}
