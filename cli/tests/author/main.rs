//! The authoring commands, as whole processes. Their records come from the real sidecar.

#![cfg(test)]

mod check;
mod diff;
mod files;
mod judge;
mod learn;
mod openapi;
mod run;
mod support;
mod tables;
