//! Stage 5: one JSON line for each decision and each outcome, chained by hashes.

mod chain;
mod digest;
mod line;
pub mod mask;
mod record;

pub use self::chain::Chain;
pub use self::digest::Digest;
pub use self::record::{Attempt, Outcome};
pub(crate) use self::record::{FORMAT, write_open};
