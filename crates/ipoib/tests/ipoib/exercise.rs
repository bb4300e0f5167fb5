//! Runs any bytes as a script of damaged frames, datagrams and replies, and of changes to the
//! subnet. The seeded test and the fuzz target share it.

use std::sync::LazyLock;

use etherparse::checksum::Sum16BitWords;
use ib_wire::PKey;
use ipoib::{Dropped, Link, Mac, Port};

use crate::frames::*;
use crate::rig::{BROADCAST, MAC, Rig, gid, link_address, port, source};

type Packets = Vec<Vec<u8>>;

/// Frames and datagrams of every kind that is translated. Host 2 is the peer.
pub fn samples() -> (Packets, Packets) {
    let (peer, address) = ([2, 2, 0xc9, 0xa1, 0xb2, 0xd1], link_address(&port(2)));
    let solicitation = |option: &[u8]| icmpv6("ff02::1:ff00:2", 135, &[&[0; 20], option].concat());
    let offer = Dhcp {
        is_reply: true,
        hardware: (32, &[]),
        options: b"\x0c\x02pc\xff",
        ..Dhcp::DISCOVER
    };
    let frames = vec![
        data(peer, b"data"),
        ethernet_arp(ALL, 1, MAC, [0; 6]),
        ethernet_arp(peer, 2, MAC, peer),
        frame(
            [0x33, 0x33, 0xff, 0, 0, 2],
            IPV6,
            &solicitation(&[&[1, 1], &MAC[..]].concat()),
        ),
        frame(ALL, IPV4, &Dhcp::DISCOVER.packet()),
        igmp(&[0x22, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0, 239, 1, 1, 1]),
        mld(&[
            &[143, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0],
            &gid("ff05::1:3")[..],
        ]
        .concat()),
    ];
    let datagrams = vec![
        infiniband_arp(1, &address, &[0; 20]),
        datagram(IPV6, &solicitation(&[&[1, 3, 0, 0], &address[..]].concat())),
        datagram(IPV4, &offer.packet()),
        datagram(IPV4, &udp([239, 1, 1, 1], [9, 9], b"data")),
    ];
    (frames, datagrams)
}

static SAMPLES: LazyLock<(Packets, Packets)> = LazyLock::new(samples);

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or_default()
    }

    fn below(&mut self, end: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % end
    }

    fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.byte() % 4 {
            bytes[self.below(bytes.len())] = self.byte();
        }
    }

    /// A sample, damaged. Its checksum usually still passes, so that the parsers are reached.
    fn packet(&mut self, samples: &Packets, ip_start: usize) -> Vec<u8> {
        let mut packet = samples[self.below(samples.len())].clone();
        self.damage(&mut packet);
        match (self.byte() % 8, &mut packet[ip_start..]) {
            (0, _) => packet.truncate(self.below(packet.len())),
            (1, _) => {}
            (_, ip @ [0x45, _, _, _, _, _, _, _, _, 17, ..]) => ip[26..28].fill(0),
            (_, ip @ [0x60, _, _, _, _, _, 58, ..]) if ip.len() > 44 => {
                ip[42..44].fill(0);
                let pseudo = [0, 58, 0, ip.len() as u8 - 40];
                let sum = Sum16BitWords::new().add_4bytes(pseudo).add_slice(&ip[8..]);
                ip[42..44].copy_from_slice(&sum.ones_complement().to_ne_bytes());
            }
            _ => {}
        }
        packet
    }
}

/// The rig checks that polling ends, and that attachments and detachments pair up.
pub fn run(script: &[u8]) {
    let (mut script, mut rig) = (Script(script), Rig::up());
    while !script.0.is_empty() {
        step(&mut script, &mut rig);
    }
    let sent = std::mem::take(&mut rig.sent);

    // Whatever has happened, a healthy subnet brings the interface back.
    (rig.sa, rig.refuses_attach) = (Default::default(), false);
    rig.interface.reregister();
    rig.set_port(Some(port(1)));
    assert_eq!(rig.interface.link(), Link::Up);
    assert!(
        rig.attached
            .iter()
            .all(|(mgid, _)| rig.sa.members.contains(mgid))
    );
    let peer = rig.introduce(&port(77));
    assert_eq!(rig.send(&data(peer, b"")).0.lid.0, 77);

    // What one interface sends, another accepts. Only a checksum that was never looked at may fail.
    for (_, datagram) in sent {
        assert!(datagram.len() <= 2048);
        let received = rig.receive(&source(&port(3), None), &datagram);
        let is_udp = datagram[..2] == IPV4 && received == Err(Dropped::Malformed);
        assert!(received.is_ok() || is_udp, "{datagram:x?}: {received:?}");
    }
    rig.interface.close();
    rig.settle();
    assert_eq!((rig.attached, rig.sa.members), ([].into(), [].into()));
}

fn step(script: &mut Script<'_>, rig: &mut Rig) {
    let (frames, datagrams) = &*SAMPLES;
    match script.byte() % 32 {
        0..=9 => _ = rig.transmit(&script.packet(frames, 14)),
        10..=19 => {
            let host = port(2 + u16::from(script.byte() % 3));
            let from = source(&host, (script.byte() & 1 == 0).then_some(BROADCAST));
            if let Ok(frame) = rig.receive(&from, &script.packet(datagrams, 4)) {
                assert!((14 + 20..=14 + 2044).contains(&frame.len()));
            }
        }
        20..=22 => {
            let recent = rig.queries.iter().rev().nth(script.below(4));
            let mut reply = rig.sa.answer(recent.unwrap_or(&rig.queries[0]));
            script.damage(&mut reply.0[..120]);
            rig.interface.sa_response(&reply);
        }
        23 => {
            let macs = (0..script.byte() % 70).map(|last| Mac([0x33, 0x33, 0, 0, 0, last]));
            let _ = rig.interface.set_multicast_list(&Vec::from_iter(macs));
        }
        24 => rig.interface.set_port(match script.byte() % 8 {
            0 => None,
            1 => Some(Port {
                pkey: PKey(5),
                ..port(1)
            }),
            _ => Some(port(1)),
        }),
        25 => rig.interface.reregister(),
        26 => rig.sa.is_silent = script.byte() & 1 != 0,
        27 => rig.sa.status = [0, 0, 1, 0x0200][script.below(4)],
        28 => rig.sa.lid_offset = script.byte().into(),
        29 => rig.refuses_attach = script.byte() & 3 == 0,
        30 => rig.advance((script.byte() % 40).into()),
        _ => rig.settle(),
    }
}
