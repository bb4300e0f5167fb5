//! As much of an IP packet as the interface looks at.

use core::net::IpAddr;

use etherparse::checksum::Sum16BitWords;
use etherparse::{EtherType, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice};

use super::patch;
use crate::Dropped;

pub struct Packet<'a> {
    pub header: &'a [u8],
    /// Without a frame's padding.
    pub payload: &'a [u8],
    pub destination: IpAddr,
    /// What follows the header; `None` in a fragment of IPv4.
    pub protocol: Option<IpNumber>,
    /// Both, as a checksum covers them.
    addresses: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `None` for ARP, the only other protocol that is carried.
    pub fn parse(ether_type: EtherType, bytes: &'a [u8]) -> Result<Option<Self>, Dropped> {
        let packet = match ether_type {
            EtherType::IPV4 => Self::ipv4(bytes),
            EtherType::IPV6 => Self::ipv6(bytes),
            EtherType::ARP => return Ok(None),
            _ => return Err(Dropped::Unsupported),
        };
        packet.map(Some).ok_or(Dropped::Malformed)
    }

    fn ipv4(bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv4HeaderSlice::from_slice(bytes).ok()?;
        Some(Self {
            header: ip.slice(),
            payload: bytes.get(ip.slice().len()..ip.total_len().into())?,
            destination: ip.destination().into(),
            protocol: (!ip.is_fragmenting_payload()).then(|| ip.protocol()),
            addresses: bytes.get(12..20)?,
        })
    }

    fn ipv6(bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv6HeaderSlice::from_slice(bytes).ok()?;
        Some(Self {
            header: ip.slice(),
            payload: (bytes.get(ip.slice().len()..)?).get(..ip.payload_length().into())?,
            destination: ip.destination().into(),
            protocol: Some(ip.next_header()),
            addresses: bytes.get(8..40)?,
        })
    }

    /// The sum over `payload` and its pseudo-header, which is the same for both versions.
    fn sum(&self, payload: &[u8]) -> Sum16BitWords {
        let protocol = self.protocol.map_or(0, |protocol| protocol.0);
        (Sum16BitWords::new().add_slice(self.addresses))
            .add_2bytes([0, protocol])
            .add_2bytes((payload.len() as u16).to_be_bytes())
            .add_slice(payload)
    }

    /// A packet that is to get a new checksum must not have been damaged before.
    pub fn verify_checksum(&self) -> Result<(), Dropped> {
        match self.sum(self.payload).ones_complement() {
            0 => Ok(()),
            _ => Err(Dropped::Malformed),
        }
    }

    /// Corrects the lengths and checksums in `copy`, which has this header and another payload.
    pub fn finish_copy(&self, copy: &mut [u8], checksum_offset: usize) -> Result<(), Dropped> {
        let total = copy.len() as u16;
        let parts = copy.split_at_mut_checked(self.header.len());
        let (header, payload) = parts.ok_or(Dropped::Malformed)?;
        patch(payload, checksum_offset, &[0; 2])?;
        let checksum = self.sum(payload).to_ones_complement_with_no_zero();
        patch(payload, checksum_offset, &checksum.to_ne_bytes())?;
        if self.destination.is_ipv6() {
            return patch(header, 4, &(payload.len() as u16).to_be_bytes());
        }
        patch(header, 2, &total.to_be_bytes())?;
        patch(header, 10, &[0; 2])?;
        let checksum = Sum16BitWords::new().add_slice(header).ones_complement();
        patch(header, 10, &checksum.to_ne_bytes())
    }
}
