//! The `StatFlags` bits, and what each combination records and prints.

use core::fmt;
use core::str::FromStr;

use crate::Direction;
use crate::number::{self, NumberError};

bitflags::bitflags! {
    /// What an adapter traces.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct StatFlags: u32 {
        /// Local route header.
        const LRH = 0x0001;
        /// Base transport header.
        const BTH = 0x0002;
        /// Datagram header.
        const DETH = 0x0004;
        /// Global route header, if the packet has one.
        const GRH = 0x0008;
        /// The MLX segment of the WQE.
        const WQE = 0x0010;
        /// UD header summary.
        const UDH = 0x0020;
        /// The send work request.
        const WR = 0x0040;
        /// The whole WQE in hex.
        const RAW = 0x0080;
        /// One line for the MAD.
        const MAD = 0x0100;
        /// The MAD's attribute, decoded.
        const DATA = 0x0200;
        /// Modifier: received packets too.
        const RECV = 0x0400;
        /// Failed completions, round-trip times and unanswered requests.
        const PAIR = 0x0800;
        /// Modifier: the posting code prints, before the card may send.
        const SYNC = 0x1000;
        /// Modifier: record, but print nothing.
        const QUIET = 0x2000;
    }
}

const NAMES: [(&str, StatFlags); 14] = [
    ("lrh", StatFlags::LRH),
    ("bth", StatFlags::BTH),
    ("deth", StatFlags::DETH),
    ("grh", StatFlags::GRH),
    ("wqe", StatFlags::WQE),
    ("udh", StatFlags::UDH),
    ("wr", StatFlags::WR),
    ("raw", StatFlags::RAW),
    ("mad", StatFlags::MAD),
    ("data", StatFlags::DATA),
    ("recv", StatFlags::RECV),
    ("pair", StatFlags::PAIR),
    ("sync", StatFlags::SYNC),
    ("quiet", StatFlags::QUIET),
];

const NO_FLAGS: [(&str, StatFlags); 2] =
    [("none", StatFlags::empty()), ("off", StatFlags::empty())];

impl StatFlags {
    /// The bits that change how others print, and print nothing themselves.
    pub const MODIFIERS: Self = Self::RECV.union(Self::SYNC).union(Self::QUIET);
    /// The bits that each select a block of a packet's text.
    pub const BLOCKS: Self = Self::all().difference(Self::MODIFIERS.union(Self::PAIR));
    /// The blocks that only a sent packet has.
    pub(crate) const SEND_BLOCKS: Self = Self::WR.union(Self::WQE).union(Self::RAW);

    /// The names of the bits that are set, lowest first.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let set = NAMES.iter().filter(move |(_, bit)| self.contains(*bit));
        set.map(|(name, _)| *name)
    }

    /// Whether these flags, with no reader attached, record packets of `direction`.
    #[inline]
    pub fn records(self, direction: Direction) -> bool {
        let covered = direction == Direction::Send || self.contains(Self::RECV);
        self.contains(Self::PAIR) || (covered && self.intersects(Self::BLOCKS.union(Self::QUIET)))
    }

    /// Whether the code that records a packet also prints it, with [`crate::text::print_sync`].
    #[inline]
    pub fn prints_at_once(self) -> bool {
        self.contains(Self::SYNC) && !self.contains(Self::QUIET)
    }
}

/// The names joined by commas, or `none`.
impl fmt::Display for StatFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = self.names();
        f.write_str(names.next().unwrap_or("none"))?;
        names.try_for_each(|name| write!(f, ",{name}"))
    }
}

/// Why a text names no flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseFlagsError {
    /// The item at this position, counted from 1, is neither a number nor a name.
    #[error("item {0} is neither a number nor one of {names}", names = StatFlags::all())]
    UnknownName(usize),
    /// The item at this position could be decimal or hex.
    #[error("item {0} {1}")]
    Ambiguous(usize, NumberError),
    /// A number has these bits, which mean nothing.
    #[error("bits {0:#x} mean nothing; the known ones are {known:#x}", known = StatFlags::all().bits())]
    UnknownBits(u64),
}

/// Names and numbers joined by commas, in any letter case: `lrh,bth`, `0x7f,mad`, `none`, `off`.
impl FromStr for StatFlags {
    type Err = ParseFlagsError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut flags = Self::empty();
        for (position, item) in (1..).zip(text.split(',').map(str::trim)) {
            let named = NAMES
                .iter()
                .chain(&NO_FLAGS)
                .find(|(name, _)| name.eq_ignore_ascii_case(item))
                .map(|(_, bit)| u64::from(bit.bits()));
            let bits = match (named, number::parse(item.chars())) {
                (Some(bits), _) | (None, Ok(bits)) => bits,
                (None, Err(error @ NumberError::Ambiguous { .. })) => {
                    return Err(ParseFlagsError::Ambiguous(position, error));
                }
                (None, Err(_)) => return Err(ParseFlagsError::UnknownName(position)),
            };
            match bits & !u64::from(Self::all().bits()) {
                0 => flags |= Self::from_bits_retain(bits as u32),
                unknown => return Err(ParseFlagsError::UnknownBits(unknown)),
            }
        }
        Ok(flags)
    }
}
