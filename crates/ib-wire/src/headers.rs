//! The four headers of a datagram, each as host-order fields and as the
//! 32-bit words of the wire. A field wider than its place is cut to fit.

/// Places the low `width` bits of `value` at `shift`.
#[inline]
fn put(value: impl Into<u32>, shift: u32, width: u32) -> u32 {
    (value.into() & ((1 << width) - 1)) << shift
}

#[inline]
fn get(word: u32, shift: u32, width: u32) -> u32 {
    (word >> shift) & ((1 << width) - 1)
}

/// Reads big-endian words; what `bytes` lacks reads as zero.
#[inline]
fn be_words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    let mut words = [0; N];
    for (word, chunk) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = u32::from_be_bytes(*chunk);
    }
    words
}

/// A global identifier, in wire order.
pub type Gid = [u8; 16];

/// Local route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lrh {
    /// Virtual lane, 4 bits.
    pub virtual_lane: u8,
    /// Link version, 4 bits.
    pub link_version: u8,
    /// Service level, 4 bits.
    pub service_level: u8,
    /// [`Lrh::NEXT_BTH`] or [`Lrh::NEXT_GRH`]; 0 and 1 are raw packets.
    pub link_next_header: u8,
    /// Destination LID.
    pub destination_lid: u16,
    /// 32-bit words from the LRH through the ICRC, 11 bits.
    pub packet_length: u16,
    /// Source LID.
    pub source_lid: u16,
}

impl Lrh {
    /// Bytes on the wire.
    pub const LEN: usize = 8;
    /// A BTH follows.
    pub const NEXT_BTH: u8 = 2;
    /// A GRH follows.
    pub const NEXT_GRH: u8 = 3;

    /// The header's words, in host order.
    #[inline(always)]
    pub fn to_words(&self) -> [u32; 2] {
        [
            put(self.virtual_lane, 28, 4)
                | put(self.link_version, 24, 4)
                | put(self.service_level, 20, 4)
                | put(self.link_next_header, 16, 2)
                | put(self.destination_lid, 0, 16),
            put(self.packet_length, 16, 11) | put(self.source_lid, 0, 16),
        ]
    }

    /// Reads the header as it is on the wire.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let [route, length] = be_words(bytes);
        Self {
            virtual_lane: get(route, 28, 4) as u8,
            link_version: get(route, 24, 4) as u8,
            service_level: get(route, 20, 4) as u8,
            link_next_header: get(route, 16, 2) as u8,
            destination_lid: route as u16,
            packet_length: get(length, 16, 11) as u16,
            source_lid: length as u16,
        }
    }
}

/// Global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    /// Always 6.
    pub ip_version: u8,
    /// Traffic class.
    pub traffic_class: u8,
    /// Flow label, 20 bits.
    pub flow_label: u32,
    /// Bytes from the BTH through the ICRC.
    pub payload_length: u16,
    /// [`Grh::NEXT_BTH`] for InfiniBand transports.
    pub next_header: u8,
    /// Hop limit.
    pub hop_limit: u8,
    /// Source GID.
    pub source_gid: Gid,
    /// Destination GID.
    pub destination_gid: Gid,
}

impl Grh {
    /// Bytes on the wire.
    pub const LEN: usize = 40;
    /// The only IP version.
    pub const IP_VERSION: u8 = 6;
    /// A BTH follows.
    pub const NEXT_BTH: u8 = 0x1b;

    /// The header's words, in host order.
    #[inline(always)]
    pub fn to_words(&self) -> [u32; 10] {
        let class = put(self.ip_version, 28, 4)
            | put(self.traffic_class, 20, 8)
            | put(self.flow_label, 0, 20);
        let length = put(self.payload_length, 16, 16)
            | put(self.next_header, 8, 8)
            | put(self.hop_limit, 0, 8);
        let [s0, s1, s2, s3] = be_words(&self.source_gid);
        let [d0, d1, d2, d3] = be_words(&self.destination_gid);
        [class, length, s0, s1, s2, s3, d0, d1, d2, d3]
    }

    /// Reads the header as it is on the wire.
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let [class, length] = be_words(bytes);
        let gid_at = |offset: usize| {
            let gid = bytes.get(offset..).and_then(<[u8]>::first_chunk);
            gid.copied().unwrap_or_default()
        };
        Self {
            ip_version: get(class, 28, 4) as u8,
            traffic_class: get(class, 20, 8) as u8,
            flow_label: get(class, 0, 20),
            payload_length: get(length, 16, 16) as u16,
            next_header: get(length, 8, 8) as u8,
            hop_limit: length as u8,
            source_gid: gid_at(8),
            destination_gid: gid_at(24),
        }
    }
}

/// Base transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bth {
    /// Transport and operation.
    pub opcode: u8,
    /// The receiver is asked to raise an event.
    pub solicited_event: bool,
    /// Migration state.
    pub mig_req: bool,
    /// Bytes that pad the payload to whole words, 2 bits.
    pub pad_count: u8,
    /// Transport header version, 4 bits.
    pub header_version: u8,
    /// Partition key.
    pub pkey: u16,
    /// Destination QP, 24 bits.
    pub destination_qpn: u32,
    /// An acknowledgement is requested.
    pub ack_req: bool,
    /// Packet sequence number, 24 bits.
    pub psn: u32,
}

impl Bth {
    /// Bytes on the wire.
    pub const LEN: usize = 12;
    /// Opcode of an unreliable datagram.
    pub const UD_SEND: u8 = 0x64;
    /// Opcode of an unreliable datagram with immediate data.
    pub const UD_SEND_IMMEDIATE: u8 = 0x65;

    /// The header's words, in host order.
    #[inline(always)]
    pub fn to_words(&self) -> [u32; 3] {
        [
            put(self.opcode, 24, 8)
                | put(self.solicited_event, 23, 1)
                | put(self.mig_req, 22, 1)
                | put(self.pad_count, 20, 2)
                | put(self.header_version, 16, 4)
                | put(self.pkey, 0, 16),
            put(self.destination_qpn, 0, 24),
            put(self.ack_req, 31, 1) | put(self.psn, 0, 24),
        ]
    }

    /// Reads the header as it is on the wire.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let [operation, destination, sequence] = be_words(bytes);
        Self {
            opcode: get(operation, 24, 8) as u8,
            solicited_event: get(operation, 23, 1) != 0,
            mig_req: get(operation, 22, 1) != 0,
            pad_count: get(operation, 20, 2) as u8,
            header_version: get(operation, 16, 4) as u8,
            pkey: operation as u16,
            destination_qpn: get(destination, 0, 24),
            ack_req: get(sequence, 31, 1) != 0,
            psn: get(sequence, 0, 24),
        }
    }
}

/// Datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Queue key.
    pub qkey: u32,
    /// Source QP, 24 bits.
    pub source_qpn: u32,
}

impl Deth {
    /// Bytes on the wire.
    pub const LEN: usize = 8;

    /// The header's words, in host order.
    #[inline(always)]
    pub fn to_words(&self) -> [u32; 2] {
        [self.qkey, put(self.source_qpn, 0, 24)]
    }

    /// Reads the header as it is on the wire.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let [qkey, source] = be_words(bytes);
        Self {
            qkey,
            source_qpn: get(source, 0, 24),
        }
    }
}
