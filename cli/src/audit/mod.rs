use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: Options, _: &mut impl Write) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not built yet")
}
