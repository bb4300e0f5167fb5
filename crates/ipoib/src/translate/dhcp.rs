//! A DHCP client's messages (RFC 4390). A link address does not fit `chaddr`, so the server knows
//! the client by its identifier, and must broadcast until the client has an address.

use core::mem::offset_of;

use etherparse::IpNumber;
use zerocopy::byteorder::big_endian::U16;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::ip::Packet;
use super::{Output, patch};
use crate::{Dropped, Mac};

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
const UDP_CHECKSUM_OFFSET: usize = 6;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
const BROADCAST_FLAG: u16 = 0x8000;

/// Hardware types, each with its address length.
const ETHERNET: [u8; 2] = [1, 6];
const INFINIBAND: [u8; 2] = [32, 0];

const PAD: u8 = 0;
const CLIENT_ID: u8 = 61;
const END: u8 = 255;
/// Before the port's GUID. Mellanox's drivers use this, so servers' reservations are keyed on it.
const ID_PREFIX: [u8; 12] = [0xff, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0xc9, 0];

/// From the UDP header up to the options.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Fixed {
    ports: [U16; 2],
    length: U16,
    checksum: U16,
    operation: u8,
    hardware: [u8; 2],
    hops: u8,
    xid: [u8; 4],
    seconds: U16,
    flags: U16,
    client_ip: [u8; 4],
    other_ips: [u8; 12],
    chaddr: [u8; 16],
    names: [u8; 192],
    cookie: [u8; 4],
}

struct Message<'a> {
    packet: &'a Packet<'a>,
    fixed: &'a Fixed,
    options: Split<'a>,
}

impl<'a> Message<'a> {
    fn parse(packet: &'a Packet<'a>, ports: [u16; 2], hardware: [u8; 2]) -> Option<Self> {
        if !packet.destination.is_ipv4() || packet.protocol != Some(IpNumber::UDP) {
            return None;
        }
        let (fixed, options) = Fixed::ref_from_prefix(packet.payload).ok()?;
        let is_dhcp = fixed.ports.map(U16::get) == ports
            && fixed.hardware == hardware
            && fixed.cookie == COOKIE
            && usize::from(fixed.length) == packet.payload.len();
        Some(Self {
            packet,
            fixed,
            options: is_dhcp.then(|| split_at_id(options))??,
        })
    }

    /// Copies the packet with other values for what depends on the link.
    fn rewrite(
        &self,
        hardware: [u8; 2],
        chaddr: Mac,
        flags: u16,
        id: &[&[u8]],
        out: &mut Output<'_>,
    ) -> Result<(), Dropped> {
        if self.fixed.checksum != 0 {
            self.packet.verify_checksum()?;
        }
        let (start, (before, _, after)) = (out.len(), self.options);
        let fixed = self.packet.payload.get(..size_of::<Fixed>());
        out.put(&[self.packet.header, fixed.unwrap_or_default(), before])?;
        let id_length: usize = id.iter().map(|part| part.len()).sum();
        if id_length > 0 {
            out.put(&[&[CLIENT_ID, id_length as u8]])?;
            out.put(id)?;
        }
        out.put(&[after])?;
        // Relays and some clients refuse a message that is shorter than BOOTP's.
        let shortest = start + self.packet.header.len() + self.packet.payload.len();
        while out.len() < shortest {
            out.put(&[&[PAD]])?;
        }

        let udp = out.since(start + self.packet.header.len());
        let length = (udp.len() as u16).to_be_bytes();
        patch(udp, offset_of!(Fixed, length), &length)?;
        patch(udp, offset_of!(Fixed, hardware), &hardware)?;
        patch(udp, offset_of!(Fixed, flags), &flags.to_be_bytes())?;
        patch(udp, offset_of!(Fixed, chaddr), &chaddr.0)?;
        self.packet
            .finish_copy(out.since(start), UDP_CHECKSUM_OFFSET)
    }
}

