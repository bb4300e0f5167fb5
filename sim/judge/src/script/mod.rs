//! The same MADs, through either driver. The script plays a remote subnet manager.

mod recording;
mod requests;

use anyhow::{Context, Result, ensure};
use mlx4_card::{
    Card, Event, Host, Opcode, PortState,
    be::{put16, put32, put64},
};

use crate::{
    journal::{self, Entry},
    packet::{Incoming, Mad, attribute, class, method},
};
use recording::sends_of;
pub use recording::{Exchange, Recording, mad_commands, zero_hop_command};
pub use requests::Request;
use requests::{REQUESTS, SM_LID, SM_SL, ZERO_HOP};

const LID: u16 = 0x10;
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
