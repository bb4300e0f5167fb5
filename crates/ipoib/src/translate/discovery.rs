//! IPv6 neighbour discovery (RFC 4861), whose link address options have 8 bytes on Ethernet and
//! 24 on InfiniBand.

use etherparse::IpNumber;

use super::ip::Packet;
use super::{Addresses, Output};
use crate::{Dropped, Mac, Source};

const SOURCE_ADDRESS: u8 = 1;
const TARGET_ADDRESS: u8 = 2;
/// An option's length counts these.
const OPTION_UNIT: usize = 8;
const CHECKSUM_OFFSET: usize = 2;

pub struct Message<'a> {
    packet: &'a Packet<'a>,
    fixed_size: usize,
}

impl<'a> Message<'a> {
    pub fn recognise(packet: &'a Packet<'a>) -> Option<Self> {
        if !packet.destination.is_ipv6() || packet.protocol != Some(IpNumber::IPV6_ICMP) {
            return None;
        }
        let fixed_size = match packet.payload.first()? {
            133 => 8,        // Router solicitation
            134 => 16,       // Router advertisement
            135 | 136 => 24, // Neighbour solicitation and advertisement
            137 => 40,       // Redirect
            _ => return None,
        };
        Some(Self { packet, fixed_size })
    }

    pub fn outgoing(
        &self,
        addresses: &mut Addresses<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), Dropped> {
        self.rewrite(out, |kind, body, out| {
            let mac = Mac(body.try_into().map_err(|_| Dropped::Malformed)?);
            out.put(&[&[kind, 3, 0, 0], &addresses.link_address(mac)?])
        })
    }

    pub fn incoming(
        &self,
        from: &Source,
        addresses: &mut Addresses<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), Dropped> {
        self.rewrite(out, |kind, body, out| {
            let body = body.try_into().map_err(|_| Dropped::Malformed)?;
            let [_, _, address @ ..]: [u8; 22] = body;
            out.put(&[&[kind, 1], &addresses.learn(address, from)?.0])
        })
    }

    /// Copies the packet, but has `convert` write each link address option from its type and body.
    fn rewrite(
        &self,
        out: &mut Output<'_>,
        mut convert: impl FnMut(u8, &[u8], &mut Output<'_>) -> Result<(), Dropped>,
    ) -> Result<(), Dropped> {
        self.packet.verify_checksum()?;
        let (start, mut rest) = (out.len(), self.packet.payload);
        let fixed = rest
            .split_off(..self.fixed_size)
            .ok_or(Dropped::Malformed)?;
        out.put(&[self.packet.header, fixed])?;
        while !rest.is_empty() {
            let length = rest
                .get(1)
                .map_or(0, |&units| usize::from(units) * OPTION_UNIT);
            match rest.split_off(..length) {
                Some([kind @ (SOURCE_ADDRESS | TARGET_ADDRESS), _, body @ ..]) => {
                    convert(*kind, body, out)?;
                }
                Some(option @ [_, ..]) => out.put(&[option])?,
                _ => return Err(Dropped::Malformed),
            }
        }
        self.packet.finish_copy(out.since(start), CHECKSUM_OFFSET)
    }
}
