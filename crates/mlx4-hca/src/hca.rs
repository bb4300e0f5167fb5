//! One run of the firmware, from reset to reset.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use connectx::command::{
    AnswerFirmwareRequest, CloseHca, ConfigureSpecialQps, GetFirmwareRequest, Hw2SwEq, MapEq, Nop,
    UnmapFa, UnmapIcmAux,
};
use connectx::entry::EventType;
use connectx::mailbox::MulticastEntry;
use connectx::number::MttIndex;
use kmdf::Passive;
use kmdf::sync::WaitLock;
use triomphe::Arc;

use crate::bring_up::{Description, Parts, Release, initialize, release_card, take_card};
use crate::commands::{Commands, Completion};
use crate::device_owned::DeviceOwned;
use crate::dma::Access;
use crate::eq::EventQueue;
use crate::fault::{Fault, passive};
use crate::function::{Function, InterruptKind};
use crate::icm::{Icm, Kind, Mapper, Pages};
use crate::multicast::MulticastTable;
use crate::platform::Platform;
use crate::{pci_state, reset};

const NO_MEMORY: Fault = Fault::NoMemory("the card's state");

/// Running firmware. `PASSIVE_LEVEL`, but for [`Self::events`].
///
/// Its owner calls [`start`](Self::start), [`enable_events`](Self::enable_events), and in the end
/// [`begin_stop`](Self::begin_stop), [`disable_events`](Self::disable_events) and [`stop`](Self::stop).
/// The last is enough from any state: what cannot be undone step by step is undone by a reset.
pub struct Hca<P: Platform> {
    pub(crate) function: Arc<Function<P>>,
    pub(crate) commands: Commands<P>,
    pub(crate) device_owned: Arc<DeviceOwned<P>>,
    pub(crate) multicast: WaitLock<MulticastTable>,
    /// Objects that the card has, and event routing. While there are any, only a reset stops it.
    pub(crate) objects: AtomicU32,
    description: Description,
    icm: WaitLock<Icm<P>>,
    events: Arc<EventQueue<P>>,
}

impl<P: Platform> Hca<P> {
    /// Resets the card and starts its firmware, with polled commands and no interrupt. A failure
    /// is reported and unwound.
    pub fn start(passive: &Passive, function: &Arc<Function<P>>) -> Result<Arc<Self>, Fault> {
        let report = |fault: &Fault| function.sink.step_failed(*fault);
        let device_owned = Arc::try_new(DeviceOwned::new(function))
            .map_err(|_| NO_MEMORY)
            .inspect_err(report)?;
        take_card(passive, function).inspect_err(report)?;
        Self::bring_up(function, &device_owned)
            .inspect_err(|_| _ = release_card(passive, function, &device_owned, true))
    }

    #[inline(never)]
    fn bring_up(
        function: &Arc<Function<P>>,
        device_owned: &Arc<DeviceOwned<P>>,
    ) -> Result<Arc<Self>, Fault> {
        let report = |fault: &Fault| function.sink.step_failed(*fault);
        let mut commands = Commands::new(function, device_owned).inspect_err(report)?;
        let Parts {
            description,
            icm,
            multicast,
            events,
        } = initialize(function, &mut commands, device_owned)
            .inspect_err(|fault| commands.report(*fault))?;
        commands.events = Some(events.clone());
        let (function, device_owned, objects) =
            (function.clone(), device_owned.clone(), AtomicU32::new(0));
        Arc::try_new(Self {
            function,
            commands,
            device_owned,
            multicast,
            objects,
            description,
            icm,
            events,
        })
        .map_err(|_| NO_MEMORY)
        .inspect_err(report)
    }

    /// The PCI function.
    pub fn function(&self) -> &Function<P> {
        &self.function
    }

    /// The way to the firmware.
    pub fn commands(&self) -> &Commands<P> {
        &self.commands
    }

    /// The event queue. Any IRQL.
    pub fn events(&self) -> &EventQueue<P> {
        &self.events
    }

