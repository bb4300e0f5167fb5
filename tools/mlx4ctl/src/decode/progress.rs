//! Showing how much of a file has been read.

use std::fs::File;
use std::io::{self, Read};

use crate::progress::Bar;

/// A file with a progress bar.
pub struct Progress {
    file: File,
    position: u64,
    /// Zero if it is unknown, as for a pipe.
    size: u64,
    bar: Bar,
}

impl Progress {
    pub fn new(file: File, wanted: bool) -> Self {
        Self {
            position: 0,
            size: file.metadata().map_or(0, |metadata| metadata.len()),
            file,
            bar: Bar::new(wanted),
        }
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        let (done, size) = (self.position, self.size);
        (self.bar).update(
            done,
            size,
            format_args!("{} of {} MiB", done >> 20, size >> 20),
        );
        Ok(count)
    }
}
