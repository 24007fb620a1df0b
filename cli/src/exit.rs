//! Exit codes: 0 is yes, 1 is no, and 2 is an error, which is no answer at all.

use std::process::ExitCode;

/// The request was understood, and the answer is no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

pub fn exit_code(is_yes: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_yes))
}

pub fn failure_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(if error.is::<Refused>() { 1 } else { 2 })
}
