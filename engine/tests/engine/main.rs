//! The engine through its public interface: policies and a request in, a decision and a record out.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod approvals;
mod clauses;
mod conditions;
mod contracts;
mod errors;
mod escalations;
mod guardrails;
mod matching;
mod mcp;
mod policies;
mod postures;
mod properties;
mod records;
mod rest;
mod shaping;
mod support;
