//! Finds the policies in a YAML or JSON file.

use serde_json::Value;

use super::{API_VERSION, FieldError, Kind, Policy};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0}")]
    Syntax(String),
    #[error("{policy}: {error}")]
    Policy { policy: String, error: FieldError },
    #[error("it holds no ToolPolicy")]
    Empty,
}

/// Reads every policy, also inside a List, and passes over other manifests.
pub fn read_file(bytes: &[u8]) -> Result<Vec<Policy>, FileError> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // A policy at the limit of 5,000 tools is past the YAML reader's default size budget.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000 },
    };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text, options)
        .map_err(|error| FileError::Syntax(error.to_string()))?;
    let manifests = documents.iter().flat_map(|document| match document.get("items") {
        Some(Value::Array(items)) => items.as_slice(),
        _ => std::slice::from_ref(document),
    });
    let policies = manifests.filter_map(read_manifest).collect::<Result<Vec<_>, _>>()?;
    if policies.is_empty() { Err(FileError::Empty) } else { Ok(policies) }
}

fn read_manifest(manifest: &Value) -> Option<Result<Policy, FileError>> {
    let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (api_version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
    // A policy with a slip in its kind or version must not be passed over as someone else's.
    let ours = api_version.to_lowercase().contains("callward")
        || kind.to_lowercase().ends_with("toolpolicy");
    let read = || {
        if api_version != API_VERSION {
            return Err(FieldError::new("apiVersion", format!("must be {API_VERSION}")));
        }
        let kind: Kind =
            serde_json::from_value(kind.into()).map_err(|error| FieldError::new("kind", error))?;
        if name.is_empty() {
            return Err(FieldError::new("metadata.name", "is required"));
        }
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut keys = manifest.as_object().into_iter().flat_map(|object| object.keys());
        if let Some(stray) = keys.find(|key| !known.contains(&key.as_str())) {
            return Err(FieldError::new(stray, "unknown field; does it belong under spec?"));
        }
        let spec = manifest.get("spec").ok_or(FieldError::new("spec", "is required"))?;
        Policy::parse(kind, name, spec)
    };
    ours.then(|| {
        read().map_err(|error| FileError::Policy { policy: format!("{kind}/{name}"), error })
    })
}
