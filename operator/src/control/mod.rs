//! The leader's work: a census of the pods, the restarts that it calls for, and each policy's status.

mod census;
mod overrides;
mod publish;
mod rollout;
mod status;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube_lease_manager::LeaseManagerBuilder;

use self::census::Census;
use self::overrides::Overrides;
use self::rollout::Rollouts;
use crate::feed::Peers;
use crate::{Operator, approvals};

/// Changes within this time share one pass.
const PAUSE: Duration = Duration::from_millis(200);
/// A pass runs at least this often, to retry failed writes and look at waiting workloads again.
const RESYNC: Duration = Duration::from_secs(5);
const LEASE_SECONDS: u64 = 15;
const RENEW_WITH_SECONDS_LEFT: u64 = 10;

pub async fn run(operator: Arc<Operator>) -> anyhow::Result<()> {
    let settings = &operator.settings;
    let lease = LeaseManagerBuilder::new(operator.client.clone(), &settings.name)
        .with_namespace(&settings.namespace)
        .with_identity(&settings.pod)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_WITH_SECONDS_LEFT);
    let (mut is_leader, election) = lease.build().await?.watch().await;
    let serve_terms = async {
        while is_leader.wait_for(|is_leader| *is_leader).await.is_ok() {
            tracing::info!("leading");
            operator.metrics.leader.set(1);
            tokio::select! {
                () = lead(&operator) => {}
                () = approvals::tend(&operator) => {}
                _ = is_leader.wait_for(|is_leader| !is_leader) => {}
            }
            operator.metrics.stop_leading();
        }
    };
    operator.life.stopping.run_until_cancelled(serve_terms).await;
    // Dropping the receiver gives the lease up, so that the other replica need not wait it out.
    drop(is_leader);
    election.await??;
    Ok(())
}

async fn lead(operator: &Operator) {
    let (mut peers, mut rollouts, mut overrides) =
        (Peers::default(), Rollouts::default(), Overrides::default());
    peers.refresh(operator).await;
    loop {
        let census = Census::take(&operator.world.read(), |tag| peers.acknowledged(tag));
        rollouts.advance(operator, &census).await;
        let policies: Vec<_> = {
            let world = operator.world.read();
            world
                .policies()
                .map(|policy| (policy.clone(), status::Place::of(&world, policy)))
                .collect()
        };
        let statuses = policies.into_iter().filter_map(|(policy, place)| {
            // A policy that is newer than the census waits for the next pass.
            let tally = census.tally(&policy)?;
            let overridden = overrides.of(&policy, tally, &place, &operator.settings);
            let status =
                status::describe(&policy, &place, tally, &rollouts, overridden, Timestamp::now());
            Some((policy, status))
        });
        let statuses = statuses.collect();
        overrides.forget_unused();
        publish::metrics(&operator.metrics, &census, &rollouts);
        publish::statuses(operator, statuses).await;

        let idle_since = Instant::now();
        loop {
            tokio::time::sleep(PAUSE).await;
            let has_news = peers.refresh(operator).await;
            if operator.changed.swap(false, Ordering::Relaxed)
                || has_news
                || idle_since.elapsed() > RESYNC
            {
                break;
            }
        }
    }
}
