//! `callward learn`: adds to a policy what an agent did in shadow mode.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use callward_engine::fault::Reason;
use callward_engine::labels::{Environment, Mode, Posture};
use callward_engine::normalize::{Destination, Host};
use callward_engine::policy::{Kind, Protocol};
use serde_json::json;

use super::counted;
use super::draft::splice::{self, Addition};
use super::draft::{self, Hints, Name, Server, Tool, guess, yaml};
use super::locate::{Kinds, Spot};
use super::policies::{Pod, Policies, Written};
use super::records::{Record, each_decision};
use super::sketch::Sketch;
use super::source::Source;

const MORE_HELP: &str = "\
Examples:
  callward learn .callward/audit.jsonl > draft.yaml
  kubectl logs my-agent -c callward-sidecar | callward learn --policy policy.yaml > draft.yaml

It prints the policy with its additions, each marked for review: that an agent made a call does not
mean that it should.";

const MODEL_PROVIDERS: [&str; 4] =
    ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com", "api.mistral.ai"];

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// Audit records as JSON lines, or - for standard input
    #[arg(default_value = "-")]
    records: Vec<PathBuf>,
    /// The file with the ToolPolicy to extend [default: draft a new one]
    #[arg(short, long, value_name = "FILE", conflicts_with = "name")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    name: Name,
}

