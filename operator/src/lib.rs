//! Callward's Kubernetes operator.
//!
//! Every replica keeps a [`world`] from watches, and answers the webhooks ([`admission`]) and the
//! sidecars ([`feed`]) from it. Only the leader writes status and restarts workloads ([`control`]).
//! The audit [`store`] is the same program, run as a workload of its own.

mod admission;
mod approvals;
mod certificates;
mod control;
mod courier;
mod feed;
mod identity;
mod metrics;
mod server;
mod settings;
pub mod store;
mod world;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::certificates::Serving;
use self::identity::Reviewer;
use self::metrics::Metrics;
use self::server::Life;
pub use self::settings::Settings;
use self::world::World;

/// Time for the Service to stop sending connections to a replica that is shutting down.
const LAME_DUCK: Duration = Duration::from_secs(5);

type Tasks = JoinSet<anyhow::Result<()>>;

struct Operator {
    settings: Arc<Settings>,
    client: kube::Client,
    world: RwLock<World>,
    /// Tells the controller that the world has changed.
    changed: AtomicBool,
    ledger: approvals::Ledger,
    outbox: approvals::Outbox,
    serving: Arc<Serving>,
    reviewer: Reviewer,
    metrics: Metrics,
    /// Ready once the caches are full and the API server trusts this replica.
    life: Life,
}

impl Operator {
    fn update<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.world.write());
        self.changed.store(true, Ordering::Relaxed);
        result
    }
}

/// Runs until `stop` resolves.
pub async fn run(settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let settings = Arc::new(settings);
    let operator = Arc::new(Operator {
        client: kube::Client::try_default().await?,
        world: RwLock::new(World::new(settings.clone())),
        settings,
        changed: AtomicBool::new(false),
        ledger: Default::default(),
        outbox: Default::default(),
        serving: Arc::default(),
        reviewer: Reviewer::default(),
        metrics: Metrics::new()?,
        life: Life::default(),
    });
    let mut tasks = Tasks::new();
    let scraped = operator.clone();
    tasks.spawn(server::serve_admin(operator.life.clone(), move |_| scraped.metrics.render()));
    let start = async {
        world::watch(&operator, &mut tasks).await;
        certificates::maintain(&operator, &mut tasks).await;
        tasks.spawn(server::serve_operator(operator.clone()));
        tasks.spawn(control::run(operator.clone()));
        tasks.spawn(approvals::ship(operator.clone()));
        tasks
    };
    live(start, stop, &operator.life.stopping, LAME_DUCK).await
}

/// A replica with a dead part would answer from stale caches, so any end is the end of all.
async fn live(
    start: impl Future<Output = Tasks>,
    stop: impl Future<Output = ()>,
    stopping: &CancellationToken,
    lame_duck: Duration,
) -> anyhow::Result<()> {
    let leave = async {
        stop.await;
        stopping.cancel();
        tokio::time::sleep(lame_duck).await;
    };
    tokio::select! {
        ended = async { start.await.join_next().await } => {
            ended.transpose()?.transpose()?;
            anyhow::bail!("a part of the program stopped")
        }
        () = leave => Ok(()),
    }
}
