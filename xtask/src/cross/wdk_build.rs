//! Makes a copy of `wdk-build` that compiles on Linux. The stock crate supports only Windows hosts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::files;
use crate::process::{self, Run};

/// The release that [`EDITS`] were written for.
const VERSION: &str = "0.6.0";

/// Replaces every stretch of `file` from `start` to the next `end`, both included.
#[derive(Debug)]
struct Edit {
    file: &'static str,
    start: &'static str,
    end: &'static str,
    with: &'static str,
}

const EDITS: &[Edit] = &[
    // The `windows` crate serves only to look for a WDK in the registry.
    Edit {
        file: "Cargo.toml",
        start: "[dependencies.windows]",
        end: "\n\n",
        with: "",
    },
    Edit {
        file: "src/utils.rs",
        start: "\nuse windows::{",
        end: "\n};",
        with: "",
    },
    Edit {
        file: "src/utils.rs",
        start: "if let Some(path) = read_registry_key_string_value(",
        end: "\n    }",
        with: "",
    },
    Edit {
        file: "src/utils.rs",
        start: "\nfn read_registry_key_string_value(",
        end: "\n}",
        with: "\nfn removed() {}",
    },
    // Only the cargo-make tasks, which do not run on Linux, set variables and make links.
    Edit {
        file: "src/utils.rs",
        start: "compile_error!",
        end: "(",
        with: "unimplemented!(",
    },
    Edit {
        file: "src/cargo_make.rs",
        start: "std::os::windows::fs::symlink_file",
        end: "(",
        with: "std::os::unix::fs::symlink(",
    },
    // The root manifest alone configures the WDK, so other manifests need not rerun bindgen.
    Edit {
        file: "src/lib.rs",
        start: "metadata::iter_manifest_paths(cargo_metadata)",
        end: "\n",
        with: "Vec::<camino::Utf8PathBuf>::new()\n",
    },
    // Cargo lints a crate that it finds by path as if it were ours.
    Edit {
        file: "Cargo.toml",
        start: "[lints.rust]",
        end: "\n",
        with: "[lints.rust]\nwarnings = \"allow\"\n",
    },
];

/// Leaves the patched crate in `folder`. `lock` is the text of the workspace's lock file.
pub fn patch_into(folder: &Path, lock: &str) -> Result<()> {
    anyhow::ensure!(
        lock.contains(&format!("name = \"wdk-build\"\nversion = \"{VERSION}\"")),
        "Cargo.lock does not have wdk-build {VERSION}: update the edits in {}",
        file!()
    );
    files::fill_once(folder, &format!("{VERSION} {EDITS:?}"), || {
        files::copy_tree(&stock_sources()?, folder)?;
        for edit in EDITS {
            let file = folder.join(edit.file);
            let edited = edit.apply(&files::read_text(&file)?.replace("\r\n", "\n"));
            files::update(
                &file,
                edited.with_context(|| format!("{edit:?} does not apply"))?,
            )?;
        }
        Ok(())
    })?;
    Ok(())
}

impl Edit {
    fn apply(&self, text: &str) -> Option<String> {
        let (before, rest) = text.split_once(self.start)?;
        let (_, after) = rest.split_once(self.end)?;
        let after = self.apply(after).unwrap_or_else(|| after.to_owned());
        Some(format!("{before}{}{after}", self.with))
    }
}

fn stock_sources() -> Result<PathBuf> {
    let metadata = process::cargo()
        .args(["metadata", "--format-version=1"])
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == "wdk-build" && package["version"] == VERSION)
        .and_then(|package| {
            Some(
                Path::new(package["manifest_path"].as_str()?)
                    .parent()?
                    .into(),
            )
        })
        .context("cargo does not know where wdk-build is")
}
