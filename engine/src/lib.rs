//! Callward's policy compiler and decision pipeline. It does no I/O, and time is passed in.
//!
//! [`Engine::judge`] takes one request through five stages, each a module:
//! [`normalize`], [`score`], [`decide`], [`explain`] and [`audit`].

pub mod approval;
pub mod audit;
pub mod bundle;
pub mod compile;
mod condition;
pub mod contract;
pub mod decide;
mod engine;
pub mod events;
pub mod explain;
pub mod fault;
mod judge;
mod judgement;
pub mod labels;
pub mod limits;
pub mod needs;
pub mod normalize;
pub mod policy;
pub mod posture;
pub mod reach;
mod rego;
mod rehearse;
pub mod score;
mod set;
pub mod text;

pub use engine::Engine;
pub use judgement::{Decided, Judgement};
pub use rehearse::Rehearsal;