/// The options before the client identifier, its value, and the options after it. Without an
/// identifier, they part at the end option.
type Split<'a> = (&'a [u8], Option<&'a [u8]>, &'a [u8]);

/// `None` if an option overruns the message.
fn split_at_id(options: &[u8]) -> Option<Split<'_>> {
    let mut rest = options;
    loop {
        let before = options.get(..options.len() - rest.len())?;
        rest = match rest {
            [] | [END, ..] => return Some((before, None, rest)),
            [PAD, next @ ..] => next,
            [code, length, next @ ..] => match next.split_at_checked((*length).into())? {
                (id, after) if *code == CLIENT_ID => return Some((before, Some(id), after)),
                (_, after) => after,
            },
            [_] => return None,
        };
    }
}

/// What must be undone in the replies to a request.
#[derive(Clone, Copy)]
struct Exchange {
    xid: [u8; 4],
    flags: u16,
    id: Id,
}

/// The identifier that the host gave.
#[derive(Clone, Copy)]
enum Id {
    Absent,
    /// The usual one, which the wire must not see: MACs here are not unique.
    Mac,
    Chosen,
}

/// Translates for the host's own client. Other clients' messages, and a server's, pass unchanged.
pub struct Client {
    mac: Mac,
    guid: [u8; 8],
    /// The latest, newest first.
    exchanges: [Option<Exchange>; 4],
}

impl Client {
    pub fn new(mac: Mac, port_guid: u64) -> Self {
        Self {
            mac,
            guid: port_guid.to_be_bytes(),
            exchanges: [None; _],
        }
    }

    /// `None` if `packet` is not the client's request.
    pub fn outgoing(
        &mut self,
        packet: &Packet<'_>,
        out: &mut Output<'_>,
    ) -> Option<Result<(), Dropped>> {
        let message = Message::parse(packet, [CLIENT_PORT, SERVER_PORT], ETHERNET)?;
        let Fixed {
            xid,
            flags,
            client_ip,
            ..
        } = *message.fixed;
        let (id, parts): (_, [&[u8]; 2]) = match message.options.1 {
            None => (Id::Absent, [&ID_PREFIX, &self.guid]),
            Some([1, mac @ ..]) if mac == self.mac.0 => (Id::Mac, [&ID_PREFIX, &self.guid]),
            Some(chosen) => (Id::Chosen, [chosen, &[]]),
        };
        if self.exchanges.first()?.is_none_or(|last| last.xid != xid) {
            self.exchanges.rotate_right(1);
        }
        let flags = flags.get();
        *self.exchanges.first_mut()? = Some(Exchange { xid, flags, id });
        let broadcast = if client_ip == [0; 4] {
            BROADCAST_FLAG
        } else {
            0
        };
        Some(message.rewrite(INFINIBAND, Mac::default(), flags | broadcast, &parts, out))
    }

    /// `None` if `packet` is no reply to the client.
    pub fn incoming(
        &self,
        packet: &Packet<'_>,
        out: &mut Output<'_>,
    ) -> Option<Result<(), Dropped>> {
        let message = Message::parse(packet, [SERVER_PORT, CLIENT_PORT], INFINIBAND)?;
        let mut exchanges = self.exchanges.iter().flatten();
        let exchange = exchanges.find(|exchange| exchange.xid == message.fixed.xid)?;
        let id: [&[u8]; 2] = match (exchange.id, message.options.1) {
            (Id::Chosen, echoed) => [echoed.unwrap_or_default(), &[]],
            // Another client has drawn the same transaction ID.
            (_, Some(id)) if id.strip_prefix(&ID_PREFIX) != Some(&self.guid) => return None,
            (Id::Mac, Some(_)) => [&[1], &self.mac.0],
            _ => [&[], &[]],
        };
        Some(message.rewrite(ETHERNET, self.mac, exchange.flags, &id, out))
    }
}
