//! An adapter on its host, and the loop that stands in for the driver's threads and timers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use connectx::number::PortNumber;
use kmdf::{Arc, Passive};
use mlx4_adapter::{Adapter, CHECK_PERIOD, Options, Owner, Work};
use mlx4_card::{Assignment, Card, Config, Event, MsixMessage};
use mlx4_hca::platform::Clock;
use mlx4_hca::{Fault, InterruptKind};
use mlx4_trace::{Settings, Tracer};

use crate::host::Bare;

/// An adapter on its host.
pub struct Rig {
    /// The code under test.
    pub adapter: Arc<Adapter<Bare>>,
    /// The card and what surrounds it.
    pub host: Bare,
    /// For the next start.
    pub options: Options,
    /// For the adapter's methods that wait.
    pub passive: Passive,
}

impl Rig {
    /// An adapter that has its registers and is not started.
    pub fn new(config: Config, interrupt: InterruptKind) -> Self {
        Self::with_clock(config, interrupt, || ())
    }

    /// The same, where each reading of the clock also costs a call of `clock_cost`.
    pub fn with_clock(config: Config, interrupt: InterruptKind, clock_cost: fn()) -> Self {
        let mut card = Card::new(config);
        let msix = (interrupt == InterruptKind::Message).then_some(MsixMessage {
            address: 0xfee0_0000,
            data: 0x51,
        });
        card.assign(&Assignment {
            bar0: 0xf000_0000,
            bar2: 0xe000_0000,
            msix,
        });
        let (host, passive) = (Bare::new(card, clock_cost), Passive::current().unwrap());
        let tracer = Tracer::new(Settings::DEFAULT.trace_records).unwrap();
        let adapter = Adapter::new(Arc::new(host.clone()), Box::new(host.clone()), tracer).unwrap();
        adapter.attach(&passive, host.clone(), interrupt).unwrap();
        host.0.adapter.replace(&passive, Some(adapter.clone()));
        Self {
            adapter,
            host,
            options: Options::default(),
            passive,
        }
    }

    /// Starts the card and opens its ports.
    pub fn start(&self) -> Result<(), Fault> {
        self.adapter.start(&self.passive, &self.options)?;
        self.adapter
            .open(&self.passive)
            .inspect_err(|_| self.adapter.stop(&self.passive))
    }

    /// A new owner on port 1, whom nothing wakes.
    pub fn owner(&self) -> Arc<Owner<Bare>> {
        Owner::open(
            &self.passive,
            &self.adapter,
            PortNumber::One,
            "test",
            Box::new(|| ()),
        )
        .unwrap()
    }

    /// Makes something happen to the card.
    pub fn inject(&self, event: Event) {
        self.host.with(|card, board| card.inject(board, event));
    }

    /// Lets `time` pass, with interrupts, work items and timers.
    pub fn run(&self, time: Duration) {
        let (host, machine) = (&self.host, &self.host.0);
        let (end, mut next_check) = (host.uptime() + time, host.uptime() + CHECK_PERIOD);
        while host.uptime() < end {
            let is_wanted = |work: &Work| machine.wanted[*work as usize].swap(false, Relaxed);
            let timer = *machine.timer.lock().unwrap();
            if let Some(work) = [Work::Agent, Work::Health].into_iter().find(is_wanted) {
                self.adapter.work(&self.passive, work);
            } else if host.uptime() >= next_check {
                next_check += CHECK_PERIOD;
                self.adapter.work(&self.passive, Work::Health);
            } else if timer.is_some_and(|due| due <= host.uptime()) {
                *machine.timer.lock().unwrap() = None;
                self.adapter.timer_expired();
            } else {
                host.step(next_check.min(end).min(timer.unwrap_or(end)));
            }
        }
    }

    /// Releases the hardware, and checks that the card and its memory are given back.
    pub fn finish(&self) {
        self.adapter.detach(&self.passive);
        let left = self
            .host
            .with(|card, board| (card.is_owned(), board.dma_bytes()));
        assert_eq!(left, (false, 0), "{:#?}", self.take_log());
    }

    /// The messages since the last call.
    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.host.0.log.lock().unwrap())
    }

    /// How often the adapter has asked Windows for a restart.
    pub fn restart_requests(&self) -> u32 {
        self.host.0.restart_requests.load(Relaxed)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.host.0.adapter.replace(&self.passive, None);
    }
}
