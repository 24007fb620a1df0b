//! Which connections may be relayed without being judged. The sidecar brings the DNS answers.

use std::net::SocketAddr;

use crate::Engine;
use crate::compile::{Passthrough, Server};
use crate::normalize::{Destination, Host};
use crate::set::PolicySet;

/// Why a connection may be relayed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening {
    /// A passthrough entry names this host, spelled as the policy spells it.
    Name(Destination),
    /// A passthrough entry covers the address. The text is its range and port.
    Range(String),
    /// All ToolPolicies are in shadow mode.
    Shadow,
}

impl Engine {
    fn servers_on(&self, port: u16) -> impl Iterator<Item = &Server> {
        self.enforced.policies().flat_map(move |policy| policy.servers_on(port))
    }

    pub fn has_server_on(&self, port: u16) -> bool {
        self.servers_on(port).next().is_some()
    }

    /// Whether the name in a TLS or HTTP greeting could keep a connection on this port from being relayed.
    pub fn names_matter_on(&self, port: u16) -> bool {
        let mut rules = self.enforced.judges().flat_map(|policy| &policy.rules.all);
        self.has_server_on(port) || rules.any(|rule| rule.has_hosts())
    }

    /// The servers on a port whose addresses must never be relayed to. Shadow policies block nothing,
    /// and a wildcard has no addresses to compare.
    pub fn guarded_servers(&self, port: u16) -> impl Iterator<Item = &Server> {
        (self.enforced.judges().flat_map(move |policy| policy.servers_on(port)))
            .filter(|server| !server.is_wildcard())
    }

    pub fn servers_at(&self, destination: &Destination) -> impl Iterator<Item = &Server> {
        let host = destination.host.canonical(&self.enforced.cluster);
        let servers = self.servers_on(destination.port);
        servers.filter(move |server| server.origin.destination.host.covers(&host))
    }

    pub fn declares(&self, destination: &Destination) -> bool {
        self.servers_at(destination).next().is_some()
    }

    /// Whether calls to a destination that is not relayed can pass at all. In shadow mode that goes
    /// for an undeclared host too, if only a guardrail's rule keeps it from being relayed.
    pub fn judges_calls_to(&self, destination: &Destination) -> bool {
        let set = &self.enforced;
        let is_only_ruled = || {
            let destination = destination.canonical(&set.cluster);
            set.has_rule_about(&destination) && set.is_within_caps([&destination].into_iter())
        };
        self.declares(destination) || set.open && is_only_ruled()
    }

    /// Whether this is a pod behind a declared Service.
    pub fn is_backend(&self, address: SocketAddr) -> bool {
        self.backends.contains(&address)
    }

    /// Whether anything on this port could be relayed. For most calls this is all there is to ask.
    pub fn may_relay_on(&self, port: u16) -> bool {
        self.broken.is_none()
            && (self.enforced.open || self.granted().any(|entry| entry.port() == port))
    }

    /// How a passthrough entry spells this name, if one has it.
    pub fn passthrough_name(&self, name: &Destination) -> Option<&Destination> {
        let cluster = &self.enforced.cluster;
        self.passthrough_names(name.port)
            .find(|listed| listed.canonical(cluster) == name.canonical(cluster))
    }

    /// The names in passthrough entries for a port, guardrails' included.
    pub fn passthrough_names(&self, port: u16) -> impl Iterator<Item = &Destination> {
        let entries =
            self.enforced.policies().flat_map(|policy| policy.passthrough.iter().flatten());
        entries.filter_map(move |entry| match entry {
            Passthrough::Name { declared, .. } if declared.port == port => Some(declared),
            _ => None,
        })
    }

    /// What opens the way to `address`, reached under `name` if the agent gave one. If a passthrough
    /// entry has that name, the address must be one that the name resolves to.
    pub fn opening(
        &self,
        name: Option<&Destination>,
        address: Option<SocketAddr>,
    ) -> Option<Opening> {
        let set = &self.enforced;
        let name = name.map(|name| name.canonical(&set.cluster));
        let address = address.map(Destination::from);
        let aliases = || name.iter().chain(&address);
        let covers = |entry: &&Passthrough| aliases().any(|alias| entry.covers(alias));
        let needs_judging = |alias: &Destination| {
            self.declares(alias) || set.has_rule_about(alias) || set.bans(&alias.host)
        };
        if self.broken.is_some() || !set.is_within_caps(aliases()) || aliases().any(needs_judging) {
            return None;
        }
        match self.granted().find(covers) {
            Some(Passthrough::Name { declared, .. }) => Some(Opening::Name(declared.clone())),
            Some(Passthrough::Range { network, port }) => {
                Some(Opening::Range(format!("{network}:{port}")))
            }
            None => set.open.then_some(Opening::Shadow),
        }
    }

    fn granted(&self) -> impl Iterator<Item = &Passthrough> {
        let granting = self.enforced.policies().filter(|policy| policy.grants());
        granting.flat_map(|policy| policy.passthrough.iter().flatten())
    }
}

impl PolicySet {
    /// Whether each guardrail that caps passthrough covers one of these canonical aliases.
    fn is_within_caps<'a>(&self, aliases: impl Iterator<Item = &'a Destination> + Clone) -> bool {
        let mut caps = self.guardrails().filter_map(|policy| policy.passthrough.as_ref());
        caps.all(|cap| aliases.clone().any(|alias| cap.iter().any(|entry| entry.covers(alias))))
    }

    /// A guardrail's rule about a host has to see the calls to it.
    fn has_rule_about(&self, destination: &Destination) -> bool {
        let mut rules = self.guardrails().flat_map(|policy| &policy.rules.all);
        rules.any(|rule| rule.names_host(&destination.host, &self.cluster))
    }

    /// Whether a rule denies everything sent to this host, MCP's own traffic included.
    pub(crate) fn bans(&self, host: &Host) -> bool {
        (self.judges().flat_map(|policy| &policy.rules.all)).any(|rule| {
            rule.bans_hosts(self.baseline.environment) && rule.names_host(host, &self.cluster)
        })
    }
}
