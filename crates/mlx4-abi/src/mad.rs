//! The MAD service's types, which the IOCTLs and the bus interface share. Numbers are in the
//! processor's byte order; GIDs and MADs are as on the wire.

/// Bytes in a MAD.
pub const MAD_SIZE: usize = 256;

/// The driver segments and reassembles. The agent can then send only in classes that have RMPP.
pub const AGENT_RMPP: u16 = 0x1;
/// The agent gets every response with its prefix, also to requests that it posted raw.
pub const AGENT_ALL_RESPONSES: u16 = 0x2;

/// A send that expects no response ends with `RECEIVED_SENT`, instead of silently.
pub const MAD_REPORT_SENT: u32 = 0x1;

/// A message that ends no send.
pub const RECEIVED_MAD: u32 = 1;
/// A send did not reach the wire. `detail` is the card's syndrome, or 0 if the queue was stopped.
pub const RECEIVED_SEND_FAILED: u32 = 2;
/// Something about the port changed. `detail` holds `EVENT_` bits. Only programs get this.
pub const RECEIVED_PORT_EVENT: u32 = 3;
/// The response that ends a send.
pub const RECEIVED_RESPONSE: u32 = 4;
/// The MAD is with the card, or the transfer is acknowledged.
pub const RECEIVED_SENT: u32 = 5;
/// No response or acknowledgement came.
pub const RECEIVED_TIMED_OUT: u32 = 6;
/// Either end gave up the transfer, or that of its response. `detail` is the RMPP status.
pub const RECEIVED_ABORTED: u32 = 7;

/// The logical state changed.
pub const EVENT_STATE: u32 = 0x001;
/// The LID or LMC changed.
pub const EVENT_LID: u32 = 0x002;
/// The subnet manager's LID or SL changed.
pub const EVENT_MANAGER: u32 = 0x004;
/// The P_Key table changed.
pub const EVENT_PKEY: u32 = 0x008;
/// The GID prefix or the port's GUID changed.
pub const EVENT_GID: u32 = 0x010;
/// The subnet manager asked clients to register again.
pub const EVENT_REREGISTER: u32 = 0x020;
/// The adapter powered down or failed, and every send has ended.
pub const EVENT_STOPPED: u32 = 0x040;
/// The adapter is running again.
pub const EVENT_STARTED: u32 = 0x080;
/// Messages were dropped, because there was no room for them.
pub const EVENT_OVERRUN: u32 = 0x100;
/// One of the client's completion queues or queue pairs has failed or stalled.
pub const EVENT_OBJECT_FAILED: u32 = 0x200;

bitflags::bitflags! {
    /// What has happened to a port since its client last asked: the `EVENT_` bits as a set.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PortEvents: u32 {
        /// [`EVENT_STATE`]
        const STATE = EVENT_STATE;
        /// [`EVENT_LID`]
        const LID = EVENT_LID;
        /// [`EVENT_MANAGER`]
        const MANAGER = EVENT_MANAGER;
        /// [`EVENT_PKEY`]
        const PKEY = EVENT_PKEY;
        /// [`EVENT_GID`]
        const GID = EVENT_GID;
        /// [`EVENT_REREGISTER`]
        const REREGISTER = EVENT_REREGISTER;
        /// [`EVENT_STOPPED`]
        const STOPPED = EVENT_STOPPED;
        /// [`EVENT_STARTED`]
        const STARTED = EVENT_STARTED;
        /// [`EVENT_OVERRUN`]
        const OVERRUN = EVENT_OVERRUN;
        /// [`EVENT_OBJECT_FAILED`]
        const OBJECT_FAILED = EVENT_OBJECT_FAILED;
    }
}

layouts! {
    /// The fields of a global route header that its sender chooses.
    pub struct GlobalRoute {
        /// In a send, all zeros stand for the port's first GID.
        pub source_gid: [u8; 16],
        /// The destination.
        pub destination_gid: [u8; 16],
        /// 20 bits.
        pub flow_label: u32,
        /// The traffic class.
        pub traffic_class: u8,
        /// The hop limit.
        pub hop_limit: u8,
        /// Zero.
        pub reserved: u16,
    }

    /// Where a send goes, or where a MAD came from.
    pub struct Address {
        /// The remote QP, 24 bits.
        pub qpn: u32,
        /// In a send, a value with bit 31 set stands for the sending QP's own key.
        pub qkey: u32,
        /// The remote LID. 0xffff is the permissive LID.
        pub lid: u16,
        /// An index into the port's P_Key table. QP0 always uses 0.
        pub pkey_index: u16,
        /// 4 bits.
        pub service_level: u8,
        /// The low 7 bits of the local LID.
        pub path_bits: u8,
        /// 1 if the packet has a global route header, else 0.
        pub has_route: u8,
        /// Zero.
        pub reserved: u8,
        /// That header, if there is one.
        pub route: GlobalRoute,
    }

    /// What an agent receives. One that is all zeros only sends, and gets the responses.
    pub struct Registration {
        /// Bit `n % 8` of byte `n / 8` asks for the requests of method `n`.
        pub methods: [u8; 16],
        /// The vendor, for classes 0x30 to 0x4f: 24 bits, and not 0.
        pub oui: u32,
        /// Below 0x50, or 0x81.
        pub management_class: u8,
        /// Below 0x83.
        pub class_version: u8,
        /// `AGENT_` bits.
        pub flags: u16,
    }

    /// How an agent sends a message.
    pub struct MadSend {
        /// Comes back in what ends the send.
        pub id: u64,
        /// The agent's number.
        pub agent: u32,
        /// How long each try waits for a response; 0 if none is expected.
        pub timeout_ms: u32,
        /// Tries after the first.
        pub retries: u32,
        /// `MAD_REPORT_SENT`, or 0.
        pub flags: u32,
        /// The destination.
        pub to: Address,
    }

    /// Describes a received message, the end of a send, or port events. With the end of a send
    /// that is no response, the message is the first 256 bytes of the send.
    pub struct Received {
        /// The `id` of the send that this ends, else 0.
        pub id: u64,
        /// A `RECEIVED_` value.
        pub kind: u32,
        /// See the `RECEIVED_` values.
        pub detail: u32,
        /// The agent's number.
        pub agent: u32,
        /// Bytes in the message.
        pub length: u32,
        /// The source of a received message, else the send's destination.
        pub address: Address,
    }
}
