//! Ending a command that would otherwise run forever.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result};

/// How often a waiting thread asks [`requested`].
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a shell reports for a program that Ctrl-C killed.
const INTERRUPTED: i32 = 130;

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Makes Ctrl-C ask for a clean stop. A second one ends the program at once.
pub fn on_ctrl_c() -> Result<()> {
    static PRESSED: AtomicBool = AtomicBool::new(false);
    let handler = || {
        if PRESSED.swap(true, Ordering::Relaxed) {
            process::exit(INTERRUPTED);
        }
        request();
    };
    ctrlc::set_handler(handler).context("cannot catch Ctrl-C")
}

/// Asks every thread to stop.
pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

/// Whether it is time to stop.
pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Stops when the reader of standard output leaves, even if there is nothing to write.
/// On Windows the next write finds that out.
pub fn on_closed_output() {
    #[cfg(unix)]
    thread::spawn(|| {
        use rustix::event::{PollFd, PollFlags, poll};
        let stdout = std::io::stdout();
        // With no event asked for, only an error or a hang-up ends the wait.
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok() {
            request();
        }
    });
}

/// Sleeps until `deadline`. Returns false if it is time to stop instead.
pub fn sleep_until(deadline: Instant) -> bool {
    while !requested() {
        match deadline.checked_duration_since(Instant::now()) {
            Some(left) => thread::sleep(left.min(CHECK_INTERVAL)),
            None => return true,
        }
    }
    false
}
