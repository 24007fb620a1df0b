//! How each tool fares before its arguments are known: one decision, and the terms that can change it.
//!
//! The real engine gives both. It judges a copy of the policies in which no condition holds, and
//! reports each rule and exception that it looked at.

use std::collections::{HashMap, HashSet};

use callward_engine::decide::Check;
use callward_engine::fault::{Fault, Reason};
use callward_engine::labels::{Decision, Environment};
use callward_engine::policy::{Policy, Protocol, Server, Tool};
use callward_engine::{Engine, Judgement, Rehearsal};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::policies::{Engines, Policies};
use super::terms::{self, Effect, Term};
use super::values::{items_mut, set};

type Listing<'a> = (&'a Policy, &'a Server, &'a Tool);

pub struct Sketch<'a> {
    pub policies: &'a Policies,
    engines: Engines,
    listings: HashMap<(&'a str, &'a str), Vec<Listing<'a>>>,
}

#[derive(Clone, Serialize)]
pub struct Prospect {
    pub decision: Decision,
    pub reason: Reason,
    pub terms: Vec<Term>,
}

impl Prospect {
    pub fn plain(decision: Decision, reason: Reason) -> Self {
        Self { decision, reason, terms: Vec::new() }
    }

    /// The terms that can make the decision another.
    pub fn conditions(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(|term| term.needs.is_some())
    }
}

impl<'a> Sketch<'a> {
    /// A policy in shadow mode counts as if it were enforced.
    pub fn new(policies: &'a Policies) -> anyhow::Result<Self> {
        // An error in what is about to be taken out must still be reported.
        policies.engine(Environment::Production)?;
        let plain = policies.edited(|_, spec| simplify(spec))?;
        let mut listings = HashMap::<_, Vec<_>>::new();
        for policy in policies.all() {
            for (server, tool) in tools_of(policy.spec.servers.iter()) {
                listings
                    .entry((&*server.name, &*tool.name))
                    .or_default()
                    .push((policy, server, tool));
            }
        }
        Ok(Self { policies, engines: plain.engines()?, listings })
    }

    #[expect(clippy::indexing_slicing, reason = "there is one engine for each environment")]
    pub fn engine(&self, environment: Environment) -> &Engine {
        &self.engines[&environment]
    }

    /// Each server's name with each of its tools', once, in the order written. A name in a rule or
    /// an exception is a tool too, if a server has a pattern for it.
    pub fn tools(&self) -> Vec<(&'a str, &'a str)> {
        let listed =
            tools_of(self.policies.servers()).map(|(server, tool)| (&*server.name, &*tool.name));
        let matches = self.policies.all().flat_map(|policy| {
            let rules = policy.spec.rules.iter().map(|it| &it.matches);
            rules.chain(policy.spec.exceptions.iter().map(|it| &it.matches))
        });
        let exact: HashSet<_> = self.listings.keys().map(|(_, tool)| *tool).collect();
        let names = matches.flat_map(|it| it.tools.iter().flatten());
        let names: Vec<_> = names.filter(|name| !exact.contains(name.as_str())).collect();
        let patterned = self
            .policies
            .servers()
            .filter(|it| it.tools.iter().any(|tool| tool.name.contains('*')));
        let named =
            patterned.flat_map(|server| names.iter().map(|name| (&*server.name, name.as_str())));
        let named = named.filter(|(server, tool)| {
            self.rehearse(server, tool, None, Environment::Production).is_ok()
        });
        let mut seen = HashSet::new();
        listed.chain(named).filter(|names| seen.insert(*names)).collect()
    }

    /// Each rule and exception that matches one of [`Self::tools`], after its policy's title.
    pub fn clauses_in_use(&self) -> HashSet<(String, String)> {
        let judgements = self.tools().into_iter().flat_map(|(server, tool)| {
            self.forms(server, tool).into_iter().flat_map(move |form| {
                Environment::ALL.iter().flat_map(move |it| self.rehearse(server, tool, form, *it))
            })
        });
        let checks = judgements.flat_map(|it| it.decided).flat_map(|it| it.verdict.checks);
        checks.map(|it| (it.policy.name.clone(), it.clause.name.clone())).collect()
    }

