//! ARP, whose hardware addresses have 6 bytes on Ethernet and 20 on InfiniBand.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::{Addresses, Output};
use crate::{Dropped, Mac, Source};

/// The hardware type, the protocol (IPv4), and the lengths of their addresses.
const ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];
const INFINIBAND: [u8; 6] = [0, 32, 8, 0, 20, 4];

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Arp<const N: usize> {
    format: [u8; 6],
    operation: [u8; 2],
    sender: [u8; N],
    sender_ip: [u8; 4],
    target: [u8; N],
    target_ip: [u8; 4],
}

impl<const N: usize> Arp<N> {
    fn parse(packet: &[u8], format: [u8; 6]) -> Result<&Self, Dropped> {
        match Self::ref_from_prefix(packet) {
            Ok((arp, _padding)) if arp.format == format => Ok(arp),
            _ => Err(Dropped::Malformed),
        }
    }

    fn put(
        &self,
        format: [u8; 6],
        sender: &[u8],
        target: &[u8],
        out: &mut Output<'_>,
    ) -> Result<(), Dropped> {
        out.put(&[
            &format,
            &self.operation,
            sender,
            &self.sender_ip,
            target,
            &self.target_ip,
        ])
    }
}

/// A target that is not known becomes zeros in either direction, as it is in a request.
pub fn outgoing(
    packet: &[u8],
    addresses: &mut Addresses<'_>,
    out: &mut Output<'_>,
) -> Result<(), Dropped> {
    let arp = Arp::parse(packet, ETHERNET)?;
    let sender = addresses.link_address(Mac(arp.sender))?;
    let target = addresses.link_address(Mac(arp.target)).unwrap_or_default();
    arp.put(INFINIBAND, &sender, &target, out)
}

pub fn incoming(
    packet: &[u8],
    from: &Source,
    addresses: &mut Addresses<'_>,
    out: &mut Output<'_>,
) -> Result<(), Dropped> {
    let arp = Arp::parse(packet, INFINIBAND)?;
    let sender = addresses.learn(arp.sender, from)?;
    let target = addresses.known_mac(arp.target).unwrap_or_default();
    arp.put(ETHERNET, &sender.0, &target.0, out)
}
