//! Teardown. Whatever goes wrong, it ends with a card that can no longer reach the host's memory.

use connectx::command::{Command, Opcode};

use super::command::Completion;
use super::{Card, Memory, Phase, reset};
use crate::{Fault, MAX_PORTS, Platform, Qp, State};

/// The opcode modifier with which the card drops a context and does not hand it back.
const DISCARD: u8 = 1;

impl<P: Platform> Card<'_, P> {
    pub fn close(&mut self) {
        if self.control.run.phase != Phase::Open {
            return;
        }
        self.adapter.leave_running(State::Stopped);
        self.control.run.phase = Phase::Started;
        self.control.run.channel.completion = Completion::Polled;
        self.try_teardown(Self::close_ports);
        self.close_ports_in_software();
    }

    pub fn stop(&mut self) {
        self.close();
        if self.control.run.phase == Phase::Off {
            return;
        }
        self.control.run.phase = Phase::Off;
        let platform = self.platform();
        let answers = || reset::device_id(platform).is_some();
        // An interrupt raised just as it was disconnected would hold a shared line for good.
        if answers() {
            self.adapter.events.lower_line(platform);
        }
        let mut queue = None;
        self.adapter.events.exchange(platform, &mut queue);
        if let Some(queue) = queue {
            self.control.memory.event_ring = Some(queue.memory);
        }

        self.try_teardown(Self::stop_firmware);
        if self.control.run.needs_reset
            && answers()
            && let Err(fault) = reset::reset(platform, reset::Urgency::Now)
        {
            self.report(fault);
            reset::forbid_dma(platform);
        }
        if answers() {
            reset::release_ownership(platform);
        }
        for port in 1..=MAX_PORTS as u8 {
            self.adapter
                .on_port(port, |port| port.quarantined_buffers = 0);
            self.adapter.free_unused_buffers(port);
        }
    }

    pub fn release(&mut self) {
        self.control.memory = Memory::default();
        for port in 1..=MAX_PORTS as u8 {
            drop(self.adapter.on_port(port, |port| port.queues.take()));
        }
    }

    /// Completes every send and tells the clients, without a word to the card.
    pub fn close_ports_in_software(&mut self) {
        for port in self.served_ports() {
            // A reader that is still there has missed its last reading.
            if self.port(port).counters.take().is_some() {
                self.adapter.statistics.port(port).mark_all();
            }
            self.adapter.on_port(port, |port| port.close());
        }
    }

    /// After the first failure no further command is tried: the reset undoes everything.
    fn try_teardown(&mut self, steps: fn(&mut Self) -> Result<(), Fault>) {
        if !self.control.run.needs_reset
            && let Err(fault) = steps(self)
        {
            self.report(fault);
            self.control.run.needs_reset = true;
        }
    }

    fn close_ports(&mut self) -> Result<(), Fault> {
        // Dead firmware is found here without waiting for a command to time out.
        self.check_alive("stopping")?;
        for port in self.served_ports() {
            self.run(Command::on(Opcode::CLOSE_PORT, port.into()))?;
            let last_reading = self.read_counters(port);
            if self.tolerate(last_reading)?.is_some() {
                self.port(port).counters = None;
            }
            Qp::ALL
                .into_iter()
                .try_for_each(|qp| self.reset_queue_pair(port, qp))?;
            self.adapter.on_port(port, |port| port.close());
            self.run(Command::on(Opcode::HW2SW_CQ, self.cqn(port)).variant(DISCARD))?;
        }
        self.run(
            Command::on(Opcode::HW2SW_MPT, self.control.run.capabilities.first_mpt)
                .variant(DISCARD),
        )?;
        self.run(Command::new(Opcode::CONF_SPECIAL_QP))?;
        self.route_events(self.wanted_events(), false)
    }

    fn stop_firmware(&mut self) -> Result<(), Fault> {
        self.run(
            Command::on(Opcode::HW2SW_EQ, self.control.run.capabilities.first_eq).variant(DISCARD),
        )?;
        self.run(Command::new(Opcode::CLOSE_HCA))?;
        for span in self.control.run.layout.spans {
            self.run(Command::on(Opcode::UNMAP_ICM, span.pages as u32).input(span.address))?;
        }
        self.run(Command::new(Opcode::UNMAP_ICM_AUX))?;
        self.run(Command::new(Opcode::UNMAP_FA)).map(drop)
    }
}
