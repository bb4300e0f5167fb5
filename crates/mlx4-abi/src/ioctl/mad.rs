//! Sending and receiving MADs.

use crate::ioctl::{Request, code, layouts};

/// Bytes in a MAD.
pub const MAD_SIZE: usize = 256;

layouts! {
    /// Binds the handle to a port and says what it wants to receive.
    ///
    /// A handle stays with its port until it closes. Binding it again replaces what it listens to.
    pub struct Bind {
        /// 1 or 2.
        pub port: u8,
        /// 1 to set the port's IsSM capability for as long as the handle says so and is open.
        pub is_sm: u8,
        /// Zero.
        pub reserved: [u8; 6],
        /// A response belongs to this handle if its TID, masked by this, equals `tid_value`.
        pub tid_mask: u64,
        /// See `tid_mask`. A value with bits outside the mask matches no response.
        pub tid_value: u64,
        /// The management classes whose requests it gets, one bit each. Handles may share a class.
        pub classes: [u64; 4],
    }

    /// The other end of a MAD: where it goes, or where it came from.
    pub struct Address {
        /// The other end's LID; 0xffff on a directed route.
        pub lid: u16,
        /// Index in our port's P_Key table.
        pub pkey_index: u16,
        /// The other end's QP. Ours follows from the MAD's class.
        pub qp: u32,
        /// The Q_Key to send with; a value with bit 31 set stands for our QP's own.
        pub qkey: u32,
        /// Service level.
        pub sl: u8,
        /// The low bits of our LID.
        pub path_bits: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// 1 if the packet has a GRH, which the remaining fields give as on the wire.
        pub has_grh: u8,
        /// Hop limit.
        pub hop_limit: u8,
        /// Traffic class.
        pub traffic_class: u8,
        /// Flow label, 20 bits.
        pub flow_label: u32,
        /// In a send, all zeros stand for the port's first GID.
        pub source_gid: [u8; 16],
        /// Destination GID.
        pub destination_gid: [u8; 16],
    }

    /// Sends one MAD from the bound port, and completes once it is queued.
    ///
    /// A directed-route request starts with hop pointer 0; one of no hops is answered by the
    /// firmware. If the card fails the send, [`Receive`] reports [`Received::SEND_FAILED`].
    pub struct SendMad {
        /// The destination.
        pub address: Address,
        /// The MAD.
        pub mad: [u8; MAD_SIZE],
    }

    /// Takes what has arrived for the bound handle: as many [`Received`] as the output holds.
    ///
    /// It stays pending, and can be cancelled, while there is nothing.
    pub struct Receive {}

    /// A MAD, a failed send or a port event.
    pub struct Received {
        /// [`Self::MAD`], [`Self::SEND_FAILED`] or [`Self::PORT_EVENT`].
        pub kind: u32,
        /// The syndrome of a failed send (0 if its queue was stopped), or [`event`] bits.
        pub detail: u32,
        /// The TID of a failed send.
        pub tid: u64,
        /// Where the MAD came from.
        pub address: Address,
        /// The MAD.
        pub mad: [u8; MAD_SIZE],
    }

    /// Gives a MAD to the firmware's agents and returns their answer. Needs no [`Bind`].
    pub struct LocalMad {
        /// 1 or 2.
        pub port: u8,
        /// 1 to get management keys as they are; 0 to get them masked.
        pub show_keys: u8,
        /// Zero.
        pub reserved: [u8; 6],
        /// The request.
        pub mad: [u8; MAD_SIZE],
    }

    /// The reply to [`LocalMad`].
    pub struct LocalReply {
        /// The response.
        pub mad: [u8; MAD_SIZE],
    }
}

impl Bind {
    /// Adds `class` to the claimed classes.
    pub fn claim(&mut self, class: u8) {
        self.classes[usize::from(class / 64)] |= 1 << (class % 64);
    }

    /// Whether `class` is claimed.
    pub fn claims(&self, class: u8) -> bool {
        self.classes[usize::from(class / 64)] >> (class % 64) & 1 != 0
    }
}

impl Received {
    /// A MAD arrived.
    pub const MAD: u32 = 1;
    /// A [`SendMad`] did not reach the wire.
    pub const SEND_FAILED: u32 = 2;
    /// Something about the port changed.
    pub const PORT_EVENT: u32 = 3;
}

/// Port events, as bits: one report can hold several.
pub mod event {
    /// The port's state changed.
    pub const STATE: u32 = 0x01;
    /// Its LID changed.
    pub const LID: u32 = 0x02;
    /// Its subnet manager changed.
    pub const MANAGER: u32 = 0x04;
    /// Its P_Key table changed.
    pub const PKEY: u32 = 0x08;
    /// Its GID changed.
    pub const GID: u32 = 0x10;
    /// The subnet manager asks clients to register again.
    pub const REREGISTER: u32 = 0x20;
    /// The adapter powered down or failed.
    pub const STOPPED: u32 = 0x40;
    /// The adapter is running again.
    pub const STARTED: u32 = 0x80;
    /// MADs were dropped, because this handle did not take them in time.
    pub const OVERRUN: u32 = 0x100;
}

impl Request for Bind {
    const CODE: u32 = code(0x10);
    type Reply = ();
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.reserved == [0; 6] && self.is_sm <= 1
    }
}

impl Request for SendMad {
    const CODE: u32 = code(0x11);
    type Reply = ();
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.address.reserved == [0; 3] && self.address.has_grh <= 1
    }
}

impl Request for Receive {
    const CODE: u32 = code(0x12);
    type Reply = ();
    type Item = Received;
}

impl Request for LocalMad {
    const CODE: u32 = code(0x13);
    type Reply = LocalReply;
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.reserved == [0; 6] && self.show_keys <= 1
    }
}
