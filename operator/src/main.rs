use callward_operator::Settings;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let mut terminate = signal(SignalKind::terminate())?;
    callward_operator::run(settings, async { terminate.recv().await.unwrap_or_default() }).await
}
