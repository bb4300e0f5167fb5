//! The first 80 bytes of a record.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::StatFlags;
use crate::packet::{MAX_WQE, Origin, Post};

/// The version of the record's layout. Version 1 had neither events nor [`Head::coverage`].
pub(crate) const VERSION: u8 = 2;

const FIRST_INLINE_LEN_OFFSET: usize = 19;
const FULL_FIRST_INLINE_LEN: u8 = 44;

/// Bits of [`Head::coverage`].
pub(crate) mod coverage {
    /// A reply to this packet would have been recorded.
    pub const REPLIES: u8 = 0x01;
    /// Packets went unrecorded between the record before and this one.
    pub const GAP_BEFORE: u8 = 0x02;
    /// Set only in a reader's copy of the newest record: packets have gone unrecorded since.
    pub const GAP_AFTER: u8 = 0x04;
}

/// Bits of [`Head::marks`].
pub(crate) mod mark {
    pub const RECEIVE: u8 = 0x01;
    pub const FAILED: u8 = 0x02;
    pub const PKEY: u8 = 0x04;
    pub const IMMEDIATE: u8 = 0x08;
    pub const GRH: u8 = 0x10;
    pub const HIDDEN: u8 = 0x20;
    pub const SHOW_KEYS: u8 = 0x40;
    pub const EVENT: u8 = 0x80;
}

/// The fields before the WQE, little-endian.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Head {
    pub sequence: u64,
    pub version: u8,
    pub marks: u8,
    pub slot: u8,
    pub port: u8,
    pub qp: u8,
    pub wqe_len: u8,
    pub payload_len: u16,
    pub uptime_ns: u64,
    pub boot_time_ns: u64,
    pub flags: u16,
    pub lid: u16,
    pub real_qpn: u32,
    pub wr_id: u64,
    pub wr_type: u32,
    pub send_opt: u32,
    pub immediate: u32,
    pub source_qpn: u32,
    pub source_lid: u16,
    pub pkey: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub wqe_counter: u16,
    pub syndrome: u8,
    pub vendor_syndrome: u8,
    pub coverage: u8,
    pub reserved: [u8; 5],
}

impl Head {
    #[inline(always)]
    pub fn new(origin: &Origin, marks: u8) -> Self {
        Self {
            version: VERSION,
            marks,
            port: origin.port,
            qp: origin.qp,
            uptime_ns: origin.uptime_ns,
            flags: origin.flags.bits() as u16,
            lid: origin.lid,
            real_qpn: origin.real_qpn,
            ..Self::new_zeroed()
        }
    }

    #[inline(always)]
    pub fn posted(post: &Post<'_>) -> Self {
        // Headers with a GRH fill the room before the WQE's first 64-byte boundary.
        let has_grh = post.wqe[FIRST_INLINE_LEN_OFFSET] == FULL_FIRST_INLINE_LEN;
        Self {
            wr_id: post.request.wr_id,
            wr_type: post.request.wr_type,
            send_opt: post.request.send_opt,
            immediate: post.request.immediate_data,
            wqe_len: post.wqe_len.min(MAX_WQE) as u8,
            ..Self::new(&post.origin, if has_grh { mark::GRH } else { 0 })
        }
    }

    #[inline]
    pub fn has(&self, mark: u8) -> bool {
        self.marks & mark != 0
    }

    /// The blocks among `flags` that the record has.
    #[inline]
    pub fn blocks(&self, flags: StatFlags) -> StatFlags {
        let unwanted = self.has(mark::RECEIVE) && !flags.contains(StatFlags::RECV);
        if unwanted || self.has(mark::FAILED | mark::HIDDEN | mark::EVENT) {
            return StatFlags::empty();
        }
        let mut blocks = flags & StatFlags::BLOCKS;
        if self.has(mark::RECEIVE) {
            blocks -= StatFlags::SEND_BLOCKS;
        }
        if !self.has(mark::GRH) {
            blocks -= StatFlags::GRH;
        }
        if self.payload_len == 0 {
            blocks -= StatFlags::MAD | StatFlags::DATA;
        }
        blocks
    }
}
