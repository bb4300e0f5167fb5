//! Leaves measurements for `cargo xtask bench`.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::checkout::checkout;

pub fn write(name: &str, figures: &Value) -> Result<()> {
    let directory = checkout().join("target/judge");
    fs::create_dir_all(&directory)?;
    let file = directory.join(name).with_extension("json");
    Ok(fs::write(file, format!("{figures:#}\n"))?)
}
