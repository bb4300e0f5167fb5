//! The same MADs, through either driver. The script plays a remote subnet manager.

use anyhow::{Context, Result, ensure};
use mlx4_card::{
    Card, Event, Host, Opcode, PortState,
    be::{get16, get64, put16, put32, put64},
};

use crate::{
    journal::{self, Entry, Send},
    packet::{Incoming, Mad, attribute, class, method},
};

const LID: u16 = 0x10;
const SM_LID: u16 = 1;
const SM_SL: u8 = 3;
const MKEY: u64 = 0x0123_4567_89ab_cdef;

/// A driver on a card.
pub trait Subject {
    /// Loads the driver, with an empty journal.
    fn start(&mut self) -> Result<()>;
    /// Unloads it.
    fn stop(&mut self) -> Result<()>;
    fn with_card<R>(&mut self, action: impl FnOnce(&mut Card, &mut dyn Host) -> R) -> R;
    fn journal<R>(&mut self, read: impl FnOnce(&[Entry]) -> R) -> R;
    /// Lets the driver run until the journal satisfies `done`, and says whether it did.
    fn wait_until(&mut self, done: impl Fn(&[Entry]) -> bool) -> Result<bool>;
    /// Lets the driver finish what it has begun.
    fn settle(&mut self) -> Result<()>;
    /// Has a program send a MAD from port 1.
    fn request(&mut self, request: &Request) -> Result<()>;
}

/// A MAD that a program sends.
pub struct Request {
    pub name: &'static str,
    /// What sends it under Linux. Our driver is then given the same MAD, for the address below.
    pub program: &'static str,
    /// The class and the attribute.
    pub kind: (u8, u16),
    pub lid: u16,
    pub qp: u32,
    pub sl: u8,
}

/// It never leaves the card: the driver gives it to the firmware.
pub const ZERO_HOP: Request = Request {
    name: "zero-hop request",
    program: "smpquery -D nodedesc 0",
    kind: (class::DIRECTED, attribute::NODE_DESCRIPTION),
    lid: 0xffff,
    qp: 0,
    sl: 0,
};

const REQUESTS: [Request; 4] = [
    Request {
        name: "directed request",
        program: "smpquery -D nodeinfo 0,1,3",
        kind: (class::DIRECTED, attribute::NODE_INFO),
        lid: 0xffff,
        qp: 0,
        sl: 0,
    },
    Request {
        name: "LID-routed request",
        program: "smpquery portinfo 64 1",
        kind: (class::SUBNET, attribute::PORT_INFO),
        lid: 64,
        qp: 0,
        sl: 0,
    },
    Request {
        name: "performance request",
        program: "perfquery 64 1",
        kind: (class::PERFORMANCE, attribute::CLASS_PORT_INFO),
        lid: 64,
        qp: 1,
        sl: 0,
    },
    Request {
        name: "administration request",
        program: "saquery NR",
        kind: (class::ADMINISTRATION, attribute::NODE_RECORD),
        lid: SM_LID,
        qp: 1,
        sl: SM_SL,
    },
];

/// One MAD, and what the driver did about it.
pub struct Exchange {
    pub name: &'static str,
    /// The transaction ID, if the MAD came from the wire.
    pub received: Option<u64>,
    /// The class and the attribute of what the driver is to send. Linux also sends MADs of its own.
    sends: (u8, u16),
    pub entries: Vec<Entry>,
}

impl Exchange {
    pub fn sends(&self) -> impl Iterator<Item = &Send> {
        sends_of(&self.entries, self.sends)
    }
}

fn sends_of(entries: &[Entry], kind: (u8, u16)) -> impl Iterator<Item = &Send> {
    journal::sends(entries).filter(move |send| send.mad().is_some_and(|mad| mad.kind() == kind))
}

