//! When a capture goes on in a new file, and what the files are called. Both are as in dumpcap.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

const NS_PER_SECOND: u64 = 1_000_000_000;

/// One `--ring-buffer` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A file ends at this many bytes.
    Size(u64),
    Packets(u64),
    /// A file ends this many nanoseconds after it began.
    Duration(u64),
    /// A file ends when the time is a multiple of this many nanoseconds.
    Interval(u64),
    /// Only this many files are kept.
    Files(u64),
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str =
            "expected filesize:KB, packets:N, duration:SECONDS, interval:SECONDS or files:N";
        let (name, value) = text.split_once(':').ok_or(FORMS)?;
        let whole = || {
            let number = value.parse::<u32>().ok().filter(|&number| number != 0);
            number
                .map(u64::from)
                .ok_or("expected a whole number above 0 after the colon")
        };
        match name {
            "filesize" => Ok(Self::Size(whole()? * 1000)),
            "packets" => Ok(Self::Packets(whole()?)),
            "interval" => Ok(Self::Interval(whole()? * NS_PER_SECOND)),
            "files" => Ok(Self::Files(whole()?)),
            "duration" => match value.parse::<f64>() {
                Ok(seconds @ 0.001..=1e9) => Ok(Self::Duration((seconds * 1e9) as u64)),
                _ => Err("expected seconds, from 0.001, after the colon"),
            },
            _ => Err(FORMS),
        }
    }

    /// Whether something that happened at `now_ns` belongs in the next file.
    pub fn ends(self, size: u64, packets: u64, start_ns: u64, now_ns: u64) -> bool {
        match self {
            Self::Size(most) => size >= most,
            Self::Packets(most) => packets >= most,
            Self::Duration(ns) => now_ns.saturating_sub(start_ns) >= ns,
            Self::Interval(ns) => now_ns / ns > start_ns / ns,
            Self::Files(_) => false,
        }
    }

    pub fn files(self) -> Option<u64> {
        match self {
            Self::Files(count) => Some(count),
            _ => None,
        }
    }
}

/// `mads.pcapng` becomes `mads_00001_20240131120000.pcapng`, in UTC.
pub fn numbered(path: &Path, number: u64, time_ns: u64) -> PathBuf {
    let time = Timestamp::from_nanosecond(time_ns.into()).expect("64 bits end in the year 2554");
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("_{number:05}_{}", time.strftime("%Y%m%d%H%M%S")));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_dumpcaps_form() {
        // `date -u -d @1700000000` gives 2023-11-14 22:13:20.
        let name = |path| numbered(Path::new(path), 12, 1_700_000_000 * NS_PER_SECOND);
        assert_eq!(
            name("a.b/night.1.pcapng"),
            Path::new("a.b/night.1_00012_20231114221320.pcapng")
        );
        assert_eq!(
            name("a.b/night"),
            Path::new("a.b/night_00012_20231114221320")
        );
    }

    #[test]
    fn an_interval_follows_the_clock_and_a_duration_the_file() {
        let ends = |rule, now| {
            Rule::parse(rule)
                .unwrap()
                .ends(0, 0, 50 * NS_PER_SECOND, now * NS_PER_SECOND)
        };
        assert_eq!(
            [49, 59, 60].map(|now| ends("interval:60", now)),
            [false, false, true]
        );
        assert_eq!(
            [49, 109, 110].map(|now| ends("duration:60", now)),
            [false, false, true]
        );
    }
}
