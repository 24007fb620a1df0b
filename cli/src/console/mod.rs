//! `callward console`: a page on loopback that acts with the user's own identity.

mod access;
mod queue;
mod routes;

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::access::Access;
use crate::approvals::{Backend, Snapshot, Source};
use crate::terminal::{BOLD, text};

/// The page asks for news once a second.
pub const PAGE_CATCHES_UP: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

const MORE_HELP: &str = "\
Examples:
  callward console -n shop
  callward console -A --context production
  callward console --state-dir ./state --port 8421 --no-open

The link works once, and only the browser that opens it can read or answer anything.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    #[command(flatten)]
    source: Source,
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
    backend: Backend,
    news: watch::Receiver<Snapshot>,
    user: String,
    access: Access,
}

pub async fn run(options: Options, out: &mut impl Write) -> anyhow::Result<()> {
    start(options.source.open().await?, options.page, out).await?;
    writeln!(out, "Press Ctrl-C to stop.")?;
    Ok(tokio::signal::ctrl_c().await?)
}

/// Serves the page in the background, prints its link and opens it.
pub async fn start(
    backend: Backend,
    page: PageOptions,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (news, user) = (backend.follow().await?, backend.user().await?);
    let port = page.port.unwrap_or_default();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let (access, link) = Access::new(listener.local_addr()?)?;
    writeln!(
        out,
        "The console shows approvals in {}, as {}.",
        text(&backend.place()),
        text(&user)
    )?;
    writeln!(out, "This link works once: {BOLD}{link}{BOLD:#}")?;
    tokio::spawn(serve(listener, Arc::new(Console { backend, news, user, access })));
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
