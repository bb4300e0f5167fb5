//! The host's part of the subnet and performance agents: it carries each MAD to the firmware,
//! sends the reply, and learns from it what the subnet manager has changed.

use connectx::command::{Opcode, Status};
use connectx::mailbox::Arrival;
use connectx::query::BadAnswer;
use ib_mad::{Mad, PERMISSIVE_LID, attribute, class, method, status};
use mlx4_stats::MadCounter;

use super::Card;
use crate::port::{AgentJob, Sender, Task};
use crate::{Address, Error, Fault, GlobalRoute, Platform, PortEvents, Qp, Received, route};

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
                    lid: status.sm_lid,
                    service_level: status.sm_sl,
                    ..well_known(*qp)
                }
            }
            Task::Refuse => {
                refuse(mad);
                reply_address(source)
            }
            Task::AskFirmware => {
                let wants_reply = mad.expects_response();
                let has_reply = self.ask_firmware(port, Some(&arrival), mad)?;
                if !(wants_reply && has_reply) {
                    return Ok(!wants_reply);
                }
                reply_address(source)
            }
        };
        let send = |mad: &Mad| {
            self.adapter.with_port(port, |port| {
                port.post_mad(self.adapter, Sender::Agent, &to, mad)
            })
        };
        Ok(route::outgoing(mad, port).and_then(|_| send(mad)).is_ok())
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

    /// Delivers an SMP whose directed route ends at the port that sent it.
    pub fn loop_back(&mut self, port: u8, mad: Mad) -> Result<(), Error> {
        let source = Address {
            lid: PERMISSIVE_LID,
            ..well_known(Qp::Smi)
        };
        let mut received = Received {
            qp: Qp::Smi,
            source,
            immediate: None,
            mad,
        };
        let (adapter, totals) = (self.adapter, self.adapter.statistics.port(port));
        let deliver =
            |received: &Received| adapter.on_port(port, |port| port.deliver(totals, received));
        let wants_reply = route::is_get_or_set(&received.mad);
        if wants_reply && route::is_for_firmware(&received.mad) {
            self.answer_local(port, &mut received.mad)?;
        } else if deliver(&received).is_none() && wants_reply {
            refuse(&mut received.mad);
        } else {
            return Ok(());
        }
        received.mad.set_hop_pointer(0);
        deliver(&received);
        Ok(())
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

/// The address of `qp` at the other end, but for its LID.
fn well_known(qp: Qp) -> Address {
    Address {
        qpn: qp.number().into(),
        qkey: qp.qkey(),
        ..Address::default()
    }
}

fn arrival_of(job: &AgentJob) -> Arrival {
    let Received { qp, source, .. } = &job.received;
    Arrival {
        qp: qp.number(),
        source_lid: source.lid,
        source_qpn: source.qpn,
        service_level: source.service_level,
        path_bits: source.path_bits,
        pkey_index: source.pkey_index,
        grh: job.grh,
    }
}

fn reply_address(source: &Address) -> Address {
    const MULTICAST: u8 = 0xff;
    let route = source.route.map(|route| GlobalRoute {
        hop_limit: u8::MAX,
        source_gid: if route.destination_gid.starts_with(&[MULTICAST]) {
            [0; 16]
        } else {
            route.destination_gid
        },
        destination_gid: route.source_gid,
        ..route
    });
    Address { route, ..*source }
}

/// Turns a Get or Set into the reply that says it is not supported.
fn refuse(mad: &mut Mad) {
    mad.set_method(method::GET_RESP);
    mad.set_status(status::UNSUPPORTED_ATTRIBUTE);
    if mad.is_directed() {
        mad.set_returning(true);
    }
}
