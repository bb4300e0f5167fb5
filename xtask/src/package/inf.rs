//! Does the work of the WDK's stampinf.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cross::KMDF_VERSION;

/// Turns the `.inx` template into an INF.
pub fn stamp(template: &str, time: Timestamp) -> Result<String> {
    const PLACEHOLDER: &str = "DriverVer   =";
    ensure!(
        template.contains(PLACEHOLDER),
        "the INF's source has no `{PLACEHOLDER}` line"
    );
    // Of two packages with the same date, Windows prefers the higher version.
    let time_of_day: u16 = time.strftime("%H%M").to_string().parse()?;
    let version = format!("{}.{time_of_day}", env!("CARGO_PKG_VERSION"));
    Ok(template
        .replace(
            PLACEHOLDER,
            &format!("{PLACEHOLDER} {},{version}", time.strftime("%m/%d/%Y")),
        )
        .replace("$ARCH$", "amd64")
        .replace("$KMDFVERSION$", KMDF_VERSION))
}

/// The devices that an INF installs on.
pub fn hardware_ids(inf: &str) -> Vec<&str> {
    // A model's line is `%Description% = Section, ID...`, and only an ID has a backslash.
    let models = inf.lines().filter(|line| line.starts_with('%'));
    let fields = models.flat_map(|line| line.split(',').skip(1).map(str::trim));
    fields.filter(|field| field.contains('\\')).collect()
}
