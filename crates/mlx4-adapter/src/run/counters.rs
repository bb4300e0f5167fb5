//! Reads a port's counters from the firmware's performance agent into its totals.

use connectx::command::Opcode;
use connectx::number::PortNumber;
use connectx::query::BadAnswer;
use ib_mad::counters::Attribute;
use ib_mad::{Mad, attribute, class, method, status};
use kmdf::sync::WaitLock;
use mlx4_abi::counters::QueueCounter;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Fault, Priority, passive};

use super::link_reader::{LinkReader, VanishedCard};
use super::sma::Sma;

// Offsets in a performance MAD.
const DATA: usize = 64;
const PORT_SELECT: usize = DATA + 1;
/// ClassPortInfo has its capability mask here.
const COUNTER_SELECT: usize = DATA + 2;
const COUNTER_SELECT_2: usize = DATA + 18;

const ALL_ONES: BadAnswer = BadAnswer {
    opcode: Opcode::MAD_IFC,
    what: "every counter",
    value: 0xffff_ffff,
};

/// What a Set of the performance class clears.
#[derive(Clone, Copy)]
pub struct Clear {
    /// The port that it names. Without one it is about the port that it came in by.
    pub port: Option<PortNumber>,
    attribute: Attribute,
    select: u32,
}

impl Clear {
    pub fn by(mad: &Mad) -> Option<Self> {
        let select = u32::from(first_half(mad));
        let (attribute, select) = match (mad.class(), mad.method(), mad.attribute()) {
            (class::PERFORMANCE, method::SET, attribute::PORT_COUNTERS) => (
                Attribute::Basic,
                select | u32::from(mad.0[COUNTER_SELECT_2]) << 16,
            ),
            (class::PERFORMANCE, method::SET, attribute::PORT_COUNTERS_EXTENDED) => {
                (Attribute::Extended, select)
            }
            _ => return None,
        };
        Some(Self {
            port: PortNumber::new(mad.0[PORT_SELECT]),
            attribute,
            select,
        })
    }
}

/// There is no reader until the agent has said which counters it has.
pub struct Counters(WaitLock<Option<LinkReader>>);

impl Counters {
    pub fn new() -> Result<Self, Fault> {
        WaitLock::new(None)
            .map(Self)
            .ok_or(Fault::NoMemory("a port's locks"))
    }

    /// Takes the lock only when its commands need not queue. The agent's thread takes it for a
    /// remote clear, and must not wait for somebody else's burst of commands.
    fn locked<P: Platform>(
        &self,
        sma: &Sma<P>,
        priority: Priority,
        work: impl FnOnce(&mut Option<LinkReader>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        sma.hca
            .commands()
            .in_turn(priority, || self.0.with(&passive()?, work))
    }

    pub fn read<P: Platform>(&self, sma: &Sma<P>) -> Result<(), Fault> {
        self.locked(sma, Priority::Ordinary, |reader| read(reader, sma))
    }

    /// Reads the counters, and clears those that are half full. The fastest, a 32-bit data counter
    /// at FDR, takes 1.2 s over the other half: more than two health checks.
    #[inline(never)]
    pub fn read_and_clear<P: Platform>(&self, sma: &Sma<P>) -> Result<(), Fault> {
        self.locked(sma, Priority::Ordinary, |reader| {
            read(reader, sma)?;
            let select = reader.as_ref().map_or(0, LinkReader::filling);
            if select == 0 {
                return Ok(());
            }
            let mut mad = request(method::SET, Attribute::Basic, sma);
            [
                _,
                mad.0[COUNTER_SELECT_2],
                mad.0[COUNTER_SELECT],
                mad.0[COUNTER_SELECT + 1],
            ] = select.to_be_bytes();
            sma.exchange(Priority::Urgent, &mut mad)?;
            let clear = Clear {
                port: Some(sma.number),
                attribute: Attribute::Basic,
                select,
            };
            after_clear(reader, sma, clear)
        })
    }

    /// Takes a last reading, then has `set` do somebody's clear, as an urgent command, and return the
    /// status of the firmware's reply.
    #[inline(never)]
    pub fn around_clear<P: Platform>(
        &self,
        sma: &Sma<P>,
        clear: Clear,
        priority: Priority,
        set: impl FnOnce() -> Result<u16, Fault>,
    ) -> Result<(), Fault> {
        self.locked(sma, priority, |reader| {
            sma.monitor.tolerate(read(reader, sma))?;
            if set()? == status::SUCCESS {
                after_clear(reader, sma, clear)
            } else {
                Ok(())
            }
        })
    }
}

/// A reading that fails is counted, and adds nothing to the totals.
#[inline(never)]
fn read<P: Platform>(reader: &mut Option<LinkReader>, sma: &Sma<P>) -> Result<(), Fault> {
    let totals = sma.monitor.port_totals(sma.number);
    let mut mad = Mad::get(class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0, 0);
    let mut read_all = || {
        if reader.is_none() {
            sma.exchange(Priority::Urgent, &mut mad)?;
        }
        let reader = reader.get_or_insert_with(|| LinkReader::new(first_half(&mad)));
        reader.set.attributes().iter().try_for_each(|&attribute| {
            mad = request(method::GET, attribute, sma);
            sma.exchange(Priority::Urgent, &mut mad)?;
            let (_, data) = mad.0.split_at(DATA);
            reader
                .absorb(attribute, data, totals)
                .map_err(|VanishedCard| Fault::from(ALL_ONES))
        })
    };
    read_all().inspect_err(|_| totals.add(QueueCounter::CounterReadFailures, 1))
}

fn after_clear<P: Platform>(
    reader: &mut Option<LinkReader>,
    sma: &Sma<P>,
    clear: Clear,
) -> Result<(), Fault> {
    if let Some(reader) = reader {
        reader.note_clear(
            clear.attribute,
            clear.select,
            sma.monitor.port_totals(sma.number),
        );
    }
    sma.monitor.tolerate(read(reader, sma)).map(drop)
}

fn request<P: Platform>(method: u8, attribute: Attribute, sma: &Sma<P>) -> Mad {
    let mut mad = Mad::request(class::PERFORMANCE, method, attribute as u16, 0, 0);
    mad.0[PORT_SELECT] = sma.number.get();
    mad
}

fn first_half(mad: &Mad) -> u16 {
    u16::from_be_bytes([mad.0[COUNTER_SELECT], mad.0[COUNTER_SELECT + 1]])
}
