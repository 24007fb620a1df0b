use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _: &mut impl Write) -> anyhow::Result<ExitCode> {
    match command {}
}
