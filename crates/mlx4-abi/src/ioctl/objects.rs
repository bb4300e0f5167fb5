//! Listing the card's objects by owner.

use crate::ioctl::{Request, code};

layouts! {
    /// Lists the protection domains, regions, completion queues and queue pairs, the driver's own
    /// first. The list is empty while the adapter is not running.
    pub struct GetObjects {}

    /// One object. A field that does not apply to its kind is zero.
    pub struct Object {
        /// [`Self::PD`], [`Self::REGION`], [`Self::CQ`] or [`Self::QP`].
        pub kind: u8,
        /// Its port, or 0 for one that serves both.
        pub port: u8,
        /// 1 if it has failed, and its owner has not yet made it anew.
        pub failed: u8,
        /// Zero.
        pub reserved: u8,
        /// 0 for the driver itself, else a number that no other owner of this adapter has had.
        pub owner: u32,
        /// What the owner is, as text padded with zeros.
        pub owner_name: [u8; 16],
        /// The card's number for it. That of a region is its L_Key.
        pub number: u32,
        /// The protection domain of a region or a QP.
        pub pd: u32,
        /// Where a QP's sends and receives complete.
        pub cqns: [u32; 2],
        /// A region's bytes (0 for all of memory), a CQ's entries, or a QP's send entries.
        pub size: u32,
        /// A QP's receive entries.
        pub receive_size: u32,
        /// A QP's sends and receives whose completion has not been fetched.
        pub outstanding: [u32; 2],
        /// The multicast groups that a QP is attached to.
        pub groups: u32,
        /// A QP's Q_Key.
        pub qkey: u32,
        /// The packets that a QP has sent.
        pub sent: u64,
        /// The packets that it has received.
        pub received: u64,
        /// Its error completions.
        pub errors: u64,
    }
}

impl Object {
    /// A protection domain.
    pub const PD: u8 = 1;
    /// A memory region.
    pub const REGION: u8 = 2;
    /// A completion queue.
    pub const CQ: u8 = 3;
    /// A queue pair.
    pub const QP: u8 = 4;
    /// No list is longer.
    pub const MAX: usize = 4096;
}

impl Request for GetObjects {
    const CODE: u32 = code(0x32);
    type Reply = ();
    type Item = Object;
}