#[derive(Default)]
pub struct Recording {
    pub bring_up: Vec<Entry>,
    /// What the driver did for the firmware's requests on behalf of a BMC.
    pub bmc: Vec<Entry>,
    pub zero_hop: Vec<Entry>,
    pub exchanges: Vec<Exchange>,
    pub laps: Vec<Entry>,
    pub teardown: Vec<Entry>,
    /// Register accesses for each SMP that the firmware answers.
    pub accesses_per_smp: f64,
    /// The same for a MAD that the driver answers by itself.
    pub accesses_per_mad: f64,
    /// The host memory that the running card holds.
    pub dma_bytes: u64,
}

pub fn record(subject: &mut impl Subject) -> Result<Recording> {
    subject.start()?;
    subject.settle()?;
    let mut script = Script {
        subject,
        taken: 0,
        exchanges: Vec::new(),
    };
    let bring_up = script.take();
    let dma_bytes = script.subject.with_card(|card, _| card.dma_use().total());
    let card = script.subject.with_card(|card, _| card.config().clone());
    if card.secure_host {
        script.configure_firmware()?;
        script.subject.stop()?;
        let teardown = script.take();
        return Ok(Recording {
            bring_up,
            teardown,
            ..Recording::default()
        });
    }
    let bmc = if card.profile == mlx4_card::Profile::Cx3Pro {
        script.serve_bmc()?
    } else {
        Vec::new()
    };
    script.configure()?;
    script.query()?;
    for request in &REQUESTS {
        script.subject.request(request)?;
        script.finish(request.name, None, request.kind, has_send(request.kind))?;
    }
    let zero_hop = script.ask_own_port()?;
    let accesses_per_smp = script.go_round(&Incoming::directed(Mad::get(
        class::DIRECTED,
        attribute::NODE_INFO,
    )))?;
    let accesses_per_mad = script.go_round(&unclaimed())?;
    let laps = script.take();
    script.protect()?;
    script.subject.stop()?;
    let teardown = script.take();
    Ok(Recording {
        bring_up,
        bmc,
        zero_hop,
        exchanges: script.exchanges,
        laps,
        teardown,
        accesses_per_smp,
        accesses_per_mad,
        dma_bytes,
    })
}

fn has_send(kind: (u8, u16)) -> impl Fn(&[Entry]) -> bool {
    move |entries| sends_of(entries, kind).next().is_some()
}

fn unclaimed() -> Incoming {
    Incoming::routed(
        Mad::get(class::COMMUNICATION, attribute::CLASS_PORT_INFO),
        LID,
    )
}

/// Four LIDs, four VLs, and an MTU of 2048.
fn port_info(state: u8, mkey: u64) -> Incoming {
    let mut data = [0; 64];
    put64(&mut data, 0, mkey);
    put64(&mut data, 8, 0xfe80 << 48);
    put16(&mut data, 16, LID);
    put16(&mut data, 18, SM_LID);
    data[32] = state;
    data[34] = if mkey == 0 { 0x02 } else { 0x82 };
    data[36] = 0x40 | SM_SL;
    data[43] = 0x30;
    Incoming::directed(Mad::set(attribute::PORT_INFO, &data))
}

struct Script<'a, S> {
    subject: &'a mut S,
    /// How much of the journal has been handed out.
    taken: usize,
    exchanges: Vec<Exchange>,
}

