//! What the reader of a capture or a ring hands on.

use std::io;

use super::entry::Entry;

/// Takes what a source yields. Its errors are those of the output.
pub trait Consumer {
    fn entry(&mut self, entry: &Entry<'_>) -> io::Result<()>;
    /// Packets of this adapter, or of any, are missing here.
    fn gap(&mut self, adapter: Option<u32>);
    /// The source may have to wait for more.
    fn idle(&mut self) -> io::Result<()>;
}

/// When the recording stopped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum End {
    /// The input does not say.
    #[default]
    Unstated,
    /// At this time.
    At(u64),
    /// It went on, but the rest was cut off, damaged or not waited for.
    Unread,
    /// The capturing program dropped packets, and does not say when.
    Lossy,
}

/// What is known once the input has been read.
#[derive(Default)]
pub struct Totals {
    /// Frames or records of any kind.
    pub frames: u64,
    pub mads: u64,
    /// Packets that the capture or the ring is known to lack.
    pub lost: u64,
    /// The frames that were not decoded, by kind.
    pub passed_over: Vec<(String, u64)>,
    pub end: End,
    pub warnings: Vec<String>,
    /// What stopped the reading partway. It is reported after the results so far.
    pub failure: Option<anyhow::Error>,
}

impl Totals {
    pub fn warn(&mut self, warning: impl ToString) {
        self.warnings.push(warning.to_string());
    }

    pub fn pass_over(&mut self, kind: impl ToString, frames: u64) {
        if frames > 0 {
            self.passed_over.push((kind.to_string(), frames));
        }
    }
}
