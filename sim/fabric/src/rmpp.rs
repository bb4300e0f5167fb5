//! Multi-packet transfers of one segment (InfiniBand Architecture, 13.6).
//!
//! A program hands its kernel a table of any length and leaves the RMPP header to it. A packet is
//! always 256 bytes, so without that header the receiver would take the padding for records.

use crate::mad::{self, CLASS, MAD_SIZE, Mad};

const SUBNET_ADMINISTRATION: u8 = 0x03;
const VERSION_AND_TYPE: usize = 24;
const FLAGS: usize = 26;
const SEGMENT: usize = 28;
const PAYLOAD_LENGTH: usize = 32;
const PAYLOAD: usize = 36;

const VERSION_1_DATA: [u8; 2] = [1, 1];
const ACTIVE: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;

fn has_flags(mad: &Mad, flags: u8) -> bool {
    mad[CLASS] == SUBNET_ADMINISTRATION && mad[FLAGS] & flags == flags
}

/// If `mad` is a transfer that has no header yet, makes it the only segment of `length` bytes.
pub fn record_length(mad: &mut Mad, length: usize) {
    if has_flags(mad, ACTIVE) && !has_flags(mad, FIRST | LAST) {
        mad::put(mad, VERSION_AND_TYPE, &VERSION_1_DATA);
        mad[FLAGS] |= FIRST | LAST;
        mad::put(mad, SEGMENT, &1_u32.to_be_bytes());
        let payload = length.saturating_sub(PAYLOAD) as u32;
        mad::put(mad, PAYLOAD_LENGTH, &payload.to_be_bytes());
    }
}

/// How many of the MAD's bytes count.
pub fn length(mad: &Mad) -> usize {
    if !has_flags(mad, ACTIVE | FIRST | LAST) {
        return MAD_SIZE;
    }
    let payload = u32::from_be_bytes(mad::field(mad, PAYLOAD_LENGTH));
    (PAYLOAD + payload as usize).min(MAD_SIZE)
}