impl<S: Subject> Script<'_, S> {
    fn configure(&mut self) -> Result<()> {
        let node_info = Incoming::directed(Mad::get(class::DIRECTED, attribute::NODE_INFO));
        self.exchange("directed Get", &node_info)?;
        self.exchange(
            "directed Get on port 2",
            &Incoming {
                port: 2,
                ..node_info
            },
        )?;
        self.exchange("Set of the LID", &port_info(0, 0))?;
        self.exchange(
            "Set of the P_Keys",
            &Incoming::directed(Mad::set(attribute::PKEY_TABLE, &[0x7f, 0xff, 0x81, 0x23])),
        )?;
        self.exchange(
            "Set of the VLs",
            &Incoming::directed(Mad::set(attribute::SL_TO_VL, &[0x01, 0x23].repeat(4))),
        )?;
        self.exchange("Set to Armed", &port_info(3, 0))?;
        self.exchange("Set to Active", &port_info(4, 0))?;
        self.require_active()
    }

    /// Secure-host firmware answers these by itself, if the driver has told it to.
    fn configure_firmware(&mut self) -> Result<()> {
        for state in [0, 3, 4] {
            self.deliver(&port_info(state, 0));
            self.subject.settle()?;
        }
        self.take();
        self.require_active()
    }

    fn serve_bmc(&mut self) -> Result<Vec<Entry>> {
        for (group, join) in [(1, true), (2, true), (1, false)] {
            let start = self.subject.journal(<[Entry]>::len);
            self.subject.with_card(|card, host| {
                card.inject(
                    host,
                    Event::BmcRequest {
                        port: 2,
                        group,
                        join,
                    },
                )
            });
            let acknowledged = self.subject.wait_until(|entries| {
                journal::commands(&entries[start..]).any(|(command, ..)| {
                    (command.opcode, command.op_mod) == (Opcode::GET_OP_REQ, 1)
                })
            })?;
            ensure!(
                acknowledged
                    && self
                        .subject
                        .with_card(|card, _| card.bmc_receives(2, group))
                        == join,
                "the BMC's request for group {group} was not served"
            );
        }
        self.subject.settle()?;
        Ok(self.take())
    }

    fn ask_own_port(&mut self) -> Result<Vec<Entry>> {
        let start = self.taken;
        self.subject.request(&ZERO_HOP)?;
        ensure!(
            self.subject
                .wait_until(|entries| zero_hop_command(&entries[start..]).is_some())?,
            "the zero-hop request did not reach the firmware"
        );
        self.subject.settle()?;
        Ok(self.take())
    }

    fn require_active(&mut self) -> Result<()> {
        let state = self
            .subject
            .with_card(|card, _| card.port(1).map(|port| port.state));
        ensure!(
            state == Some(PortState::Active),
            "the Sets left port 1 in {state:?}"
        );
        Ok(())
    }

    fn query(&mut self) -> Result<()> {
        let smp = Incoming::routed(Mad::get(class::SUBNET, attribute::NODE_INFO), LID + 1);
        self.exchange("LID-routed Get", &Incoming { sl: 2, ..smp })?;
        let performance = Incoming::routed(
            Mad::get(class::PERFORMANCE, attribute::CLASS_PORT_INFO),
            LID + 2,
        );
        let performance = Incoming {
            sl: 5,
            pkey: 0x8123,
            source_qp: 0x48,
            ..performance
        };
        self.exchange("performance Get", &performance)?;
        let guid = self
            .subject
            .with_card(|card, _| card.config().ports[0].guid);
        self.exchange(
            "performance Get with a GRH",
            &Incoming {
                grh_to: Some(guid),
                ..performance
            },
        )?;
        self.exchange("Get that nobody claims", &unclaimed())?;
        let (name, trap) = ("trap with a source QP", (class::SUBNET, attribute::NOTICE));
        self.subject.with_card(|card, host| {
            card.inject(
                host,
                Event::Trap {
                    port: 1,
                    qp: 0,
                    source_qp: 0x40,
                },
            )
        });
        self.finish(name, None, trap, has_send(trap))
    }

    fn protect(&mut self) -> Result<()> {
        self.exchange("Set of the M_Key", &port_info(0, MKEY))?;
        let trap = (class::SUBNET, attribute::NOTICE);
        let transaction = self.deliver(&Incoming::routed(
            Mad::get(class::SUBNET, attribute::PORT_INFO),
            LID,
        ));
        self.finish(
            "Get without the M_Key",
            Some(transaction),
            trap,
            has_send(trap),
        )?;
        let mut repress = Mad::new(class::SUBNET, method::TRAP_REPRESS, attribute::NOTICE);
        put64(&mut repress.0, 24, MKEY);
        put32(&mut repress.0, 64, 0x8200_0001);
        put16(&mut repress.0, 68, 256);
        let transaction = self.deliver(&Incoming::routed(repress, LID));
        self.finish("TrapRepress", Some(transaction), trap, |entries| {
            mad_commands(entries, transaction).next().is_some()
        })
    }

    /// Has the driver answer until its send ring has gone round twice, and gives the register
    /// accesses for each MAD.
    fn go_round(&mut self, incoming: &Incoming) -> Result<f64> {
        let accesses = |subject: &mut S| {
            let statistics = subject.with_card(|card, _| card.statistics());
            statistics.register_reads + statistics.register_writes
        };
        let before = accesses(self.subject);
        let mut mads = 0;
        loop {
            let start = self.subject.journal(<[Entry]>::len);
            self.deliver(incoming);
            mads += 1;
            ensure!(
                self.subject
                    .wait_until(|entries| has_send(incoming.mad.kind())(&entries[start..]))?,
                "MAD {mads} of a long run got no reply"
            );
            let lap = |entries: &[Entry]| {
                journal::sends(&entries[start..])
                    .map(|send| send.count / send.ring_entries)
                    .max()
            };
            if self.subject.journal(lap) >= Some(2) {
                self.subject.settle()?;
                return Ok((accesses(self.subject) - before) as f64 / f64::from(mads));
            }
        }
    }

    fn exchange(&mut self, name: &'static str, incoming: &Incoming) -> Result<()> {
        let transaction = self.deliver(incoming);
        let kind = incoming.mad.kind();
        self.finish(name, Some(transaction), kind, has_send(kind))
    }

    fn deliver(&mut self, incoming: &Incoming) -> u64 {
        let transaction = 0x5eed_0000_0000_0000 | self.exchanges.len() as u64;
        self.subject.with_card(|card, host| {
            card.receive(host, incoming.port, &incoming.packet(transaction))
        });
        transaction
    }

    fn finish(
        &mut self,
        name: &'static str,
        received: Option<u64>,
        sends: (u8, u16),
        done: impl Fn(&[Entry]) -> bool,
    ) -> Result<()> {
        let start = self.taken;
        let acted = self
            .subject
            .wait_until(|entries| done(&entries[start..]))
            .context(name)?;
        ensure!(acted, "{name}: the driver did nothing");
        self.subject.settle().context(name)?;
        let entries = self.take();
        self.exchanges.push(Exchange {
            name,
            received,
            sends,
            entries,
        });
        Ok(())
    }

    fn take(&mut self) -> Vec<Entry> {
        let entries = self
            .subject
            .journal(|entries| entries[self.taken..].to_vec());
        self.taken += entries.len();
        entries
    }
}

/// The MAD_IFC commands that carried one transaction, with their mailboxes.
pub fn mad_commands(
    entries: &[Entry],
    transaction: u64,
) -> impl Iterator<Item = (&mlx4_card::Command, &[u8])> {
    let commands = journal::commands(entries).map(|(command, input, _)| (command, input));
    commands.filter(move |(command, input)| {
        command.opcode == Opcode::MAD_IFC && input.len() >= 16 && get64(input, 8) == transaction
    })
}

/// The MAD_IFC command that carried [`ZERO_HOP`], with its mailbox.
pub fn zero_hop_command(entries: &[Entry]) -> Option<(&mlx4_card::Command, &[u8])> {
    let mut commands = journal::commands(entries).map(|(command, input, _)| (command, input));
    commands.find(|(command, input)| {
        command.opcode == Opcode::MAD_IFC
            && input.len() >= 256
            && (input[1], get16(input, 16)) == ZERO_HOP.kind
    })
}
