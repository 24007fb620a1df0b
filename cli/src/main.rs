mod approvals;
mod audit;
mod author;
mod connection;
mod console;
mod demo;
mod status;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::approvals::Refused;
use self::connection::Connection;

/// Callward decides every tool call that an AI agent makes: allow, audit, escalate or deny.
#[derive(Parser)]
#[command(version, args = Connection::before_the_command())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Author(author::Command),
    /// See the calls that wait for a person, and approve or reject them
    Approvals(approvals::Options),
    /// Search, follow, verify and export the audit trail
    Audit(audit::Options),
    /// Approve or reject calls on a page in your browser
    Console(console::Options),
    /// Watch a scripted agent meet the real proxy. Needs no cluster, root or network
    Demo(demo::Options),
    /// Show whether policies are enforced, what is wrong, and what to do about it
    ///
    /// Exits with 1 if a policy is not ready or the operator is not running, and with 2 if the cluster
    /// cannot be asked.
    Status(Connection),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let out = &mut anstream::stdout();
    let result = match Cli::parse().command {
        Command::Approvals(options) => {
            approvals::run(options, out).await.map(|()| ExitCode::SUCCESS)
        }
        Command::Audit(options) => audit::run(options, out).await,
        Command::Author(command) => author::run(command, out).await,
        Command::Console(options) => console::run(options, out).await.map(|()| ExitCode::SUCCESS),
        Command::Demo(options) => demo::run(options, out).await.map(|()| ExitCode::SUCCESS),
        Command::Status(options) => status::run(options, out).await,
    };
    result.unwrap_or_else(|error| {
        let reader_left = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if let Some(problem) = error.downcast_ref::<author::Problem>() {
            anstream::eprint!("{problem}");
        } else if !reader_left {
            eprintln!("callward: {}", terminal::text(&format!("{error:#}")));
        }
        ExitCode::from(if error.is::<Refused>() { 1 } else { 2 })
    })
}
