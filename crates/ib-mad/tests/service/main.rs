//! The MAD service against the rules of InfiniBand volume 1, 13.6, and of Linux's MAD layer.
//! RMPP headers are read and written by their byte offsets, without the crate's accessors.

mod agents;
mod exercise;
mod fuzz;
mod limits;
mod rmpp;

use std::time::Duration;

use ib_mad::service::{
    Address, AgentId, Arrival, Error, Event, Message, Outcome, Owner, Path, Registration,
    SendOptions, Service,
};
use ib_mad::{Mad, class, method};
use ib_wire::Lid;

const OWNER: Owner = Owner(7);
const PEER: Lid = Lid(9);
const PATH_RECORD: u16 = 0x35;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A service with one SA agent.
struct Node {
    service: Service,
    agent: AgentId,
    now: Duration,
}

fn administration(methods: &[u8]) -> Registration {
    Registration {
        class: class::SUBN_ADM,
        class_version: 2,
        methods: methods.iter().map(|&method| 1 << method).sum(),
        rmpp: true,
        ..Registration::default()
    }
}

impl Node {
    fn new(methods: &[u8]) -> Self {
        let mut service = Service::new(1);
        let agent = service.register(OWNER, &administration(methods)).unwrap();
        Self {
            service,
            agent,
            now: Duration::ZERO,
        }
    }

    fn send(&mut self, bytes: &[u8], timeout_ms: u32, retries: u32) -> Result<u64, Error> {
        self.send_to(PEER, bytes, timeout_ms, retries)
    }

    fn send_to(
        &mut self,
        lid: Lid,
        bytes: &[u8],
        timeout_ms: u32,
        retries: u32,
    ) -> Result<u64, Error> {
        let options = SendOptions {
            id: 42,
            timeout_ms,
            retries,
            report_sent: false,
        };
        let message = Message::new(bytes)?;
        (self.service).send(OWNER, self.agent, &Address::gsi(lid), message, options)
    }

    fn packets(&mut self) -> Vec<Mad> {
        let mut mad = Mad::ZERO;
        let next = || {
            let packet = self.service.next_packet(Path::Gsi, self.now, &mut mad);
            packet.map(|_| mad.clone())
        };
        std::iter::from_fn(next).collect()
    }

    /// The type, status, segment and length or window of each packet.
    fn headers(&mut self) -> Vec<(u8, u8, u32, u32)> {
        let header = |mad: &Mad| (mad.0[25], mad.0[27], word(mad, 28), word(mad, 32));
        self.packets().iter().map(header).collect()
    }

    fn receive(&mut self, mad: &Mad) -> Arrival {
        self.service.receive(mad, &Address::gsi(PEER), self.now)
    }

    fn advance(&mut self, to: Duration) {
        self.now = to;
        self.service.expire(to);
    }

    fn event(&mut self) -> Option<Event> {
        self.service.next_event(OWNER)
    }

    fn outcome(&mut self) -> Option<Outcome> {
        self.event().map(|event| event.outcome)
    }
}

fn word(mad: &Mad, offset: usize) -> u32 {
    u32::from_be_bytes(*mad.0[offset..].first_chunk().unwrap())
}

fn sa(method: u8, tid: u64) -> Mad {
    Mad::request(class::SUBN_ADM, method, PATH_RECORD, 0, tid)
}

/// `flags` has 2 for First and 4 for Last.
fn rmpp(method: u8, tid: u64, kind: u8, flags: u8, segment: u32, length: u32) -> Mad {
    let mut mad = sa(method, tid);
    mad.0[24..27].copy_from_slice(&[1, kind, 1 | flags]);
    mad.0[28..32].copy_from_slice(&segment.to_be_bytes());
    mad.0[32..36].copy_from_slice(&length.to_be_bytes());
    mad
}

/// An SA message with `data` bytes of data, marked for segmenting.
fn table(method: u8, tid: u64, data: usize) -> Vec<u8> {
    let mut bytes = sa(method, tid).0[..56].to_vec();
    bytes[26] = 1;
    bytes.extend((0..data).map(|index| (index % 251) as u8));
    bytes
}
