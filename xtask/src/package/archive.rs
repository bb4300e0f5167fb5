//! The package as one zip file, with checksums in the format of `sha256sum`.

use std::io::{Cursor, Write};
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::process::status;
use crate::{files, paths};

const NAME: &str = concat!("mlx4_bus-", env!("CARGO_PKG_VERSION"), "-x64");

/// Leaves the zip file and its checksum in `target`. Each file's checksum is inside.
pub fn write() -> Result<()> {
    let package = paths::package();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &Path, contents: &[u8]| -> Result<()> {
        zip.start_file_from_path(Path::new(NAME).join(name), SimpleFileOptions::default())?;
        Ok(zip.write_all(contents)?)
    };
    let mut sums = String::new();
    for file in files::walk(&package)? {
        let (name, contents) = (file.strip_prefix(&package)?, files::read(&file)?);
        sums += &checksum_line(name, &contents);
        add(name, &contents)?;
    }
    add("SHA256SUMS".as_ref(), sums.as_bytes())?;

    let (name, contents) = (format!("{NAME}.zip"), zip.finish()?.into_inner());
    let path = paths::target().join(&name);
    files::update(&path, &contents)?;
    let line = checksum_line(name.as_ref(), &contents);
    files::update(&path.with_added_extension("sha256"), line)?;
    status("Packaged", path.display());
    Ok(())
}

fn checksum_line(name: &Path, contents: &[u8]) -> String {
    format!("{:x}  {}\n", Sha256::digest(contents), name.display())
}
