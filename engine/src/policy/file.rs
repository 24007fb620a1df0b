//! Finds the policies in a YAML or JSON file.

use serde_json::Value;

use super::{API_VERSION, FieldError, Policy, SyntaxError, decode, documents, suggestion, typed};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("{policy}: {error}")]
    Policy { policy: String, error: FieldError },
    #[error("it holds no ToolPolicy")]
    Empty,
}

/// A document that is meant to be a policy.
#[derive(Debug)]
pub struct Manifest {
    /// Its path among the file's documents, such as `[2].items[0]`.
    pub place: String,
    /// Such as `ToolPolicy/support-agent`.
    pub title: String,
    pub namespace: Option<String>,
    pub policy: Result<Policy, FieldError>,
}

/// Reads every policy, of which there must be one.
pub fn read_file(bytes: &[u8]) -> Result<Vec<Policy>, FileError> {
    let policies = find_manifests(&decode(bytes)?)?.into_iter().map(|manifest| {
        manifest.policy.map_err(|error| FileError::Policy { policy: manifest.title, error })
    });
    let policies = policies.collect::<Result<Vec<_>, _>>()?;
    if policies.is_empty() { Err(FileError::Empty) } else { Ok(policies) }
}

/// Looks inside Lists too, and passes over other manifests.
pub fn find_manifests(text: &str) -> Result<Vec<Manifest>, SyntaxError> {
    let mut found = Vec::new();
    collect(&Value::Array(documents(text)?), "", &mut found);
    Ok(found)
}

fn collect(value: &Value, place: &str, found: &mut Vec<Manifest>) {
    match (value, value.get("items")) {
        (Value::Array(items), _) => (items.iter().enumerate())
            .for_each(|(index, item)| collect(item, &format!("{place}[{index}]"), found)),
        (_, Some(items @ Value::Array(_))) if value.get("spec").is_none() => {
            collect(items, &format!("{place}.items"), found);
        }
        _ => found.extend(read_manifest(value, place)),
    }
}

fn read_manifest(manifest: &Value, place: &str) -> Option<Manifest> {
    let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (api_version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
    // A policy with a slip in its kind or version must not be passed over as someone else's.
    let ours = api_version.to_lowercase().contains("callward") && kind != "ToolApproval"
        || kind.to_lowercase().ends_with("toolpolicy");
    let read = || {
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut keys = manifest.as_object().into_iter().flat_map(|object| object.keys());
        if let Some(stray) = keys.find(|key| !known.contains(&key.as_str())) {
            let hint = Some(suggestion(stray, known)).filter(|hint| !hint.is_empty());
            let hint = hint.as_deref().unwrap_or("; does it belong under spec?");
            return Err(FieldError::new(stray, format!("unknown field `{stray}`{hint}")));
        }
        if api_version != API_VERSION {
            return Err(FieldError::new("apiVersion", format!("must be {API_VERSION}")));
        }
        let kind = typed(&kind.into()).map_err(|error| error.within("kind"))?;
        if name.is_empty() {
            return Err(FieldError::new("metadata.name", "is required"));
        }
        let spec = manifest.get("spec").ok_or(FieldError::new("spec", "is required"))?;
        Policy::parse(kind, name, spec)
    };
    ours.then(|| Manifest {
        place: place.to_owned(),
        title: format!("{kind}/{name}"),
        namespace: Some(text("/metadata/namespace").to_owned()).filter(|it| !it.is_empty()),
        policy: read(),
    })
}
