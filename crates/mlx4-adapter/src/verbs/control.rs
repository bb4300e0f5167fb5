//! One owner's verbs: its objects from creation to destruction, and the way to their queues.

use core::mem::MaybeUninit;

use connectx::context::Transport;
use connectx::field::Uint;
use connectx::number::{Cqn, PortNumber, RingSize};
use connectx::wqe::{AddressVector, DatagramSource};
use ib_mad::service::Address;
use ib_wire::{Gid, PkeyIndex, QKey};
use kmdf::Passive;
use kmdf::sync::{SpinLock, WaitLock};
use mlx4_abi::bus::{
    self, DatagramReceive, DatagramSend, Destination, Handle, QpRequest, QueuePair, Region,
    WorkCompletion,
};
use mlx4_abi::counters::QueueCounter;
use mlx4_abi::mad::{self, PortEvents};
use mlx4_hca::platform::{DmaBuffer, Platform};
use mlx4_hca::{Arc, Cq, Hca, Mr, Pd, Qp, QpSpec, passive};

use super::handles::Handles;
use super::queues::{CqCallback, CqEnd, QpEnd, QpState, Queues, SharedCallback};
use crate::error::{Error, PostError, require};
use crate::inspect;
use crate::monitor::{Monitor, Warning, Work};
use crate::port::{ClientId, SharedPort, Traffic};
use crate::stall::Stall;

struct Objects<P: Platform> {
    last_handle: Handle,
    pds: Handles<Arc<Pd<P>>>,
    regions: Handles<Mr<P>>,
    cqs: Handles<Arc<Cq<P>>>,
    qps: Handles<Qp<P>>,
}

impl<P: Platform> Objects<P> {
    fn next_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }
}

/// One owner's protection domains, regions, completion queues and queue pairs.
///
/// The methods that post, poll and arm work at up to `DISPATCH_LEVEL`, the others at `PASSIVE_LEVEL`.
pub struct Verbs<P: Platform> {
    /// Tells owners apart. It is also the top of their handles, so one's is never valid for another.
    pub(crate) serial: u32,
    pub(crate) name: &'static str,
    pub(crate) number: PortNumber,
    pub(crate) port: SharedPort<P>,
    pub(crate) client: ClientId,
    pub(crate) queues: SpinLock<Queues<P>>,
    objects: WaitLock<Objects<P>>,
    monitor: Arc<Monitor<P>>,
}

impl<P: Platform> Verbs<P> {
    #[inline(never)]
    pub(crate) fn new(
        serial: u32,
        name: &'static str,
        port: &SharedPort<P>,
        client: ClientId,
        monitor: &Arc<Monitor<P>>,
    ) -> Result<Arc<Self>, Error> {
        let objects = Objects {
            last_handle: Handle::from(serial) << 40,
            pds: Handles::default(),
            regions: Handles::default(),
            cqs: Handles::default(),
            qps: Handles::default(),
        };
        let verbs = Self {
            serial,
            name,
            number: port.with(|port| port.number),
            port: port.clone(),
            client,
            queues: SpinLock::new(Queues::new()),
            objects: WaitLock::new(objects).ok_or(Error::NoMemory)?,
            monitor: monitor.clone(),
        };
        Arc::try_new(verbs).map_err(|_| Error::NoMemory)
    }

    pub(crate) fn create_pd(&self, hca: &Arc<Hca<P>>) -> Result<Handle, Error> {
        self.create(|objects, handle| {
            objects
                .pds
                .reserve(bus::MAX_PDS, "protection domains; the limit is 16")?;
            objects.pds.insert(handle, Pd::create(hca)?);
            Ok(handle)
        })
    }

    /// Registers the owner's DMA buffer at `bus_address`.
    pub fn create_region(&self, pd: Handle, bus_address: u64) -> Result<Region, Error> {
        self.create(|objects, handle| {
            objects
                .regions
                .reserve(bus::MAX_REGIONS, "regions; the limit is 64")?;
            let memory = self
                .port
                .with(|port| port.buffers.starting_at(self.client, bus_address).cloned())?;
            let region = Mr::over(objects.pds.get(pd)?, &memory)?;
            let lkey = region.lkey().0;
            objects.regions.insert(handle, region);
            Ok(Region {
                handle,
                lkey,
                reserved: 0,
            })
        })
    }

