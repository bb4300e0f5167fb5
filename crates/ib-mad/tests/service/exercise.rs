//! Drives a service by a script of arbitrary bytes: RMPP packets, sends, time and closing.
//! `fuzz/` uses this file too.

use std::time::Duration;

use ib_mad::service::{
    Address, AgentId, Message, Outcome, Owner, Path, Registration, SendOptions, Service, limits,
};
use ib_mad::{Mad, class, method};
use ib_wire::Lid;

const OWNER: Owner = Owner(1);
const HEADERS: usize = 56;
const DATA: usize = 200;
const METHODS: [u8; 2] = [method::GET_MULTI, method::GET_MULTI_RESP];

/// Every byte of a segment's data depends on its transfer and number, so that a misplaced one shows.
fn filler(tid: u64, lid: Lid, segment: u32) -> u8 {
    (segment as u8).wrapping_mul(4) ^ (tid as u8 & 1) ^ (lid.0 as u8 & 1) << 1
}

fn packet(
    method: u8,
    tid: u64,
    lid: Lid,
    [kind, flags]: [u8; 2],
    segment: u32,
    length: u32,
) -> Mad {
    let mut mad = Mad::request(class::SUBN_ADM, method, 0x3a, 0, tid);
    mad.0[24..27].copy_from_slice(&[1, kind, 1 | flags]);
    mad.0[28..32].copy_from_slice(&segment.to_be_bytes());
    mad.0[32..36].copy_from_slice(&length.to_be_bytes());
    mad.0[HEADERS..].fill(filler(tid, lid, segment));
    mad
}

struct Rig {
    service: Service,
    agent: AgentId,
    now: Duration,
    /// The IDs of the sends that have yet to end.
    sends: Vec<u64>,
    /// The messages of several segments that have arrived.
    reassembled: usize,
}

fn register(service: &mut Service) -> AgentId {
    let wanted = Registration {
        class: class::SUBN_ADM,
        class_version: 2,
        methods: 1 << method::GET_MULTI,
        rmpp: true,
        ..Registration::default()
    };
    service.register(OWNER, &wanted).unwrap()
}

impl Rig {
    /// `cursors` has the next segment of each transfer, so that most packets are nearly right.
    fn step(&mut self, id: u64, [action, choice, a, b]: [u8; 4], cursors: &mut [u32; 8]) {
        let method = METHODS[usize::from(choice & 1)];
        let tid = u64::from(self.agent.0) << 32 | u64::from(choice >> 1 & 1);
        let lid = Lid(2 + u16::from(choice >> 2 & 1));
        let cursor = &mut cursors[usize::from(choice & 7)];
        let data = |segment, is_last: bool| {
            let flags = u8::from(segment == 1) << 1 | u8::from(is_last) << 2;
            packet(method, tid, lid, [1, flags], segment, u32::from(b))
        };
        match action % 16 {
            0..=4 => {
                for _ in 0..=a % 80 {
                    *cursor += 1;
                    self.receive(&data(*cursor, false), lid);
                }
            }
            5 | 6 => self.receive(&data(std::mem::take(cursor) + 1, true), lid),
            7 | 8 => {
                let near = cursor.saturating_add_signed(i32::from(a as i8));
                self.receive(&data(near, choice > 200), lid);
            }
            9 | 10 => {
                let ack = packet(
                    method,
                    tid,
                    lid,
                    [2, 0],
                    u32::from(a % 8),
                    u32::from(b % 16),
                );
                self.receive(&ack, lid);
            }
            11 | 12 => {
                let mut mad = data(*cursor + 1, choice > 127);
                mad.0[24 + usize::from(a % 12)] = b;
                let segment = u32::from_be_bytes(*mad.0[28..].first_chunk().unwrap());
                mad.0[HEADERS..].fill(filler(tid, lid, segment));
                self.receive(&mad, lid);
            }
            13 => {
                let mut bytes = data(1, true).0.to_vec();
                bytes[26] = u8::from(a != 0);
                bytes.resize(HEADERS + 5 * usize::from(a), 0);
                let options = SendOptions {
                    id,
                    timeout_ms: 20 * u32::from(b),
                    retries: u32::from(choice >> 6),
                    report_sent: true,
                };
                let (to, message) = (Address::gsi(lid), Message::new(&bytes).unwrap());
                if (self.service.send(OWNER, self.agent, &to, message, options)).is_ok() {
                    self.sends.push(id);
                }
            }
            14 => self.advance(Duration::from_millis(u64::from(a) * u64::from(b))),
            _ if a < 16 => self.service.stop(),
            _ if a < 32 => {
                self.service.close(OWNER);
                self.agent = register(&mut self.service);
                self.sends.clear();
            }
            _ => *cursor = 0,
        }
        self.drain();
    }

    fn receive(&mut self, mad: &Mad, lid: Lid) {
        self.service.receive(mad, &Address::gsi(lid), self.now);
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        self.service.expire(self.now);
        assert!(
            self.service
                .next_deadline()
                .is_none_or(|next| next > self.now)
        );
    }

    fn drain(&mut self) {
        let mut mad = Mad::ZERO;
        let mut next = || self.service.next_packet(Path::Gsi, self.now, &mut mad);
        assert!((0..1000).any(|_| next().is_none()), "packets without end");
        while let Some(event) = self.service.next_event(OWNER) {
            if event.outcome != Outcome::Received {
                let send = self.sends.iter().position(|&id| id == event.id);
                self.sends.swap_remove(send.expect("a send ended twice"));
            }
            if matches!(event.outcome, Outcome::Received | Outcome::Response) {
                self.check(&event.message, event.address.lid);
            }
        }
    }

    fn check(&mut self, message: &Message, lid: Lid) {
        // Without the Active flag it is a single MAD, whatever its segment number.
        if message.mad().0[26] & 1 == 0 {
            return;
        }
        for (segment, data) in (1..).zip(message.to_vec()[HEADERS..].chunks(DATA)) {
            let expected = filler(message.mad().tid(), lid, segment);
            assert!(
                data.iter().all(|&byte| byte == expected),
                "segment {segment} is wrong"
            );
        }
        self.reassembled += usize::from(message.len() > HEADERS + DATA);
    }
}

/// Panics if the service misbehaves. Returns how many messages the script had reassembled.
pub fn run(script: &[u8]) -> usize {
    let mut service = Service::new(1);
    let mut rig = Rig {
        agent: register(&mut service),
        service,
        now: Duration::ZERO,
        sends: Vec::new(),
        reassembled: 0,
    };
    let mut cursors = [0; 8];
    for (id, step) in (1..).zip(script.as_chunks().0) {
        rig.step(id, *step, &mut cursors);
    }

    // A send has at most four tries.
    for _ in 0..4 {
        rig.advance(limits::TRANSFER_TIME);
        rig.drain();
    }
    assert_eq!(
        (&rig.sends[..], rig.service.next_deadline()),
        (&[][..], None)
    );

    let reassembled = rig.reassembled;
    for (flags, segment) in [(2, 1), (4, 2)] {
        rig.receive(
            &packet(METHODS[0], 0, Lid(2), [1, flags], segment, 220),
            Lid(2),
        );
    }
    rig.drain();
    assert_eq!(
        rig.reassembled,
        reassembled + 1,
        "the service no longer works"
    );
    reassembled
}
