//! Wireshark's programs, which `cargo xtask test` has set up.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::NamedTempFile;

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/bin");

/// What a shell command prints, given `file` as `$1`.
pub fn convert(script: &str, file: impl AsRef<Path>) -> NamedTempFile {
    let result = NamedTempFile::new().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).arg(file.as_ref());
    shell.env("PATH", format!("{TOOLS}:{}", env::var("PATH").unwrap()));
    let output = shell.stdout(result.reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    result
}

/// `fields`, joined by commas, of each frame that passes a display filter.
pub fn tshark(file: impl AsRef<Path>, filter: &str, fields: &[&str]) -> Vec<String> {
    let fields = fields.join(" -e ");
    let script = format!(r#"tshark -n -r "$1" -Y '{filter}' -T fields -E separator=, -e {fields}"#);
    let text = fs::read_to_string(convert(&script, file)).unwrap();
    text.lines().map(String::from).collect()
}
