//! Opens the input, and reads it as a capture or as a ring.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use ib_capture::{Error, Input, Reader};
use mlx4_trace::SavedRing;

use super::consumer::{Consumer, End, Totals};
use super::pipe::Pipe;
use super::progress::Progress;
use super::{capture, ring};
use crate::stop;

const STDIN: &str = "-";

/// Whether a read of `path` may have to wait, and cannot be repeated.
pub fn is_stream(path: &Path) -> bool {
    path == STDIN || !fs::metadata(path).is_ok_and(|metadata| metadata.is_file())
}

fn open(path: &Path, show_progress: bool) -> Result<Input<'static>> {
    let source: Box<dyn Read> = if path == STDIN {
        ensure!(
            !io::stdin().is_terminal(),
            "it is a terminal; pipe a capture in, or name a file"
        );
        Box::new(Pipe::new(|| Ok(io::stdin())))
    } else if is_stream(path) {
        ensure!(!path.is_dir(), "it is a directory");
        let path = path.to_owned();
        Box::new(Pipe::new(|| File::open(path)))
    } else {
        Box::new(Progress::new(File::open(path)?, show_progress))
    };
    Ok(Input::new(source)?)
}

/// Reads `path`, or standard input for `-`, to its end or until Ctrl-C.
pub fn read(path: &Path, show_progress: bool, consumer: &mut impl Consumer) -> Result<Totals> {
    let name = match path == STDIN {
        true => "standard input".into(),
        false => path.display().to_string(),
    };
    let cannot_read = || format!("cannot read {name}");
    let open = || open(path, show_progress);
    let mut totals = match open().and_then(Format::of) {
        Ok(Format::Ring(ring)) => ring.read((!is_stream(path)).then_some(open), consumer)?,
        Ok(Format::Capture(reader)) => capture::read(*reader, consumer)?,
        Err(_) if stop::requested() => Totals::default(),
        Err(error) => return Err(error.context(cannot_read())),
    };
    if let Some(failure) = totals.failure.take() {
        if totals.mads == 0 {
            return Err(failure.context(cannot_read()));
        }
        totals.failure = Some(failure.context(format!("cannot read all of {name}")));
        totals.end = End::Unread;
    } else if stop::requested() {
        totals.warn(format!("interrupted after frame {}", totals.frames));
        totals.end = End::Unread;
    } else if totals.mads == 0 {
        totals.warn(format!(
            "{name} holds no MAD among its {} frames",
            totals.frames
        ));
    }
    let kinds = totals
        .passed_over
        .iter()
        .map(|(kind, frames)| format!("{kind}: {frames}"));
    let kinds: Vec<_> = kinds.collect();
    if !kinds.is_empty() {
        totals.warn(format!("frames were passed over; {}", kinds.join("; ")));
    }
    Ok(totals)
}

enum Format {
    Ring(ring::Ring<'static>),
    Capture(Box<Reader<'static>>),
}

impl Format {
    fn of(mut input: Input<'static>) -> Result<Self> {
        if input.peek(SavedRing::MAGIC.len())? == SavedRing::MAGIC {
            return Ok(Self::Ring(ring::Ring::open(input)?));
        }
        match Reader::new(input) {
            Ok(reader) => Ok(Self::Capture(reader.into())),
            Err(error @ Error::UnknownFormat) => Err(anyhow!("{error}, nor a saved trace ring")),
            Err(error) => Err(error.into()),
        }
    }
}
