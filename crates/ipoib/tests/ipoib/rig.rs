//! An interface's surroundings: a QP, a clock, and an SA that answers as OpenSM does.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::time::Duration;

use ib_mad::Mad;
use ib_wire::{Gid, Grh, Lid, PKey, QKey, Qpn};
use ipoib::{Action, Config, Datagram, Destination, Dropped, Interface, Link, Mac, Port, Source};

pub const GUID: u64 = 0x0002_c903_00a1_b2c1;
pub const MAC: [u8; 6] = [0x02, 0x02, 0xc9, 0xa1, 0xb2, 0xc1];
pub const BROADCAST: &str = "ff12:401b:ffff::ffff:ffff";
/// Where an SA record starts in its MAD.
const RECORD: usize = 56;

pub fn gid(text: &str) -> Gid {
    text.parse::<Ipv6Addr>().unwrap().octets()
}

/// Host `n` has LID `n`, and a GUID and a QP that follow from that.
pub fn port(n: u16) -> Port {
    let guid = GUID + 0x10 * (u64::from(n) - 1);
    Port {
        gid: (0xfe80 << 112 | u128::from(guid)).to_be_bytes(),
        lid: Lid(n),
        pkey: PKey::DEFAULT,
        qpn: Qpn::from_low_bits(0x47 + u32::from(n)),
    }
}

/// As Linux gives it, with the flag for connected mode.
pub fn link_address(port: &Port) -> Vec<u8> {
    [&(0x8000_0000 | port.qpn.get()).to_be_bytes()[..], &port.gid].concat()
}

pub fn source(port: &Port, group: Option<&str>) -> Source {
    Source {
        lid: port.lid,
        qpn: port.qpn,
        grh: group.map(|group| Grh {
            source_gid: port.gid,
            destination_gid: gid(group),
            ..Grh::default()
        }),
    }
}

pub struct Sa {
    pub is_silent: bool,
    pub status: u16,
    pub qkey: u32,
    pub mtu_code: u8,
    /// Added to every LID that it gives.
    pub lid_offset: u16,
    /// The groups' LIDs follow from this order.
    known: Vec<Gid>,
    pub members: BTreeSet<Gid>,
}

impl Default for Sa {
    fn default() -> Self {
        Self {
            is_silent: false,
            status: 0,
            qkey: 0x0b1b,
            mtu_code: 4,
            lid_offset: 0,
            known: Vec::new(),
            members: BTreeSet::new(),
        }
    }
}

impl Sa {
    pub fn answer(&mut self, query: &Mad) -> Mad {
        let mut reply = query.clone();
        reply.set_tid(query.tid() | 0xabcd << 32);
        reply.set_status(self.status);
        reply.set_method(if query.method() == 0x15 { 0x95 } else { 0x81 });
        let record = &mut reply.0[RECORD..];
        let mgid: Gid = record[..16].try_into().unwrap();
        match (query.method(), query.attribute()) {
            _ if self.status != 0 => {}
            (0x01, 0x35) => {
                let guid = u64::from_be_bytes(record[16..24].try_into().unwrap());
                let lid = (guid.wrapping_sub(GUID) / 0x10 % 0x8000) as u16 + 1 + self.lid_offset;
                record[40..42].copy_from_slice(&lid.to_be_bytes());
                record[53..56].copy_from_slice(&[2, 0x84, 0x87]);
            }
            (0x02, 0x38) => {
                if !self.known.contains(&mgid) {
                    self.known.push(mgid);
                }
                let index = self.known.iter().position(|known| *known == mgid).unwrap();
                let lid = 0xc000 + index as u16 + self.lid_offset;
                record[32..36].copy_from_slice(&self.qkey.to_be_bytes());
                record[36..38].copy_from_slice(&lid.to_be_bytes());
                (record[38], record[39], record[42]) = (0x80 | self.mtu_code, 0x28, 0x83);
                record[44..48].copy_from_slice(&[0x11, 0x23, 0x45, 0]);
                self.members.insert(mgid);
            }
            (0x15, 0x38) => _ = self.members.remove(&mgid),
            other => panic!("{other:x?}"),
        }
        reply
    }
}

