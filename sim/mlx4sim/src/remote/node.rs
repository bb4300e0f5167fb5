//! Joins a MAD service for each port of a simulated node to the fabric.

use std::{
    sync::{
        Arc, Condvar, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use ib_mad::{
    Mad, PERMISSIVE_LID, class,
    service::{Address, Owner, Path, Service},
};
use ib_wire::{Lid, PkeyIndex, QKey, Qpn, ServiceLevel, UdAddress};
use mlx4_fabric::{Error, Fabric, Host, Received};

use crate::lock;

pub struct Node {
    host: Host,
    /// The numbers of its end ports. A switch has only port 0.
    pub ports: Vec<u8>,
    /// One for each of those.
    services: Mutex<Vec<Service>>,
    /// An owner has an event, or should stop waiting for one.
    changed: Condvar,
    last_owner: AtomicU32,
    started: Instant,
}

impl Node {
    pub fn attach(fabric: &Fabric, index: usize) -> Result<Arc<Self>, Error> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let woken = this.clone();
        let host = Host::attach(fabric, index, move || {
            if let Some(node) = woken.get().and_then(Weak::upgrade) {
                node.run(&mut lock(&node.services));
            }
        })?;
        let ports = Vec::from_iter(host.ports());
        let node = Arc::new(Self {
            services: Mutex::new(ports.iter().map(|&port| Service::new(port)).collect()),
            host,
            ports,
            changed: Condvar::new(),
            last_owner: AtomicU32::new(0),
            started: Instant::now(),
        });
        this.get_or_init(|| Arc::downgrade(&node));
        node.run(&mut lock(&node.services));
        Ok(node)
    }

    pub fn new_owner(&self) -> Owner {
        Owner(self.last_owner.fetch_add(1, Ordering::Relaxed))
    }

    /// An attribute, from the subnet agent at `ports[index]`.
    pub fn query(&self, index: usize, attribute: u16, modifier: u32) -> Option<[u8; 64]> {
        let request = Mad::get(class::SUBN_LID_ROUTED, attribute, modifier, 0);
        let reply = self.host.ask(self.ports[index], &request.0)?;
        Some(*Mad(reply).smp_data())
    }

    /// Calls the service of `ports[index]`, and carries out what follows from that.
    pub fn with_service<R>(&self, index: usize, call: impl FnOnce(&mut Service) -> R) -> R {
        let mut services = lock(&self.services);
        let before = services[index].capabilities();
        let result = call(&mut services[index]);
        let after = services[index].capabilities();
        if after != before {
            self.host.set_capabilities(self.ports[index], after);
        }
        self.run(&mut services);
        result
    }

    /// Repeats `poll` on the service of `ports[index]` until it gives something or time is up.
    pub fn wait<R>(
        &self,
        index: usize,
        timeout: Duration,
        mut poll: impl FnMut(&mut Service) -> Option<R>,
    ) -> Option<R> {
        let mut found = None;
        let services = (self.changed).wait_timeout_while(lock(&self.services), timeout, |all| {
            found = poll(&mut all[index]);
            found.is_none()
        });
        drop(services.unwrap_or_else(PoisonError::into_inner));
        found
    }

    /// Makes every [`wait`](Self::wait) poll again.
    pub fn wake_waiters(&self) {
        let _services = lock(&self.services);
        self.changed.notify_all();
    }

    /// Moves packets both ways until none is left. Arrivals go before timeouts, so a busy
    /// computer cannot make a switch's reply late.
    fn run(&self, services: &mut [Service]) {
        let now = self.started.elapsed();
        loop {
            while let Some(received) = self.host.receive() {
                let service = &mut services[usize::from(received.port - self.ports[0])];
                service.set_lmc(received.lmc);
                service.receive(&Mad(received.mad), &source_of(&received), now);
            }
            let mut has_sent = false;
            for (service, &port) in services.iter_mut().zip(&self.ports) {
                service.expire(now);
                has_sent |= self.send_all(service, port, now);
            }
            if !has_sent {
                break;
            }
        }
        for service in services {
            if std::iter::from_fn(|| service.next_woken()).count() > 0 {
                self.changed.notify_all();
            }
            if let Some(deadline) = service.next_deadline() {
                self.host.wake_by(self.started + deadline);
            }
        }
    }

    /// Says whether there was anything to send.
    fn send_all(&self, service: &mut Service, port: u8, now: Duration) -> bool {
        let (mut mad, mut has_sent) = (Mad::ZERO, false);
        for path in [Path::Local, Path::Smi, Path::Gsi] {
            while let Some(packet) = service.next_packet(path, now, &mut mad) {
                let to = packet.address;
                undo_first_hop(&mut mad);
                self.host
                    .send(port, &headers_for(&to), to.pkey_index.0, &mad.0);
                has_sent = true;
            }
        }
        has_sent
    }
}

/// The service has advanced a directed route's hop pointer, and the fabric does so itself.
fn undo_first_hop(mad: &mut Mad) {
    let (first_part, start) = match mad.is_returning() {
        true => (mad.dr_dlid(), mad.hop_count().wrapping_add(1)),
        false => (mad.dr_slid(), 0),
    };
    if mad.is_directed() && first_part == PERMISSIVE_LID {
        mad.set_hop_pointer(start);
    }
}

fn headers_for(to: &Address) -> UdAddress {
    const OWN_KEY: u32 = 1 << 31;
    UdAddress {
        service_level: to.service_level.get(),
        destination_lid: to.lid.0,
        source_lid: to.path_bits.into(),
        global: to.route,
        destination_qpn: to.qpn.get(),
        qkey: match to.qkey.0 & OWN_KEY {
            0 => to.qkey.0,
            _ => QKey::GSI.0,
        },
        ..UdAddress::default()
    }
}

fn source_of(received: &Received) -> Address {
    let headers = &received.address;
    Address {
        lid: Lid(headers.source_lid),
        qpn: Qpn::new(headers.source_qpn).expect("a DETH has 24 bits for it"),
        qkey: QKey(headers.qkey),
        service_level: ServiceLevel::new(headers.service_level).expect("an LRH has 4 bits for it"),
        path_bits: headers.destination_lid as u8 & !(u8::MAX << received.lmc),
        pkey_index: PkeyIndex(received.pkey_index),
        route: headers.global,
    }
}
