//! The audit store. It takes lines from sidecars and the operator ([`intake`]), keeps each once in
//! SQLite or Postgres ([`database`]), and answers those who show a pass ([`readers`]).

pub mod database;
mod intake;
mod metrics;
mod readers;
mod spans;
mod writers;

use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::trail::{READ_PATH, SHIP_PATH};
use http::{Method, Request};
use hyper::body::Incoming;
use jiff::{SignedDuration, Timestamp};
use kube::Api;

use self::database::Database;
use self::metrics::Metrics;
use crate::certificates::{CHECK_EVERY, Serving, issued_secret};
use crate::server::{self, Life, Reply, not_found};
use crate::{Tasks, live};

const RETRY: Duration = Duration::from_millis(500);
/// Lets a commit finish. Writers send again whatever was not acknowledged.
const LAME_DUCK: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// Keeps the audit trail. Install it with the Helm chart.
#[derive(clap::Parser)]
#[command(version, bin_name = "callward-operator store")]
pub struct Settings {
    /// The name of the operator's service account and Secret
    #[arg(long)]
    name: String,
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// sqlite:///FILE?mode=rwc, or postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "CALLWARD_DATABASE", value_name = "URL", hide_env_values = true)]
    database: String,
    /// How long a record is kept
    #[arg(long, default_value = "720h")]
    keep: SignedDuration,
    /// Where to post decisions as OTLP spans, such as http://collector:4318/v1/traces
    #[arg(long, value_name = "URL")]
    traces_url: Option<http::Uri>,
    /// Serve the certificate that cert-manager keeps in the Secret NAME-issued
    #[arg(long)]
    cert_manager: bool,
}

struct Store {
    settings: Settings,
    client: kube::Client,
    database: Database,
    writers: writers::Writers,
    intake: intake::Intake,
    spans: spans::Queue,
    metrics: Metrics,
}

/// Runs until `stop` resolves.
pub async fn run(settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    anyhow::ensure!(settings.keep.is_positive(), "--keep must be more than zero");
    let store = Arc::new(Store {
        client: kube::Client::try_default().await?,
        database: Database::new(&settings.database)?,
        settings,
        writers: Default::default(),
        intake: Default::default(),
        spans: Default::default(),
        metrics: Metrics::new()?,
    });
    let (life, serving, mut tasks) = (Life::default(), Arc::<Serving>::default(), Tasks::new());
    let scraped = store.clone();
    tasks.spawn(server::serve_admin(life.clone(), move |scraper| scraped.metrics.render(scraper)));
    let start = async {
        while let Err(error) = store.database.migrate().await {
            store.failed("cannot prepare the database", &error.into());
            tokio::time::sleep(4 * RETRY).await;
        }
        while !store.load_certificate(&serving).await {
            tokio::time::sleep(RETRY).await;
        }
        let routed = store.clone();
        let answer = move |_: Arc<()>, request| Box::pin(route(routed.clone(), request));
        tasks.spawn(server::serve_tls(life.clone(), serving.clone(), answer));
        tasks.spawn(intake::keep_committing(store.clone()));
        tasks.spawn(spans::keep_exporting(store.clone()));
        tasks.spawn(keep_sweeping(store.clone()));
        let store = store.clone();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                store.load_certificate(&serving).await;
            }
        });
        tasks
    };
    live(start, stop, &life.stopping, LAME_DUCK).await
}

async fn route(store: Arc<Store>, request: Request<Incoming>) -> Reply {
    match (request.method(), request.uri().path()) {
        (&Method::POST, SHIP_PATH) => intake::answer(&store, request).await,
        (&Method::GET, READ_PATH) => readers::answer(&store, request.into_parts().0).await,
        _ => not_found(),
    }
}

async fn keep_sweeping(store: Arc<Store>) -> anyhow::Result<()> {
    let keep = store.settings.keep;
    loop {
        if let Err(error) =
            store.database.forget_before(Timestamp::now().saturating_sub(keep)?).await
        {
            store.failed("cannot delete old records", &error.into());
        }
        if let Err(error) = readers::delete_old_passes(&store.client).await {
            tracing::warn!("cannot delete old passes: {error:#}");
        }
        store.writers.forget_old();
        store.metrics.forget_idle();
        tokio::time::sleep(SWEEP_EVERY.min(keep.unsigned_abs())).await;
    }
}

impl Store {
    async fn load_certificate(&self, serving: &Serving) -> bool {
        let Settings { name, namespace, cert_manager, .. } = &self.settings;
        let name = if *cert_manager { issued_secret(name) } else { name.clone() };
        let loaded = serving.copy(&Api::namespaced(self.client.clone(), namespace), &name).await;
        loaded.inspect_err(|error| tracing::warn!("cannot load the certificate: {error:#}")).is_ok()
    }

    fn failed(&self, what: &str, error: &anyhow::Error) {
        self.metrics.failures.inc();
        tracing::error!("{what}: {error}");
    }
}
