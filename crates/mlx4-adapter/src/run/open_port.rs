//! An InfiniBand port that the firmware has opened.

use connectx::command::{ClosePort, InitPort, SetPort, Status};
use connectx::field::Uint;
use connectx::mailbox::PortSettings;
use connectx::number::{Lkey, SpecialQp};
use ib_mad::{attribute, capability};
use kmdf::sync::WaitLock;
use mlx4_abi::counters::{AdapterCounter, QueueCounter};
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault, Pd, passive};

use super::counters::Counters;
use super::queue_set::QueueSet;
use super::sma::Sma;
use crate::monitor::Warning;

/// A port's capability mask.
#[derive(Clone, Copy, Default)]
struct Capabilities {
    /// As the firmware had it before the driver changed anything.
    firmware: u32,
    /// The clients' bits that the firmware has been given.
    announced: u32,
}

pub struct OpenPort<P: Platform> {
    pub sma: Sma<P>,
    pub counters: Counters,
    queues: WaitLock<Option<QueueSet<P>>>,
    capabilities: WaitLock<Capabilities>,
    pd: Arc<Pd<P>>,
    lkey: Lkey,
}

impl<P: Platform> OpenPort<P> {
    /// A port that is not open yet.
    #[inline(never)]
    pub fn new(sma: Sma<P>, pd: &Arc<Pd<P>>, lkey: Lkey) -> Result<Arc<Self>, Fault> {
        let no_memory = Fault::NoMemory("a port's locks");
        let this = Self {
            sma,
            counters: Counters::new()?,
            queues: WaitLock::new(None).ok_or(no_memory)?,
            capabilities: WaitLock::new(Capabilities::default()).ok_or(no_memory)?,
            pd: pd.clone(),
            lkey,
        };
        Arc::try_new(this).map_err(|_| no_memory)
    }

    /// Opens the port, with `mtu` as its largest. After a failure it has no queues and is closed.
    pub fn open(&self, mtu: Uint<4>) -> Result<(), Fault> {
        let (sma, port) = (&self.sma, self.sma.number);
        self.configure(mtu)?;
        self.read_identity()?;
        sma.read_tables()?;
        if sma.monitor.tolerate(self.counters.read(sma))?.is_none() {
            sma.monitor.port_totals(port).mark_all();
        }
        self.create_queues()?;
        // The link trains only now, when QP0 exists for the subnet manager's MADs.
        if let Err(fault) = sma.hca.commands().run(&InitPort { port }) {
            return self.destroy_queues().and(Err(fault));
        }
        let started = self
            .start_queues()
            .and_then(|()| sma.read_port_info(PortEvents::empty()))
            .and_then(|()| self.announce_capabilities());
        started.or_else(|fault| self.close().and(Err(fault)))
    }

    pub fn close(&self) -> Result<(), Fault> {
        let sma = &self.sma;
        sma.hca.commands().run(&ClosePort { port: sma.number })?;
        if sma.monitor.tolerate(self.counters.read(sma))?.is_none() {
            // Without a final reading, the totals are only lower bounds.
            sma.monitor.port_totals(sma.number).mark_all();
        }
        self.destroy_queues()
    }

    /// Adds the bits that the port's clients want to its capability mask.
    pub fn announce_capabilities(&self) -> Result<(), Fault> {
        self.capabilities.with(&passive()?, |mask| {
            let wanted = self.sma.port.with(|port| port.service.capabilities());
            if mask.announced == wanted {
                return Ok(());
            }
            self.set_port(PortSettings::capabilities(mask.firmware | wanted))?;
            mask.announced = wanted;
            self.sma.read_port_info(PortEvents::empty())
        })
    }

    /// Does what events, error completions and clients have left to do.
    pub fn maintain(&self) -> Result<(), Fault> {
        let (sma, monitor) = (&self.sma, &self.sma.monitor);
        if sma
            .port
            .with(|port| port.queues.as_ref().is_some_and(|queues| queues.has_failed))
        {
            monitor.totals.add(AdapterCounter::EventOverflows, 1);
            monitor
                .port_totals(sma.number)
                .add(QueueCounter::QueueRestarts, 2);
            monitor.warn(Warning::CqFailed(sma.number));
            self.destroy_queues()?;
            self.create_queues()?;
            self.start_queues()?;
        }
        self.with_queues(|queues| {
            SpecialQp::ALL
                .into_iter()
                .try_for_each(|qp| queues.recover(sma, qp))
        })?;
        let outdated = sma.port.with(|port| core::mem::take(&mut port.outdated));
        if outdated.tables {
            monitor.tolerate(sma.read_tables())?;
        }
        if outdated.info {
            let further = if outdated.reregister {
                PortEvents::REREGISTER
            } else {
                PortEvents::empty()
            };
            monitor.tolerate(sma.read_port_info(further))?;
        }
        monitor.tolerate(self.announce_capabilities()).map(drop)
    }

    pub fn with_queues<R, E: From<Fault>>(
        &self,
        action: impl FnOnce(&mut QueueSet<P>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.queues.with(&passive()?, |queues| {
            action(queues.as_mut().ok_or(Fault::Stopped)?)
        })
    }

    /// Offers the largest MTU, with as many virtual lanes as the card has buffers for.
    #[inline(never)]
    fn configure(&self, mtu: Uint<4>) -> Result<(), Fault> {
        let info = self.sma.read(
            attribute::PORT_INFO,
            self.sma.number.get().into(),
            PortEvents::empty(),
        )?;
        let firmware = info.port_info().capability_mask() & !capability::IS_SM;
        self.capabilities
            .with(&passive()?, |mask| mask.firmware = firmware);
        let offer =
            |lanes| self.set_port(PortSettings::capabilities(firmware).with_limits(mtu, lanes));
        let is_too_many = |result: &Result<(), Fault>| {
            matches!(
                result,
                Err(Fault::Refused(_, Status::OVER_LIMIT | Status::BAD_SIZE))
            )
        };
        let mut offers = [Uint::of::<8>(), Uint::of::<4>(), Uint::of::<2>()]
            .into_iter()
            .map(offer);
        offers
            .find(|result| !is_too_many(result))
            .unwrap_or_else(|| offer(Uint::of::<1>()))
    }

    #[inline(never)]
    fn read_identity(&self) -> Result<(), Fault> {
        let reply = self
            .sma
            .read(attribute::NODE_INFO, 0, PortEvents::empty())?;
        self.sma.monitor.update_identity(|identity| {
            identity.node_guid = reply.node_info().node_guid();
            identity.system_guid = reply.node_info().system_image_guid();
            identity.revision = reply.node_info().revision();
        });
        Ok(())
    }

    fn set_port(&self, settings: PortSettings) -> Result<(), Fault> {
        self.sma.hca.commands().run(&SetPort {
            port: self.sma.number,
            settings,
        })
    }

    #[inline(never)]
    fn create_queues(&self) -> Result<(), Fault> {
        self.queues.with(&passive()?, |queues| {
            QueueSet::create(&self.sma, &self.pd, self.lkey).map(|created| *queues = Some(created))
        })
    }

    fn start_queues(&self) -> Result<(), Fault> {
        self.with_queues(|queues| {
            SpecialQp::ALL
                .into_iter()
                .try_for_each(|qp| queues.start(&self.sma, qp))
        })
    }

    #[inline(never)]
    fn destroy_queues(&self) -> Result<(), Fault> {
        self.queues.with(&passive()?, |queues| {
            queues
                .take()
                .map_or(Ok(()), |queues| queues.destroy(&self.sma))
        })
    }
}
