//! Rows in columns, of which the first is the namespace.

use std::io::{self, Write};

/// Remembers its columns, so that the later lines of a watch fall under the earlier ones.
pub struct Table<const N: usize> {
    /// Until they are written.
    headings: Option<[&'static str; N]>,
    first_column: usize,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N], with_namespace: bool) -> Self {
        Self {
            headings: Some(headings),
            first_column: usize::from(!with_namespace),
            widths: [0; N],
        }
    }

    pub fn write(&mut self, mut rows: Vec<[String; N]>, out: &mut impl Write) -> io::Result<()> {
        if let Some(headings) = self.headings.take_if(|_| !rows.is_empty()) {
            rows.insert(0, headings.map(String::from));
        }
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(self.widths).skip(self.first_column);
            let line: String = cells.map(|(cell, width)| format!("{cell:width$}   ")).collect();
            writeln!(out, "{}", line.trim_end())
        })
    }
}