/// A server that is missing, or that lacks tools.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Declared(String),
    New {
        url: String,
        protocol: Protocol,
    },
    /// A connection whose inside was not seen: its host and port.
    Connection(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Call {
    Named { name: String, resembles: Option<String> },
    Route { path: String, method: String, name: Option<String> },
    Unseen,
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let source = match &options.policy {
        Some(path) => Source::read(path)?,
        None => Source::new(
            "the draft".into(),
            draft::head(&options.name, Posture::Balanced, Mode::Shadow),
        ),
    };
    let policies = Policies::of(Written::find_in(source), &Pod::default())?;
    let own: Vec<_> =
        policies.written.iter().filter(|it| it.policy.kind == Kind::ToolPolicy).collect();
    let [own] = own.as_slice() else {
        bail!("the file must hold one ToolPolicy to extend, and has {}", own.len())
    };
    let sketch = Sketch::new(&policies)?;
    let (mut kinds, mut spots) = (Kinds::new(&[&sketch]), HashMap::new());
    let (mut seen, mut records) = (BTreeMap::<Place, BTreeMap<Call, usize>>::new(), 0);
    for path in &options.records {
        each_decision(path, |record| {
            // What an enforced policy refused was refused on purpose.
            if record.mode == Mode::Enforce {
                return;
            }
            records += 1;
            let key = kinds.key(record, Environment::Production).to_owned();
            let spot = spots.entry(key).or_insert_with(|| unlisted(&sketch, record));
            if let Some((place, call)) =
                spot.as_ref().and_then(|spot| lesson(&policies, spot, record))
            {
                *seen.entry(place).or_default().entry(call).or_default() += 1;
            }
        })?;
    }
    ensure!(
        records > 0,
        "there is no record in shadow mode; run the agent under a policy with `mode: shadow`"
    );
    let (additions, tools) = additions(own, seen)?;
    let summary = format!("learned {} from {}", counted(tools, "tool"), counted(records, "record"));
    draft::deliver(&splice::add(&own.source.text, &additions)?, &summary, out)?;
    Ok(ExitCode::SUCCESS)
}

fn unlisted(sketch: &Sketch, record: &Record) -> Option<Spot> {
    Some(sketch.locate(record, Environment::Production)).filter(|spot| match spot {
        Spot::Tool { prospect, .. } => prospect.reason == Reason::UnknownTool,
        Spot::NoRoute { .. } | Spot::Undeclared => true,
        Spot::Passthrough | Spot::Unknown(_) => false,
    })
}

fn lesson(policies: &Policies, spot: &Spot, record: &Record) -> Option<(Place, Call)> {
    let named = |name: &str| Call::Named {
        name: name.into(),
        resembles: record.resembles.as_deref().map(Into::into),
    };
    let route = |base: &str| {
        let path = record.path.as_deref()?.strip_prefix(base.trim_end_matches('/'))?;
        let path = Some(guess::template(path)).filter(|it| it.starts_with('/'))?;
        Some(Call::Route {
            path,
            method: record.method.as_deref()?.into(),
            name: record.tool.as_deref().map(Into::into),
        })
    };
    if let Spot::Tool { server, tool, .. } = spot {
        return Some((Place::Declared(server.clone()), named(tool)));
    }
    let destination = record.destination()?;
    let mut is_tls = destination.port == 443;
    if let Spot::NoRoute { server } = spot {
        let declared = policies.servers().find(|it| it.name == *server)?;
        let url = declared.url.replace('*', "x").parse::<http::Uri>().ok()?;
        is_tls = url.scheme_str() == Some("https");
        if let Some(call) = route(url.path()).filter(|_| declared.protocol == Protocol::Http) {
            return Some((Place::Declared(server.clone()), call));
        }
    }
    let Some(path) = record.path.as_deref() else {
        return Some((Place::Connection(destination.to_string()), Call::Unseen));
    };
    let url = origin(&destination, is_tls);
    let is_mcp = ["/mcp", "/sse"].iter().any(|end| path.trim_end_matches('/').ends_with(end));
    Some(if is_mcp || record.requested.is_some() {
        (
            Place::New { url: url + path, protocol: Protocol::Mcp },
            record.called().map_or(Call::Unseen, named),
        )
    } else {
        (Place::New { url, protocol: Protocol::Http }, route("")?)
    })
}

fn origin(destination: &Destination, is_tls: bool) -> String {
    callward_engine::normalize::Origin { tls: is_tls, destination: destination.clone() }.to_string()
}

/// What to add, and how many tools that is.
fn additions(
    own: &Written,
    seen: BTreeMap<Place, BTreeMap<Call, usize>>,
) -> anyhow::Result<(Vec<Addition>, usize)> {
    let (declared, spec) = (&own.policy.spec.servers, format!("{}.spec", own.place));
    let mut names: HashSet<_> = declared.iter().map(|it| it.name.clone()).collect();
    let (mut additions, mut count) = (Vec::new(), 0);
    let (mut servers, mut passthrough) = (String::new(), String::new());
    for (place, calls) in seen {
        let (url, protocol) = match place {
            Place::Declared(name) => {
                let Some((index, old)) =
                    declared.iter().enumerate().find(|(_, it)| it.name == name)
                else {
                    continue;
                };
                let mut server = Server::new(name, old.protocol, old.url.clone());
                server.tools = tools(calls, old.tools.iter().map(|it| it.name.clone()).collect());
                server.settle()?;
                count += server.tools.len();
                let object = format!("{spec}.servers[{index}]");
                additions.push(Addition { object, field: "tools", items: server.tools_yaml() });
                continue;
            }
            Place::New { url, protocol } => (url, protocol),
            Place::Connection(destination) => {
                let Some(destination) = Destination::parse(&destination, 443) else { continue };
                let host = destination.host.to_string();
                if destination.port != 443 || MODEL_PROVIDERS.contains(&&*host) {
                    let field =
                        if matches!(destination.host, Host::Name(_)) { "host" } else { "cidr" };
                    let entry = yaml::object(
                        [(field, &json!(host)), ("port", &json!(destination.port))].into_iter(),
                    );
                    passthrough += &format!(
                        "- {entry}{}\n",
                        draft::review(&["nothing sent here is judged".into()])
                    );
                    continue;
                }
                (origin(&destination, true), Protocol::Http)
            }
        };
        let mut server = Server::at(&url, protocol)?;
        server.name = guess::unique(&server.name, &mut names);
        server.tools = tools(calls, HashSet::new());
        if server.tools.is_empty() {
            server
                .notes
                .push("its calls were not visible, so run in shadow mode and learn again".into());
        }
        match server.settle() {
            Ok(()) => servers += &server.yaml(),
            Err(error) => eprintln!("callward: left out {}: {error}", crate::terminal::text(&url)),
        }
        count += server.tools.len();
    }
    for (field, items) in [("servers", servers), ("passthrough", passthrough)] {
        additions.extend((!items.is_empty()).then(|| Addition {
            object: spec.clone(),
            field,
            items,
        }));
    }
    Ok((additions, count))
}

fn tools(calls: BTreeMap<Call, usize>, mut names: HashSet<String>) -> Vec<Tool> {
    let tools = calls.into_iter().filter_map(|(call, count)| {
        let mut tool = match call {
            Call::Named { name, resembles } => {
                let mut tool = Tool::mcp(&name, &Hints::default());
                tool.notes.extend(resembles.map(|other| format!("it looks like {other}")));
                tool
            }
            Call::Route { path, method, name } => {
                let name = name.unwrap_or_else(|| guess::route_name(&method, &path));
                Tool::route(guess::unique(&name, &mut names), &method.parse().ok()?, &path)
            }
            Call::Unseen => return None,
        };
        tool.notes.insert(0, counted(count, "call"));
        Some(tool)
    });
    tools.collect()
}
