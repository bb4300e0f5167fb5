//! One adapter, from its initialization to its halt.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use ipoib::{Config, DEFAULT_MTU, MAX_MULTICAST_LIST, Mac, POLL_INTERVAL};
use kmdf::nt::image::DriverObject;
use kmdf::nt::thread::Thread;
use kmdf::sync::{Event, Revocable, WaitLock};
use kmdf::wdf::miniport::Device;
use kmdf::{Arc, Error, Passive, Result, shared};

use crate::bus::Bus;
use crate::control::{Control, HIGHEST_SPEED};
use crate::data_path::DataPath;
use crate::log::{Severity, report};
use crate::ndis::{Answer, Description, Handle, Miniport, Pause, Refusal, Returned, Sends};
use crate::oids;

pub struct Adapter {
    /// First, so that dropping the adapter waits for it before anything else goes.
    thread: Revocable<Thread>,
    worker: Arc<Worker>,
    path: Arc<DataPath>,
}

/// What the control thread shares with the handlers.
struct Worker {
    control: WaitLock<Control>,
    is_halting: AtomicBool,
}

impl Worker {
    fn run(&self, passive: &Passive, wake: &Event) {
        while !self.is_halting.load(SeqCst) {
            self.control
                .with(passive, |control| control.service(passive));
            wake.wait(passive, Some(POLL_INTERVAL));
        }
        self.control.with(passive, |control| control.close(passive));
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.worker.is_halting.store(true, SeqCst);
        self.path.wake.set();
    }
}

impl Miniport for Adapter {
    const VERSION: [u8; 2] = oids::VERSION;

    fn new(
        passive: &Passive,
        driver: DriverObject,
        handle: &Handle,
        device: &Device,
    ) -> Result<(Self, Description)> {
        let wake = shared(Event::new().ok_or(Error::no_memory("creating an event"))?)?;
        let bus = shared(Bus::open(passive, device, wake.clone())?)?;
        let port_guid = bus.state()?.port_guid;
        let (mac, mtu) = (Mac::from_guid(port_guid), DEFAULT_MTU);
        let path = DataPath::new(
            passive,
            handle,
            &bus,
            wake,
            Config {
                port_guid,
                mac,
                mtu,
            },
        )?;
        let control = WaitLock::new(Control::new(driver, bus, path.clone(), mac));
        let worker = shared(Worker {
            control: control.ok_or(Error::no_memory("creating a lock"))?,
            is_halting: AtomicBool::new(false),
        })?;
        let description = Description {
            mac: mac.0,
            mtu: mtu.into(),
            highest_speed: HIGHEST_SPEED,
            packet_filters: oids::PACKET_FILTERS,
            multicast_list_size: MAX_MULTICAST_LIST as u32,
            oids: oids::SUPPORTED,
        };
        Ok((
            Self {
                thread: Revocable::empty(),
                worker,
                path,
            },
            description,
        ))
    }

    fn start(&self, passive: &Passive) -> Result {
        let (worker, wake) = (self.worker.clone(), self.path.wake.clone());
        let thread = Thread::spawn(passive, move |passive| worker.run(passive, &wake))?;
        self.thread.replace(passive, Some(thread));
        Ok(())
    }

    fn failed(driver: DriverObject, error: Error) {
        report(driver, Severity::Error, format_args!("{error}"));
    }

    fn pause(&self) -> Pause {
        self.path.pause()
    }

    fn restart(&self) {
        self.path.restart();
    }

    fn send(&self, sends: Sends) {
        self.path.send(sends);
    }

    fn cancel_sends(&self, id: usize) {
        self.path.cancel_sends(id);
    }

    fn reclaim(&self, lists: Returned) {
        self.path.reclaim(lists);
    }

    fn query(&self, oid: u32, answer: &mut Answer<'_>) -> core::result::Result<(), Refusal> {
        oids::query(&self.path, oid, answer)
    }

    fn set(
        &self,
        passive: &Passive,
        oid: u32,
        input: &[u8],
    ) -> core::result::Result<usize, Refusal> {
        oids::set(&self.path, oid, input, |is_asleep| {
            // The queue pair must be gone by the time that the request returns.
            self.worker.control.with(passive, |control| {
                control.is_asleep = is_asleep;
                control.service(passive);
            });
        })
    }
}
