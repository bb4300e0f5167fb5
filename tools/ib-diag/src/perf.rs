//! Another node's counters.

use anyhow::{Context, Result};
use ib_mad::counters::{Attribute, CounterSet, LinkCounter, Reading};
use ib_mad::{Mad, attribute, class, method};

use crate::{Answer, Request, Session};

/// The PortSelect that stands for the sum of all ports.
pub(crate) const ALL_PORTS: u8 = 0xff;

const PORT_SELECT: usize = 1;
const COUNTER_SELECT: usize = 2;
const COUNTER_SELECT_2: usize = 18;
const DATA: usize = 64;

/// One port's counters, under the names of the driver's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([Option<Reading>; LinkCounter::COUNT]);

impl Counters {
    /// From a reply of PortCounters alone.
    pub(crate) fn basic(reply: &Mad) -> Self {
        let mut counters = Self::default();
        counters.fill(&CounterSet::new(0), Attribute::Basic, reply);
        counters
    }

    fn fill(&mut self, reader: &CounterSet, attribute: Attribute, reply: &Mad) {
        for (counter, reading) in reader.read(attribute, &reply.0[DATA..]) {
            self.0[counter as usize] = Some(reading);
        }
    }

    /// `None` if the node does not count that.
    pub fn get(&self, counter: LinkCounter) -> Option<u64> {
        self.0[counter as usize].map(|reading| reading.value)
    }

    /// Whether the counter has stopped at its largest value.
    pub fn is_full(&self, counter: LinkCounter) -> bool {
        self.0[counter as usize].is_some_and(|reading| reading.is_full)
    }
}

pub(crate) fn capabilities_request(lid: u16) -> Request {
    let mad = Mad::get(class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0, 0);
    Request { lid, mad }
}

fn capability_mask(reply: &Mad) -> u16 {
    u16::from_be_bytes([reply.smp_data()[2], reply.smp_data()[3]])
}

/// Whether a reply of ClassPortInfo offers [`ALL_PORTS`].
pub(crate) fn can_sum(reply: &Mad) -> bool {
    const ALL_PORT_SELECT: u16 = 1 << 8;
    capability_mask(reply) & ALL_PORT_SELECT != 0
}

pub(crate) fn request(lid: u16, attribute: Attribute, port: u8) -> Request {
    let mut mad = Mad::get(class::PERFORMANCE, attribute as u16, 0, 0);
    mad.smp_data_mut()[PORT_SELECT] = port;
    Request { lid, mad }
}

/// The performance agent at a LID.
pub struct Agent {
    lid: u16,
    reader: CounterSet,
}

impl Agent {
    /// Asks which counters it has.
    pub fn at(session: &mut Session<'_>, lid: u16) -> Result<Self> {
        let reply = (session.ask(capabilities_request(lid))?)
            .with_context(|| format!("cannot reach the performance agent at LID {lid}"))?;
        let reader = CounterSet::new(capability_mask(&reply));
        Ok(Self { lid, reader })
    }

    /// The counters of each of `ports`, in 64 bits where the node has them.
    pub fn read(&self, session: &mut Session<'_>, ports: &[u8]) -> Result<Vec<Answer<Counters>>> {
        self.for_each(session, ports, |_, _| {})
    }

    /// Sets every counter of `ports` to zero.
    pub fn clear(&self, session: &mut Session<'_>, ports: &[u8]) -> Result<()> {
        let results = self.for_each(session, ports, |attribute, mad| {
            mad.set_method(method::SET);
            let data = mad.smp_data_mut();
            let select: u16 = match attribute {
                Attribute::Basic => 0xffff,
                Attribute::Extended => 0x00ff,
            };
            data[COUNTER_SELECT..][..2].copy_from_slice(&select.to_be_bytes());
            if attribute == Attribute::Basic {
                // PortXmitWait, which came later, has its bit here.
                data[COUNTER_SELECT_2] = 1;
            }
        })?;
        for (port, result) in ports.iter().zip(results) {
            result.with_context(|| format!("cannot clear port {port} of LID {}", self.lid))?;
        }
        Ok(())
    }

    fn for_each(
        &self,
        session: &mut Session<'_>,
        ports: &[u8],
        change: impl Fn(Attribute, &mut Mad),
    ) -> Result<Vec<Answer<Counters>>> {
        let attributes = self.reader.attributes();
        let mut requests = Vec::new();
        for &port in ports {
            for &attribute in attributes {
                let mut request = request(self.lid, attribute, port);
                change(attribute, &mut request.mad);
                requests.push(request);
            }
        }
        let answers = session.ask_all(requests)?;
        let of_port = |answers: &[Answer]| {
            let mut counters = Counters::default();
            for (&attribute, answer) in attributes.iter().zip(answers) {
                counters.fill(&self.reader, attribute, &answer.clone()?);
            }
            Ok(counters)
        };
        Ok(answers.chunks(attributes.len()).map(of_port).collect())
    }
}
