use callward_operator::{Settings, store};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// glibc's allocator keeps much of what thousands of sidecars leave behind when they reconnect.
#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    // The allocator would keep large freed blocks for seconds, which the memory limit has no room for.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 2048);
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    // Each sidecar holds a connection, and some runtimes start a container with room for 1,024.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async { terminate.recv().await.unwrap_or_default() };
    match std::env::args_os().nth(1) {
        Some(command) if command == "store" => {
            store::run(store::Settings::parse_from(std::env::args_os().skip(1)), stop).await
        }
        _ => callward_operator::run(Settings::parse(), stop).await,
    }
}
