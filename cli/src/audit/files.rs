//! Records in files of JSON lines, also as `kubectl logs` prints them: among other lines, and after a
//! pod's name or a time.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use callward_engine::audit::trail::{Filed, Filter};
use callward_engine::audit::{Kind, Record};
use jiff::Timestamp;
use serde_json::value::RawValue;

pub const STANDARD_INPUT: &str = "-";

pub struct Lines {
    path: PathBuf,
    reader: BufReader<File>,
    /// What has been read of a line that its writer has not finished.
    unfinished: Vec<u8>,
    pub number: u64,
    /// Whether more can come after its end, which is not so for a pipe.
    pub can_grow: bool,
    pub writers: Writers,
}

/// The namespace, pod and workload of each chain, by its last hash.
#[derive(Default)]
pub struct Writers(HashMap<String, (String, String, String)>);

impl Writers {
    /// An outcome names no agent, but it continues the chain of one.
    fn attribute(&mut self, (filed, record): &mut (Filed, Record)) {
        let mut writer = self.0.remove(&record.prev);
        if record.kind == Kind::Decision {
            writer = Some((filed.namespace.clone(), filed.pod.clone(), filed.workload.clone()));
        } else if let (None, Some(writer)) = (&record.agent, &writer) {
            (filed.namespace, filed.pod, filed.workload) = writer.clone();
        }
        self.0.extend(writer.map(|writer| (record.hash.clone(), writer)));
    }
}

pub enum Line {
    Record(Box<(Filed, Record)>),
    /// It has a link of a chain, but cannot be read.
    Damaged,
    Other,
}

impl Lines {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = match path.to_str() {
            Some(STANDARD_INPUT) => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            _ => File::open(path),
        };
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let can_grow = path != Path::new(STANDARD_INPUT) && path.is_file();
        Ok(Self {
            can_grow,
            path: path.into(),
            reader: BufReader::with_capacity(64 * 1024, file),
            unfinished: Vec::new(),
            number: 0,
            writers: Writers::default(),
        })
    }

    /// With `is_final`, a last line needs no line break.
    pub fn next(&mut self, is_final: bool) -> anyhow::Result<Option<Line>> {
        self.next_with(is_final, Line::parse)
    }

    /// Gives `parse` the next line, from where a record would start.
    pub fn next_with<T>(
        &mut self,
        is_final: bool,
        parse: impl FnOnce(&str) -> T,
    ) -> anyhow::Result<Option<T>> {
        let read = self.reader.read_until(b'\n', &mut self.unfinished);
        read.with_context(|| format!("cannot read {}", self.path.display()))?;
        if self.unfinished.is_empty() || !is_final && !self.unfinished.ends_with(b"\n") {
            return Ok(None);
        }
        self.number += 1;
        // The strict check is several times quicker.
        let line = str::from_utf8(&self.unfinished).map(Cow::from);
        let line = line.unwrap_or_else(|_| String::from_utf8_lossy(&self.unfinished));
        let parsed = parse(without_prefixes(&line));
        self.unfinished.clear();
        Ok(Some(parsed))
    }

    pub fn next_match(
        &mut self,
        filter: &Filter,
        is_final: bool,
    ) -> anyhow::Result<Option<(Filed, Record)>> {
        while let Some(line) = self.next(is_final)? {
            let Line::Record(mut found) = line else { continue };
            if filter.pod.is_some() || filter.workload.is_some() {
                self.writers.attribute(&mut found);
            }
            if filter.matches(&found.0, &found.1) {
                return Ok(Some(*found));
            }
        }
        Ok(None)
    }

    /// Starts again if the file was replaced or emptied.
    pub fn follow_rotation(&mut self) -> anyhow::Result<()> {
        let (now, open) = (self.path.metadata()?, self.reader.get_ref().metadata()?);
        if now.ino() != open.ino() || now.len() < self.reader.stream_position()? {
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }

    /// A copy that can be read more than once.
    pub fn keep(mut self) -> anyhow::Result<tempfile::TempPath> {
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(self.reader.by_ref(), &mut copy)?;
        Ok(copy.into_temp_path())
    }
}

/// Only known prefixes are skipped, since a log message may quote an agent's text.
fn without_prefixes(line: &str) -> &str {
    let mut text = line.trim_end().trim_start_matches('\u{feff}');
    while let Some((first, rest)) = text.split_once(' ').filter(|_| !text.starts_with('{')) {
        let is_pod = first.starts_with("[pod/") && first.ends_with(']');
        if !is_pod && first.parse::<Timestamp>().is_err() {
            break;
        }
        text = rest;
    }
    text
}

impl Line {
    fn parse(text: &str) -> Self {
        if !text.starts_with('{') {
            return Self::Other;
        }
        match (serde_json::from_str::<Record>(text), RawValue::from_string(text.into())) {
            (Ok(record), Ok(line)) => {
                let agent = record.agent.clone().unwrap_or_default();
                let (namespace, pod, workload) = (agent.namespace, agent.pod, agent.workload);
                Self::Record(Box::new((
                    Filed { namespace, pod, workload, source: 0, line },
                    record,
                )))
            }
            _ if text.contains(r#","prev":""#) => Self::Damaged,
            _ => Self::Other,
        }
    }
}
