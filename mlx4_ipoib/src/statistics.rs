//! The counts behind `OID_GEN_STATISTICS`.

use ipoib::{Cast, Dropped, Interface, Mac};

use crate::bus::Rings;
use crate::ndis::sys::*;

/// Every `NDIS_STATISTICS_FLAGS_VALID_` bit.
const ALL_VALID: u32 = 0x003f_87ff;
const ERRORS: [Dropped; 2] = [Dropped::Malformed, Dropped::TooLong];
const DISCARDS: [Dropped; 5] = [
    Dropped::LinkDown,
    Dropped::Unsupported,
    Dropped::UnknownNeighbour,
    Dropped::Unreachable,
    Dropped::NoRoom,
];

#[derive(Clone, Copy, Default)]
struct Traffic {
    frames: u64,
    bytes: u64,
}

/// One direction's frames. The protocol and the rings count their own drops.
#[derive(Default)]
pub struct Counts {
    unicast: Traffic,
    multicast: Traffic,
    broadcast: Traffic,
    pub errors: u64,
    pub discards: u64,
}

/// A frame's destination.
pub fn destination(frame: &[u8]) -> Option<Mac> {
    frame.first_chunk().copied().map(Mac)
}

impl Counts {
    pub fn add(&mut self, frame: &[u8]) {
        let traffic = match destination(frame).map(Mac::cast) {
            Some(Cast::Unicast) => &mut self.unicast,
            Some(Cast::Multicast) => &mut self.multicast,
            Some(Cast::Broadcast) => &mut self.broadcast,
            None => return,
        };
        traffic.frames += 1;
        traffic.bytes += frame.len() as u64;
    }

    pub fn frames(&self) -> u64 {
        self.unicast.frames + self.multicast.frames + self.broadcast.frames
    }

    fn bytes(&self) -> u64 {
        self.unicast.bytes + self.multicast.bytes + self.broadcast.bytes
    }
}

pub fn report(
    sent: &Counts,
    received: &Counts,
    interface: &Interface,
    rings: &Rings,
) -> NDIS_STATISTICS_INFO {
    let outgoing = |reasons: &[Dropped]| -> u64 {
        reasons
            .iter()
            .map(|&why| interface.transmit_drops(why))
            .sum()
    };
    let incoming = |reasons: &[Dropped]| -> u64 {
        reasons
            .iter()
            .map(|&why| interface.receive_drops(why))
            .sum()
    };
    NDIS_STATISTICS_INFO {
        Header: NDIS_OBJECT_HEADER::new(
            NDIS_OBJECT_TYPE_DEFAULT,
            1,
            NDIS_SIZEOF_STATISTICS_INFO_REVISION_1,
        ),
        SupportedStatistics: ALL_VALID,
        ifInDiscards: received.discards + incoming(&DISCARDS),
        ifInErrors: rings.receive_errors + incoming(&ERRORS),
        ifHCInOctets: received.bytes(),
        ifHCInUcastPkts: received.unicast.frames,
        ifHCInMulticastPkts: received.multicast.frames,
        ifHCInBroadcastPkts: received.broadcast.frames,
        ifHCOutOctets: sent.bytes(),
        ifHCOutUcastPkts: sent.unicast.frames,
        ifHCOutMulticastPkts: sent.multicast.frames,
        ifHCOutBroadcastPkts: sent.broadcast.frames,
        ifOutErrors: sent.errors + rings.send_errors + outgoing(&ERRORS),
        ifOutDiscards: sent.discards + outgoing(&DISCARDS),
        ifHCInUcastOctets: received.unicast.bytes,
        ifHCInMulticastOctets: received.multicast.bytes,
        ifHCInBroadcastOctets: received.broadcast.bytes,
        ifHCOutUcastOctets: sent.unicast.bytes,
        ifHCOutMulticastOctets: sent.multicast.bytes,
        ifHCOutBroadcastOctets: sent.broadcast.bytes,
    }
}
