//! The host's part of the subnet and performance agents: it carries each MAD to the firmware,
//! sends the reply, and learns from it what the subnet manager has changed.

use connectx::command::{Opcode, Status};
use connectx::mailbox::Arrival;
use connectx::query::BadAnswer;
use ib_mad::service::Path;
use ib_mad::{Mad, attribute, class, method, route, status};
use ib_wire::{Lid, ServiceLevel};
use mlx4_stats::MadCounter;

use super::Card;
use crate::port::{AgentJob, Sender, Task};
use crate::{Address, Error, Fault, Platform, PortEvents, Qp, Received};

impl<P: Platform> Card<'_, P> {
    /// Does the oldest job of a port's agent. Returns whether there was one.
    #[inline(never)]
    pub fn do_agent_job(&mut self, port: u8) -> Result<bool, Fault> {
        let Some(mut job) = self.adapter.on_port(port, |port| port.agent_jobs.pop()) else {
            return Ok(false);
        };
        let class = job.received.mad.class();
        let is_served = self.serve_job(port, &mut job);
        if is_served != Ok(true) {
            self.adapter
                .statistics
                .port(port)
                .count_mad(MadCounter::Dropped, class);
        }
        is_served.map(|_| true)
    }

    /// Returns `false` if the MAD came to nothing.
    fn serve_job(&mut self, port: u8, job: &mut AgentJob) -> Result<bool, Fault> {
        let arrival = arrival_of(job);
        let Received {
            qp, source, mad, ..
        } = &mut job.received;
        let to = match job.task {
            Task::ForwardTrap => {
                let status = self.adapter.on_port(port, |port| port.link.status);
                if status.sm_lid == 0 {
                    return Ok(false);
                }
                Address {
                    service_level: ServiceLevel::from_low_bits(status.sm_sl),
                    ..match qp {
                        Qp::Smi => Address::smi(Lid(status.sm_lid)),
                        Qp::Gsi => Address::gsi(Lid(status.sm_lid)),
                    }
                }
            }
            Task::AskFirmware => {
                let wants_reply = mad.expects_response();
                let has_reply = self.ask_firmware(port, Some(&arrival), mad)?;
                if !(wants_reply && has_reply) {
                    return Ok(!wants_reply);
                }
                source.reversed()
            }
        };
        let send = |mad: &Mad| {
            self.adapter.with_port(port, |port| {
                port.post_mad(self.adapter, Sender::Agent, &to, mad)
                    .map(|()| port.ring_doorbell(&self.adapter.platform, *qp))
            })
        };
        Ok(route::outgoing(mad, port).is_ok() && send(mad).is_ok())
    }

    pub fn answer_local(&mut self, port: u8, mad: &mut Mad) -> Result<(), Error> {
        if mad.base_version() != 1 || !route::is_get_or_set(mad) || !route::is_for_firmware(mad) {
            return Err(Error::Invalid("the firmware has no agent for this MAD"));
        }
        if self.ask_firmware(port, None, mad)? {
            Ok(())
        } else {
            Err(Error::NoReply)
        }
    }

    /// Delivers the oldest SMP whose directed route ends at the port that sent it. Returns whether
    /// there was one.
    #[inline(never)]
    pub fn loop_back(&mut self, port: u8) -> Result<bool, Fault> {
        let (adapter, mut mad) = (self.adapter, Mad::ZERO);
        let packet = adapter.on_port(port, |port| {
            (port.mads.engine).next_packet(Path::Local, adapter.platform.uptime(), &mut mad)
        });
        if packet.is_none() {
            return Ok(false);
        }
        let mut arrives = Ok(true);
        if route::is_get_or_set(&mad) && route::is_for_firmware(&mad) {
            arrives = self.ask_firmware(port, None, &mut mad);
            mad.set_hop_pointer(0);
        }
        adapter.on_port(port, |port| {
            if arrives == Ok(true) {
                port.deliver(adapter, &mad, &Address::directed());
            }
            port.run_mad_service(adapter);
        });
        arrives.map(|_| true)
    }

    /// Replaces `mad` with the firmware's reply, or returns `false` if it gives none.
    fn ask_firmware(
        &mut self,
        port: u8,
        arrival: Option<&Arrival>,
        mad: &mut Mad,
    ) -> Result<bool, Fault> {
        let is_set = mad.method() == method::SET;
        let (is_smp, is_directed) = (mad.is_smp(), mad.is_directed());
        let reregister = is_smp
            && is_set
            && mad.attribute() == attribute::PORT_INFO
            && mad.port_info().client_reregister();
        let clear = self.before_clear(port, mad)?;
        match self.run_mad(port, arrival, mad) {
            Err(Fault::Refused(_, Status::BAD_PACKET)) => return Ok(false),
            result => result?,
        }
        if is_directed {
            mad.set_returning(true);
        }
        if mad.status() == status::SUCCESS {
            if is_smp && is_set {
                self.snoop(
                    port,
                    mad,
                    if reregister {
                        PortEvents::REREGISTER
                    } else {
                        PortEvents::empty()
                    },
                );
            }
            if let Some(clear) = clear {
                self.after_clear(clear)?;
            }
        }
        Ok(true)
    }

    fn snoop(&self, number: u8, reply: &Mad, further: PortEvents) {
        self.adapter.on_port(number, |port| {
            let events = port.link.absorb(number, reply);
            port.clients.announce(events | further);
        });
    }

    /// Asks the firmware on the driver's own behalf; an error status is a fault.
    pub fn exchange(&mut self, port: u8, mad: &mut Mad) -> Result<(), Fault> {
        self.run_mad(port, None, mad)?;
        BadAnswer::check(
            Opcode::MAD_IFC,
            "the MAD's status",
            mad.status().into(),
            0..=0,
        )?;
        Ok(())
    }

    pub fn get(
        &mut self,
        port: u8,
        class: u8,
        attribute: u16,
        modifier: u32,
    ) -> Result<Mad, Fault> {
        let mut mad = Mad::get(class, attribute, modifier, 0);
        self.exchange(port, &mut mad)?;
        Ok(mad)
    }

    fn read(&mut self, port: u8, attribute: u16, modifier: u32) -> Result<(), Fault> {
        let reply = self.get(port, class::SUBN_LID_ROUTED, attribute, modifier)?;
        self.snoop(port, &reply, PortEvents::empty());
        Ok(())
    }

    pub fn read_port_info(&mut self, port: u8) -> Result<(), Fault> {
        self.read(port, attribute::PORT_INFO, port.into())
    }

    /// Reads the tables that packet headers are built from.
    pub fn read_tables(&mut self, port: u8) -> Result<(), Fault> {
        self.read(port, attribute::GUID_INFO, 0)?;
        let blocks = self.adapter.on_port(port, |port| port.link.pkey_blocks());
        (0..blocks).try_for_each(|block| self.read(port, attribute::PKEY_TABLE, block))?;
        match self.read(port, attribute::SL_TO_VL_TABLE, 0) {
            // A port with one data lane need not have the table.
            Err(Fault::BadAnswer(_)) => Ok(()),
            result => result,
        }
    }
}

fn arrival_of(job: &AgentJob) -> Arrival {
    let Received { qp, source, .. } = &job.received;
    Arrival {
        qp: qp.number(),
        source_lid: source.lid.0,
        source_qpn: source.qpn.get(),
        service_level: source.service_level.get(),
        path_bits: source.path_bits,
        pkey_index: source.pkey_index.0,
        grh: job.grh,
    }
}
