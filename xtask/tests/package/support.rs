//! Paths, and running the fetched tools.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use object::LittleEndian;
use object::read::pe::PeFile64;

/// A path in the checkout.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A path that the build or the set-up has made.
pub fn built(path: &str) -> PathBuf {
    let path = source("target").join(path);
    assert!(
        path.exists(),
        "{} is missing: run `cargo xtask test tests`",
        path.display()
    );
    path
}

/// A file of a Debian package, which set-up has unpacked unless the machine had it.
pub fn unpacked(path: &str) -> PathBuf {
    let unpacked = built("tools/root").join(path);
    match unpacked.exists() {
        true => unpacked,
        false => Path::new("/").join(path),
    }
}

/// A file of the package.
pub fn packaged(name: &str) -> PathBuf {
    built(&format!("package/{name}"))
}

/// The name of the packaged image on a symbol server: its link stamp, then its size.
pub fn image_id() -> String {
    let image = fs::read(packaged("mlx4_bus.sys")).unwrap();
    let headers = *PeFile64::parse(&*image).unwrap().nt_headers();
    let stamp = headers.file_header.time_date_stamp.get(LittleEndian);
    let size = headers.optional_header.size_of_image.get(LittleEndian);
    format!("{stamp:08X}{size:x}")
}

/// A program that is stopped if it hangs.
pub fn limited(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("600").arg(program).stdin(Stdio::null());
    command
}

/// One of the fetched tools.
pub fn tool(name: &str) -> Command {
    limited(&built(&format!("tools/bin/{name}")))
}

pub fn read_text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files of a folder, sorted.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

/// Standard output, then standard error.
pub fn all_text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Runs a command that must succeed.
pub trait Succeed {
    /// Returns its standard output.
    fn succeed(&mut self) -> String;
}

impl Succeed for Command {
    #[track_caller]
    fn succeed(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(
            output.status.success(),
            "{self:?}: {}\n{}",
            output.status,
            all_text(&output)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}
