//! The PCI function, which outlasts resets of the card.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, fence};
use core::time::Duration;

use connectx::command::Opcode;
use connectx::query::FirmwareVersion;
use kmdf::Passive;
use kmdf::sync::{Revocable, SpinLock};
use triomphe::Arc;

use crate::dma::Access;
use crate::fault::Fault;
use crate::platform::{Platform, Register, Registers};

/// What every read of a missing card gives.
pub const ALL_ONES: u32 = u32::MAX;

/// How the card's one interrupt arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptKind {
    /// INTx, perhaps shared with other devices.
    Line,
    /// MSI-X, the first entry of the table.
    Message,
}

/// Where the card's objects report to their owner. Called at `PASSIVE_LEVEL`.
pub trait Sink: Send + Sync {
    /// QUERY_FW has been answered.
    fn firmware_found(&self, version: FirmwareVersion);
    /// A command has ended, one way or another.
    fn command_ended(&self, opcode: Opcode, time: Duration, has_failed: bool);
    /// A step of a start or a stop has failed.
    fn step_failed(&self, fault: Fault);
    /// Something is worth a line in the debugger.
    fn notice(&self, message: fmt::Arguments<'_>);
}

/// One card, from the mapping of its registers to their unmapping.
pub struct Function<P: Platform> {
    pub(crate) pci: P::Pci,
    pub(crate) interrupt: InterruptKind,
    pub(crate) sink: Box<dyn Sink>,
    /// The DMA memory of the last run. Large buffers could be refused at resume.
    spare: SpinLock<Vec<Arc<P::Buffer>>>,
    is_leaving: AtomicBool,
    /// The register and the value that lower the interrupt line, while the firmware runs.
    pub(crate) line_clear: Revocable<(Register, u32)>,
    pub(crate) platform: Arc<P>,
}

impl<P: Platform> Function<P> {
    /// Touches no register.
    pub fn new(
        platform: Arc<P>,
        pci: P::Pci,
        interrupt: InterruptKind,
        sink: Box<dyn Sink>,
    ) -> Result<Arc<Self>, Fault> {
        let spare = SpinLock::new(Vec::new());
        Arc::try_new(Self {
            pci,
            interrupt,
            sink,
            spare,
            is_leaving: AtomicBool::new(false),
            line_clear: Revocable::empty(),
            platform,
        })
        .map_err(|_| Fault::NoMemory("the PCI function"))
    }

    /// How its interrupt arrives.
    pub fn interrupt_kind(&self) -> InterruptKind {
        self.interrupt
    }

    /// Lowers the interrupt line, if the card has one that it may have raised. Any IRQL.
    pub fn lower_line(&self) {
        if self.interrupt == InterruptKind::Line {
            self.line_clear
                .with(|&(register, value)| self.write(register, value));
        }
    }

    /// Says whether a power-down or a removal is waiting. While one is, a command that hangs,
    /// even one already under way, is given up on sooner. Any IRQL.
    pub fn set_leaving(&self, is_leaving: bool) {
        self.is_leaving.store(is_leaving, Relaxed);
    }

    /// What [`Self::set_leaving`] last said.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Frees the memory of the last run that this one has not taken over.
    pub fn free_spare_memory(&self) {
        self.keep_spare(Vec::new());
    }

    pub(crate) fn keep_spare(&self, buffers: Vec<Arc<P::Buffer>>) {
        // The old ones are freed after the lock is dropped, as DMA memory must be.
        drop(self.spare.with(|spare| core::mem::replace(spare, buffers)));
    }

    /// A spare buffer of this size, or else a new one. Its content may be anything.
    pub(crate) fn allocate(&self, passive: &Passive, bytes: usize) -> Option<Arc<P::Buffer>> {
        let spare = self.spare.with(|spare| {
            let index = spare
                .iter()
                .position(|buffer| buffer.length() == bytes && buffer.is_unique())?;
            Some(spare.swap_remove(index))
        });
        spare.or_else(|| Arc::try_new(self.platform.allocate_dma(passive, bytes)?).ok())
    }

    /// Later reads of memory see what the card wrote before it answered.
    pub(crate) fn read(&self, register: Register) -> u32 {
        let value = u32::from_be(self.pci.read32(register));
        fence(Acquire);
        value
    }

    /// The card sees every earlier store to memory before this one.
    #[inline(always)]
    pub(crate) fn write(&self, register: Register, value: u32) {
        fence(Release);
        self.pci.write32(register, value.to_be());
    }

    pub(crate) fn write64(&self, register: Register, value: u64) {
        fence(Release);
        self.pci.write64(register, value.to_be());
    }

    pub(crate) fn check_mapped(&self, first: Register, bytes: usize) -> Result<(), Fault> {
        let is_mapped = first.offset + bytes <= self.pci.mapped_bytes(first.bar);
        is_mapped
            .then_some(())
            .ok_or(Fault::SmallBar(first.bar as u8))
    }

    /// Calls `check` with the time that has passed until it has an answer: at first spinning, as
    /// most commands take microseconds, then sleeping ever longer. `check` must give up in time.
    pub(crate) fn poll<R>(
        &self,
        passive: &Passive,
        mut check: impl FnMut(Duration) -> Option<R>,
    ) -> R {
        const SPINS: u32 = 8;
        let began = self.platform.uptime();
        let mut round = 0_u32;
        loop {
            // The time is read first, so that the last check comes after the limit has passed.
            if let Some(answer) = check(self.platform.uptime().saturating_sub(began)) {
                return answer;
            }
            match round.checked_sub(SPINS) {
                None => self.platform.stall(Duration::from_micros(10)),
                Some(sleeps) => self
                    .platform
                    .sleep(passive, Duration::from_millis(1 << (sleeps / 4).min(6))),
            }
            round = round.saturating_add(1);
        }
    }
}
