//! A progress bar on standard error. It is drawn here because `indicatif` needs the standard
//! hash map, whose import of `ProcessPrng` keeps the program from starting under Wine 8.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

/// Also the delay before the first drawing, so that a short file shows none.
const REDRAW: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 30;
const LINE_WIDTH: usize = 70;

/// A file that shows how much of it has been read.
pub struct Progress {
    file: File,
    position: u64,
    /// Zero if there is to be no bar.
    size: u64,
    next_drawing: Instant,
    is_drawn: bool,
}

impl Progress {
    pub fn new(file: File, wanted: bool) -> Self {
        let size = file
            .metadata()
            .ok()
            .filter(|_| wanted && io::stderr().is_terminal());
        Self {
            position: 0,
            size: size.map_or(0, |metadata| metadata.len()),
            file,
            next_drawing: Instant::now() + REDRAW,
            is_drawn: false,
        }
    }
}

fn bar(position: u64, size: u64) -> String {
    let percent = (position.min(size) * 100 / size) as usize;
    let done = "#".repeat(percent * BAR_WIDTH / 100);
    format!(
        "[{done:BAR_WIDTH$}] {percent:3}%  {} of {} MiB",
        position >> 20,
        size >> 20
    )
}

/// A bar that cannot be drawn is no reason to stop.
fn draw(line: &str) {
    let _ = io::stderr().write_all(format!("\r{line:LINE_WIDTH$}\r").as_bytes());
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        if self.size > 0 && Instant::now() >= self.next_drawing {
            draw(&bar(self.position, self.size));
            (self.next_drawing, self.is_drawn) = (Instant::now() + REDRAW, true);
        }
        Ok(count)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            draw("");
        }
    }
}
