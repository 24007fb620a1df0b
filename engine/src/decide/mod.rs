//! Stage 3: the strictest ruling of every posture, exception and rule that applies to a call.

mod evaluate;
mod hearing;
mod verdict;

pub(crate) use self::evaluate::Extra;
pub(crate) use self::hearing::Hearing;
pub use self::verdict::{Cause, Check, CheckResult, Verdict};
