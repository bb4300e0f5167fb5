//! NDIS 6.30, for Ethernet miniports that have no hardware of their own, with one protocol bound.
//!
//! The rules are those of Microsoft's documentation. There is no source to compare with.

mod life_cycle;
pub(crate) mod numbers;
mod oid;
mod receive;
mod registration;
mod send;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

pub use self::numbers::ndis_number;
pub use self::oid::OidReply;
use crate::Irql;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function};
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::wdf::Structure;

pub static FUNCTIONS: &[&[Function]] = &[
    life_cycle::FUNCTIONS,
    receive::FUNCTIONS,
    registration::FUNCTIONS,
    send::FUNCTIONS,
];

const MODULE: &str = "ndis.sys";
const ETHERNET_HEADER: usize = 14;

/// What a miniport says about its adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicLink {
    /// Its current address.
    pub mac: [u8; 6],
    /// The longest frame, less its header.
    pub mtu: u32,
    /// The media state.
    pub connected: bool,
    /// In bits a second; `u64::MAX` if it is unknown.
    pub speed: u64,
}

/// Frames through one adapter, since boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NicCounts {
    /// Given to the miniport.
    pub sent: u64,
    /// Of those, the ones that it has completed, by `NDIS_STATUS`.
    pub completed: BTreeMap<u32, u64>,
    /// Dropped, because the adapter was halted or asleep.
    pub unsent: u64,
    /// Indicated by the miniport.
    pub received: u64,
    /// Of those, the ones with `NDIS_RECEIVE_FLAGS_RESOURCES`.
    pub received_without_resources: u64,
}

/// What the library keeps for all adapters.
#[derive(Default)]
pub struct Library {
    allocations: FxHashMap<u64, receive::Allocation>,
}

type FrameSink = Box<dyn FnMut(&[u8]) + Send>;

/// The protocol above an adapter. It outlasts the adapter's halts.
#[derive(Default)]
pub struct Binding {
    miniport: Option<Miniport>,
    /// Directed, multicast and broadcast, unless this says otherwise.
    pub packet_filter: Option<u32>,
    pub multicast_list: Vec<[u8; 6]>,
    pub kept: VecDeque<Vec<u8>>,
    pub frame_sink: Option<FrameSink>,
    pub link_sink: Option<Box<dyn FnMut(Option<NicLink>) + Send>>,
    /// Indicated lists are kept until the adapter pauses.
    pub holds_receives: bool,
    pub counts: NicCounts,
}

/// The states of "Miniport Adapter States and Operations", but for Halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Initializing,
    Paused,
    Restarting,
    Running,
    Pausing,
    Halting,
}

/// An adapter, from `MiniportInitializeEx` to the end of `MiniportHaltEx`.
struct Miniport {
    /// Its driver's characteristics.
    handlers: Structure,
    phase: Phase,
    /// Its `MiniportAdapterContext`, from the registration attributes.
    context: Option<u64>,
    /// From the general attributes and later indications.
    link: Option<NicLink>,
    /// It is out of D0, or about to be halted, and gets no sends and none of the protocol's requests.
    is_closed: bool,
    /// Sends, returns and requests that are inside it.
    calls: u32,
    is_in_request: bool,
    sends: FxHashMap<u64, send::Send>,
    /// The lists that NDIS owns, with their frames.
    indicated: FxHashMap<u64, Vec<u8>>,
    /// Those of them that the protocol keeps.
    held: Vec<u64>,
}

impl Binding {
    pub fn link(&self) -> Option<NicLink> {
        self.miniport.as_ref()?.link
    }

    fn announce_link(&mut self) {
        let link = self.link();
        if let Some(sink) = &mut self.link_sink {
            sink(link);
        }
    }
}

impl State {
    /// The slot of an `NdisMiniportHandle`.
    pub fn slot_of_miniport(&self, handle: u64) -> Step<usize> {
        let is_it = |slot: &crate::pnp::Slot| {
            slot.node.fdo == Some(handle) && slot.binding.miniport.is_some()
        };
        let slot = self.slots.iter().position(is_it);
        slot.ok_or_else(|| {
            broken!(
                Handle,
                "{handle:#x} is no adapter, or one that has been halted"
            )
        })
    }

    fn miniport(&mut self, slot: usize) -> Step<&mut Miniport> {
        let miniport = self.slots[slot].binding.miniport.as_mut();
        miniport.ok_or_else(|| broken!(Handle, "the adapter has been halted"))
    }

    /// Whether the protocol may call the adapter: it is neither halted nor asleep.
    fn is_open(&self, slot: usize) -> bool {
        let miniport = self.slots[slot].binding.miniport.as_ref();
        miniport.is_some_and(|miniport| !miniport.is_closed)
    }

    /// Checks a call that goes up to the protocol, which may call the miniport again from within.
    fn check_upcall(&mut self, call: &Call, says_dispatch: bool) -> Step<()> {
        let task = self.scheduler.task();
        let irql = task.irql;
        ensure!(
            irql == Irql::DISPATCH || !says_dispatch,
            Irql,
            "the flags say DISPATCH_LEVEL at {irql}"
        );
        // Only the miniport's own locks count: no handler takes one of the driver below it.
        let locks = task.thread.locks.clone().into_iter();
        let mut spin_locks = locks.filter(|&(_, needs)| needs == Irql::DISPATCH);
        let caller = self
            .drivers()
            .find(|(_, driver)| driver.image.contains(call.context.rip));
        let caller = caller.map_or(0, |(service, _)| service);
        let is_own = |(lock, _)| {
            self.heap
                .block_at(lock)
                .is_none_or(|block| block.origin.service() == caller)
        };
        ensure!(!spin_locks.any(is_own), Lock, "a spin lock is held");
        Ok(())
    }

    /// The bit of a handler's flags that tells its IRQL.
    fn dispatch_flag(&mut self, flag: u64) -> u64 {
        flag * u64::from(self.scheduler.task().irql == Irql::DISPATCH)
    }

    pub fn passive_or_dispatch(&mut self) -> Irql {
        [Irql::PASSIVE, Irql::DISPATCH][self.scheduler.random.usize(..2)]
    }
}

/// A handler's name, and its offset in the characteristics.
macro_rules! handler {
    ($name:literal, $field:ident) => {
        (
            $name,
            $crate::ndis::numbers::ndis!(NDIS_MINIPORT_DRIVER_CHARACTERISTICS::$field),
        )
    };
}
use handler;

impl Host {
    pub fn is_miniport(&self, slot: usize) -> bool {
        let mut state = self.state();
        (state.driver_of_slot(slot)).is_ok_and(|driver| driver.miniport.is_some())
    }

    /// Calls a handler with the adapter's context and then `arguments`. A halt waits for it.
    async fn call_handler(
        &self,
        slot: usize,
        (name, offset): (&'static str, u64),
        arguments: &[u64],
    ) -> Step<u32> {
        let (function, context) = {
            let mut state = self.state();
            let miniport = state.miniport(slot)?;
            miniport.calls += 1;
            let function = miniport.handlers.pointer(offset as usize);
            (function, miniport.context.unwrap_or_default())
        };
        let result = self
            .call(name, function, &[&[context], arguments].concat())
            .await?;
        let mut state = self.state();
        state.miniport(slot)?.calls -= 1;
        state.scheduler.wake(Signal::Slot(slot));
        Ok(result as u32)
    }
}
