//! Lets clang on Linux read the headers of a real Windows Driver Kit.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::KMDF_VERSION;
use crate::files;

/// The header folders of an installed or copied WDK.
pub struct WdkHeaders {
    /// Holds `km` and `shared`.
    pub nt: PathBuf,
    /// Holds `wdf.h`.
    pub wdf: PathBuf,
}

impl WdkHeaders {
    /// Finds the newest headers in `kit`, which is laid out like `Windows Kits\10`.
    pub fn find(kit: &Path) -> Result<Self> {
        let include = kit.join("Include");
        let include = include
            .canonicalize()
            .with_context(|| format!("{} is not a WDK: it has no Include folder", kit.display()))?;
        let nt = files::list(&include)?
            .into_iter()
            .rfind(|version| version.join("km/ntifs.h").is_file());
        let nt = nt.with_context(|| format!("{}/*/km/ntifs.h is missing", include.display()))?;
        let wdf = include.join("wdf/kmdf").join(KMDF_VERSION);
        for (header, source) in [
            (nt.join("shared/ntdef.h"), "Windows SDK"),
            (wdf.join("wdf.h"), "WDK"),
        ] {
            ensure!(
                header.is_file(),
                "{} is missing: it is part of the {source}",
                header.display()
            );
        }
        Ok(Self { nt, wdf })
    }
}

/// A file for clang's `-ivfsoverlay` that makes the names below `folders` match in any letter
/// case, as the WDK's `#include` lines assume.
pub fn case_insensitive_overlay(folders: &[PathBuf]) -> Result<String> {
    let mut roots = Vec::new();
    for folder in folders {
        for file in files::walk(folder)? {
            roots.push(json!({ "type": "file", "name": file, "external-contents": file }));
        }
    }
    Ok(json!({ "version": 0, "case-sensitive": false, "roots": roots }).to_string())
}
