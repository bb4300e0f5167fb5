//! What a run records: the debugger's text, the wire and the event log.

use std::{
    fs::File,
    io::{self, Write},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail};
use ib_mad::Keys;
use mlx4sim::{Machine, WireFile};

use super::Options;
use crate::note;

pub struct Outputs {
    machine: Machine,
    wire: Option<WireFile>,
    log_failure: Arc<OnceLock<io::Error>>,
}

impl Outputs {
    pub fn open(options: &Options, machine: &Machine) -> Result<Self> {
        let mut log: Box<dyn Write + Send> = match &options.debug_log {
            Some(path) if path.as_os_str() != "-" => Box::new(
                File::create(path).with_context(|| format!("--debug-log {}", path.display()))?,
            ),
            _ => Box::new(io::stdout()),
        };
        let log_failure = Arc::new(OnceLock::new());
        let failure = log_failure.clone();
        machine.kernel().on_debug_print(move |print| {
            if let Err(error) = log.write_all(print.text.as_bytes()) {
                let _ = failure.set(error);
            }
        });

        let keys = match options.show_keys {
            true => Keys::Shown,
            false => Keys::Masked,
        };
        let wire = match &options.wire {
            Some(path) => Some(
                WireFile::create(path, machine, keys)
                    .with_context(|| format!("--wire {}", path.display()))?,
            ),
            None => {
                for adapter in machine.adapters() {
                    adapter.on_send(|_, _| {});
                }
                None
            }
        };
        Ok(Self {
            machine: machine.clone(),
            wire,
            log_failure,
        })
    }

    /// Brings everything up to date. A failure is reported again by every later call.
    pub fn flush(&self) -> Result<()> {
        for entry in self.machine.kernel().take_event_log() {
            let source = entry
                .device
                .map_or("driver".into(), |id| format!("adapter {}", id.0));
            note(format_args!(
                "event log: {source}, code {:#010x}: {}",
                entry.code,
                entry.strings.join("; ").escape_debug()
            ));
        }
        if let Some(wire) = &self.wire {
            wire.flush().context("writing the --wire file")?;
        }
        match self.log_failure.get() {
            // A reader such as `head` has seen enough.
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                bail!("writing the debug log: {error}")
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if self.wire.as_ref().is_some_and(WireFile::keeps_old_file) {
            note("no packet was sent, so the --wire file was left as it was");
        }
    }
}
