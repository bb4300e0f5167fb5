//! From an Ethernet frame to a datagram.

use etherparse::Ethernet2Slice;

use super::Interface;
use crate::held::Target;
use crate::translate::ip::Packet;
use crate::translate::{Output, arp, discovery, reports};
use crate::{Cast, Destination, Dropped, HEADER_SIZE, Mac};

/// A datagram that is ready in the caller's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Where to send it.
    pub to: Destination,
    /// Its bytes, from the start of the buffer.
    pub length: usize,
}

impl Interface {
    /// Converts a frame into `buffer`, which holds the MTU and [`HEADER_SIZE`]. `None` means that
    /// the interface holds a copy until the SA has answered: see [`Self::next_held`].
    pub fn transmit(
        &mut self,
        frame: &[u8],
        buffer: &mut [u8],
    ) -> Result<Option<Datagram>, Dropped> {
        let mut out = Output::new(buffer, usize::from(self.config.mtu) + HEADER_SIZE);
        (self.convert_frame(frame, &mut out))
            .inspect_err(|reason| self.transmit_drops.add(*reason, 1))
    }

    /// Copies to `buffer` the oldest held datagram that can be sent now. Ask for these before
    /// [`Self::transmit`], so that packets keep their order; with none waiting it costs nothing.
    pub fn next_held(&mut self, buffer: &mut [u8]) -> Option<Datagram> {
        let (port, qkey) = self.connection().ok().filter(|_| self.may_release)?;
        let next = self.held.take(|target| match target {
            Target::Group(mgid) => Some(self.groups.membership(mgid)?.destination(&port, qkey)),
            Target::Neighbour(to) => {
                let path = self.neighbours.by_address(to)?.path?;
                Some(path.destination(&port, to.gid, to.qpn, qkey))
            }
        });
        self.may_release = next.is_some();
        let (to, bytes) = next?;
        let length = bytes.len();
        let copied = Output::new(buffer, length).put(&[bytes]);
        (copied.inspect_err(|reason| self.transmit_drops.add(*reason, 1))).ok()?;
        Some(Datagram { to, length })
    }

    fn convert_frame(
        &mut self,
        frame: &[u8],
        out: &mut Output<'_>,
    ) -> Result<Option<Datagram>, Dropped> {
        let frame =
            Ethernet2Slice::from_slice_without_fcs(frame).map_err(|_| Dropped::Malformed)?;
        let (ether_type, payload) = (frame.ether_type(), frame.payload_slice());
        let ip = Packet::parse(ether_type, payload)?;
        if let Some(ip) = ip.as_ref().filter(|ip| ip.destination.is_multicast()) {
            // Also while the link is down: the host may not report the group again.
            reports::read(ip, |group, is_member| {
                if self.subscriptions.report(group, is_member) {
                    (self.subscriptions_changed, self.wants_poll) = (true, true);
                }
            });
        }
        let (port, qkey) = self.connection()?;

        out.put(&[&ether_type.0.to_be_bytes(), &[0; 2]])?;
        match &ip {
            None => arp::outgoing(payload, &mut self.addresses(&port), out),
            Some(ip) => match discovery::Message::recognise(ip) {
                Some(message) => message.outgoing(&mut self.addresses(&port), out),
                None => (self.dhcp.outgoing(ip, out))
                    .unwrap_or_else(|| out.put(&[ip.header, ip.payload])),
            },
        }?;

        let mac = Mac(frame.destination());
        let mgid = match mac.cast() {
            Cast::Unicast => None,
            Cast::Broadcast => Some(port.broadcast_mgid()),
            Cast::Multicast => {
                let group = ip.map(|ip| ip.destination).filter(|ip| ip.is_multicast());
                Some(port.mgid(group.ok_or(Dropped::Malformed)?))
            }
        };
        let (target, to) = if let Some(mgid) = mgid {
            let membership = self.groups.for_sending(mgid)?;
            (
                Target::Group(mgid),
                membership.map(|group| group.destination(&port, qkey)),
            )
        } else {
            let neighbour = self
                .neighbours
                .for_sending(mac)
                .ok_or(Dropped::UnknownNeighbour)?;
            let (to, path) = (neighbour.address, neighbour.path);
            if path.is_none() {
                self.paths.request(to)?;
            }
            (
                Target::Neighbour(to),
                path.map(|path| path.destination(&port, to.gid, to.qpn, qkey)),
            )
        };
        if to.is_none() {
            self.wants_poll = true;
            self.held.push(target, out.since(0))?;
        }
        let length = out.len();
        Ok(to.map(|to| Datagram { to, length }))
    }
}
