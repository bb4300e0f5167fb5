//! Standard output and standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use safe_file::NewFile;
use serde::Serialize;

use crate::table::WARNING;

/// Writes `value` as one line of JSON.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    Ok(writeln!(out)?)
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    json_line(&mut io::stdout().lock(), value)
}

/// Whether `path` stands for standard output.
pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file that replaces an old one only once it is whole, or standard output for `-`.
pub struct Destination<'a>(&'a Path, Option<NewFile>);

impl<'a> Destination<'a> {
    pub fn create(path: &'a Path) -> Result<Self> {
        let file = (!is_stdout(path))
            .then(|| NewFile::create(path))
            .transpose();
        Ok(Self(
            path,
            file.with_context(|| format!("cannot create {}", path.display()))?,
        ))
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match self.1 {
            Some(mut file) => write(&mut file).and_then(|()| file.commit()),
            None => {
                let mut out = BufWriter::new(io::stdout().lock());
                write(&mut out).and_then(|()| out.flush())
            }
        };
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}

/// A field of the driver's that is padded with zeros, made safe to print.
pub fn padded_text(field: &[u8]) -> String {
    ib_mad::Inert(field.split(|&byte| byte == 0).next().unwrap_or_default()).to_string()
}

/// Tells the user something that is not part of the result. It is no error if nobody listens.
pub fn inform(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    inform(format_args!("{WARNING}warning:{WARNING:#} {text}"));
}
