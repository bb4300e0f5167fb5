//! The card models' own record of what they sent.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::Path,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use ib_capture::PcapWriter;
use ib_mad::Keys;
use safe_file::NewFile;

use crate::{Machine, lock};

/// A capture of every packet that a machine's cards take from their send queues.
pub struct WireFile {
    /// The first failure ends the capture.
    output: Arc<Mutex<io::Result<Output>>>,
}

struct Output {
    writer: PcapWriter<BufWriter<File>>,
    file: NewFile,
}

impl WireFile {
    /// Starts capturing. An old file at `path` stays until the first packet.
    pub fn create(path: &Path, machine: &Machine, keys: Keys) -> io::Result<Self> {
        let mut file = NewFile::create(path)?;
        if !file.would_replace() {
            file.commit()?;
        }
        let mut writer = PcapWriter::new(BufWriter::new(file.try_clone_file()?), keys)?;
        writer.flush()?;
        let output = Arc::new(Mutex::new(Ok(Output { writer, file })));

        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let boot = today.saturating_sub(machine.kernel().now());
        for adapter in machine.adapters() {
            let output = Arc::downgrade(&output);
            adapter.on_send(move |time, packet| {
                let Some(output) = output.upgrade() else {
                    return;
                };
                attempt(&mut lock(&output), |Output { writer, file }| {
                    writer.write((boot + time).as_nanos() as u64, packet.port, packet.bytes)?;
                    if file.would_replace() {
                        writer.flush()?;
                        file.commit()?;
                    }
                    Ok(())
                });
            });
        }
        Ok(Self { output })
    }

    /// Writes out what has been captured. Fails if any packet could not be written.
    pub fn flush(&self) -> io::Result<()> {
        let mut output = lock(&self.output);
        attempt(&mut output, |output| output.writer.flush());
        match &*output {
            Ok(_) => Ok(()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }

    /// Whether there is an old file that no packet has replaced yet.
    pub fn keeps_old_file(&self) -> bool {
        (lock(&self.output).as_ref()).is_ok_and(|output| output.file.would_replace())
    }
}

fn attempt(output: &mut io::Result<Output>, write: impl FnOnce(&mut Output) -> io::Result<()>) {
    if let Ok(Err(error)) = output.as_mut().map(write) {
        *output = Err(error);
    }
}
