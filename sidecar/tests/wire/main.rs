//! The real program on loopback. Each test plays both the agent and the server, over raw sockets.

#![expect(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "test helpers")]

mod admin;
mod approvals;
mod audit;
mod forwarding;
mod held_calls;
mod http2;
mod lifecycle;
mod limits;
mod mcp;
mod passthrough;
mod policy;
mod refusals;
mod shadow;
mod smuggling;
mod support;
mod tool_lists;
