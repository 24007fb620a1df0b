//! `callward run`: a local command behind the real sidecar.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Context;
use callward_engine::bundle::{PROXY_VARIABLES, TRUST_VARIABLES};
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_sidecar::audit::AuditLog;
use callward_sidecar::source::PolicyFile;
use callward_sidecar::tls::{self, Roots};
use callward_sidecar::{Config, Sidecar};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::LevelFilter;

use super::environment;
use crate::audit::AUDIT_FILE;
use crate::terminal::{DIM, text};

const MORE_HELP: &str = "\
Examples:
  callward run --policy policy.yaml -- python agent.py
  callward run --policy policies/ -e staging --audit-file audit.jsonl -- npm start

It binds only a command that honours the proxy variables. Exits as the command does, or with 2 if
the command cannot be started.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// A file or folder. All of its policies apply, and it is reloaded when it changes
    #[arg(short, long, value_name = "FILE")]
    policy: PathBuf,
    /// development, staging, pre_prod or production
    #[arg(short, long, value_name = "ENV", default_value = "production", value_parser = environment)]
    environment: Environment,
    /// Where to keep the certificate authority and the approvals
    #[arg(long, value_name = "DIR", default_value = ".callward")]
    state_dir: PathBuf,
    /// Where to append audit records [default: STATE_DIR/audit.jsonl]
    #[arg(long, value_name = "FILE")]
    audit_file: Option<PathBuf>,
    /// Where credentials are, as files named SECRET/KEY [default: STATE_DIR/secrets]
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// Where to take the command's requests. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// More authorities to trust for servers, in PEM
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// The agent and its arguments, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.without_time().with_max_level(LevelFilter::WARN).init();
    let (limits, state_dir) = (Limits::default(), &options.state_dir);
    let mut file = PolicyFile::new(options.policy, options.environment, limits);
    let engine = file.load()?;
    create_state_dir(state_dir)
        .with_context(|| format!("cannot create {}", state_dir.display()))?;
    let audit_file = options.audit_file.unwrap_or_else(|| state_dir.join(AUDIT_FILE));
    let listener = (TcpListener::bind(options.listen).await)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let proxy = format!("http://{}", listener.local_addr()?);
    let listeners = [listener, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?];
    let mut config = Config::local(state_dir, limits, AuditLog::file(&audit_file)?, listeners)?;
    config.roots = Roots::system(options.upstream_ca.as_deref())?;
    config.contracts.read_secrets_from(options.secrets_dir);
    tls::publish(&config.authority, &config.roots, state_dir)?;
    let bundle = std::path::absolute(state_dir.join("ca-bundle.pem"))?;
    let sidecar = Sidecar::start(config, engine)?;
    tokio::spawn(file.follow(sidecar.clone()));
    let (records, state) = (audit_file.to_string_lossy(), state_dir.to_string_lossy());
    let (records, state) = (text(&records), text(&state));
    anstream::eprintln!(
        "{DIM}callward: records go to {records}. To decide escalated calls: \
        callward console --state-dir {state} --audit-file {records}{DIM:#}"
    );

    // A terminal sends its Ctrl-C to the command too, which may still have calls to make.
    let (_interrupt, terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (program, arguments) = options.command.split_first().context("no command was given")?;
    let child = (Command::new(program).args(arguments))
        .envs(PROXY_VARIABLES.map(|name| (name, &proxy)))
        .envs(TRUST_VARIABLES.map(|name| (name, &bundle)))
        .envs([("NO_PROXY", ""), ("no_proxy", ""), ("NODE_USE_ENV_PROXY", "1")])
        .env("CALLWARD_URL", &proxy)
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let status = wait(child, terminate).await?;
    sidecar.stop().await;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

/// It holds the authority's key and calls' arguments, so a new one is kept out of git.
fn create_state_dir(path: &Path) -> std::io::Result<()> {
    if !path.exists() {
        std::fs::create_dir_all(path)?;
        std::fs::write(path.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

async fn wait(mut child: Child, mut terminate: Signal) -> anyhow::Result<ExitStatus> {
    let id = child.id().to_string();
    let mut ended = tokio::task::spawn_blocking(move || child.wait());
    loop {
        tokio::select! {
            biased;
            status = &mut ended => return Ok(status??),
            // The standard library can send only SIGKILL.
            _ = terminate.recv() => Command::new("/bin/sh").args(["-c", "kill \"$0\"", &id]).status()?,
        };
    }
}
