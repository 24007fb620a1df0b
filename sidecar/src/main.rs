use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use callward_engine::bundle::{ADMIN_PORT, PROXY_PORT};
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::Destination;
use callward_sidecar::audit::AuditLog;
use callward_sidecar::memory::Memory;
use callward_sidecar::source::{Feed, PolicyFile};
use callward_sidecar::tls::{self, Authority, Roots};
use callward_sidecar::{Config, Sidecar, pod};
use cap::Cap;
use clap::{Args, Parser, Subcommand};
use mimalloc::MiMalloc;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static HEAP: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

/// Decides an agent's tool calls: allow, audit, escalate or deny.
///
/// Without a cluster it is a forward proxy. Point the agent's HTTP_PROXY and HTTPS_PROXY at it, and
/// have the agent trust STATE_DIR/ca-bundle.pem.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    in_pod: Option<InPod>,
    #[command(flatten)]
    local: Option<Local>,
}

#[derive(Args)]
struct Local {
    /// The policies. All of them apply, and the file is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// development, staging, pre_prod or production. Any other name counts as production
    #[arg(long, value_name = "ENV", default_value = "production")]
    environment: String,
    /// Where to take the agent's requests
    #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, PROXY_PORT).into())]
    listen: SocketAddr,
    /// Where to serve /metrics, /ready and /live
    #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, ADMIN_PORT).into())]
    admin: SocketAddr,
    /// Append audit records here instead of to standard output
    #[arg(long, value_name = "FILE")]
    audit_file: Option<PathBuf>,
    /// Where to keep the certificate authority [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// More authorities to trust for servers, in PEM
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// Limits to change, such as bodyBytes=1048576,connections=64
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    limits: Limits,
}

/// The operator writes these command lines into pods.
#[derive(Subcommand)]
enum InPod {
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
    Pod(Pod),
}

#[derive(Args)]
struct Pod {
    #[arg(long)]
    operator: String,
    #[arg(long, env = "CALLWARD_OPERATOR_CA", allow_hyphen_values = true)]
    operator_ca: String,
    #[arg(long)]
    token_file: PathBuf,
    #[arg(long)]
    state_dir: PathBuf,
    #[arg(long)]
    public_dir: PathBuf,
    #[arg(long)]
    transparent: bool,
    #[arg(long, default_value = "")]
    limits: Limits,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("callward-sidecar: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    // One thread: a pod's calls need far less than a core, and nothing is handed between threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()?;
    let result = runtime.block_on(async {
        let stop = stop_signal()?;
        match (cli.in_pod, cli.local) {
            (Some(InPod::Setup { uid, loopback_port, state_dir }), _) => {
                pod::set_up(uid, loopback_port, &state_dir)
            }
            (Some(InPod::Pod(options)), _) => run_in_pod(options, stop).await,
            (None, local) => run_locally(local.context("--policy is required")?, stop).await,
        }
    });
    runtime.shutdown_background();
    result
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn bind(address: impl Into<SocketAddr>) -> anyhow::Result<TcpListener> {
    let address = address.into();
    let socket = if address.is_ipv4() {
        tokio::net::TcpSocket::new_v4()
    } else {
        tokio::net::TcpSocket::new_v6()
    };
    let listen = |socket: tokio::net::TcpSocket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    socket.and_then(listen).with_context(|| format!("cannot listen on {address}"))
}

async fn run_locally(options: Local, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let environment = Environment::from_name(&options.environment).unwrap_or_else(|| {
        tracing::warn!(
            "the environment {:?} is not a known one, so it counts as production",
            options.environment
        );
        Environment::Production
    });
    let limits = options.limits;
    let mut file = PolicyFile::new(options.policy, environment, limits);
    let engine = file.load()?;
    let mut temporary = None;
    let state_dir = match options.state_dir {
        Some(dir) => dir,
        None => temporary.insert(tempfile::tempdir()?).path().to_owned(),
    };
    std::fs::create_dir_all(&state_dir)
        .with_context(|| format!("cannot create {}", state_dir.display()))?;
    let config = Config {
        limits,
        audit: options
            .audit_file
            .map_or_else(|| AuditLog::stdout(&state_dir), |path| AuditLog::file(&path))?,
        authority: Authority::load_or_create(&state_dir)?,
        roots: Roots::system(options.upstream_ca.as_deref())?,
        memory: Memory::new(&limits, || HEAP.allocated()),
        transparent: false,
        proxy: vec![bind(options.listen).await?],
        admin: bind(options.admin).await?,
    };
    tls::publish(&config.authority, &config.roots, &state_dir)?;
    for proxy in &config.proxy {
        tracing::info!("proxy on {}, admin on {}", proxy.local_addr()?, config.admin.local_addr()?);
    }
    tracing::info!("for HTTPS, the agent must trust {}", state_dir.join("ca-bundle.pem").display());
    let sidecar = Sidecar::start(config, engine)?;
    tokio::spawn(file.follow(sidecar.clone()));
    stop.await;
    sidecar.stop().await;
    Ok(())
}

async fn run_in_pod(options: Pod, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Pod { operator, operator_ca, token_file, state_dir, public_dir, transparent, limits } =
        options;
    let operator =
        Destination::parse(&operator, 443).context("--operator is not a host and port")?;
    let mut feed = Feed::new(operator, operator_ca, token_file, state_dir.clone(), limits);
    let mut stop = std::pin::pin!(stop);
    // Nothing listens until there is a policy, so the startup probe holds the agent back.
    let engine = tokio::select! {
        engine = feed.first() => engine,
        () = &mut stop => return Ok(()),
    };
    // A pod may have no IPv6 at all.
    let ipv6 = bind((Ipv6Addr::LOCALHOST, PROXY_PORT)).await.ok();
    let any = if ipv6.is_some() {
        std::net::IpAddr::from(Ipv6Addr::UNSPECIFIED)
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let config = Config {
        limits,
        audit: AuditLog::stdout(&state_dir)?,
        authority: Authority::load_or_create(&state_dir)?,
        roots: Roots::system(None)?,
        memory: Memory::new(&limits, || HEAP.allocated()),
        transparent,
        proxy: ipv6.into_iter().chain([bind((Ipv4Addr::LOCALHOST, PROXY_PORT)).await?]).collect(),
        admin: bind((any, ADMIN_PORT)).await?,
    };
    tls::publish(&config.authority, &config.roots, &public_dir)?;
    pod::share_trust_tools(&public_dir)?;
    let sidecar = Sidecar::start(config, engine)?;
    tokio::spawn(feed.follow(sidecar.clone()));
    stop.await;
    sidecar.stop().await;
    Ok(())
}
