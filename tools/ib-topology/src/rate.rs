//! A link's width and speed.

use std::fmt;

/// The signalling rate of one lane, slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    /// 2.5 Gb/s.
    Sdr,
    /// 5 Gb/s.
    Ddr,
    /// 10 Gb/s, of which 8 are data.
    Qdr,
    /// Mellanox's own: 10.3125 Gb/s, of which 10 are data.
    Fdr10,
    /// 14.0625 Gb/s.
    Fdr,
    /// 25 Gb/s.
    Edr,
    /// 50 Gb/s.
    Hdr,
    /// 100 Gb/s.
    Ndr,
}

impl Speed {
    const NAMES: [(Self, &str); 8] = [
        (Self::Sdr, "SDR"),
        (Self::Ddr, "DDR"),
        (Self::Qdr, "QDR"),
        (Self::Fdr10, "FDR10"),
        (Self::Fdr, "FDR"),
        (Self::Edr, "EDR"),
        (Self::Hdr, "HDR"),
        (Self::Ndr, "NDR"),
    ];

    /// Its name, such as "QDR".
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// What a link runs at. It displays as `4x QDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The width.
    pub lanes: u8,
    /// The speed of each lane.
    pub speed: Speed,
}

impl Rate {
    /// Whether it has fewer lanes than `other`, or slower ones.
    pub fn falls_short_of(self, other: Self) -> bool {
        self.lanes < other.lanes || self.speed < other.speed
    }

    /// Reads a word such as `4xQDR`.
    pub fn from_word(word: &str) -> Option<Self> {
        let (lanes, speed) = word.split_once(['x', 'X'])?;
        let mut names = Speed::NAMES.into_iter();
        Some(Self {
            lanes: lanes.parse().ok()?,
            speed: names.find(|(_, name)| name.eq_ignore_ascii_case(speed))?.0,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x {}", self.lanes, self.speed.name())
    }
}
