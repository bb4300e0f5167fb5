//! The card in the guest's PCI slot: its DMA, interrupts, clock and cable.

use std::{
    fs::File,
    io::Write,
    os::unix::{fs::FileExt, net::UnixStream},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use mlx4_card::{Activity, Card, DmaFault, Host, MsixMessage, Packet, Statistics, Violation};
use mlx4_fabric::{Cables, Fabric};

use crate::journal::Journal;

/// A q35 machine wires pin A of slots 4 to 7 to the inputs 20 to 23 of this.
const INTERRUPT_CONTROLLER: &str = "/machine/q35/ioapic unnamed-gpio-in";

/// A piece of the guest's memory, as a piece of a file that QEMU has mapped.
pub struct Ram {
    pub address: u64,
    pub size: u64,
    pub file: File,
    pub offset: u64,
}

pub struct Board {
    started: Instant,
    skipped: Duration,
    qtest: UnixStream,
    slot: usize,
    pub ram: Vec<Ram>,
    cables: Option<Arc<Cables>>,
    pub journal: Journal,
    pub violations: Vec<Violation>,
}

pub struct Contents {
    pub card: Card,
    pub board: Board,
    /// The end of the last reset, which is the one wait that is not skipped: Linux's own wait for
    /// it is measured.
    reset_ends: Duration,
}

#[derive(Clone)]
pub struct Slot(Arc<(Mutex<Contents>, Condvar)>);

impl Slot {
    pub fn new(slot: usize, card: Card, qtest: UnixStream) -> Self {
        let board = Board {
            started: Instant::now(),
            skipped: Duration::ZERO,
            qtest,
            ram: Vec::new(),
            slot,
            cables: None,
            journal: Journal::default(),
            violations: Vec::new(),
        };
        Self(Arc::new((
            Mutex::new(Contents {
                card,
                board,
                reset_ends: Duration::ZERO,
            }),
            Condvar::new(),
        )))
    }

    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn statistics(&self) -> Statistics {
        self.lock().card.statistics()
    }

    /// Puts the card in the place of a node, until [`Self::disconnect`].
    pub fn connect(&self, fabric: &Fabric, node: &str) -> anyhow::Result<()> {
        let slot = self.clone();
        let cables = Cables::connect(fabric, node, move || slot.with_card(|_, _| ()))?;
        self.lock().board.cables = Some(Arc::new(cables));
        self.with_card(|_, _| ());
        Ok(())
    }

    pub fn disconnect(&self) {
        // The cables' thread takes the lock, so they are dropped outside it.
        let cables = self.lock().board.cables.take();
        drop(cables);
    }

    /// Acts on the card, then moves its clock over whatever it has begun, and gives it what has
    /// arrived.
    pub fn with_card<R>(&self, action: impl FnOnce(&mut Card, &mut dyn Host) -> R) -> R {
        let Contents {
            card,
            board,
            reset_ends,
        } = &mut *self.lock();
        let resets = card.statistics().resets;
        let result = action(card, board);
        if card.statistics().resets != resets {
            *reset_ends = card.next_deadline().unwrap_or_default();
        }
        let cables = board.cables.clone();
        loop {
            while let Some(deadline) = card
                .next_deadline()
                .filter(|deadline| deadline > reset_ends)
            {
                board.skipped += deadline.saturating_sub(board.now());
                card.poll(board);
            }
            if !cables
                .as_ref()
                .is_some_and(|cables| cables.exchange(card, board))
            {
                break;
            }
        }
        self.0.1.notify_all();
        result
    }

    /// Says whether the condition came true in time.
    pub fn wait_until(&self, limit: Duration, mut done: impl FnMut(&Board) -> bool) -> bool {
        let waited = self
            .0
            .1
            .wait_timeout_while(self.lock(), limit, |contents| !done(&contents.board));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Board {
    fn locate(&self, address: u64, length: usize) -> Result<(&File, u64), DmaFault> {
        let mut places = self
            .ram
            .iter()
            .filter_map(|ram| Some((ram, address.checked_sub(ram.address)?)));
        let (ram, offset) = places
            .find(|(ram, offset)| offset.saturating_add(length as u64) <= ram.size)
            .ok_or(DmaFault)?;
        Ok((&ram.file, ram.offset + offset))
    }

    fn tell_qemu(&mut self, line: String) {
        // This fails only once QEMU has gone, which the console reports.
        let _ = self.qtest.write_all(line.as_bytes());
    }
}

impl Host for Board {
    fn now(&self) -> Duration {
        self.started.elapsed() + self.skipped
    }

    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault> {
        let (file, offset) = self.locate(address, buffer.len())?;
        file.read_exact_at(buffer, offset).map_err(|_| DmaFault)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        let (file, offset) = self.locate(address, data.len())?;
        file.write_all_at(data, offset).map_err(|_| DmaFault)
    }

    fn message_interrupt(&mut self, _vector: u16, message: MsixMessage) {
        self.tell_qemu(format!(
            "writel {:#x} {:#x}\n",
            message.address, message.data
        ));
    }

    fn line_interrupt(&mut self, asserted: bool) {
        let (input, level) = (16 + self.slot, u8::from(asserted));
        self.tell_qemu(format!(
            "set_irq_in {INTERRUPT_CONTROLLER} {input} {level}\n"
        ));
    }

    fn transmit(&mut self, packet: &Packet<'_>) {
        self.journal.transmit(packet);
        if let Some(cables) = &self.cables {
            cables.transmit(packet);
        }
    }

    fn violation(&mut self, violation: Violation) {
        self.violations.push(violation);
    }

    fn observe(&mut self, activity: &Activity<'_>) {
        let now = self.now();
        self.journal.observe(now, activity);
    }
}
