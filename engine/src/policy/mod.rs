//! Policies as people write them.

mod contract;
mod document;
mod file;
mod selector;
mod spec;
mod spelling;

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub use self::contract::*;
pub use self::document::{SyntaxError, decode, documents};
pub use self::file::{FileError, Manifest, find_manifests, read_file};
pub use self::selector::Selector;
pub use self::spec::*;
pub use self::spelling::{closest, suggestion, typed};
use crate::audit::Digest;

pub const API_VERSION: &str = "callward.dev/v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    ToolPolicy,
    /// The platform's guardrail: it judges and labels calls, and grants nothing.
    ClusterToolPolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub kind: Kind,
    pub name: String,
    pub spec: Spec,
}

/// What is wrong with a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct FieldError {
    pub field: String,
    pub cause: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, cause: impl Display) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }

    /// The same error, seen from the object that holds its field.
    pub fn within(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

impl Policy {
    pub fn parse(kind: Kind, name: &str, spec: &serde_json::Value) -> Result<Self, FieldError> {
        let spec = typed(spec).map_err(|error| error.within("spec"))?;
        Ok(Self { kind, name: name.to_owned(), spec })
    }

    /// A short digest of the spec: the same in every namespace and cluster that holds it.
    pub fn version(&self) -> String {
        Digest::of_json(&self.spec).short()
    }
}

impl Display for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}/{}", self.kind, self.name)
    }
}
