//! Aligned tables, and the colours that all commands share.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

pub const HEADING: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// One entry of a [`Table`].
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(text: impl ToString, style: Style) -> Self {
        Self {
            text: text.to_string(),
            style,
        }
    }

    pub fn plain(text: impl ToString) -> Self {
        Self::styled(text, Style::new())
    }

    /// A dash stands for nothing.
    pub fn optional(text: Option<impl ToString>) -> Self {
        text.map_or_else(|| Self::plain("-"), Self::plain)
    }
}

/// Columns as wide as their widest entry.
pub struct Table {
    right_aligned: Vec<bool>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A heading that starts with `>` aligns its column to the right.
    pub fn new(headings: &[impl AsRef<str>]) -> Self {
        let headings = headings.iter().map(AsRef::as_ref);
        let cells = headings
            .clone()
            .map(|text| Cell::styled(text.trim_start_matches('>'), HEADING));
        Self {
            right_aligned: headings.map(|text| text.starts_with('>')).collect(),
            rows: vec![cells.collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let widths: Vec<usize> = (0..self.right_aligned.len())
            .map(|column| {
                let cells = self.rows.iter().filter_map(|row| row.get(column));
                cells
                    .map(|cell| cell.text.chars().count())
                    .max()
                    .unwrap_or(0)
            })
            .collect();
        for row in &self.rows {
            let blank = row
                .iter()
                .rev()
                .take_while(|cell| cell.text.is_empty())
                .count();
            let row = &row[..row.len() - blank];
            for (column, (Cell { text, style }, &width)) in row.iter().zip(&widths).enumerate() {
                let gap = if column == 0 { "" } else { "  " };
                if self.right_aligned[column] {
                    write!(out, "{gap}{style}{text:>width$}{style:#}")?;
                } else {
                    let width = if column + 1 == row.len() { 0 } else { width };
                    write!(out, "{gap}{style}{text:width$}{style:#}")?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
