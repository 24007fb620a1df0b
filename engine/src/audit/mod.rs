//! Stage 5: one JSON line for each decision and each outcome, chained by hashes.

mod abridge;
mod chain;
mod digest;
mod line;
pub mod mask;
mod record;
mod secrets;
pub mod trail;
mod verify;
mod written;

pub use self::abridge::{LONGEST_SHIPPED, abridge};
pub use self::chain::Chain;
pub use self::digest::Digest;
pub use self::record::{Attempt, Outcome};
pub(crate) use self::record::{FORMAT, write_open};
pub use self::verify::{Finding, Report, Run, Verifier};
pub use self::written::{Kind, Record};
