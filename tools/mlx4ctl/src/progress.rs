//! A progress bar on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Also the delay before the first drawing, so that quick work shows none.
const REDRAW: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 30;
const LINE_WIDTH: usize = 78;

/// A bar that is drawn only on a terminal, and erased when it is dropped.
pub struct Bar {
    next_drawing: Option<Instant>,
    is_drawn: bool,
}

impl Bar {
    pub fn new(wanted: bool) -> Self {
        let is_shown = wanted && io::stderr().is_terminal();
        Self {
            next_drawing: is_shown.then(|| Instant::now() + REDRAW),
            is_drawn: false,
        }
    }

    pub fn update(&mut self, done: u64, total: u64, text: impl Display) {
        if total > 0 && self.next_drawing.is_some_and(|due| Instant::now() >= due) {
            let percent = (done.min(total) * 100 / total) as usize;
            let filled = "#".repeat(percent * BAR_WIDTH / 100);
            draw(&format!("[{filled:BAR_WIDTH$}] {percent:3}%  {text}"));
            (self.next_drawing, self.is_drawn) = (Some(Instant::now() + REDRAW), true);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.is_drawn {
            draw("");
        }
    }
}

/// A bar that cannot be drawn is no reason to stop.
fn draw(line: &str) {
    let _ = io::stderr().write_all(format!("\r{line:LINE_WIDTH$}\r").as_bytes());
}
