//! From running firmware to open ports: events, the memory key, queues and links.

use connectx::command::{Command, Opcode, Status};
use connectx::context::{self, QueueMemory, SpecialQp, special_qpn};
use connectx::entry::EventType;
use connectx::mailbox::{self, PortLimits};
use connectx::query::Capabilities;
use ib_mad::{attribute, capability, class};

use super::command::Completion;
use super::start::MappedRing;
use super::{Card, Phase};
use crate::port::{CompletionRing, QueuePair, RECEIVE_ENTRIES, RING_BYTES, SEND_ENTRIES};
use crate::{DmaBuffer, Fault, Lock, Platform, PortEvents, Qp, State};

impl<P: Platform> Card<'_, P> {
    pub fn open(&mut self) -> Result<(), Fault> {
        match self.control.run.phase {
            Phase::Started if !self.control.run.needs_reset => {}
            Phase::Open => return Ok(()),
            _ => return Err(Fault::Reset("the card has not been started")),
        }
        if let Err(fault) = self.open_ports() {
            self.report(fault);
            self.control.run.needs_reset = true;
            self.close_ports_in_software();
            return Err(fault);
        }
        self.control.run.phase = Phase::Open;
        self.start_watchdog();
        self.adapter.set_state(State::Running);
        for port in self.served_ports() {
            self.adapter
                .on_port(port, |port| port.clients.announce(PortEvents::STARTED));
        }
        // For whatever arrived while the service thread was not yet allowed to run.
        self.platform().request_service();
        Ok(())
    }

    fn open_ports(&mut self) -> Result<(), Fault> {
        let Capabilities {
            first_special_qp,
            first_mpt,
            first_pd,
            ..
        } = self.control.run.capabilities;
        self.route_events(self.wanted_events(), true)?;
        self.test_interrupt()?;
        self.run(Command::on(Opcode::CONF_SPECIAL_QP, first_special_qp))?;
        self.served_ports()
            .try_for_each(|port| self.configure_port(port))?;
        self.run_with(Command::on(Opcode::SW2HW_MPT, first_mpt), |context| {
            context::write_all_memory(context, first_mpt, first_pd);
        })?;
        self.served_ports()
            .try_for_each(|port| self.open_port(port))
    }

    /// Completion events are not among them: a CQ's context routes those.
    pub fn wanted_events(&self) -> u64 {
        const ALWAYS: [EventType; 8] = [
            EventType::CQ_ERROR,
            EventType::QP_FATAL,
            EventType::PORT_CHANGE,
            EventType::COMMAND,
            EventType::ECC,
            EventType::QP_INVALID_REQUEST,
            EventType::QP_ACCESS_ERROR,
            EventType::FATAL_WARNING,
        ];
        let management = self
            .control
            .run
            .capabilities
            .management_events
            .then_some(EventType::PORT_MANAGEMENT);
        ALWAYS
            .into_iter()
            .chain(management)
            .fold(0, |mask, kind| mask | kind.mask())
    }

    pub fn route_events(&mut self, mask: u64, to_queue: bool) -> Result<(), Fault> {
        let subject = u32::from(!to_queue) << 31 | self.control.run.capabilities.first_eq;
        self.run(Command::on(Opcode::MAP_EQ, subject).input(mask))
            .map(drop)
    }

    fn test_interrupt(&mut self) -> Result<(), Fault> {
        const FINISH_AT_ONCE: u32 = 0x1f;
        // With the queue empty, this only rings its doorbell to arm it.
        self.adapter.process_events();
        self.control.run.channel.completion = Completion::InterruptTest;
        self.run(Command::on(Opcode::NOP, FINISH_AT_ONCE))?;
        self.control.run.channel.completion = Completion::Event;
        Ok(())
    }

    /// Offers the largest MTU, with as many virtual lanes as the card has buffers for.
    #[inline(never)]
    fn configure_port(&mut self, port: u8) -> Result<(), Fault> {
        let info = self.get(
            port,
            class::SUBN_LID_ROUTED,
            attribute::PORT_INFO,
            port.into(),
        )?;
        let mask = info.port_info().capability_mask() & !capability::IS_SM;
        self.port(port).capability_mask = mask;
        let mut limits = PortLimits {
            mtu: self.port(port).capabilities.mtu,
            lanes: 8,
        };
        loop {
            let command = Command::on(Opcode::SET_PORT, port.into());
            match self.run_with(command, |mailbox| {
                mailbox::write_set_port(mailbox, mask, Some(limits))
            }) {
                Err(Fault::Refused(_, Status::OVER_LIMIT | Status::BAD_SIZE))
                    if limits.lanes > 1 =>
                {
                    limits.lanes /= 2
                }
                result => return result,
            }
        }
    }

    /// Adds the bits that the port's clients want to its capability mask.
    pub fn announce_capabilities(&mut self, port: u8) -> Result<(), Fault> {
        let wanted = (self.adapter).on_port(port, |port| port.mads.engine.capabilities());
        if self.port(port).announced_capabilities == wanted {
            return Ok(());
        }
        let mask = self.port(port).capability_mask | wanted;
        self.run_with(Command::on(Opcode::SET_PORT, port.into()), |mailbox| {
            mailbox::write_set_port(mailbox, mask, None)
        })?;
        self.port(port).announced_capabilities = wanted;
        self.read_port_info(port)
    }

    #[inline(never)]
    fn open_port(&mut self, port: u8) -> Result<(), Fault> {
        let reply = self.get(port, class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0)?;
        self.adapter.identity.with(|identity| {
            identity.node_guid = reply.node_info().node_guid();
            identity.system_guid = reply.node_info().system_image_guid();
            identity.revision = reply.node_info().revision();
        });
        self.read_tables(port)?;
        let baseline = self.read_counters(port);
        if self.tolerate(baseline)?.is_none() {
            self.adapter.statistics.port(port).mark_all();
        }
        self.create_completion_queue(port)?;
        for qp in Qp::ALL {
            self.start_receiving(port, qp)?;
            if qp == Qp::Smi {
                // The link trains only now, when QP0 exists for the subnet manager's MADs.
                self.run(Command::on(Opcode::INIT_PORT, port.into()))?;
            }
            self.start_sending(port, qp, Opcode::RTR2RTS_QP)?;
        }
        self.adapter.on_port(port, |port| {
            port.is_open = true;
            port.poll(self.adapter)
        });
        self.read_port_info(port)?;
        self.announce_capabilities(port)
    }

    pub fn cqn(&self, port: u8) -> u32 {
        self.control.run.capabilities.first_cq + u32::from(port.saturating_sub(1))
    }

    pub fn qpn(&self, port: u8, qp: Qp) -> u32 {
        special_qpn(
            self.control.run.capabilities.first_special_qp,
            port,
            qp.number(),
        )
    }

    fn create_completion_queue(&mut self, port: u8) -> Result<(), Fault> {
        let (cqn, eqn) = (self.cqn(port), self.control.run.capabilities.first_eq);
        let qpns = Qp::ALL.map(|qp| self.qpn(port, qp));
        let (ring, doorbell_record) = self
            .adapter
            .on_port(port, |port| {
                (port.link.status.cqn, port.link.status.qpns) = (cqn, qpns);
                let queue = &mut port.queues.as_mut()?.completions;
                queue.reset(cqn);
                Some((queue.memory.bus_address(), queue.doorbell_record()))
            })
            .ok_or(NO_QUEUES)?;
        let mtt_offset =
            self.write_mtts(MappedRing::Completions(port), ring, CompletionRing::BYTES);
        self.run_with(Command::on(Opcode::SW2HW_CQ, cqn), |context| {
            context::write_completion_queue(
                context,
                CompletionRing::ENTRIES,
                eqn,
                QueueMemory {
                    mtt_offset,
                    doorbell_record,
                },
            );
        })
    }

    /// Takes a QP from reset to ready-to-receive, with empty rings.
    pub fn start_receiving(&mut self, port: u8, qp: Qp) -> Result<(), Fault> {
        let qpn = self.qpn(port, qp);
        let ring = self.adapter.on_port(port, |port| {
            let lkey = port.lkey;
            let pair = port.pair(qp)?;
            pair.reset(qpn, lkey);
            Some(pair.memory.bus_address())
        });
        self.write_mtts(
            MappedRing::Pair(port, qp),
            ring.ok_or(NO_QUEUES)?,
            RING_BYTES,
        );
        self.transition(port, qp, Opcode::RST2INIT_QP)?;
        self.transition(port, qp, Opcode::INIT2RTR_QP)
    }

    /// Takes a QP to ready-to-send. Only then does it get receive buffers: an oversized packet
    /// would put it in the error state, and fail the transition.
    pub fn start_sending(&mut self, port: u8, qp: Qp, transition: Opcode) -> Result<(), Fault> {
        self.transition(port, qp, transition)?;
        self.adapter
            .on_port(port, |port| port.pair(qp).map(QueuePair::open));
        Ok(())
    }

    fn transition(&mut self, port: u8, qp: Qp, transition: Opcode) -> Result<(), Fault> {
        let doorbell_record = self.adapter.on_port(port, |port| {
            port.pair(qp).map(|pair| pair.doorbell_record())
        });
        let context = SpecialQp {
            port,
            number: qp.number(),
            qpn: self.qpn(port, qp),
            qkey: qp.qkey(),
            pd: self.control.run.capabilities.first_pd,
            cqn: self.cqn(port),
            send_entries: SEND_ENTRIES,
            receive_entries: RECEIVE_ENTRIES,
            memory: QueueMemory {
                mtt_offset: self.mtt_offset(MappedRing::Pair(port, qp)),
                doorbell_record: doorbell_record.ok_or(NO_QUEUES)?,
            },
        };
        self.run_with(Command::on(transition, context.qpn), |mailbox| {
            context.write_transition(transition, mailbox)
        })
    }

    /// Takes a QP from any state to reset, and completes every send that it had.
    pub fn reset_queue_pair(&mut self, port: u8, qp: Qp) -> Result<(), Fault> {
        const FROM_ANY_STATE: u8 = 2;
        self.adapter
            .on_port(port, |port| port.pair(qp).map(|pair| pair.is_ready = false));
        self.run(Command::on(Opcode::TO_RST_QP, self.qpn(port, qp)).variant(FROM_ANY_STATE))?;
        // What the card did finish is reported as such, and must not be met in the new rings.
        self.drain_completions(port);
        self.adapter.on_port(port, |port| port.cancel_sends(qp));
        Ok(())
    }

    /// Handles at least every completion that is in the queue now.
    pub fn drain_completions(&self, port: u8) {
        let passes = CompletionRing::ENTRIES / crate::port::COMPLETION_BUDGET;
        let _ = (0..passes).all(|_| self.adapter.on_port(port, |port| port.poll(self.adapter)));
    }
}

const NO_QUEUES: Fault = Fault::NoMemory("a port's queues");
