//! Puts a sidecar together, from a policy file or in a pod.

mod options;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use callward_engine::bundle::{ADMIN_PORT, PROXY_PORT, SECRETS_DIR};
use callward_engine::labels::Environment;
use callward_engine::normalize::Destination;
use callward_sidecar::approvals::Desk;
use callward_sidecar::audit::AuditLog;
use callward_sidecar::contract::Contracts;
use callward_sidecar::memory::Memory;
use callward_sidecar::ship::{Shipper, Spool};
use callward_sidecar::source::{Feed, Operator, PolicyFile};
use callward_sidecar::tls::{self, Authority, Roots};
use callward_sidecar::{Config, Sidecar, pod};
use cap::Cap;
use clap::Parser;
use mimalloc::MiMalloc;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use self::options::{Cli, InPod, Local, Pod};

#[global_allocator]
static HEAP: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

fn main() -> ExitCode {
    // The allocator would keep large freed blocks for seconds, which the memory limit has no room for.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 2048);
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
    // Some runtimes start a container with room for 1,024 files, which is below the connection limit.
    rlimit::increase_nofile_limit(u64::MAX)?;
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
            (Some(InPod::Pod(options)), _) => run_in_pod(*options, stop).await,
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

/// With a longer queue than the default, since an agent may open hundreds of connections at once.
fn bind(address: impl Into<SocketAddr>) -> anyhow::Result<TcpListener> {
    let address = address.into();
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let listen = |socket: TcpSocket| {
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
    let audit = options
        .audit_file
        .map_or_else(|| AuditLog::stdout(&state_dir), |path| AuditLog::file(&path))?;
    let mut config = Config {
        roots: Roots::system(options.upstream_ca.as_deref())?,
        memory: Memory::new(&limits, || HEAP.allocated()),
        ..Config::local(&state_dir, limits, audit, [bind(options.listen)?, bind(options.admin)?])?
    };
    config.contracts.read_secrets_from(options.secrets_dir);
    tls::publish(&config.authority, &config.roots, &state_dir)?;
    for proxy in &config.proxy {
        tracing::info!("proxy on {}, admin on {}", proxy.local_addr()?, config.admin.local_addr()?);
    }
    tracing::info!("for HTTPS, the agent must trust {}", state_dir.join("ca-bundle.pem").display());
    tracing::info!(
        "to decide escalated calls: callward console --state-dir {}",
        state_dir.display()
    );
    let sidecar = Sidecar::start(config, engine)?;
    tokio::spawn(file.follow(sidecar.clone()));
    stop.await;
    sidecar.stop().await;
    Ok(())
}

async fn run_in_pod(options: Pod, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Pod {
        operator,
        operator_ca,
        token_file,
        state_dir,
        public_dir,
        cluster_ca,
        transparent,
        limits,
    } = options;
    let operator =
        Destination::parse(&operator, 443).context("--operator is not a host and port")?;
    let operator = Arc::new(Operator::new(operator, &operator_ca, token_file));
    let mut feed = Feed::new(operator.clone(), &state_dir, limits);
    let mut stop = std::pin::pin!(stop);
    // Nothing listens until there is a policy, so the startup probe holds the agent back.
    let engine = tokio::select! {
        engine = feed.first() => engine,
        () = &mut stop => return Ok(()),
    };
    // A pod may have no IPv6 at all.
    let ipv6 = bind((Ipv6Addr::LOCALHOST, PROXY_PORT)).ok();
    let any = if ipv6.is_some() {
        IpAddr::from(Ipv6Addr::UNSPECIFIED)
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let spool = Spool::open(&state_dir, feed.store())?;
    let shipper = Shipper::start(operator.clone(), spool.clone());
    let mut config = Config {
        limits,
        audit: AuditLog::stdout(&state_dir)?.with_spool(spool),
        contracts: Contracts::open(&state_dir, &limits)?,
        desk: Desk::Operator(operator),
        authority: Authority::load_or_create(&state_dir)?,
        roots: Roots::system(None)?.with_cluster(cluster_ca.as_deref())?,
        memory: Memory::new(&limits, || HEAP.allocated()),
        transparent,
        proxy: ipv6.into_iter().chain([bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?]).collect(),
        admin: bind((any, ADMIN_PORT))?,
    };
    config.contracts.read_secrets_from(Some(SECRETS_DIR.into()));
    tls::publish(&config.authority, &config.roots, &public_dir)?;
    pod::share_trust_tools(&public_dir)?;
    let sidecar = Sidecar::start(config, engine)?;
    tokio::spawn(feed.follow(sidecar.clone()));
    stop.await;
    sidecar.stop().await;
    shipper.finish().await;
    Ok(())
}