    pub(crate) fn create_cq(
        &self,
        hca: &Arc<Hca<P>>,
        entries: u32,
        callback: Option<CqCallback>,
    ) -> Result<Handle, Error> {
        let size = RingSize::holding(entries.max(2))
            .filter(|_| (1..=bus::MAX_CQ_ENTRIES).contains(&entries));
        let size = size.ok_or(Error::Invalid(
            "a completion queue has from 1 to 4,096 entries",
        ))?;
        let callback = Arc::try_new(SpinLock::new(callback)).map_err(|_| Error::NoMemory)?;
        self.create(|objects, handle| {
            objects
                .cqs
                .reserve(bus::MAX_CQS, "completion queues; the limit is 16")?;
            self.queues.with(|queues| queues.cqs.try_reserve(1))?;
            let (cq, ring) = Cq::create(hca, size)?;
            objects.cqs.insert(handle, cq);
            self.queues.with(|queues| {
                queues.cqs.push(CqEnd {
                    handle,
                    ring,
                    callback,
                    is_postponed: false,
                    has_failed: false,
                })
            });
            Ok(handle)
        })
    }

    /// Creates a datagram QP that is ready to send.
    pub fn create_qp(&self, request: &QpRequest) -> Result<QueuePair, Error> {
        require(
            request.transport == 0,
            "only datagram queue pairs can be created",
        )?;
        require(
            (1..=bus::MAX_SENDS).contains(&request.sends),
            "a queue pair has from 1 to 1,000 sends",
        )?;
        require(
            (1..=bus::MAX_RECEIVES).contains(&request.receives),
            "a queue pair has from 1 to 4,096 receives",
        )?;
        // A port's table has no index of more than seven bits.
        self.port
            .with(|port| port.link.pkey(PkeyIndex(request.pkey_index)))?;
        let transport = Transport::Datagram {
            pkey_index: Uint::wrapping(request.pkey_index.into()),
            qkey: QKey(request.qkey),
        };
        self.create(|objects, handle| {
            objects
                .qps
                .reserve(bus::MAX_QPS, "queue pairs; the limit is 16")?;
            let (send_cq, receive_cq) = (
                objects.cqs.get(request.send_cq)?,
                objects.cqs.get(request.receive_cq)?,
            );
            let cqns = [send_cq.number(), receive_cq.number()];
            self.queues.with(|queues| {
                match queues
                    .cqs
                    .iter()
                    .any(|cq| cq.has_failed && cqns.contains(&cq.ring.number()))
                {
                    true => Err(Error::ObjectFailed),
                    false => Ok(queues.qps.try_reserve(1)?),
                }
            })?;
            let (pd, port) = (objects.pds.get(request.pd)?, self.number);
            let mut qp = Qp::create(&QpSpec {
                pd,
                port,
                transport,
                send_cq,
                receive_cq,
                sends: request.sends,
                receives: request.receives,
            })?;
            let rings = match qp
                .open()
                .and_then(|rings| qp.start_sending().map(|()| rings))
            {
                Ok(rings) => rings,
                Err(fault) => return Err(qp.destroy().err().unwrap_or(fault).into()),
            };
            let qpn = qp.setup().qpn.get();
            let end = QpEnd {
                handle,
                rings,
                state: QpState::Ready,
                source: DatagramSource::new(port, pd.number()),
                cqns,
                stall: Stall::default(),
                traffic: Traffic::default(),
            };
            objects.qps.insert(handle, qp);
            self.queues.with(|queues| queues.qps.push(end));
            Ok(QueuePair {
                handle,
                qpn,
                reserved: 0,
            })
        })
    }

    /// Destroys an object of any kind. If the card refuses, the handle is gone all the same, and the
    /// object's memory stays until the card stops.
    pub fn destroy(&self, handle: Handle) -> Result<(), Error> {
        self.with_objects(|objects| self.destroy_in(objects, handle))
    }

    /// Changes a QP's Q_Key.
    pub fn set_qkey(&self, qp: Handle, qkey: QKey) -> Result<(), Error> {
        self.with_objects(|objects| {
            self.queues.with(|queues| {
                queues
                    .qp(qp)?
                    .post_sends(&[])
                    .map_err(|refused| refused.error)
            })?;
            Ok(objects.qps.get_mut(qp)?.set_qkey(qkey)?)
        })
    }

