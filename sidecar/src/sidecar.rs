//! The parts of a running sidecar, and its life from start to shutdown.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::Engine;
use callward_engine::limits::Limits;
use callward_engine::normalize::Destination;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::approvals::{Approvals, Desk, Folder};
use crate::audit::AuditLog;
use crate::contract::Contracts;
use crate::mcp::{Awaited, Sessions};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::tls::{Authority, Roots};
use crate::upstream::Upstreams;
use crate::{admin, net};

/// How long calls in flight get to finish, well within Kubernetes' default grace of 30 seconds.
const DRAIN: Duration = Duration::from_secs(10);

pub struct Config {
    pub limits: Limits,
    pub audit: AuditLog,
    pub desk: Desk,
    pub contracts: Contracts,
    pub authority: Authority,
    pub roots: Roots,
    pub memory: Memory,
    /// Whether the pod's firewall redirects connections here.
    pub transparent: bool,
    pub proxy: Vec<TcpListener>,
    pub admin: TcpListener,
}

impl Config {
    /// For a sidecar outside any cluster, with its authority, approvals and secrets in `state_dir`.
    pub fn local(
        state_dir: &Path,
        limits: Limits,
        audit: AuditLog,
        [proxy, admin]: [TcpListener; 2],
    ) -> anyhow::Result<Self> {
        Ok(Self {
            limits,
            audit,
            desk: Desk::Folder(Folder::create(state_dir)?),
            contracts: Contracts::open(state_dir, &limits)?,
            authority: Authority::load_or_create(state_dir)?,
            roots: Roots::default(),
            memory: Memory::unmetered(&limits),
            transparent: false,
            proxy: vec![proxy],
            admin,
        })
    }
}

pub struct Sidecar {
    engine: watch::Sender<Arc<Engine>>,
    pub(crate) limits: Limits,
    pub(crate) audit: AuditLog,
    pub(crate) approvals: Approvals,
    pub(crate) authority: Authority,
    pub(crate) memory: Memory,
    pub(crate) metrics: Metrics,
    pub(crate) upstreams: Upstreams,
    pub(crate) sessions: Sessions,
    pub(crate) awaited: Awaited,
    pub(crate) contracts: Contracts,
    pub(crate) transparent: bool,
    pub(crate) listening: Vec<SocketAddr>,
    /// One permit for each connection and each HTTP/2 stream.
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Sidecar {
    /// Starts serving on the current runtime.
    pub fn start(config: Config, engine: Engine) -> anyhow::Result<Arc<Self>> {
        let metrics = Metrics::new()?;
        announce(&metrics, &engine);
        let sidecar = Arc::new(Self {
            engine: watch::Sender::new(Arc::new(engine)),
            limits: config.limits,
            audit: config.audit,
            approvals: Approvals::new(config.desk, &config.limits),
            authority: config.authority,
            upstreams: Upstreams::new(config.roots, config.memory.clone()),
            memory: config.memory,
            metrics,
            sessions: Sessions::default(),
            awaited: Awaited::default(),
            contracts: config.contracts,
            transparent: config.transparent,
            listening: config
                .proxy
                .iter()
                .map(TcpListener::local_addr)
                .collect::<io::Result<_>>()?,
            connections: Arc::new(Semaphore::new(config.limits.connections)),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        for listener in config.proxy {
            sidecar.tasks.spawn(net::accept(sidecar.clone(), listener));
        }
        tokio::spawn(admin::serve(sidecar.clone(), config.admin));
        let this = sidecar.clone();
        tokio::spawn(async move {
            tokio::join!(
                this.audit.keep_flushing(),
                this.upstreams.keep_sweeping(),
                this.contracts.keep_saving(),
                this.approvals.keep_board()
            )
        });
        tokio::spawn(sidecar.clone().keep_folder_tidy());
        tokio::spawn(sidecar.clone().keep_keys());
        Ok(sidecar)
    }

    /// Takes no new calls, lets those in flight finish, and writes the last records.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!("closing {} connections that are still open", self.tasks.len());
        }
        self.contracts.save();
        self.audit.flush();
    }

    pub fn engine(&self) -> Arc<Engine> {
        self.engine.borrow().clone()
    }

    pub fn enforce(&self, engine: Engine) {
        announce(&self.metrics, &engine);
        self.engine.send_replace(Arc::new(engine));
    }

    pub(crate) fn keep_policy(&self, error: &anyhow::Error) {
        tracing::error!("keeping policy version {}: {error:#}", self.engine().version());
        self.metrics.policy_rejected();
    }

    /// Resolves once an engine other than `judged_by` is in force for which `allows` is false.
    pub(crate) async fn revoked<F: Future<Output = bool>>(
        &self,
        judged_by: Arc<Engine>,
        allows: impl Fn(Arc<Engine>) -> F,
    ) {
        let mut engines = self.engine.subscribe();
        if !Arc::ptr_eq(&engines.borrow(), &judged_by) {
            engines.mark_changed();
        }
        drop(judged_by);
        while engines.changed().await.is_ok() && allows(self.engine()).await {}
    }

    pub(crate) fn is_at(&self, destination: &Destination) -> bool {
        destination.host.is_loopback()
            && self.listening.iter().any(|own| own.port() == destination.port)
    }

    pub(crate) fn read_timeout(&self) -> Duration {
        Duration::from_secs(self.limits.read_seconds as u64)
    }
}

fn announce(metrics: &Metrics, engine: &Engine) {
    tracing::info!("enforcing policy version {} in {}", engine.version(), engine.environment());
    engine.warnings().for_each(|warning| tracing::warn!("{warning}"));
    metrics.policy_loaded(engine);
}
