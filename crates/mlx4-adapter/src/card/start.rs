//! From reset to running firmware that has its tables and an event queue.

use connectx::command::{Command, Opcode};
use connectx::icm::{self, Layout};
use connectx::query::{
    self, BadAnswer, Board, Capabilities, Firmware, FirmwareVersion, Place, PortCapabilities,
};
use connectx::registers::{CONTROL_BYTES, DOORBELL_BYTES, interrupt_clear};
use connectx::{PAGE, context, mailbox};

use super::command::MAILBOX_BYTES;
use super::{Card, Phase, Run, reset};
use crate::events::{self, Ring};
use crate::hardware::Shared;
use crate::port::{CompletionRing, Queues, RING_BYTES};
use crate::{
    Bar, DmaBuffer, Fault, InterruptKind, LinkLayer, Lock, MAX_PORTS, Platform, Qp, Severity, State,
};

/// Translation entries set aside for each ring.
const MTTS_PER_RING: u32 = 16;
/// The event queue, and for each port a completion queue and two QPs.
pub const MTT_COUNT: u32 = (1 + 3 * MAX_PORTS as u32) * MTTS_PER_RING;

const _: () =
    assert!(RING_BYTES <= MTTS_PER_RING as usize * PAGE && CompletionRing::BYTES <= RING_BYTES);

/// A ring that the card reaches through translation entries.
#[derive(Clone, Copy)]
pub enum MappedRing {
    Events,
    Completions(u8),
    Pair(u8, Qp),
}