pub struct Rig {
    pub interface: Interface,
    pub sa: Sa,
    pub now: Duration,
    pub qkey: Option<QKey>,
    pub attached: BTreeSet<(Gid, Lid)>,
    pub refuses_attach: bool,
    pub links: Vec<Link>,
    pub queries: Vec<Mad>,
    pub sent: Vec<(Destination, Vec<u8>)>,
}

impl Rig {
    /// Host 1, before its port is Active.
    pub fn down() -> Self {
        let config = Config {
            port_guid: GUID,
            mac: Mac::from_guid(GUID),
            mtu: ipoib::DEFAULT_MTU,
        };
        Self {
            interface: Interface::new(config).unwrap(),
            sa: Sa::default(),
            now: Duration::from_secs(100),
            qkey: None,
            attached: BTreeSet::new(),
            refuses_attach: false,
            links: Vec::new(),
            queries: Vec::new(),
            sent: Vec::new(),
        }
    }

    pub fn up() -> Self {
        let mut rig = Self::down();
        rig.set_port(Some(port(1)));
        assert_eq!(rig.interface.link(), Link::Up);
        rig.links.clear();
        rig
    }

    pub fn set_port(&mut self, port: Option<Port>) {
        self.interface.set_port(port);
        self.settle();
    }

    /// Polls only on request, as an owner does between its timer's ticks.
    pub fn settle(&mut self) {
        if self.interface.wants_poll() {
            self.poll();
        }
    }

    pub fn advance(&mut self, seconds: u32) {
        let end = self.now + Duration::from_secs(seconds.into());
        while self.now < end {
            self.now += ipoib::POLL_INTERVAL;
            self.poll();
        }
    }

    fn poll(&mut self) {
        for step in 0.. {
            assert!(step < 5000, "polling does not end");
            match self.interface.poll(self.now) {
                Some(action) => self.carry_out(action),
                None => break,
            }
        }
        let mut buffer = [0; ipoib::MAX_DATAGRAM];
        while let Some(Datagram { to, length }) = self.interface.next_held(&mut buffer) {
            self.sent.push((to, buffer[..length].to_vec()));
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Query(query) => {
                if !self.sa.is_silent {
                    self.interface.sa_response(&self.sa.answer(&query));
                }
                self.queries.push(query);
            }
            Action::SetQKey(qkey) => self.qkey = Some(qkey),
            Action::Attach(..) if self.refuses_attach => self.interface.failed(&action),
            Action::Attach(mgid, lid) => assert!(self.attached.insert((mgid, lid))),
            Action::Detach(mgid, lid) => assert!(self.attached.remove(&(mgid, lid))),
            Action::Link(link) => self.links.push(link),
        }
    }

    /// Whatever is sent, at once or later, goes to `sent`.
    pub fn transmit(&mut self, frame: &[u8]) -> Result<(), Dropped> {
        let mut buffer = [0; ipoib::MAX_DATAGRAM];
        let result = self.interface.transmit(frame, &mut buffer);
        if let Ok(Some(Datagram { to, length })) = result {
            self.sent.push((to, buffer[..length].to_vec()));
        }
        self.settle();
        result.map(drop)
    }

    /// Transmits a frame that must go out without delay.
    #[track_caller]
    pub fn send(&mut self, frame: &[u8]) -> (Destination, Vec<u8>) {
        self.sent.clear();
        self.transmit(frame).unwrap();
        assert_eq!(self.sent.len(), 1);
        self.sent.remove(0)
    }

    pub fn receive(&mut self, from: &Source, datagram: &[u8]) -> Result<Vec<u8>, Dropped> {
        let mut frame = [0; 5000];
        let length = self.interface.receive(from, datagram, &mut frame)?;
        Ok(frame[..length].to_vec())
    }

    /// Has `peer` broadcast an ARP request, and returns the MAC that the host sees.
    pub fn introduce(&mut self, peer: &Port) -> [u8; 6] {
        let request = crate::frames::infiniband_arp(1, &link_address(peer), &[0; 20]);
        let frame = self.receive(&source(peer, Some(BROADCAST)), &request);
        frame.unwrap()[22..28].try_into().unwrap()
    }

    /// The MGIDs to which the QP is attached.
    pub fn groups(&self) -> Vec<String> {
        let text = |(mgid, _): &(Gid, Lid)| Ipv6Addr::from(*mgid).to_string();
        self.attached.iter().map(text).collect()
    }
}
