//! A policy's words, as values of options.

use callward_engine::labels::Environment;
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Takes one of a policy's words, and lists them in help and completions.
pub fn word<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    spell: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|it| spell(*it)))
        .try_map(move |text| all.iter().copied().find(|it| spell(*it) == text).ok_or("unknown"))
}

/// On a namespace an unknown name counts as production. Here it is more likely a slip.
pub fn environment(name: &str) -> Result<Environment, String> {
    Environment::from_name(name).ok_or_else(|| {
        format!("unknown environment `{name}`; use development, staging, pre_prod or production")
    })
}
