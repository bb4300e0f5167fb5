//! Aligned tables, and the colours that all commands share.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{self, Alignment, Color, Padding};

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
        let texts = self
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| cell.text.as_str()));
        let mut table = Builder::from_iter(texts).build();
        table
            .with(settings::Style::empty())
            .with(Padding::new(0, 2, 0, 0));
        for (column, _) in self
            .right_aligned
            .iter()
            .enumerate()
            .filter(|(_, is_right)| **is_right)
        {
            table.modify(Columns::one(column), Alignment::right());
        }
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, Cell { style, .. }) in cells.iter().enumerate() {
                table.modify(
                    (row, column),
                    Color::new(format!("{style}"), format!("{style:#}")),
                );
            }
        }
        table
            .to_string()
            .lines()
            .try_for_each(|line| writeln!(out, "{}", line.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_colour_and_the_width_of_a_letter() {
        let mut table = Table::new(&["NAME", ">LID", "STATE"]);
        table.row([
            Cell::plain("計算機"),
            Cell::styled(7, BAD),
            Cell::styled("Down", BAD),
        ]);
        table.row([Cell::plain("sw"), Cell::plain(1234)]);
        let mut out = anstream::StripStream::new(Vec::new());
        table.write(&mut out).unwrap();
        assert_eq!(
            String::from_utf8(out.into_inner()).unwrap(),
            "NAME     LID  STATE\n計算機     7  Down\nsw      1234\n"
        );
    }
}
