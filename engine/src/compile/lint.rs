//! What compiles, but is probably not what its writer meant.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::Method;
use ipnet::IpNet;

use super::{Clause, Passthrough, Server, Subject, Tool};
use crate::labels::Environment;
use crate::normalize::Cluster;
use crate::policy::{FieldError, Match, Spec};
use crate::score::Factors;

/// Where the large clouds hand a node's credentials to whoever asks.
const METADATA: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254));

/// For a ToolPolicy. A guardrail is about other policies' tools, and its passthrough opens nothing.
pub(super) fn warnings(
    spec: &Spec,
    servers: &[Arc<Server>],
    [rules, exceptions]: [&[Clause]; 2],
    passthrough: &[Passthrough],
    cluster: &Cluster,
) -> Vec<FieldError> {
    let of_list = |field: &str, clauses: &[Clause], written: Vec<&Match>| {
        let found =
            clauses.iter().zip(written).enumerate().filter_map(|(index, (clause, written))| {
                let slip = clause
                    .stray_name(servers)
                    .or_else(|| contradiction(clause, written, servers, cluster));
                Some(slip?.within(format!("spec.{field}[{index}]")))
            });
        found.collect::<Vec<_>>()
    };
    let mut warnings = Vec::new();
    if !servers.is_empty() {
        warnings.extend(of_list("rules", rules, spec.rules.iter().map(|it| &it.matches).collect()));
        let written = spec.exceptions.iter().map(|it| &it.matches).collect();
        warnings.extend(of_list("exceptions", exceptions, written));
    }
    warnings.extend(passthrough.iter().enumerate().filter_map(|(index, entry)| {
        let Passthrough::Range { network, .. } = entry else { return None };
        Some(FieldError::new(format!("spec.passthrough[{index}]"), breadth(network)?))
    }));
    warnings
}

/// A clause that names no tool or server may be meant for those of another policy.
fn contradiction(
    clause: &Clause,
    written: &Match,
    servers: &[Arc<Server>],
    cluster: &Cluster,
) -> Option<FieldError> {
    written.tools.as_ref().or(written.servers.as_ref())?;
    let is_possible = |server: &Server, tool: &Tool, requested: Option<&str>| {
        let environments = Environment::ALL.iter().filter(|it| **it >= tool.factors.environment);
        environments.into_iter().any(|&environment| {
            let call = Subject {
                tool: Some(&tool.name),
                requested,
                server: Some(&server.name),
                host: &server.origin.destination.host,
                method: tool.route.as_ref().map_or(&Method::POST, |(method, _)| method),
                factors: Factors { environment, ..tool.factors },
            };
            clause.matches(&call, cluster)
        })
    };
    let can_match = |server: &Arc<Server>| {
        // By name first, which spares a look at every tool of a large catalogue.
        let mut names = written.tools.iter().flatten();
        server.is_wildcard() && clause.has_hosts()
            || names.any(|name| {
                server.tools.named(name).any(|tool| is_possible(server, tool, Some(name)))
            })
    };
    let by_pattern =
        |server: &Arc<Server>| server.all_tools().any(|tool| is_possible(server, tool, None));
    let cause = "can never match, as no tool of this policy is in all of these lists; check each against the tool's labels";
    (!servers.iter().any(can_match) && !servers.iter().any(by_pattern))
        .then(|| FieldError::new("match", cause))
}

fn breadth(network: &IpNet) -> Option<String> {
    let widest = if network.addr().is_ipv4() { 16 } else { 48 };
    if network.prefix_len() < widest {
        return Some(format!(
            "{network} is broad, and nothing sent there is judged; name the hosts, or a range within /{widest}"
        ));
    }
    let cause = "covers the cloud's metadata service, which hands out the node's credentials; declare it as a server instead";
    network.contains(&METADATA).then(|| cause.into())
}
