//! The host's part of the subnet and performance agents: it carries each MAD to the firmware, sends
//! the reply, and learns from it what the subnet manager has changed.

use connectx::command::Status;
use connectx::field::Uint;
use connectx::mailbox::Arrival;
use connectx::number::{PerPort, SpecialQp};
use ib_mad::service::{Address, Path};
use ib_mad::{Mad, attribute, method, route, status};
use ib_wire::{Lid, ServiceLevel};
use mlx4_abi::counters::MadCounter;
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault, Priority};

use super::counters::Clear;
use super::open_port::OpenPort;
use crate::error::{Error, require};
use crate::port::{Port, Received, Task};

/// MADs of one port in one turn, so that neither the other port nor a power-down waits long.
const BUDGET: usize = 16;

/// What the firmware made of a MAD.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Replied,
    Dropped,
}

/// The agent of one port.
pub struct Agent<'a, P: Platform> {
    pub port: &'a OpenPort<P>,
    /// A MAD can clear the other port's counters.
    pub all: &'a PerPort<Option<Arc<OpenPort<P>>>>,
    pub description: Option<&'a [u8; 64]>,
}

impl<P: Platform> Agent<'_, P> {
    /// Serves a bounded number of MADs. The port asks for another turn if more are left.
    pub fn take_turn(&self) -> Result<(), Fault> {
        let sma = &self.port.sma;
        for _ in 0..BUDGET {
            let (has_job, has_local) = sma.port.with(|port| {
                (
                    port.is_started() && !port.agent_jobs.is_empty(),
                    port.service.has_packet(Path::Local),
                )
            });
            if has_job {
                sma.monitor.tolerate(self.do_job())?;
            }
            if has_local {
                sma.monitor.tolerate(self.loop_back())?;
            }
            sma.port.with(Port::poll_backlog);
            if !(has_job || has_local) {
                break;
            }
        }
        Ok(())
    }

    /// Replaces a Get or Set with the firmware's answer. No key is checked.
    pub fn answer_local(&self, mad: &mut Mad) -> Result<(), Error> {
        require(
            mad.base_version() == 1 && is_question_for_firmware(mad),
            "the firmware has no agent for this MAD",
        )?;
        match self.ask_firmware(Priority::Ordinary, None, mad)? {
            Answer::Replied => Ok(()),
            Answer::Dropped => Err(Error::NoReply),
        }
    }

    #[inline(never)]
    fn do_job(&self) -> Result<(), Fault> {
        let sma = &self.port.sma;
        let Some(mut job) = sma.port.with(|port| port.agent_jobs.pop_front()) else {
            return Ok(());
        };
        let class = job.received.mad.class();
        let served = match job.task {
            Task::AskFirmware => self.serve(&mut job.received),
            Task::ForwardTrap => self.forward_trap(&mut job.received),
        };
        if served.is_err() {
            let totals = sma.monitor.port_totals(sma.number);
            sma.port
                .with(|_| totals.count_mad(MadCounter::Dropped, class));
        }
        match served {
            Err(Error::Card(fault)) => Err(fault),
            _ => Ok(()),
        }
    }

    fn serve(&self, received: &mut Received) -> Result<(), Error> {
        let (arrival, wants_reply) = (
            arrival(received.qp, &received.source, received.grh),
            received.mad.expects_response(),
        );
        match self.ask_firmware(Priority::Urgent, Some(&arrival), &mut received.mad)? {
            _ if !wants_reply => Ok(()),
            Answer::Replied => self.send(&received.source.reversed(), received),
            Answer::Dropped => Err(Error::NoReply),
        }
    }

    fn forward_trap(&self, trap: &mut Received) -> Result<(), Error> {
        let (lid, level) = self
            .port
            .sma
            .port
            .with(|port| (Lid(port.link.status.sm_lid), port.link.status.sm_sl));
        require(lid != Lid(0), "the port has no subnet manager")?;
        let manager = match trap.qp {
            SpecialQp::Smi => Address::smi(lid),
            SpecialQp::Gsi => Address::gsi(lid),
        };
        self.send(
            &Address {
                service_level: ServiceLevel::from_low_bits(level),
                ..manager
            },
            trap,
        )
    }

    fn send(&self, to: &Address, Received { qp, mad, .. }: &mut Received) -> Result<(), Error> {
        let sma = &self.port.sma;
        require(
            route::outgoing(mad, sma.number.get()).is_ok(),
            "the directed route is not valid",
        )?;
        sma.port.with(|port| port.send_for_agent(*qp, to, mad))
    }

    /// Delivers the oldest SMP whose directed route ends at the port that sent it.
    #[inline(never)]
    fn loop_back(&self) -> Result<(), Fault> {
        let (sma, source, mut mad) = (&self.port.sma, Address::directed(), Mad::ZERO);
        let now = sma.monitor.now();
        if sma
            .port
            .with(|port| port.service.next_packet(Path::Local, now, &mut mad))
            .is_none()
        {
            return Ok(());
        }
        let mut answer = Ok(Answer::Replied);
        if is_question_for_firmware(&mad) {
            // With an arrival the firmware checks the M_Key, as it does for Linux.
            answer = self.ask_firmware(
                Priority::Urgent,
                Some(&arrival(SpecialQp::Smi, &source, None)),
                &mut mad,
            );
            mad.set_hop_pointer(0);
        }
        sma.port.with(|port| {
            if answer == Ok(Answer::Replied) {
                port.deliver(&mad, &source);
            }
            port.run_service();
        });
        answer.map(drop)
    }

    /// Replaces `mad` with the firmware's reply.
    fn ask_firmware(
        &self,
        priority: Priority,
        arrival: Option<&Arrival>,
        mad: &mut Mad,
    ) -> Result<Answer, Fault> {
        // A port that is not open has no totals to keep.
        let cleared = Clear::by(mad).and_then(|clear| {
            let port = clear
                .port
                .map_or(Some(self.port), |number| self.all[number].as_deref());
            port.map(|port| (port, clear))
        });
        let mut ask = |priority| self.forward(priority, arrival, mad).map(|()| mad.status());
        let asked = match cleared {
            None => ask(priority).map(drop),
            Some((OpenPort { sma, counters, .. }, clear)) => {
                counters.around_clear(sma, clear, priority, || ask(Priority::Urgent))
            }
        };
        match asked {
            Err(Fault::Refused(_, Status::BAD_PACKET)) => Ok(Answer::Dropped),
            asked => asked.map(|()| Answer::Replied),
        }
    }

    fn forward(
        &self,
        priority: Priority,
        arrival: Option<&Arrival>,
        mad: &mut Mad,
    ) -> Result<(), Fault> {
        let sma = &self.port.sma;
        let (is_smp, is_directed, is_set) =
            (mad.is_smp(), mad.is_directed(), mad.method() == method::SET);
        // A card that has management events reports this itself.
        let reregisters = mad.attribute() == attribute::PORT_INFO
            && mad.port_info().client_reregister()
            && !sma.hca.description().capabilities.management_events;
        let further = if reregisters {
            PortEvents::REREGISTER
        } else {
            PortEvents::empty()
        };
        sma.forward(priority, arrival, mad, &|reply| {
            if is_directed {
                reply.set_returning(true);
            }
            if is_smp && is_set {
                sma.absorb(reply, further);
            }
            // Older firmware cannot be given the description.
            let is_description = is_smp && reply.attribute() == attribute::NODE_DESCRIPTION;
            if let Some(description) = self
                .description
                .filter(|_| is_description && reply.status() == status::SUCCESS)
            {
                *reply.smp_data_mut() = *description;
            }
        })
    }
}

fn is_question_for_firmware(mad: &Mad) -> bool {
    route::is_get_or_set(mad) && route::is_for_firmware(mad)
}

fn arrival(qp: SpecialQp, source: &Address, grh: Option<[u8; 40]>) -> Arrival {
    Arrival {
        qp,
        source_lid: source.lid,
        source_qpn: source.qpn,
        service_level: source.service_level,
        path_bits: Uint::wrapping(source.path_bits.into()),
        pkey_index: source.pkey_index,
        grh,
    }
}
