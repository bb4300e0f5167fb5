//! The state of one machine.

use std::cell::{RefCell, RefMut};
use std::rc::{Rc, Weak};

use crate::clock::SimulatedClock;
use crate::cpu::FlowGuards;
use crate::error::Step;
use crate::execute::Stacks;
use crate::faults::Faults;
use crate::functions::Callback;
use crate::memory::Heap;
use crate::pnp::{Service, Slot};
use crate::scheduler::Scheduler;
use crate::timing::Timings;
use crate::{Config, Image, Statistics, ndis, nt, wdf};

/// A task's way to the machine. A borrow of the state never spans a wait or a call to the driver.
#[derive(Clone)]
pub struct Host(Rc<RefCell<State>>);

pub struct State {
    this: Weak<RefCell<State>>,
    pub config: Config,
    pub clock: SimulatedClock,
    pub scheduler: Scheduler,
    pub stacks: Stacks,
    pub heap: Heap,
    pub faults: Faults,
    pub statistics: Statistics,
    pub timings: Timings,
    pub services: Vec<Service>,
    /// By service. Running code holds its address.
    pub flow_guards: Box<FlowGuards>,
    pub slots: Vec<Slot>,
    pub nt: nt::Executive,
    pub wdf: wdf::Framework,
    pub ndis: ndis::Library,
    /// Functions of the host's callers, which a driver may call.
    pub callbacks: Vec<Callback>,
}

impl Host {
    pub fn new(image: &Image, config: Config) -> Self {
        Self(Rc::new_cyclic(|this| {
            RefCell::new(State {
                this: this.clone(),
                clock: SimulatedClock::new(config.clock),
                scheduler: Scheduler::new(config.processors, config.seed),
                stacks: Stacks::default(),
                heap: Heap::default(),
                faults: Faults::default(),
                statistics: Statistics::default(),
                timings: Timings::default(),
                services: vec![Service::new(&config.service, None, image)],
                flow_guards: Box::default(),
                slots: Vec::new(),
                nt: nt::Executive::default(),
                wdf: wdf::Framework::default(),
                ndis: ndis::Library::default(),
                callbacks: Vec::new(),
                config,
            })
        }))
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }
}

impl State {
    pub fn host(&self) -> Host {
        Host(
            self.this
                .upgrade()
                .expect("the state is borrowed from its host"),
        )
    }

    /// Runs the devices, timers and timeouts whose time has come.
    pub fn fire_due(&mut self) -> Step<()> {
        if self.clock.is_due() {
            self.clock.clear_deadlines();
            self.run_devices()?;
            self.fire_timers()?;
            let next = self.scheduler.expire(self.clock.now());
            self.clock.wake_by(next);
        }
        Ok(())
    }
}
