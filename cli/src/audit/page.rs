//! Headings and labelled facts in the terminal.

use std::io::{self, Write};

use crate::layout::indented;
use crate::terminal::{BOLD, DIM, text};

/// Everything that it prints is made safe for a terminal.
pub struct Page<'a, W>(pub &'a mut W);

impl<W: Write> Page<'_, W> {
    pub fn heading(&mut self, heading: &str) -> io::Result<()> {
        writeln!(self.0, "{BOLD}{}{BOLD:#}", text(heading))
    }

    /// An empty value is left out.
    pub fn fact(&mut self, label: &str, value: impl AsRef<str>) -> io::Result<()> {
        match value.as_ref() {
            "" => Ok(()),
            value => writeln!(self.0, "  {DIM}{label:14}{DIM:#}{}", text(value)),
        }
    }

    pub fn json(&mut self, mut label: &str, json: &str) -> io::Result<()> {
        indented(json).lines().try_for_each(|line| self.fact(std::mem::take(&mut label), line))
    }
}

pub fn joined(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(between)
}
