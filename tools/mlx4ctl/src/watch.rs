//! Repeating a reading.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::stop;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[group(skip)]
pub struct Watch {
    /// Repeat every SECONDS, with rates
    #[arg(long, short, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = parse_interval)]
    watch: Option<Duration>,
    /// Stop watching after this many readings
    #[arg(long, short, value_name = "N", requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Watch {
    /// Calls `read` once or, with `--watch`, until it is time to stop.
    pub fn repeat(&self, mut read: impl FnMut() -> Result<()>) -> Result<()> {
        let Some(interval) = self.watch else {
            return read();
        };
        stop::on_ctrl_c()?;
        stop::on_closed_output();
        for reading in 1.. {
            let started = Instant::now();
            read()?;
            if self.count == Some(reading) || !stop::sleep_until(started + interval) {
                break;
            }
        }
        Ok(())
    }

    /// Makes a page of text replace the last one on a terminal.
    pub fn start_page(&self, page: &mut impl Write) -> io::Result<()> {
        if self.watch.is_some() && io::stdout().is_terminal() {
            write!(page, "{CLEAR_SCREEN}")?;
        }
        Ok(())
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected seconds, from 0.1 to 86400")
}
