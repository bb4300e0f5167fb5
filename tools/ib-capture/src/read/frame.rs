//! What a file format knows about a frame, before its link layer is read.

use crate::erf::NANOSECONDS;
use crate::{Direction, Note, Origin};

/// Which clock gives the time of a frame that has an ERF header.
#[derive(Clone, Copy, Default)]
pub(super) enum Clock {
    /// The file's, which is the one that editcap shifts.
    #[default]
    File,
    /// The ERF header's, which Wireshark prefers in a pcap file.
    Erf,
    /// The file's counts whole seconds, as when mergecap has converted ERF to pcapng. The fraction
    /// is still in the ERF header.
    FileSeconds,
}

/// A frame of any link type, in the record that was read last.
#[derive(Default)]
pub(super) struct Frame {
    pub link_type: u16,
    pub time_ns: u64,
    pub clock: Clock,
    pub interface: u32,
    pub direction: Option<Direction>,
    pub origin: Option<Origin>,
    /// Packets lost before this one; `None` leaves the count to the ERF header.
    pub lost: Option<u64>,
    /// How far before the end of the record the frame's bytes start.
    pub from_end: usize,
    pub length: usize,
}

impl Frame {
    /// The time, given that of the ERF header. Either clock may have been left at zero.
    #[inline]
    pub fn time_with_erf(&self, erf_ns: u64) -> u64 {
        match self.clock {
            _ if erf_ns == 0 => self.time_ns,
            Clock::File if self.time_ns != 0 => self.time_ns,
            Clock::FileSeconds if self.time_ns != 0 => {
                self.time_ns.saturating_add(erf_ns % NANOSECONDS)
            }
            _ => erf_ns,
        }
    }
}

/// What comes next in a file.
pub(super) enum Entry {
    Frame(Frame),
    /// The note in the description of this interface.
    InterfaceNote(u32, Box<Note>),
    /// A block of this type, which has a frame number but no packet.
    NumberedBlock(u32),
}
