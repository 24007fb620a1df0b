//! TLS on both sides: the authority that the agent trusts, and the roots that the sidecar trusts.

mod authority;
mod roots;

use std::path::Path;

pub use self::authority::Authority;
pub use self::roots::Roots;
pub(crate) use self::roots::certificates;
use crate::state;

/// Writes `ca.pem`, and `ca-bundle.pem` with the sidecar's own roots as well, for the agent to trust.
pub fn publish(authority: &Authority, roots: &Roots, dir: &Path) -> anyhow::Result<()> {
    state::save(&dir.join("ca.pem"), authority.pem().as_bytes(), state::PUBLIC)?;
    let bundle = [&roots.pem()?, authority.pem().as_bytes()].concat();
    state::save(&dir.join("ca-bundle.pem"), &bundle, state::PUBLIC)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
