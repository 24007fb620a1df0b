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
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // The default prefers P-384, which is much the slowest.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    rustls::crypto::CryptoProvider { kx_groups, ..default_provider() }.into()
}
