use callward_operator::Settings;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// glibc's allocator keeps much of what thousands of sidecars leave behind when they reconnect.
#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    // Each sidecar holds a connection, and some runtimes start a container with room for 1,024.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut terminate = signal(SignalKind::terminate())?;
    callward_operator::run(settings, async { terminate.recv().await.unwrap_or_default() }).await
}
