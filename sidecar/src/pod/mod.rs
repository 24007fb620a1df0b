//! What the sidecar's program does to prepare a pod, before any of the agent's code runs.

mod firewall;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use self::firewall::Firewall;
use crate::state;

/// Redirects the pod's traffic. Running it again gives the same result.
pub fn set_up(uid: u32, loopback_ports: Vec<u16>, state_dir: &Path) -> anyhow::Result<()> {
    // A pod's containers share these two files, and a root agent can write to them. The sidecar
    // mounts these copies instead, so the agent has no say in where a name leads.
    for name in ["hosts", "resolv.conf"] {
        let copy = state_dir.join(name);
        if !copy.exists() {
            let original = std::fs::read(Path::new("/etc").join(name))
                .with_context(|| format!("cannot read /etc/{name}"))?;
            state::save(&copy, &original, state::PUBLIC)?;
        }
    }
    let resolvers = firewall::resolvers(&std::fs::read_to_string(state_dir.join("resolv.conf"))?);
    let ruleset = Firewall { uid, loopback_ports, resolvers }.to_string();
    let mut nft = Command::new("nft")
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .context("cannot run nft")?;
    nft.stdin.take().context("nft takes no input")?.write_all(ruleset.as_bytes())?;
    ensure!(
        nft.wait()?.success(),
        "nft refused the rules; the node's kernel needs nftables with NAT for inet tables"
    );
    Ok(())
}

/// Shares a static shell and a script with the agent's containers, which may have no tools of their
/// own. The script adds the pod's authority to the roots that the container already trusts.
pub fn share_trust_tools(public_dir: &Path) -> anyhow::Result<()> {
    let shell = std::fs::read("/bin/busybox").context("cannot read /bin/busybox")?;
    state::save(&public_dir.join("busybox"), &shell, state::EXECUTABLE)?;
    state::save(&public_dir.join("trust.sh"), include_bytes!("trust.sh"), state::PUBLIC)
}
