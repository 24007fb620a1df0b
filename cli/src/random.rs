//! Secrets that nobody can guess.

use anyhow::Context;
use ring::rand::{SecureRandom, SystemRandom};

pub fn hex(byte_count: usize) -> anyhow::Result<String> {
    let mut bytes = vec![0; byte_count];
    SystemRandom::new().fill(&mut bytes).ok().context("there is no randomness")?;
    Ok(faster_hex::hex_string(&bytes))
}
