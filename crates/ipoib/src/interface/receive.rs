//! From a datagram to an Ethernet frame.

use etherparse::EtherType;

use super::Interface;
use crate::address::is_multicast;
use crate::translate::ip::Packet;
use crate::translate::{Output, arp, discovery, patch};
use crate::{Dropped, ETHERNET_HEADER_SIZE, Mac, Source};

impl Interface {
    /// Converts a datagram, given without its GRH, into `frame`, which holds the MTU and
    /// [`ETHERNET_HEADER_SIZE`]. Returns the frame's length. The host's packet filter is the
    /// caller's to apply.
    pub fn receive(
        &mut self,
        from: &Source,
        datagram: &[u8],
        frame: &mut [u8],
    ) -> Result<usize, Dropped> {
        let mut out = Output::new(frame, usize::from(self.config.mtu) + ETHERNET_HEADER_SIZE);
        let converted = self.convert_datagram(from, datagram, &mut out);
        converted.inspect_err(|reason| self.receive_drops.add(*reason, 1))?;
        Ok(out.len())
    }

    fn convert_datagram(
        &mut self,
        from: &Source,
        datagram: &[u8],
        out: &mut Output<'_>,
    ) -> Result<(), Dropped> {
        let (port, _) = self.connection()?;
        if (from.lid, from.qpn) == (port.lid, port.qpn) {
            return Err(Dropped::Own);
        }
        let (&[high, low, _, _], payload) =
            datagram.split_first_chunk().ok_or(Dropped::Malformed)?;
        let ip = Packet::parse(EtherType(u16::from_be_bytes([high, low])), payload)?;
        let destination = match &ip {
            Some(ip) if ip.destination.is_multicast() => Mac::of_group(ip.destination),
            _ if from
                .grh
                .is_some_and(|grh| is_multicast(&grh.destination_gid)) =>
            {
                Mac::BROADCAST
            }
            _ => self.config.mac,
        };
        out.put(&[&destination.0, &Mac::UNKNOWN.0, &[high, low]])?;
        match &ip {
            None => arp::incoming(payload, from, &mut self.addresses(&port), out),
            Some(ip) => match discovery::Message::recognise(ip) {
                Some(message) => message.incoming(from, &mut self.addresses(&port), out),
                None => (self.dhcp.incoming(ip, out))
                    .unwrap_or_else(|| out.put(&[ip.header, ip.payload])),
            },
        }?;
        // Last, since this very packet may have introduced its sender.
        match self.neighbours.sender(from) {
            Some(source) => patch(out.since(0), size_of::<Mac>(), &source.0),
            None => Ok(()),
        }
    }
}
