//! `callward console`: a page on loopback that acts with the user's own identity.

mod access;
mod decisions;
mod queue;
mod routes;

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use self::access::Access;
use self::queue::Queue;
use crate::approvals::{Backend, Source};
use crate::audit::{AUDIT_FILE, Filter, Trail};
use crate::terminal::{BOLD, text};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

const MORE_HELP: &str = "\
Examples:
  callward console -n shop
  callward console -A --context production
  callward console --state-dir ./state --port 8421 --no-open
  callward console --audit-file audit.jsonl

The link works once, and only the browser that opens it can read or answer anything.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Show the decisions in these JSON lines [default: the cluster's store, or DIR/audit.jsonl]
    #[arg(long, value_name = "FILE")]
    audit_file: Option<PathBuf>,
    #[command(flatten)]
    page: PageOptions,
}

#[derive(clap::Args)]
pub struct PageOptions {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Print the link, and open no browser
    #[arg(long)]
    no_open: bool,
}

struct Console {
    shown: Shown,
    access: Access,
}

/// What the page shows, and to whom.
pub struct Shown {
    /// Or why this console has none.
    queue: Result<Queue, String>,
    trail: Trail,
    /// Empty for a file alone.
    user: String,
    place: String,
}

impl Shown {
    pub async fn open(backend: Backend, audit_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let trail = match (audit_file, &backend) {
            (Some(file), _) => Trail::files(vec![file]),
            (None, Backend::Cluster(cluster)) => Trail::store(cluster.clone()),
            (None, Backend::Folder { state_dir, .. }) => {
                Trail::files(vec![state_dir.join(AUDIT_FILE)])
            }
        };
        let (user, place) = (backend.user().await?, backend.place());
        let queue = match Queue::follow(backend).await {
            Ok(queue) => Ok(queue),
            // An auditor need not have the right to see approvals.
            Err(error) if trail.decisions(&Filter::default(), None, 1).await.is_ok() => {
                Err(format!("{error:#}"))
            }
            Err(error) => return Err(error),
        };
        Ok(Self { queue, trail, user, place })
    }

    fn file_alone(file: PathBuf) -> Self {
        let (trail, why) = (Trail::files(vec![file]), "they take --state-dir, -n or -A");
        Self { queue: Err(why.into()), user: String::new(), place: trail.place(), trail }
    }
}

pub async fn run(options: Options, out: &mut impl Write) -> anyhow::Result<()> {
    if let Some(file) = &options.audit_file {
        // A pipe could be read only once.
        ensure!(file.is_file(), "{} is not a file", file.display());
    }
    let shown = match options.audit_file {
        Some(file) if options.source == Source::default() => Shown::file_alone(file),
        file => Shown::open(options.source.open().await?, file).await?,
    };
    start(shown, options.page, out).await?;
    writeln!(out, "Press Ctrl-C to stop.")?;
    Ok(tokio::signal::ctrl_c().await?)
}

/// Serves the page in the background, prints its link and opens it.
pub async fn start(shown: Shown, page: PageOptions, out: &mut impl Write) -> anyhow::Result<()> {
    let port = page.port.unwrap_or_default();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let (access, link) = Access::new(listener.local_addr()?)?;
    let summary = match (&shown.queue, &shown.place, &shown.user) {
        (Ok(_), place, user) => format!("approvals and decisions in {place}, as {user}"),
        (Err(why), place, _) => format!("decisions in {place}, and no approvals: {why}"),
    };
    writeln!(out, "The console shows {}.", text(&summary))?;
    writeln!(out, "This link works once: {BOLD}{link}{BOLD:#}")?;
    tokio::spawn(serve(listener, Arc::new(Console { shown, access })));
    if !page.no_open && open::that_detached(&link).is_err() {
        writeln!(out, "No browser could be started, so open the link yourself.")?;
    }
    Ok(())
}

async fn serve(listener: TcpListener, console: Arc<Console>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let console = console.clone();
        tokio::spawn(async move {
            let service =
                service_fn(|request| async { Ok::<_, Infallible>(console.reply(request).await) });
            http1::Builder::new().serve_connection(TokioIo::new(socket), service).await
        });
    }
}