    /// Has the card give a QP the packets of a multicast group.
    pub fn attach(&self, qp: Handle, gid: Gid) -> Result<(), Error> {
        require(gid[0] == 0xff, "a multicast GID starts with 0xff")?;
        self.with_objects(|objects| {
            let attached: usize = objects.qps.all().iter().map(|qp| qp.groups().len()).sum();
            let qp = objects.qps.get_mut(qp)?;
            if attached >= bus::MAX_GROUPS as usize && !qp.groups().contains(&gid) {
                return Err(Error::Limit("multicast groups; the limit is 160"));
            }
            Ok(qp.attach(gid)?)
        })
    }

    /// Undoes [`Self::attach`].
    pub fn detach(&self, qp: Handle, gid: Gid) -> Result<(), Error> {
        self.with_objects(|objects| Ok(objects.qps.get_mut(qp)?.detach(gid)?))
    }

    /// Checks an address, and puts it in the card's form. Up to `DISPATCH_LEVEL`.
    pub fn make_destination(&self, address: &mad::Address, rate: u8) -> Result<Destination, Error> {
        let to = Address::try_from(address)?;
        require(
            to.pkey_index == PkeyIndex(0),
            "a datagram has its queue pair's P_Key",
        )?;
        require(rate != 1 && rate < 64, "the rate is no path record's code")?;
        let path_bits =
            Uint::new(to.path_bits.into()).ok_or(Error::Invalid("the path bits are above 0x7f"))?;
        let mut vector = AddressVector::new(to.lid, to.service_level, path_bits);
        if let Some(route) = to.route {
            require(
                route.source_gid == [0; 16],
                "a datagram comes from the port's first GID",
            )?;
            let flow_label = Uint::new(route.flow_label.into())
                .ok_or(Error::Invalid("the flow label has more than 20 bits"))?;
            vector.set_grh(
                route.destination_gid,
                route.traffic_class,
                flow_label,
                route.hop_limit,
            );
        }
        if rate != 0 {
            vector.set_rate(rate, self.monitor.static_rates());
        }
        Ok(Destination {
            words: vector.route(to.qpn, to.qkey),
        })
    }

    /// Posts datagrams, and rings the doorbell once.
    #[inline(always)]
    pub fn post_sends(&self, qp: Handle, sends: &[DatagramSend]) -> Result<(), PostError> {
        self.queues.with(|queues| {
            queues
                .qp(qp)
                .map_err(PostError::at_start)?
                .post_sends(sends)
        })
    }

    /// Posts receive buffers.
    pub fn post_receives(&self, qp: Handle, receives: &[DatagramReceive]) -> Result<(), PostError> {
        self.queues.with(|queues| {
            queues
                .qp(qp)
                .map_err(PostError::at_start)?
                .post_receives(receives)
        })
    }

    /// Fills the start of `out` with the oldest completions, and returns how many.
    pub fn poll(
        &self,
        cq: Handle,
        out: &mut [MaybeUninit<WorkCompletion>],
    ) -> Result<usize, Error> {
        let (count, traffic) = self.queues.with(|queues| queues.poll(cq, out))?;
        let totals = self.monitor.port_totals(self.number);
        totals.add(QueueCounter::DatagramsSent, traffic.sent);
        totals.add(QueueCounter::DatagramsReceived, traffic.received);
        if traffic.errors != 0 {
            totals.add(QueueCounter::DatagramErrors, traffic.errors);
            self.monitor.schedule(Work::Health);
        }
        Ok(count)
    }

    /// Asks for one callback as soon as the queue has an entry.
    pub fn arm(&self, cq: Handle) -> Result<(), Error> {
        self.queues.with(|queues| queues.arm(cq))
    }

    /// Runs `free` unless a region covers the buffer at `bus_address`.
    pub(crate) fn unless_registered(
        &self,
        bus_address: u64,
        free: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.with_objects(|objects| {
            let mut covered = objects.regions.all().iter().filter_map(Mr::buffer);
            match covered.any(|memory| memory.bus_address() == bus_address) {
                true => Err(Error::InUse("a region still covers the buffer")),
                false => free(),
            }
        })
    }

    /// Destroys every object, each before those that it refers to.
    pub(crate) fn destroy_all(&self, passive: &Passive) {
        self.objects.with(passive, |objects| {
            while let Some(handle) = (objects.qps.last_handle())
                .or(objects.cqs.last_handle())
                .or(objects.regions.last_handle())
                .or(objects.pds.last_handle())
            {
                // What the card does not give back, it keeps until its reset.
                let _ = self.destroy_in(objects, handle);
            }
        });
    }

