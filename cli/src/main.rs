mod approvals;
mod audit;
mod author;
mod connection;
mod console;
mod demo;
mod exit;
mod layout;
mod output;
mod random;
mod status;
mod table;
mod terminal;
mod words;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::connection::Connection;

const MORE_HELP: &str = "\
Examples:
  callward demo
  callward init --posture balanced > policy.yaml
  callward check --policy policy.yaml
  callward run --policy policy.yaml -- python agent.py

Exit codes: 0 for yes, 1 for no (a policy has an error, a case or a gate fails), and 2 if
there is no answer, as for a wrong option or a missing file. Each command's --help says more.";

/// Callward decides every tool call that an AI agent makes: allow, audit, escalate or deny.
#[derive(Parser)]
#[command(version, after_help = MORE_HELP, args = Connection::before_the_command())]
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
    /// Print a script that completes commands and options in your shell
    #[command(after_help = "Example:\n  source <(callward completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Approve or reject calls, and browse decisions, in your browser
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
        Command::Completions { shell } => completions(shell, out),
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
        exit::failure_code(&error)
    })
}

fn completions(shell: clap_complete::Shell, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    // The generator panics if its reader leaves, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "callward", &mut script);
    out.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
