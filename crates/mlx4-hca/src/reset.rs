//! Ownership of the card, and its software reset. The times are those of Linux's mlx4.

use core::time::Duration;

use connectx::registers::{FLASH_SEMAPHORE, OWNERSHIP, RESET};
use kmdf::Passive;

use crate::fault::Fault;
use crate::function::{ALL_ONES, Function};
use crate::pci_state::{self, PciState};
use crate::platform::Platform;

/// How long a start waits for a flash update.
pub const FLASH_WAIT_AT_START: Duration = Duration::from_secs(10);
/// How long a stop does: enough for a tool that only reads the flash.
pub const FLASH_WAIT_AT_STOP: Duration = Duration::from_secs(1);
/// The card is left alone for this long: a read can overtake the write that starts the reset.
const RESET_TIME: Duration = Duration::from_secs(1);
const RETURN_LIMIT: Duration = Duration::from_secs(2);
const RELEASE_TIME: Duration = Duration::from_secs(1);

pub fn answers<P: Platform>(function: &Function<P>) -> bool {
    pci_state::device_id(&function.pci).is_some()
}

pub fn take_ownership<P: Platform>(function: &Function<P>) -> Result<(), Fault> {
    match function.read(OWNERSHIP) {
        0 => Ok(()),
        ALL_ONES => Err(Fault::Gone("taking ownership")),
        _ => Err(Fault::Owned),
    }
}

pub fn release_ownership<P: Platform>(passive: &Passive, function: &Function<P>) {
    if answers(function) && pci_state::decodes_registers(&function.pci) {
        function.write(OWNERSHIP, 0);
        function.platform.sleep(passive, RELEASE_TIME);
    }
}

/// Resets the card, unless a flash update outlasts `flash_wait`: a reset in the middle of one
/// could leave the card without firmware.
#[inline(never)]
pub fn reset<P: Platform>(
    passive: &Passive,
    function: &Function<P>,
    flash_wait: Duration,
) -> Result<(), Fault> {
    answers(function)
        .then_some(())
        .ok_or(Fault::Gone("reset"))?;
    let saved = PciState::save(&function.pci)?;
    function.poll(passive, |waited| match function.read(FLASH_SEMAPHORE) {
        0 => Some(Ok(())),
        ALL_ONES => Some(Err(Fault::Gone("reset"))),
        _ => (waited >= flash_wait)
            .then_some(Err(Fault::Reset("a flash update holds the semaphore"))),
    })?;
    // An ISR on a shared line must leave the card alone from here on.
    function.line_clear.replace(passive, None);
    function.write(RESET, 1);
    function.platform.sleep(passive, RESET_TIME);
    function.poll(passive, |waited| match answers(function) {
        true => Some(Ok(())),
        false => {
            (waited >= RETURN_LIMIT).then_some(Err(Fault::Reset("the card did not come back")))
        }
    })?;
    saved.restore(&function.pci)
}