impl<P: Platform> Card<'_, P> {
    pub fn start(&mut self, interrupt: InterruptKind) -> Result<(), Fault> {
        self.stop();
        self.adapter.set_state(State::Stopped);
        self.control.run = Run::default();
        self.control.fault = None;
        self.take_card().inspect_err(|fault| self.report(*fault))?;
        self.control.run.phase = Phase::Started;
        self.bring_up(interrupt).inspect_err(|fault| {
            self.report(*fault);
            self.control.run.needs_reset = true;
            self.stop();
        })
    }

    /// A boot ROM or an earlier driver may have left the card running, so it is always reset.
    fn take_card(&mut self) -> Result<(), Fault> {
        let platform = self.platform();
        self.check_mapped(
            Place {
                bar: Bar::Control,
                offset: 0,
            },
            CONTROL_BYTES,
        )?;
        self.check_mapped(
            Place {
                bar: Bar::Doorbells,
                offset: 0,
            },
            DOORBELL_BYTES,
        )?;
        if self.control.memory.mailboxes.is_none() {
            let mailboxes = platform
                .allocate_dma(MAILBOX_BYTES)
                .ok_or(Fault::NoMemory("the mailboxes"))?;
            mailboxes.zero(0, MAILBOX_BYTES);
            self.control.memory.mailboxes = Some(mailboxes);
        }
        reset::take_ownership(platform)?;
        reset::reset(platform, reset::Urgency::CanFail).inspect_err(|_| {
            if reset::device_id(platform).is_some() {
                reset::release_ownership(platform);
            }
        })
    }

    fn bring_up(&mut self, interrupt: InterruptKind) -> Result<(), Fault> {
        self.start_firmware()?;
        self.query_capabilities()?;
        self.map_tables()?;
        self.initialize()?;
        let board = Board::parse(&self.query(Command::new(Opcode::QUERY_ADAPTER))?);
        (1..=self.control.run.capabilities.ports).try_for_each(|port| self.prepare_port(port))?;
        self.create_event_queue(interrupt, board.interrupt_pin)?;

        let card = &self.control.run.capabilities;
        let device_id = reset::device_id(self.platform()).unwrap_or_default();
        self.adapter.identity.with(|identity| {
            identity.device_id = device_id;
            identity.board_id = board.id;
            identity.port_count = card.ports;
            identity.message_interrupt = interrupt == InterruptKind::Message;
            identity.lkey = context::lkey(card.first_mpt);
            identity.eqn = card.first_eq;
            identity.mtt_offset = u64::from(card.first_mtt) * icm::MTT_BYTES;
            identity.mtt_count = MTT_COUNT;
        });
        Ok(())
    }

    #[inline(never)]
    fn start_firmware(&mut self) -> Result<(), Fault> {
        let answer = self.query(Command::new(Opcode::QUERY_FW))?;
        let version = FirmwareVersion::parse(&answer);
        self.control.version = version;
        self.adapter
            .identity
            .with(|identity| identity.firmware = version);
        let firmware = Firmware::parse(&answer)?;
        self.check_mapped(firmware.interrupt_clear, 8)?;
        self.check_mapped(firmware.error_buffer, 4 * firmware.error_words)?;
        self.control.run.firmware = firmware;

        self.control
            .memory
            .firmware
            .reserve(&self.adapter.platform, firmware.pages)?;
        self.map(
            Opcode::MAP_FA,
            |memory| &memory.firmware,
            (0, firmware.pages),
            None,
        )?;
        self.run(Command::new(Opcode::RUN_FW))?;
        // Firmware that refuses this has 4 KiB pages already, or fails the check of its capabilities.
        let page_size = self.run_with(Command::new(Opcode::MOD_STAT_CFG), mailbox::write_page_size);
        self.tolerate(page_size).map(drop)
    }

    #[inline(never)]
    fn query_capabilities(&mut self) -> Result<(), Fault> {
        let card = Capabilities::parse(&self.query(Command::new(Opcode::QUERY_DEV_CAP))?)?;
        for port in 1..=card.ports {
            let answer = self.query(Command::on(Opcode::QUERY_PORT, port.into()))?;
            self.port(port).capabilities = PortCapabilities::parse(&answer);
        }
        self.control.run.layout = Layout::new(&card, MAX_PORTS as u32, MTT_COUNT)?;
        self.control.run.capabilities = card;
        Ok(())
    }

    #[inline(never)]
    fn map_tables(&mut self) -> Result<(), Fault> {
        let platform = self.platform();
        let Layout { bytes, spans, .. } = self.control.run.layout;
        let wanted = self.run(Command::new(Opcode::SET_ICM_SIZE).input(bytes))?;
        let pages = BadAnswer::check(
            Opcode::SET_ICM_SIZE,
            "the auxiliary page count",
            wanted,
            1..=query::MAX_AREA_PAGES,
        )? as usize;
        self.control.memory.auxiliary.reserve(platform, pages)?;
        self.map(
            Opcode::MAP_ICM_AUX,
            |memory| &memory.auxiliary,
            (0, pages),
            None,
        )?;

        self.control
            .memory
            .tables
            .reserve(platform, self.control.run.layout.pages())?;
        self.control.memory.tables.zero();
        let mut first_page = 0;
        for span in spans {
            self.map(
                Opcode::MAP_ICM,
                |memory| &memory.tables,
                (first_page, span.pages),
                Some(span.address),
            )?;
            first_page += span.pages;
        }
        Ok(())
    }

    #[inline(never)]
    fn initialize(&mut self) -> Result<(), Fault> {
        let Run {
            layout,
            capabilities,
            ..
        } = self.control.run;
        self.run_with(Command::new(Opcode::INIT_HCA), |mailbox| {
            layout.write_init_hca(&capabilities, mailbox)
        })?;
        if capabilities.system_eqs != 0 {
            let answer = self.query(Command::new(Opcode::QUERY_FUNC))?;
            self.control.run.capabilities.adopt_function_eqs(&answer)?;
        }
        Ok(())
    }

    /// Finds the port's link layer, and gives an InfiniBand port the memory for its queues.
    #[inline(never)]
    fn prepare_port(&mut self, port: u8) -> Result<(), Fault> {
        let can = self.port(port).capabilities;
        let is_infiniband =
            if can.infiniband && can.ethernet && self.control.run.capabilities.senses_ports {
                let sensed = self.run(Command::on(Opcode::SENSE_PORT, port.into()));
                self.tolerate(sensed)? != Some(query::SENSED_ETHERNET)
            } else {
                can.infiniband || !can.ethernet
            };
        self.port(port).is_infiniband = is_infiniband;

        let mut queues = None;
        if !is_infiniband {
            self.platform().log(
                Severity::Notice,
                format_args!("port {port} is an Ethernet port and is left alone"),
            );
        } else if self.adapter.on_port(port, |port| port.queues.is_none()) {
            queues =
                Some(Queues::allocate(self.platform()).ok_or(Fault::NoMemory("a port's queues"))?);
        }
        let lkey = context::lkey(self.control.run.capabilities.first_mpt);
        self.adapter.on_port(port, |port| {
            port.link.status.link_layer = if is_infiniband {
                LinkLayer::InfiniBand
            } else {
                LinkLayer::Ethernet
            };
            port.link.set_pkey_count(can.pkeys);
            port.lkey = lkey;
            if queues.is_some() {
                port.queues = queues;
            }
        });
        Ok(())
    }

    /// No event is routed to the queue yet, so it raises no interrupt before one is connected.
    #[inline(never)]
    fn create_event_queue(&mut self, interrupt: InterruptKind, pin: u8) -> Result<(), Fault> {
        let platform = self.platform();
        let memory = self
            .control
            .memory
            .event_ring
            .take()
            .or_else(|| platform.allocate_dma(Ring::BYTES));
        let memory = memory.ok_or(Fault::NoMemory("the event queue"))?;
        Ring::clear(&memory);
        let mtt_offset = self.write_mtts(MappedRing::Events, memory.bus_address(), Ring::BYTES);

        let Capabilities {
            first_eq: eqn,
            first_cq,
            first_special_qp,
            ..
        } = self.control.run.capabilities;
        let register = self.control.run.firmware.interrupt_clear;
        let (offset, value) = interrupt_clear(pin);
        let line = (interrupt == InterruptKind::Line).then_some((
            Place {
                offset: register.offset + offset,
                ..register
            },
            value,
        ));
        let queue = events::Queue {
            memory,
            eqn,
            first_cq,
            first_special_qp,
            line,
        };
        if !self.adapter.events.exchange(platform, &mut Some(queue)) {
            return Err(Fault::Reset("a DPC of the last start has not ended"));
        }
        self.run_with(Command::on(Opcode::SW2HW_EQ, eqn), |context| {
            context::write_event_queue(context, Ring::ENTRIES, mtt_offset);
        })
    }

    fn first_mtt(&self, ring: MappedRing) -> u32 {
        let place = match ring {
            MappedRing::Events => 0,
            MappedRing::Completions(port) => 3 * port - 2,
            MappedRing::Pair(port, qp) => 3 * port - 1 + qp.number(),
        };
        self.control.run.capabilities.first_mtt + u32::from(place) * MTTS_PER_RING
    }

    /// How a context names a ring's translation entries.
    pub fn mtt_offset(&self, ring: MappedRing) -> u64 {
        u64::from(self.first_mtt(ring)) * icm::MTT_BYTES
    }

    /// Writes a ring's translation entries straight into ICM, and returns their byte offset.
    pub fn write_mtts(&self, ring: MappedRing, bus_address: u64, bytes: usize) -> u64 {
        let first = self.first_mtt(ring);
        for (index, page) in (first..).zip((bus_address..bus_address + bytes as u64).step_by(PAGE))
        {
            if let Some((memory, offset)) = self
                .control
                .memory
                .tables
                .locate(self.control.run.layout.mtt_position(index))
            {
                memory.copy_in(offset, &icm::mtt_entry(page));
            }
        }
        self.mtt_offset(ring)
    }

    fn check_mapped(&self, place: Place, bytes: usize) -> Result<(), Fault> {
        if place.offset + bytes <= self.platform().mapped_bytes(place.bar) {
            Ok(())
        } else {
            Err(Fault::SmallBar(place.bar as u8))
        }
    }
}
