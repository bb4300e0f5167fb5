//! The time of a build, in UTC.

use anyhow::{Context, Result};

use crate::process::{Run, command};

/// One moment, in the forms that the package needs.
pub struct Time {
    /// The date of an INF's `DriverVer`.
    pub date: String,
    /// Hours and minutes as one decimal number.
    pub of_day: u16,
    /// An ASN.1 `UTCTime`.
    pub asn1: String,
}

impl Time {
    pub fn now() -> Result<Self> {
        let text = command("date")
            .args(["--utc", "+%m/%d/%Y %H%M %y%m%d%H%M%SZ"])
            .read()?;
        let mut fields = text.split(' ');
        let mut field = || fields.next().context("date printed too little");
        Ok(Self {
            date: field()?.into(),
            of_day: field()?.parse()?,
            asn1: field()?.into(),
        })
    }
}
