//! Taking the card, bringing it up, and giving it back.

use connectx::command::{InitHca, QueryAdapter, QueryDevCap, QueryFunc, Sw2HwEq};
use connectx::context::EqContext;
use connectx::icm::Plan;
use connectx::query::{AdapterAnswer, Capabilities};
use connectx::registers::{Bar, CONTROL_BYTES, DOORBELL_BYTES, interrupt_clear};
use kmdf::Passive;
use kmdf::sync::WaitLock;
use triomphe::Arc;

use crate::commands::Commands;
use crate::device_owned::DeviceOwned;
use crate::dma::Access;
use crate::eq::{self, EventQueue};
use crate::fault::Fault;
use crate::function::Function;
use crate::icm::{Icm, Mapper};
use crate::multicast::MulticastTable;
use crate::platform::Platform;
use crate::{entry_ring, firmware, pci_state, reset};

/// What a start learns about the card.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// PCI device ID.
    pub device_id: u16,
    /// PCI revision.
    pub revision: u8,
    /// The board's PSID, padded with zeros. Text from the card, so not always printable.
    pub board_id: [u8; 16],
    /// What it can do.
    pub capabilities: Capabilities,
    /// Where its tables are.
    pub plan: Plan,
}

/// What a stop has made of the memory that the card knew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Release {
    /// The card can reach none of it.
    Done,
    /// The card could be neither shut down nor reset. Its own memory has been leaked, and so must
    /// any other that work requests point to.
    Failed,
}

/// A boot ROM or an earlier driver may have left the card running, so it is always reset.
pub fn take_card<P: Platform>(passive: &Passive, function: &Function<P>) -> Result<(), Fault> {
    function.check_mapped(Bar::Control.at(0), CONTROL_BYTES)?;
    function.check_mapped(Bar::Doorbells.at(0), DOORBELL_BYTES)?;
    reset::take_ownership(function)?;
    reset::reset(passive, function, reset::FLASH_WAIT_AT_START)
        .inspect_err(|_| reset::release_ownership(passive, function))
}

pub fn release_card<P: Platform>(
    passive: &Passive,
    function: &Function<P>,
    device_owned: &DeviceOwned<P>,
    needs_reset: bool,
) -> Release {
    // A card that has left the bus reaches no memory, and is reset if it ever comes back.
    let reset = match needs_reset && reset::answers(function) {
        true => reset::reset(passive, function, reset::FLASH_WAIT_AT_STOP),
        false => Ok(()),
    };
    let release = match reset {
        Ok(()) | Err(Fault::Gone(_)) => {
            device_owned.reclaim_all();
            Release::Done
        }
        Err(fault) => {
            function.sink.step_failed(fault);
            if let Err(fault) = pci_state::stop_bus_mastering(&function.pci) {
                function.sink.step_failed(fault);
            }
            // The next start turns bus mastering on again before it can reset the card.
            let kib = device_owned.leak_all() / 1024;
            function.sink.notice(format_args!(
                "the card may still use {kib} KiB of DMA memory, which is never freed"
            ));
            Release::Failed
        }
    };
    function.line_clear.replace(passive, None);
    reset::release_ownership(passive, function);
    release
}

/// What [`initialize`] makes.
pub struct Parts<P: Platform> {
    pub description: Description,
    pub icm: WaitLock<Icm<P>>,
    pub multicast: WaitLock<MulticastTable>,
    pub events: Arc<EventQueue<P>>,
}

/// From a reset card to firmware that has its tables and an event queue. No event is routed to
/// the queue yet, so it raises no interrupt before one is connected.
#[inline(never)]
pub fn initialize<P: Platform>(
    function: &Arc<Function<P>>,
    commands: &mut Commands<P>,
    device_owned: &DeviceOwned<P>,
) -> Result<Parts<P>, Fault> {
    let firmware = firmware::start(function, commands, device_owned)?;
    commands.firmware = Some(firmware);
    let commands = &*commands;

    let capabilities = Capabilities::parse(&commands.run(&QueryDevCap)?)?;
    let plan = Plan::new(&capabilities)?;
    firmware::map_auxiliary(function, commands, device_owned, &plan)?;
    let mapper = Mapper {
        commands,
        device_owned,
    };
    let mut icm = Icm::new(&mapper, &capabilities, &plan)?;
    commands.run(&InitHca {
        input: plan.init_hca(&capabilities),
    })?;

    let eqn = match capabilities.system_eqs {
        Some(system_eqs) => commands.run(&QueryFunc)?.first_eq(system_eqs)?,
        None => capabilities.first_eq,
    };
    let board = commands.run(&QueryAdapter)?;
    let line_clear = interrupt_clear(
        firmware.interrupt_clear,
        board.get(AdapterAnswer::INTERRUPT_PIN),
    );
    let memory = device_owned.allocate(entry_ring::bytes(eq::SIZE), "the event queue")?;
    let pages = icm.translate(&mapper, &memory, memory.length())?;
    let events = EventQueue::new(function, eqn, memory)?;
    function
        .line_clear
        .replace(&crate::passive()?, Some(line_clear));
    commands.run(&Sw2HwEq {
        eqn,
        context: EqContext::armed(eq::SIZE, pages.first),
    })?;

    let description = Description {
        device_id: pci_state::device_id(&function.pci)
            .ok_or(Fault::Gone("reading the device ID"))?,
        revision: pci_state::revision(&function.pci)?,
        board_id: board.board_id(),
        capabilities,
        plan,
    };
    let multicast = MulticastTable::new(&plan.multicast, capabilities.b0_steering)?;
    let no_memory = Fault::NoMemory("the card's locks");
    Ok(Parts {
        description,
        icm: WaitLock::new(icm).ok_or(no_memory)?,
        multicast: WaitLock::new(multicast).ok_or(no_memory)?,
        events,
    })
}
