//! The driver's file, and its copy in memory.

mod load;
mod parse;
mod symbols;

use std::path::Path;
use std::sync::Arc;

pub use load::Loaded;
use parse::Pe;
pub use symbols::Backtrace;

use crate::{Error, Result};

/// A driver file, parsed once and shared by any number of kernels.
#[derive(Clone)]
pub struct Image(Arc<Pe>);

impl Image {
    /// Reads a `.sys`. The PDB beside it, if there is one, names functions and globals.
    pub fn open(path: &Path) -> Result<Self> {
        let describe = |cause: String| Error::Image(format!("{}: {cause}", path.display()));
        let file = std::fs::read(path).map_err(|error| describe(error.to_string()))?;
        let pdb = std::fs::read(path.with_extension("pdb")).unwrap_or_default();
        Ok(Self(Arc::new(Pe::parse(&file, pdb).map_err(describe)?)))
    }

    /// The same from memory. `pdb` may be empty.
    pub fn from_bytes(sys: &[u8], pdb: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(
            Pe::parse(sys, pdb.to_vec()).map_err(Error::Image)?,
        )))
    }

    /// A driver whose code is part of this program.
    #[cfg(test)]
    pub(crate) fn native(entry: u64) -> Self {
        Self(Arc::new(Pe {
            native_entry: Some(entry),
            bytes: vec![0; 4096],
            ..Pe::default()
        }))
    }

    /// The name of the import at this position.
    pub(crate) fn import_name(&self, index: usize) -> Option<&str> {
        self.0.imports.get(index).map(|import| import.name.as_str())
    }
}
