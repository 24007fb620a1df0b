//! `callward audit verify`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use callward_engine::audit::trail::{Filter, Page, Question};
use callward_engine::audit::{Finding, Kind, Report, Run, Verifier};

use super::files::{Line, Lines};
use super::remote::Remote;
use super::{Source, Trail};
use crate::exit::exit_code;
use crate::terminal::{BAD, GOOD, text};

const MOST_SHOWN: usize = 20;

pub async fn run(
    mut source: Source,
    path: Option<PathBuf>,
    against_store: bool,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    let mut paths: Vec<_> = path.into_iter().chain(source.files.drain(..)).collect();
    ensure!(paths.len() <= 1, "verify one file at a time; join parts with cat");
    let (report, place) = match paths.pop() {
        Some(path) => {
            let mut report = check_file(&path)?;
            if against_store {
                let remote = Remote::new(source.connection.open().await?);
                for run in &report.runs {
                    let problem = compare(&remote, run).await?;
                    report
                        .findings
                        .extend(problem.map(|problem| Finding { line: run.last_line, problem }));
                }
            }
            (report, Trail::files(vec![path]).place())
        }
        None => {
            let trail = source.open().await?;
            (check_store(&trail, out).await?, trail.place())
        }
    };
    if report.runs.is_empty() && report.findings.is_empty() {
        bail!("there are no records in {place}");
    }
    write(&report, out)?;
    Ok(exit_code(report.findings.is_empty()))
}

fn check_file(path: &Path) -> anyhow::Result<Report> {
    let (mut lines, mut verifier) = (Lines::open(path)?, Verifier::default());
    while let Some(line) = lines.next(true)? {
        match line {
            Line::Record(found) => verifier.add(lines.number, found.0.line.get(), found.1),
            Line::Damaged => verifier.note(lines.number, "it is damaged, and cannot be read"),
            Line::Other => {}
        }
    }
    Ok(verifier.finish())
}

/// Lines are numbered as in an export.
async fn check_store(trail: &Trail, out: &mut impl Write) -> anyhow::Result<Report> {
    let (mut verifier, mut number, mut abridged) = (Verifier::default(), 0, 0);
    trail
        .each(&Filter::default(), |filed, record| {
            let name = match record.kind {
                Kind::Approval => format!("the operator, for {}", filed.namespace),
                _ => format!("{}/{}", filed.namespace, filed.pod),
            };
            (number, abridged) = (number + 1, abridged + u64::from(!record.abridged.is_empty()));
            let writer = format!("{name} (writer {:x})", filed.source);
            verifier.add_from(Some(writer), number, filed.line.get(), record);
            Ok(())
        })
        .await?;
    if abridged > 0 {
        writeln!(out, "Abridged lines, of which only the link can be checked: {abridged}")?;
    }
    Ok(verifier.finish())
}

/// A hash covers every line before it, so the store need only agree on the last.
async fn compare(remote: &Remote, Run { last, .. }: &Run) -> anyhow::Result<Option<String>> {
    let lines = Trail::Store(remote.clone()).about(&[last.key().into()]).await?;
    let Some((filed, _)) = lines.iter().find(|(_, stored)| stored.hash == last.hash) else {
        return Ok(Some("the store does not have it: it was rewritten, or never arrived".into()));
    };
    let seq = last.seq.saturating_add(1);
    let next: Page =
        remote.ask(&Filter::default(), Question::Link { source: filed.source, seq }).await?;
    let follows =
        next.lines.iter().any(|filed| filed.record().is_ok_and(|next| next.prev == last.hash));
    Ok(follows.then(|| format!("the tail is cut: the store goes on with seq {seq}")))
}

fn write(Report { runs, findings }: &Report, out: &mut impl Write) -> std::io::Result<()> {
    for Run { writer, first_seq, last, .. } in runs.iter().take(MOST_SHOWN) {
        let (writer, hash) =
            (text(writer.as_deref().unwrap_or("an unknown writer")), text(&last.hash));
        writeln!(out, "{writer}: seq {first_seq} to {}, ending in {hash}", last.seq)?;
    }
    if runs.len() > MOST_SHOWN {
        writeln!(out, "and {} more chains", runs.len() - MOST_SHOWN)?;
    }
    for Finding { line, problem } in findings {
        writeln!(out, "{BAD}Line {line}{BAD:#}: {}", text(problem))?;
    }
    if findings.is_empty() {
        let count = runs.iter().map(|run| i128::from(run.last.seq) - i128::from(run.first_seq) + 1);
        writeln!(out, "{GOOD}Intact{GOOD:#}: no break in {} lines.", count.sum::<i128>())?;
    }
    Ok(())
}
