//! Writes a file without destroying the old one before there is something to put in its place.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// Writes a whole file, or nothing: if `write` or the disk fails, the old file stays as it was.
pub fn save<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let mut file = NewFile::create(path)?;
    write(&mut file)?;
    Ok(file.commit()?)
}

/// A buffered file that takes the place of the old one at [`Self::commit`], and can be written
/// further after that. Dropped before, it leaves the path as it found it.
pub struct NewFile {
    // Declared first, so that the file is closed before it is removed.
    file: BufWriter<File>,
    state: State,
}

enum State {
    /// Committed; or a pipe, a device or an empty file, where nothing can be lost.
    InPlace,
    /// The path did not exist.
    Created(TempPath),
    /// Written under another name, in the folder of the file that it is to replace.
    Beside { temporary: TempPath, old: PathBuf },
}

impl NewFile {
    /// Fails at once if `path` cannot be written.
    pub fn create(path: &Path) -> io::Result<Self> {
        // Opening comes first: on Windows, even asking about a named pipe uses it up.
        let (file, is_new) = match File::options().write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let is_link = path.is_symlink();
                let mut options = File::options();
                (
                    options
                        .write(true)
                        .create(true)
                        .truncate(false)
                        .open(path)?,
                    !is_link,
                )
            }
            opened => (opened?, false),
        };
        let (file, state) = match file.metadata() {
            Ok(old) if old.is_file() && old.len() > 0 => {
                let (new, state) = Self::beside(path)?;
                new.set_permissions(old.permissions())?;
                (new, state)
            }
            Ok(new) if new.is_file() && is_new => {
                (file, State::Created(TempPath::try_from_path(path)?))
            }
            // Some of Windows' devices have no metadata.
            _ => (file, State::InPlace),
        };
        Ok(Self {
            file: BufWriter::new(file),
            state,
        })
    }

    fn beside(path: &Path) -> io::Result<(File, State)> {
        // A symbolic link stays, and the file that it names is replaced.
        let old = fs::canonicalize(path)?;
        let folder = old.parent().unwrap_or(&old);
        let new = tempfile::Builder::new()
            .prefix(".new")
            .tempfile_in(folder)?;
        let (file, temporary) = new.into_parts();
        Ok((file, State::Beside { temporary, old }))
    }

    /// Another handle of the new file, for a writer that must own its output. Flush that writer
    /// before the commit.
    pub fn try_clone_file(&self) -> io::Result<File> {
        self.file.get_ref().try_clone()
    }

    /// Whether [`Self::commit`] would destroy an old file.
    pub fn would_replace(&self) -> bool {
        matches!(self.state, State::Beside { .. })
    }

    /// Flushes, and puts the file in its place unless it is there already. If the old file cannot
    /// be replaced, the new one is kept beside it, and the error names it.
    pub fn commit(&mut self) -> io::Result<()> {
        self.file.flush()?;
        if self.would_replace() {
            // Some file systems report a full disk only now.
            self.file.get_ref().sync_data()?;
        }
        match mem::replace(&mut self.state, State::InPlace) {
            State::InPlace => Ok(()),
            State::Created(mut path) => {
                path.disable_cleanup(true);
                Ok(())
            }
            State::Beside { temporary, old } => temporary.persist(old).map_err(|mut failure| {
                failure.path.disable_cleanup(true);
                let (error, kept) = (&failure.error, failure.path.display());
                io::Error::new(error.kind(), format!("{error}; the new file is {kept}"))
            }),
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
