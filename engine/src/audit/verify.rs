//! Checks chains. Lines of several writers may be interleaved, so each line is joined to the run that
//! ends in its `prev`, and a writer with more than one run has a break.

use std::collections::{HashMap, HashSet};

use super::{Chain, Digest, Kind, Record};

/// Lines that follow one another without a break.
#[derive(Debug)]
pub struct Run {
    /// Unknown while the run has only outcomes.
    pub writer: Option<String>,
    pub first_line: u64,
    pub first_seq: i64,
    first_prev: String,
    pub last_line: u64,
    pub last: Record,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub line: u64,
    pub problem: String,
}

#[derive(Default)]
pub struct Verifier {
    runs: Vec<Run>,
    /// Each run by its last hash.
    ends: HashMap<String, usize>,
    /// The first hash of each run.
    starts: HashSet<String>,
    findings: Vec<Finding>,
}

pub struct Report {
    pub runs: Vec<Run>,
    pub findings: Vec<Finding>,
}

impl Verifier {
    /// For a line from a file, which has only its own word for who wrote it.
    pub fn add(&mut self, number: u64, text: &str, record: Record) {
        if !record.abridged.is_empty() {
            self.note(number, "it is abridged, so its hash cannot be checked");
        }
        let writer = record.agent.as_ref().map(|agent| match record.kind {
            Kind::Approval if !agent.namespace.is_empty() => {
                format!("the operator, for {}", agent.namespace)
            }
            _ if agent.namespace.is_empty() => "the sidecar".into(),
            _ => format!("{}/{}", agent.namespace, agent.pod),
        });
        self.add_from(writer, number, text, record);
    }

    pub fn add_from(&mut self, writer: Option<String>, number: u64, text: &str, record: Record) {
        let is_whole = Chain::hash_of(text).is_some_and(|hash| {
            hash.to_string() == record.hash && text.ends_with(&format!(r#","hash":"{hash}"}}"#))
        });
        if !is_whole && record.abridged.is_empty() {
            self.note(number, "it was edited: its hash does not match its text");
        }
        let (hash, index) = (record.hash.clone(), self.ends.remove(&record.prev));
        let is_repeat = index.is_none() && !self.starts.insert(hash.clone());
        let continued = index.and_then(|index| Some((index, self.runs.get_mut(index)?)));
        let index = match continued {
            Some((index, run)) => {
                run.writer = run.writer.take().or(writer);
                (run.last_line, run.last) = (number, record);
                index
            }
            None => {
                self.runs.push(Run {
                    writer,
                    first_line: number,
                    first_seq: record.seq,
                    first_prev: record.prev.clone(),
                    last_line: number,
                    last: record,
                });
                self.runs.len() - 1
            }
        };
        if self.ends.insert(hash, index).is_some() || is_repeat {
            self.note(number, "it repeats an earlier line");
        }
    }

    pub fn note(&mut self, line: u64, problem: impl Into<String>) {
        self.findings.push(Finding { line, problem: problem.into() });
    }

    pub fn finish(self) -> Report {
        let Self { mut runs, ends, mut findings, .. } = self;
        let writers: HashSet<_> = runs.iter().filter_map(|run| run.writer.clone()).collect();
        if writers.len() == 1 {
            runs.iter_mut().for_each(|run| run.writer = writers.iter().next().cloned());
        }
        let start = Digest::default().to_string();
        let mut reached = HashMap::new();
        for (index, run) in runs.iter().enumerate() {
            let (seq, before) = (run.first_seq, reached.insert(&run.writer, run.last.seq));
            let problem = match before {
                _ if ends.contains_key(&run.first_prev) => {
                    format!("it is out of order: seq {seq} comes before the line that it follows")
                }
                _ if run.first_prev == start => continue,
                Some(last) if seq == last.saturating_add(2) => {
                    format!("the line before it is missing: seq {}", seq - 1)
                }
                Some(last) if seq > last.saturating_add(2) => {
                    format!("lines before it are missing: seq {} to {}", last + 1, seq - 1)
                }
                None if index == 0 || run.writer.is_some() => continue,
                _ => format!("seq {seq} does not follow from the line before it"),
            };
            findings.push(Finding { line: run.first_line, problem });
        }
        findings.sort();
        Report { runs, findings }
    }
}