    pub fn forms(&self, server: &str, tool: &str) -> Vec<Option<&str>> {
        self.engine(Environment::Production).forms(server, tool)
    }

    fn rehearse(
        &self,
        server: &str,
        tool: &str,
        form: Option<&str>,
        environment: Environment,
    ) -> Result<Judgement, Fault> {
        // A pattern stands for the names that it matches, but GraphQL has no name with a `*`.
        let is_graphql = |it: &Server| it.name == server && it.protocol == Protocol::Graphql;
        let tool =
            if self.policies.servers().any(is_graphql) { &tool.replace('*', "x") } else { tool };
        let rehearsal = Rehearsal { server: Some(server), tool, form, ..Rehearsal::default() };
        self.engine(environment).rehearse(&rehearsal, Timestamp::now())
    }

    pub fn prospect(
        &self,
        server: &str,
        tool: &str,
        form: Option<&str>,
        environment: Environment,
    ) -> Prospect {
        match self.rehearse(server, tool, form, environment) {
            Ok(judgement) => self.prospect_in(server, tool, &judgement),
            Err(fault) => Prospect::plain(Decision::Deny, fault.reason),
        }
    }

    pub fn prospect_in(&self, server: &str, tool: &str, judgement: &Judgement) -> Prospect {
        let Some(decided) = judgement.decided.first() else {
            return Prospect::plain(Decision::Deny, Reason::InternalError);
        };
        let (decision, checks) = (decided.verdict.decision, &decided.verdict.checks);
        let listings = decided.call.tool().and_then(|name| self.listings.get(&(server, name)));
        let mut terms: Vec<_> = checks.iter().filter_map(|it| self.clause(it, decision)).collect();
        for (policy, server, tool) in listings.into_iter().flatten() {
            terms.extend(terms::of_contract(&policy.spec, server, tool));
            let namesakes = listings.into_iter().flatten().filter(|it| std::ptr::eq(it.1, *server));
            terms.extend((namesakes.count() > 1).then(|| terms::of_namesake(tool)));
        }
        if decided.verdict.factors.is_some() {
            terms.extend(
                self.policies.all().filter_map(|it| terms::of_rego(it.spec.rego.as_deref()?, tool)),
            );
        }
        let is_way_out = |term: &Term| term.needs.is_some() && term.effect != Effect::Narrows;
        if decision == Decision::Deny && !terms.iter().any(is_way_out) {
            terms.clear();
        }
        Prospect { decision, reason: decided.verdict.reason(), terms }
    }

    fn clause(&self, check: &Check, otherwise: Decision) -> Option<Term> {
        let policy = self.policies.all().find(|it| it.to_string() == check.policy.name)?;
        terms::of_clause(&policy.spec, check, otherwise)
    }
}

fn tools_of<'a>(
    servers: impl Iterator<Item = &'a Server>,
) -> impl Iterator<Item = (&'a Server, &'a Tool)> {
    servers.flat_map(|server| server.tools.iter().map(move |tool| (server, tool)))
}

fn simplify(spec: &mut Value) {
    let remove = |object: &mut Value, fields: &[&str]| {
        if let Some(object) = object.as_object_mut() {
            object.retain(|field, _| !fields.contains(&field.as_str()));
        }
    };
    remove(spec, &["mode", "user", "budgets"]);
    for list in ["rules", "exceptions"] {
        items_mut(spec, list)
            .filter(|it| it.get("when").is_some())
            .for_each(|it| set(it, "when", "false"));
    }
    for tool in items_mut(spec, "servers").flat_map(|server| items_mut(server, "tools")) {
        remove(
            tool,
            &["arguments", "bind", "preconditions", "idempotency", "compensation", "cost"],
        );
    }
}
