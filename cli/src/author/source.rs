//! A file that a person wrote, and problems shown at their place in it.

use std::cell::OnceCell;
use std::fmt::{self, Display};
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use callward_engine::policy::{FieldError, SyntaxError, decode, documents, typed};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::outline::{Outline, Place};
use crate::terminal::{BAD, BOLD, DIM, WARNING, text};

/// A longer line, as in minified JSON, is not quoted.
const LONGEST_EXCERPT: usize = 400;

pub struct Source {
    pub name: String,
    pub text: String,
    outline: OnceCell<Outline>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Serialize, thiserror::Error)]
pub struct Problem {
    pub severity: Severity,
    file: Box<str>,
    line: usize,
    column: usize,
    field: Box<str>,
    message: String,
    hint: Option<String>,
    #[serde(skip)]
    excerpt: Box<str>,
}

impl Source {
    /// The path `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let name = if path == "-" {
            std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            "<stdin>".to_owned()
        } else {
            let name = path.display().to_string();
            bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
            name
        };
        let text = decode(&bytes).with_context(|| name.clone())?.into_owned();
        Ok(Self::new(name, text))
    }

    pub fn new(name: String, text: String) -> Self {
        Self { name, text, outline: OnceCell::new() }
    }

    /// The file's one document.
    pub fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        match documents::<Value>(&self.text).map_err(|error| self.syntax(&error))?.as_slice() {
            [only] => Ok(typed(only).map_err(|error| self.error(&error))?),
            [] => anyhow::bail!("{} is empty", self.name),
            all => anyhow::bail!("{} holds {} documents instead of one", self.name, all.len()),
        }
    }

    /// An error in the file's one document.
    pub fn error(&self, error: &FieldError) -> Problem {
        self.problem(Severity::Error, "[0]", error)
    }

    pub fn syntax(&self, error: &SyntaxError) -> Problem {
        let message = error.message.rsplit_once(" at line ").map_or(&*error.message, |it| it.0);
        // Text pasted from a web page has these, and the error then shows up a line later.
        let odd = self.text.lines().zip(1..).find(|(text, _)| text.contains('\u{a0}'));
        let hint = odd.map(|(_, line)| format!("; line {line} has a no-break space"));
        self.at(Severity::Error, error.place, "", &format!("{message}{}", hint.unwrap_or_default()))
    }

    /// `place` is the path of the object whose field is wrong.
    pub fn problem(&self, severity: Severity, place: &str, error: &FieldError) -> Problem {
        let outline = self.outline.get_or_init(|| Outline::of(&self.text));
        self.at(
            severity,
            outline.find(&format!("{place}.{}", error.field)),
            &error.field,
            &error.cause,
        )
    }

    pub fn at(
        &self,
        severity: Severity,
        place: Option<Place>,
        field: &str,
        cause: &str,
    ) -> Problem {
        let (line, column) = place.unwrap_or_default().max((1, 1));
        let (message, hint) = cause.split_once("; ").map_or((cause, None), |(a, b)| (a, Some(b)));
        Problem {
            severity,
            file: self.name.as_str().into(),
            line,
            column,
            field: field.into(),
            message: message.to_owned(),
            hint: hint.map(str::to_owned),
            excerpt: self.text.lines().nth(line - 1).unwrap_or_default().into(),
        }
    }
}

/// The first line is what editors and CI systems know how to follow.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, field, message, .. } = self;
        let (word, style) = match self.severity {
            Severity::Error => ("error", BAD),
            Severity::Warning => ("warning", WARNING),
        };
        let about = if field.is_empty() { message } else { &format!("{field}: {message}") };
        writeln!(f, "{}:{line}:{column}: {style}{word}{style:#}: {}", text(file), text(about))?;
        if self.excerpt.len() <= LONGEST_EXCERPT {
            let before: String = self.excerpt.chars().take(column.saturating_sub(1)).collect();
            let indent = text(&before).to_string().chars().count();
            writeln!(f, "{DIM}{line:>5} |{DIM:#} {}", text(&self.excerpt))?;
            writeln!(f, "{DIM}      |{DIM:#} {:indent$}{style}^{style:#}", "")?;
        }
        self.hint
            .iter()
            .try_for_each(|hint| writeln!(f, "      {BOLD}hint:{BOLD:#} {}", text(hint)))
    }
}
