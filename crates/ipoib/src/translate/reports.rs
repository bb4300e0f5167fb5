//! Reads the host's IGMP and MLD reports.

use core::net::IpAddr;

use etherparse::{IpNumber, Ipv6ExtensionsSlice};

use super::ip::Packet;

/// Record types of IGMPv3 and MLDv2.
const MODE_IS_INCLUDE: u8 = 1;
const CHANGE_TO_INCLUDE: u8 = 3;
const BLOCK_OLD_SOURCES: u8 = 6;

/// Calls `found` with each group that `packet` reports, and whether the host is a member.
pub fn read(packet: &Packet<'_>, mut found: impl FnMut(IpAddr, bool)) -> Option<()> {
    match (packet.destination, packet.protocol?) {
        (IpAddr::V4(_), IpNumber::IGMP) => match *packet.payload {
            [0x12 | 0x16, _, _, _, a, b, c, d, ..] => found([a, b, c, d].into(), true),
            [0x17, _, _, _, a, b, c, d, ..] => found([a, b, c, d].into(), false),
            [0x22, ..] => records::<4>(packet.payload, found)?,
            _ => {}
        },
        // MLD always has a router alert, which is a hop-by-hop option.
        (IpAddr::V6(_), first @ IpNumber::IPV6_HEADER_HOP_BY_HOP) => {
            let (_, next, icmp) = Ipv6ExtensionsSlice::from_slice(first, packet.payload).ok()?;
            match icmp.first().filter(|_| next == IpNumber::IPV6_ICMP)? {
                kind @ (131 | 132) => {
                    found((*icmp.get(8..)?.first_chunk::<16>()?).into(), *kind == 131)
                }
                143 => records::<16>(icmp, found)?,
                _ => {}
            }
        }
        _ => {}
    }
    Some(())
}

/// Both protocols' newest reports differ only in the size of an address.
fn records<const N: usize>(report: &[u8], mut found: impl FnMut(IpAddr, bool)) -> Option<()>
where
    IpAddr: From<[u8; N]>,
{
    let (&[.., high, low], mut rest) = report.split_first_chunk::<8>()?;
    for _ in 0..u16::from_be_bytes([high, low]) {
        let (&[kind, extra_words, high, low], after) = rest.split_first_chunk()?;
        let (&group, after) = after.split_first_chunk::<N>()?;
        let sources = usize::from(u16::from_be_bytes([high, low]));
        rest = after.get(sources * N + usize::from(extra_words) * 4..)?;
        match kind {
            MODE_IS_INCLUDE | CHANGE_TO_INCLUDE => found(group.into(), sources > 0),
            // Other sources may remain. If none does, the group's MAC leaves the list.
            BLOCK_OLD_SOURCES => {}
            _ => found(group.into(), true),
        }
    }
    Some(())
}