    /// Lets flushed QPs send again, and tells the owner of failed ones.
    pub(super) fn maintain(&self, passive: &Passive) {
        let now = self.monitor.now();
        self.queues.with(|queues| queues.check_progress(now));
        for _ in 0..bus::MAX_QPS {
            let flushed = self.queues.with(|queues| {
                queues
                    .qps
                    .iter()
                    .find(|qp| qp.can_resume())
                    .map(|qp| (qp.handle, qp.cqns[0]))
            });
            let Some((handle, send_cq)) = flushed else {
                break;
            };
            self.resume(passive, handle, send_cq);
        }
        if self
            .queues
            .with(|queues| core::mem::take(&mut queues.has_new_failure))
        {
            self.monitor
                .warn(Warning::ObjectFailed(self.number, self.name));
            self.port.with(|port| {
                _ = port
                    .clients
                    .get(self.client)
                    .map(|client| client.signal(PortEvents::OBJECT_FAILED))
            });
        }
    }

    pub(crate) fn visit_objects<R>(
        &self,
        visit: impl FnOnce(&inspect::Objects<'_, P>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.with_objects(
            |Objects {
                 pds,
                 regions,
                 cqs,
                 qps,
                 ..
             }| {
                visit(&inspect::Objects {
                    pds: pds.all(),
                    regions: regions.all(),
                    cqs: cqs.all(),
                    qps: qps.all(),
                })
            },
        )
    }

    fn resume(&self, passive: &Passive, handle: Handle, send_cq: Cqn) {
        let has_resumed = self.objects.with(passive, |objects| {
            objects
                .qps
                .get(handle)
                .is_ok_and(|qp| qp.resume_sending().is_ok())
        });
        self.monitor
            .port_totals(self.number)
            .add(QueueCounter::QueueRestarts, has_resumed.into());
        let callback = self.queues.with(|queues| {
            match queues.qp(handle) {
                Ok(qp) if has_resumed && qp.can_resume() => qp.state = QpState::Ready,
                _ => queues.fail_qps(|qp| qp.handle == handle),
            }
            queues.cq_numbered(send_cq).map(|cq| cq.callback.clone())
        });
        callback.iter().for_each(call);
    }

    fn with_objects<R>(
        &self,
        action: impl FnOnce(&mut Objects<P>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.objects.with(&passive()?, action)
    }

    /// An owner that has closed gets no more objects, which nobody would destroy.
    fn create<R>(
        &self,
        make: impl FnOnce(&mut Objects<P>, Handle) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.with_objects(|objects| {
            self.port
                .with(|port| port.clients.get(self.client).map(drop))?;
            let handle = objects.next_handle();
            make(objects, handle)
        })
    }

    fn destroy_in(&self, objects: &mut Objects<P>, handle: Handle) -> Result<(), Error> {
        if objects.pds.get(handle).is_ok_and(|pd| !pd.is_unique())
            || objects.cqs.get(handle).is_ok_and(|cq| !cq.is_unique())
        {
            return Err(Error::InUse(
                "a region or a queue pair still refers to the object",
            ));
        }
        if let Some(qp) = objects.qps.remove(handle) {
            drop(
                self.queues
                    .with(|queues| queues.qps.extract_if(.., |end| end.handle == handle).next()),
            );
            Ok(qp.destroy()?)
        } else if let Some(cq) = objects.cqs.remove(handle) {
            let end = self
                .queues
                .with(|queues| queues.cqs.extract_if(.., |end| end.handle == handle).next());
            drop(end.map(|end| end.callback.with(Option::take)));
            Ok(Cq::destroy(cq)?)
        } else if let Some(region) = objects.regions.remove(handle) {
            Ok(region.destroy()?)
        } else {
            Pd::destroy(objects.pds.remove(handle).ok_or(Error::BadHandle)?)
                .map_err(|_| Error::BadHandle)
        }
    }
}

/// Runs a CQ's callback at `DISPATCH_LEVEL`, unless it has been withdrawn.
pub fn call(callback: &SharedCallback) {
    callback.with(|callback| callback.as_ref().map(|callback| callback()));
}
