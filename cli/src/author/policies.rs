//! The policies that a command was given, from files, folders or standard input.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use callward_engine::Engine;
use callward_engine::bundle::{Agent, Bundle};
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::policy::{
    FieldError, FileError, Kind, Manifest, Policy, Server, find_manifests,
};
use callward_sidecar::source::PolicyFile;
use serde::Deserialize;
use serde_json::Value;

use super::source::{Problem, Severity, Source};

/// The pod whose calls are judged.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pod {
    /// Leave out the policies of other namespaces
    #[arg(short, long)]
    namespace: Option<String>,
    /// Leave out the policies that do not select a pod with these labels
    #[arg(short, long, value_name = "KEY=VALUE,…", value_parser = labels)]
    labels: Option<BTreeMap<String, String>>,
}

fn labels(text: &str) -> Result<BTreeMap<String, String>, &'static str> {
    let pairs = text.split(',').map(|pair| pair.split_once('=').ok_or("write each as key=value"));
    pairs.map(|pair| pair.map(|(key, value)| (key.trim().into(), value.trim().into()))).collect()
}

/// A policy, and where it is written.
#[derive(Clone)]
pub struct Written {
    pub policy: Policy,
    pub source: Rc<Source>,
    pub place: String,
    pub namespace: Option<String>,
}

impl Written {
    /// Every policy, or why it cannot be read.
    pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<Result<Self, Problem>>> {
        let mut found = Vec::new();
        for path in paths {
            for file in PolicyFile::list(path).with_context(|| path.display().to_string())? {
                found.extend(Self::find_in(Source::read(&file)?));
            }
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        ensure!(!found.is_empty(), "there is no ToolPolicy in {}", names.join(", "));
        Ok(found)
    }

    pub fn find_in(source: Source) -> Vec<Result<Self, Problem>> {
        let source = Rc::new(source);
        let place = |Manifest { place, namespace, policy, .. }| match policy {
            Ok(policy) => Ok(Self { policy, source: source.clone(), place, namespace }),
            Err(error) => Err(source.problem(Severity::Error, &place, &error)),
        };
        match find_manifests(&source.text) {
            Ok(manifests) => manifests.into_iter().map(place).collect(),
            Err(error) => vec![Err(source.syntax(&error))],
        }
    }

    pub fn problem(&self, severity: Severity, error: &FieldError) -> Problem {
        self.source.problem(severity, &self.place, error)
    }
}

pub type Engines = BTreeMap<Environment, Engine>;

/// The policies of one pod.
#[derive(Clone)]
pub struct Policies {
    pub written: Vec<Written>,
    pub agent: Agent,
}

impl Policies {
    pub fn read(paths: &[PathBuf], pod: &Pod) -> anyhow::Result<Self> {
        Self::of(Written::find(paths)?, pod)
    }

    pub fn of(found: Vec<Result<Written, Problem>>, pod: &Pod) -> anyhow::Result<Self> {
        let mut written = found.into_iter().collect::<Result<Vec<_>, _>>()?;
        ensure!(!written.is_empty(), "there is no ToolPolicy in the file");
        written.retain(|it| {
            let is_here = pod.namespace.iter().zip(&it.namespace).all(|(one, other)| one == other);
            let selectors = it.policy.spec.pod_selector.iter();
            is_here && selectors.zip(&pod.labels).all(|(selector, labels)| selector.selects(labels))
        });
        ensure!(
            !written.is_empty(),
            "no policy selects a pod with that namespace and those labels"
        );
        let mut namespaces = written.iter().filter_map(|it| it.namespace.clone());
        let namespace = pod.namespace.clone().or_else(|| namespaces.next()).unwrap_or_default();
        if let Some(other) = namespaces.find(|other| *other != namespace) {
            bail!("there are policies of {namespace} and of {other}, so choose with --namespace");
        }
        let labels = pod.labels.clone().unwrap_or_default();
        Ok(Self { written, agent: Agent { namespace, labels, ..Agent::default() } })
    }

    pub fn all(&self) -> impl Iterator<Item = &Policy> {
        self.written.iter().map(|it| &it.policy)
    }

    /// The servers that the pod is given. A guardrail's only label calls.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.all().filter(|it| it.kind == Kind::ToolPolicy).flat_map(|it| &it.spec.servers)
    }

    pub fn bundle(&self, environment: Environment) -> Bundle {
        let policies = self.all().cloned().collect();
        Bundle { agent: self.agent.clone(), ..Bundle::local(environment, policies) }
    }

    pub fn engine(&self, environment: Environment) -> anyhow::Result<Engine> {
        Engine::new(&self.bundle(environment), Limits::default()).map_err(|failure| {
            if let FileError::Policy { policy, error } = &failure
                && let Some(it) = self.written.iter().find(|it| it.policy.to_string() == *policy)
            {
                return it.problem(Severity::Error, error).into();
            }
            failure.into()
        })
    }

    pub fn engines(&self) -> anyhow::Result<Engines> {
        Environment::ALL.iter().map(|it| Ok((*it, self.engine(*it)?))).collect()
    }

    /// The same policies, after `edit` has had each one's title and spec.
    pub fn edited(&self, edit: impl Fn(&str, &mut Value)) -> anyhow::Result<Self> {
        let mut edited = self.clone();
        for Written { policy, .. } in &mut edited.written {
            let mut spec = serde_json::to_value(&policy.spec)?;
            edit(&policy.to_string(), &mut spec);
            *policy = Policy::parse(policy.kind, &policy.name, &spec)?;
        }
        Ok(edited)
    }
}