    /// What the card is.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The events that the driver asks for. Completions are not among them: a CQ's context routes those.
    pub fn wanted_events(&self) -> u64 {
        const ALWAYS: [EventType; 9] = [
            EventType::CQ_ERROR,
            EventType::QP_FATAL,
            EventType::PORT_CHANGE,
            EventType::COMMAND,
            EventType::ECC,
            EventType::QP_INVALID_REQUEST,
            EventType::QP_ACCESS_ERROR,
            EventType::FIRMWARE_REQUEST,
            EventType::FATAL_WARNING,
        ];
        let management = self
            .description
            .capabilities
            .management_events
            .then_some(EventType::PORT_MANAGEMENT);
        ALWAYS
            .into_iter()
            .chain(management)
            .fold(0, |mask, kind| mask | kind.mask())
    }

    /// Starts or stops sending the events in a mask to the queue.
    pub fn route_events(&self, events: u64, is_mapped: bool) -> Result<(), Fault> {
        self.commands.run(&MapEq {
            eqn: self.events.number(),
            events,
            is_mapped,
        })
    }

    /// Proves that interrupts arrive, and lets commands end by them. The interrupt must be connected.
    pub fn enable_events(&self) -> Result<(), Fault> {
        self.objects.fetch_add(1, Relaxed);
        // With the queue empty, this only arms it.
        self.events.poll(|_, _| {});
        self.route_events(self.wanted_events(), true)?;
        self.commands.complete_by(Completion::InterruptTest)?;
        self.commands.run(&Nop)?;
        self.commands.complete_by(Completion::Event)?;
        self.commands.run(&ConfigureSpecialQps {
            first: Some(self.description.capabilities.first_special_qp),
        })
    }

    /// Goes back to polled commands, and finds dead firmware without waiting for one to time out.
    pub fn begin_stop(&self) -> Result<(), Fault> {
        self.commands.complete_by(Completion::Polled)?;
        self.commands.check_alive("stopping")
    }

    /// Undoes [`Self::enable_events`], once every object is destroyed.
    pub fn disable_events(&self) -> Result<(), Fault> {
        self.commands.run(&ConfigureSpecialQps { first: None })?;
        self.route_events(self.wanted_events(), false)?;
        self.objects.fetch_sub(1, Relaxed);
        Ok(())
    }

    /// Asks a failed card not to raise its line until its reset. Some cards ignore this, so the ISR
    /// goes on calling [`Function::lower_line`].
    pub fn mask_interrupt(&self) -> Result<(), Fault> {
        match self.function.interrupt {
            InterruptKind::Line => pci_state::mask_line(&self.function.pci),
            InterruptKind::Message => Ok(()),
        }
    }

    /// Shuts the firmware down, or else resets the card, and gives the card up. No ISR may be using
    /// the event queue. Afterwards every command fails.
    pub fn stop(&self, passive: &Passive) -> Release {
        // An interrupt raised just as it was disconnected would hold a shared line for good.
        if reset::answers(&self.function) {
            self.function.lower_line();
        }
        let is_orderly = self.commands.fault().is_none()
            && self.objects.load(Relaxed) == 0
            && self
                .shut_down()
                .inspect_err(|fault| self.commands.report(*fault))
                .is_ok();
        self.commands.fail(Fault::Stopped);
        release_card(passive, &self.function, &self.device_owned, !is_orderly)
    }

    /// Does one thing that the firmware asks for on behalf of a BMC that shares a port: it
    /// attaches QPs of the firmware's own to a multicast group, or detaches them.
    #[inline(never)]
    pub fn serve_firmware_request(&self) -> Result<(), Fault> {
        const EINVAL: u16 = 22;
        let change = self.commands.run(&GetFirmwareRequest)?.multicast_change();
        let served = change
            .ok_or(Fault::Invalid(
                "the firmware made a request of an unknown type",
            ))
            .and_then(|change| {
                self.multicast.with(&passive()?, |table| {
                    change.members().try_for_each(|member| {
                        match change.get(MulticastEntry::IS_REMOVAL) {
                            true => table.detach(&self.commands, change.group(), member.qpn()),
                            false => table.attach(&self.commands, change.group(), member),
                        }
                    })
                })
            });
        self.commands
            .run(&AnswerFirmwareRequest {
                errno: served.map_or(EINVAL, |()| 0),
            })
            .and(served)
    }

