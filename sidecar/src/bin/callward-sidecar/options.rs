//! The command line.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use callward_engine::bundle::{ADMIN_PORT, PROXY_PORT};
use callward_engine::limits::Limits;
use clap::{Args, Parser, Subcommand};

/// Decides an agent's tool calls: allow, audit, escalate or deny.
///
/// Without a cluster it is a forward proxy. Point the agent's HTTP_PROXY and HTTPS_PROXY at it, and
/// have the agent trust STATE_DIR/ca-bundle.pem.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Cli {
    #[command(subcommand)]
    pub in_pod: Option<InPod>,
    #[command(flatten)]
    pub local: Option<Local>,
}

#[derive(Args)]
pub struct Local {
    /// A file of policies, a folder of them, or - for standard input. All apply, and changes are reloaded
    #[arg(long, value_name = "FILE")]
    pub policy: PathBuf,
    /// development, staging, pre_prod or production. Any other name counts as production
    #[arg(long, value_name = "ENV", default_value = "production")]
    pub environment: String,
    /// Where to take the agent's requests
    #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, PROXY_PORT).into())]
    pub listen: SocketAddr,
    /// Where to serve /metrics, /ready and /live
    #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, ADMIN_PORT).into())]
    pub admin: SocketAddr,
    /// Append audit records here instead of to standard output
    #[arg(long, value_name = "FILE")]
    pub audit_file: Option<PathBuf>,
    /// Where to keep the certificate authority, approvals and budgets [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where credentials are, as files named SECRET/KEY [default: STATE_DIR/secrets]
    #[arg(long, value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// More authorities to trust for servers, in PEM
    #[arg(long, value_name = "FILE")]
    pub upstream_ca: Option<PathBuf>,
    /// Limits to change, such as bodyBytes=1048576,connections=64
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    pub limits: Limits,
}

/// The operator writes these command lines into pods.
#[derive(Subcommand)]
pub enum InPod {
    #[command(hide = true)]
    Setup {
        #[arg(long)]
        uid: u32,
        #[arg(long)]
        loopback_port: Vec<u16>,
        #[arg(long)]
        state_dir: PathBuf,
    },
    #[command(hide = true)]
    Pod(Box<Pod>),
}

#[derive(Args)]
pub struct Pod {
    #[arg(long)]
    pub operator: String,
    #[arg(long, env = "CALLWARD_OPERATOR_CA", allow_hyphen_values = true)]
    pub operator_ca: String,
    #[arg(long)]
    pub token_file: PathBuf,
    #[arg(long)]
    pub state_dir: PathBuf,
    #[arg(long)]
    pub public_dir: PathBuf,
    #[arg(long)]
    pub cluster_ca: Option<PathBuf>,
    #[arg(long)]
    pub transparent: bool,
    #[arg(long, default_value = "")]
    pub limits: Limits,
}
