//! Where a capture goes: a stream, one file, or a series of files.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use safe_file::NewFile;

use super::rotation::{self, Rule};
use crate::output;

/// The open end of a capture.
pub enum Output {
    Stream(BufWriter<Box<dyn Write>>),
    File(NewFile),
}

impl Output {
    /// Whether an old file is still in the place of this one.
    pub fn would_replace(&self) -> bool {
        matches!(self, Self::File(file) if file.would_replace())
    }

    /// Flushes, and puts a file in its place.
    pub fn commit(&mut self) -> io::Result<()> {
        match self {
            Self::Stream(stream) => stream.flush(),
            Self::File(file) => file.commit(),
        }
    }

    fn inner(&mut self) -> &mut dyn Write {
        match self {
            Self::Stream(stream) => stream,
            Self::File(file) => file,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner().flush()
    }
}

/// The files of one capture.
pub struct Files<'a> {
    path: &'a Path,
    pub rules: &'a [Rule],
    /// Written instead of `path`.
    stream: Option<Box<dyn Write>>,
    opened: u64,
    /// Those that this capture has made and not removed, oldest first.
    pub kept: VecDeque<PathBuf>,
}

impl<'a> Files<'a> {
    pub fn new(path: &'a Path, rules: &'a [Rule]) -> Self {
        Self {
            path,
            rules,
            stream: None,
            opened: 0,
            kept: VecDeque::new(),
        }
    }

    /// A stream that is open already, and is called `path`.
    pub fn stream(path: &'a Path, stream: impl Write + 'static) -> Self {
        Self {
            stream: Some(Box::new(stream)),
            ..Self::new(path, &[])
        }
    }

    /// Opens the first file, or the next.
    pub fn open(&mut self, time_ns: u64) -> Result<Output> {
        if let Some(stream) = self.stream.take() {
            return Ok(Output::Stream(BufWriter::new(stream)));
        }
        let path = loop {
            self.opened += 1;
            if self.rules.is_empty() {
                break self.path.to_owned();
            }
            // A capture that began in the same second, or read the same ring, has such names too.
            let path = rotation::numbered(self.path, self.opened, time_ns);
            if !path.exists() {
                break path;
            }
        };
        let file =
            NewFile::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        self.kept.push_back(path);
        Ok(Output::File(file))
    }

    /// The one that is being written.
    pub fn current(&self) -> &Path {
        self.kept.back().map_or(self.path, PathBuf::as_path)
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.current().display())
    }

    /// Removes the files beyond `files:N`. One that is open in Wireshark may refuse, and then stays.
    pub fn remove_oldest(&mut self) {
        let most = self.rules.iter().filter_map(|rule| rule.files()).min();
        while most.is_some_and(|most| self.kept.len() as u64 > most)
            && let Some(path) = self.kept.pop_front()
        {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    output::warn(format_args!("cannot remove {}: {error}", path.display()));
                }
                _ => {}
            }
        }
    }
}
