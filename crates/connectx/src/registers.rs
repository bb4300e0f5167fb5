//! The card's registers. All are big-endian.

use ib_wire::Qpn;

use crate::PAGE;
use crate::number::{Cqn, Eqn};

/// A memory BAR of the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    /// BAR0, the control space.
    Control = 0,
    /// BAR2, the doorbell (UAR) pages.
    Doorbells = 2,
}

impl Bar {
    /// The BAR with this number in configuration space.
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Control, Self::Doorbells]
            .into_iter()
            .find(|bar| *bar as u32 == number)
    }

    /// The register at `offset`.
    pub const fn at(self, offset: usize) -> Register {
        Register { bar: self, offset }
    }
}

/// Where a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// Which BAR.
    pub bar: Bar,
    /// Where in it.
    pub offset: usize,
}

impl Register {
    /// The register so many 32-bit words further on.
    pub const fn word(self, index: usize) -> Self {
        self.bar.at(self.offset + 4 * index)
    }
}

/// The command register: six words of arguments, then [`HCR_CONTROL`].
pub const HCR: Register = Bar::Control.at(0x8_0680);
/// The immediate result of a polled command, high word first.
pub const HCR_RESULT: Register = HCR.word(3);
/// The word that starts a command and reports its end.
pub const HCR_CONTROL: Register = HCR.word(6);
/// Reading 0 takes the card; writing 0 gives it back.
pub const OWNERSHIP: Register = Bar::Control.at(0x8_069c);
/// Writing 1 resets the card.
pub const RESET: Register = Bar::Control.at(0xf_0010);
/// Reading 0 takes it, which keeps a flash update from overlapping the reset.
pub const FLASH_SEMAPHORE: Register = Bar::Control.at(0xf_03fc);
/// How much of BAR0 must be mapped.
pub const CONTROL_BYTES: usize = 0x10_0000;

/// The doorbell page of every QP and CQ; the pages below belong to event queues.
pub const UAR_PAGE: u32 = 128;
/// How much of BAR2 must be mapped.
pub const DOORBELL_BYTES: usize = (UAR_PAGE as usize + 1) * PAGE;
/// Takes [`send_doorbell`].
pub const SEND_DOORBELL: Register = Bar::Doorbells.at(UAR_PAGE as usize * PAGE + 0x14);
/// Takes [`CqArm::doorbell`], in one 64-bit store.
pub const CQ_DOORBELL: Register = Bar::Doorbells.at(UAR_PAGE as usize * PAGE + 0x20);
/// The card keeps this much of an event or completion queue's consumer count.
pub const COUNT_MASK: u32 = 0xff_ffff;

/// What tells the card that a QP has new sends.
#[inline]
pub fn send_doorbell(qpn: Qpn) -> u32 {
    qpn.get() << 8
}

/// The doorbell of an event queue.
pub fn eq_doorbell(eqn: Eqn) -> Register {
    let eqn = eqn.get() as usize;
    Bar::Doorbells.at(eqn / 4 * PAGE + 0x800 + eqn % 4 * 8)
}

/// Reports `consumed` events, and asks for the next interrupt.
pub fn eq_arm(consumed: u32) -> u32 {
    1 << 31 | consumed & COUNT_MASK
}

/// The two steps that ask for an event at a completion queue's next entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqArm {
    /// Goes first, into the second word of the doorbell record.
    pub record: u32,
    /// Goes second, to [`CQ_DOORBELL`].
    pub doorbell: u64,
}

impl CqArm {
    /// `sequence` starts at 1 and goes up with every completion event.
    pub fn new(cqn: Cqn, sequence: u32, consumed: u32) -> Self {
        const NEXT_COMPLETION: u32 = 2 << 24;
        let command = (sequence & 3) << 28 | NEXT_COMPLETION;
        let consumed = consumed & COUNT_MASK;
        Self {
            record: command | consumed,
            doorbell: u64::from(command | cqn.get()) << 32 | u64::from(consumed),
        }
    }
}

/// The half of the 64-bit interrupt-clear register, and the word for it, that lower line `pin`.
pub fn interrupt_clear(register: Register, pin: u8) -> (Register, u32) {
    (register.word(usize::from(pin < 32)), 1 << (pin % 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_page_holds_four_event_doorbells() {
        assert_eq!(
            [4, 7, 28].map(|eqn| eq_doorbell(Eqn::new(eqn).unwrap()).offset),
            [0x1800, 0x1818, 0x7800]
        );
    }

    #[test]
    fn doorbells_drop_the_high_bits_of_their_counters() {
        assert_eq!(eq_arm(0x0100_0002), 0x8000_0002);
        let arm = CqArm::new(Cqn::new(0x80).unwrap(), 5, 0x0100_0002);
        assert_eq!(
            (arm.record, arm.doorbell),
            (0x1200_0002, 0x1200_0080_0000_0002)
        );
    }

    #[test]
    fn low_pins_are_in_the_second_word() {
        assert_eq!(
            [3, 33].map(|pin| interrupt_clear(HCR, pin)),
            [(HCR.word(1), 8), (HCR, 2)]
        );
    }
}