    /// Zeroed memory for work requests to point to. It is freed by [`Self::free`], or else when the
    /// card stops.
    pub fn allocate(&self, bytes: usize, what: &'static str) -> Result<Arc<P::Buffer>, Fault> {
        self.device_owned.allocate(bytes, what)
    }

    /// Gives back memory from [`Self::allocate`] that no queue of the card points to any more.
    pub fn free(&self, buffer: Arc<P::Buffer>) {
        self.device_owned.reclaim(&buffer);
    }

    /// The translation entries that this run has used.
    pub fn translations(&self) -> Result<Range<u32>, Fault> {
        Ok(self
            .icm
            .with(&passive()?, |icm| icm.numbers(Kind::Mtt).ever_taken()))
    }

    /// Fills `out` with translation entries from `first`.
    pub fn read_translations(&self, first: u32, out: &mut [u8]) -> Result<(), Fault> {
        self.icm.with(&passive()?, |icm| {
            (first..)
                .zip(out.chunks_mut(MttIndex::ENTRY_BYTES as usize))
                .try_for_each(|(index, entry)| {
                    let (memory, offset) = icm.locate_translation(index)?;
                    memory.read(offset, entry)
                })
        })
    }

    pub(crate) fn with_icm<R>(
        &self,
        action: impl FnOnce(&mut Icm<P>, &Mapper<'_, P>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let mapper = Mapper {
            commands: &self.commands,
            device_owned: &self.device_owned,
        };
        self.icm.with(&passive()?, |icm| action(icm, &mapper))
    }

    /// Allots a number, and has `make` build an object from it and from the same under its tag.
    /// If that fails, the number and the object's memory are given back.
    pub(crate) fn create<T>(
        &self,
        kind: Kind,
        mapped: Option<&Mapped<P>>,
        make: impl FnOnce(u32, u32) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let numbers = self.with_icm(|icm, mapper| {
            let index = icm.take(mapper, kind, 1)?.start;
            Ok((index, icm.numbers(kind).tagged(index)))
        });
        let made = numbers.and_then(|(index, tagged)| {
            make(index, tagged).inspect_err(|_| self.give_back(kind, index..index + 1))
        });
        // After a command that never ended, the card may have the memory.
        if let (Err(fault), Some(mapped)) = (&made, mapped)
            && !fault.is_fatal()
        {
            self.unmap(mapped);
        }
        made
    }

    pub(crate) fn give_back(&self, kind: Kind, numbers: Range<u32>) {
        // At a raised IRQL the numbers stay taken, which is safe.
        if let Some(passive) = Passive::current() {
            self.icm
                .with(&passive, |icm| icm.numbers(kind).give_back(numbers));
        }
    }

    /// Hands `memory` to the card, and lists its first `bytes` in translation entries.
    pub(crate) fn map(&self, memory: Arc<P::Buffer>, bytes: usize) -> Result<Mapped<P>, Fault> {
        match self.with_icm(|icm, mapper| icm.translate(mapper, &memory, bytes)) {
            Ok(pages) => Ok(Mapped { memory, pages }),
            Err(fault) => {
                self.free(memory);
                Err(fault)
            }
        }
    }

    /// Undoes [`Self::map`], once the card has let go.
    pub(crate) fn unmap(&self, mapped: &Mapped<P>) {
        self.give_back(Kind::Mtt, mapped.pages.entries.clone());
        self.device_owned.reclaim(&mapped.memory);
    }

    fn shut_down(&self) -> Result<(), Fault> {
        self.commands.run(&Hw2SwEq {
            eqn: self.events.number(),
        })?;
        self.commands.run(&CloseHca)?;
        self.icm
            .with(&passive()?, |icm| icm.unmap_all(&self.commands))?;
        self.commands.run(&UnmapIcmAux)?;
        self.commands.run(&UnmapFa)
    }
}

/// Memory that the card reaches through translation entries.
pub struct Mapped<P: Platform> {
    pub memory: Arc<P::Buffer>,
    pub pages: Pages,
}

impl<P: Platform> Clone for Mapped<P> {
    fn clone(&self) -> Self {
        Self {
            memory: self.memory.clone(),
            pages: self.pages.clone(),
        }
    }
}
