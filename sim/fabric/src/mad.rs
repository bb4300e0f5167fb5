//! The few MAD fields that a fabric looks at (InfiniBand Architecture, 13.4.3 and 14.2.1).

/// The size of a management datagram.
pub const MAD_SIZE: usize = 256;

pub type Mad = [u8; MAD_SIZE];

pub const BASE_VERSION: usize = 0;
pub const CLASS: usize = 1;
pub const CLASS_VERSION: usize = 2;
pub const METHOD: usize = 3;
pub const HOP_POINTER: usize = 6;
pub const HOP_COUNT: usize = 7;
pub const TID: usize = 8;
pub const ATTRIBUTE: usize = 16;
pub const RESERVED: usize = 18;
pub const DIRECTED_LIDS: usize = 32;
pub const SMP_DATA: usize = 64;
pub const INITIAL_PATH: usize = 128;
pub const RETURN_PATH: usize = 192;

pub const DIRECTED_ROUTE: u8 = 0x81;
pub const GET: u8 = 0x01;
pub const SET: u8 = 0x02;
pub const SEND: u8 = 0x03;
pub const REPORT: u8 = 0x06;
pub const TRAP_REPRESS: u8 = 0x07;
pub const PERMISSIVE_LID: u16 = 0xffff;
const MOST_HOPS: u8 = 63;

pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

pub fn word(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(field(bytes, offset))
}

pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..offset + value.len()].copy_from_slice(value);
}

pub fn is_directed(mad: &Mad) -> bool {
    mad[CLASS] == DIRECTED_ROUTE
}

pub fn is_response(mad: &Mad) -> bool {
    mad[METHOD] & 0x80 != 0
}

pub fn expects_response(mad: &Mad) -> bool {
    // Methods from 0x10 up belong to the class: the subnet administrator's GetTable, for one.
    matches!(mad[METHOD], GET | SET | REPORT | 0x10..=0x7f)
}

/// The exit port of each hop of a directed route, unless the hop count is out of range.
pub fn route(mad: &Mad) -> Option<&[u8]> {
    let hops = mad[HOP_COUNT];
    (hops <= MOST_HOPS).then(|| &mad[INITIAL_PATH + 1..][..hops.into()])
}
