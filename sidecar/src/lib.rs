//! The proxy that decides an agent's tool calls.
//!
//! [`net`] takes a connection and finds the HTTP in it, and [`call`] follows one request from there
//! to its reply.

mod admin;
pub mod approvals;
pub mod audit;
mod call;
pub mod contract;
mod mcp;
pub mod memory;
mod metrics;
mod net;
pub mod pod;
mod record;
pub mod ship;
mod sidecar;
pub mod source;
mod state;
pub mod tls;
mod upstream;

pub use sidecar::{Config, Sidecar};

/// The parsers of untrusted bytes, for the fuzz targets.
#[doc(hidden)]
pub mod parsers {
    pub use crate::mcp::listing;
    pub use crate::net::{Greeting, Sniffer};
}
