//! A device's interrupt: its policy, its ISR and its DPC.

use super::Structure;
use super::deferred::Routine;
use super::object::{Attributes, Kind};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{Irql, memory};

// WDF_INTERRUPT_CONFIG.
const CONFIG_SIZE: usize = 104;
const EVT_ISR: usize = 24;
const EVT_DPC: usize = 32;
const PASSIVE_HANDLING: usize = 88;
const UNMODELLED: &[(usize, &str)] = &[
    (8, "an interrupt's SpinLock"),
    (40, "EvtInterruptEnable"),
    (48, "EvtInterruptDisable"),
    (56, "EvtInterruptWorkItem"),
    (64, "InterruptRaw"),
    (80, "an interrupt's WaitLock"),
];
// WDF_INTERRUPT_EXTENDED_POLICY.
const POLICY_SIZE: usize = 32;
const POLICY: usize = 4;
const TARGET_MASK: usize = 16;
const TARGET_GROUP: usize = 24;
const SPECIFIED_PROCESSORS: u32 = 4;
/// How often the ISR may run while the line stays asserted.
const STORM: u32 = 1000;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfInterruptCreate", Irql::DISPATCH, create)
        .wdf(141)
        .allocates(),
    Function::new("WdfInterruptQueueDpcForIsr", Irql::DEVICE, |state, call| {
        let function = state.wdf.get::<Interrupt>(call.arg(0))?.dpc;
        ensure!(
            function != 0,
            Parameter,
            "the interrupt has no EvtInterruptDpc"
        );
        let routine = Routine {
            name: "EvtInterruptDpc",
            function,
            irql: Irql::DISPATCH,
        };
        let here = 1 << state.scheduler.task().processor;
        state.defer(call.arg(0), routine, here).map(u64::from)
    })
    .wdf(142),
    Function::new("WdfInterruptGetDevice", Irql::DEVICE, |state, call| {
        state.wdf.parent::<Interrupt>(call.arg(0))
    })
    .wdf(151),
    Function::new("WdfInterruptSetExtendedPolicy", Irql::DISPATCH, set_policy).wdf(389),
];

struct Interrupt {
    slot: usize,
    isr: u64,
    dpc: u64,
}

impl Kind for Interrupt {
    const NAME: &'static str = "WDFINTERRUPT";
}

/// The path from a device to its ISR.
#[derive(Default)]
pub struct Connection {
    handle: Option<u64>,
    /// The processors that the driver asked for.
    pub policy: Option<u64>,
    /// The processors that it was given.
    pub affinity: u64,
    connected: bool,
    /// A message has arrived, or another device has raised the shared line.
    pub pending: bool,
    /// A task is serving the interrupt. The interrupt's spin lock allows only one.
    in_service: bool,
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.slot_of_fdo(call.arg(0))?;
    let config = Structure::read(call.arg(1), "WDF_INTERRUPT_CONFIG", CONFIG_SIZE)?;
    config.refuse(UNMODELLED)?;
    let node = &state.slots[slot].node;
    let modelled = node.adding && node.interrupt.handle.is_none() && !config.flag(PASSIVE_HANDLING);
    ensure!(
        modelled,
        Unimplemented,
        "the host has one DIRQL interrupt, made in EvtDriverDeviceAdd"
    );
    let interrupt = Interrupt {
        slot,
        isr: config.pointer(EVT_ISR),
        dpc: config.pointer(EVT_DPC),
    };
    ensure!(interrupt.isr != 0, Parameter, "EvtInterruptIsr is null");
    let handle =
        state.create_object(interrupt, Some(call.arg(0)), Attributes::read(call.arg(2))?)?;
    state.slots[slot].node.interrupt.handle = Some(handle);
    memory::write_u64(call.arg(3), handle).and(SUCCESS)
}

fn set_policy(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.wdf.get::<Interrupt>(call.arg(0))?.slot;
    let policy = Structure::read(call.arg(1), "WDF_INTERRUPT_EXTENDED_POLICY", POLICY_SIZE)?;
    let node = &mut state.slots[slot].node;
    ensure!(
        node.adding,
        Sequence,
        "a policy has no effect after EvtDriverDeviceAdd"
    );
    let mask = policy.pointer(TARGET_MASK) & state.scheduler.processors;
    let specified = policy.u32(POLICY) == SPECIFIED_PROCESSORS;
    let possible = mask != 0 && policy.bytes(TARGET_GROUP) == [0, 0];
    ensure!(
        possible || !specified,
        Parameter,
        "the policy names no active processor"
    );
    node.interrupt.policy = specified.then_some(mask);
    SUCCESS
}

impl State {
    fn interrupt_wanted(&self, slot: usize) -> bool {
        let interrupt = &self.slots[slot].node.interrupt;
        interrupt.connected && (interrupt.pending || self.slots[slot].link.line)
    }

    /// Starts the ISR if the device is asking for it.
    pub fn deliver_interrupt(&mut self, slot: usize) {
        let wanted = self.interrupt_wanted(slot);
        let interrupt = &mut self.slots[slot].node.interrupt;
        if wanted && !std::mem::replace(&mut interrupt.in_service, true) {
            let affinity = interrupt.affinity;
            self.spawn_on(Irql::DEVICE, affinity, async move |host| {
                serve(&host, slot).await
            });
        }
    }

    pub fn connect_interrupt(&mut self, slot: usize) {
        let shared_line = !self.slots[slot].uses_messages();
        let interrupt = &mut self.slots[slot].node.interrupt;
        interrupt.connected = interrupt.handle.is_some();
        // Earlier messages are lost. On a shared line, another device interrupts at once.
        interrupt.pending = shared_line;
        self.deliver_interrupt(slot);
    }
}

async fn serve(host: &Host, slot: usize) -> Step<()> {
    let handle = host.state().slots[slot]
        .node
        .interrupt
        .handle
        .unwrap_or_default();
    let isr = host.state().wdf.get::<Interrupt>(handle)?.isr;
    let mut runs = 0;
    while host.state().interrupt_wanted(slot) {
        runs += 1;
        ensure!(
            runs <= STORM,
            Interrupt,
            "still asserted after {STORM} runs of EvtInterruptIsr"
        );
        host.state().slots[slot].node.interrupt.pending = false;
        host.call("EvtInterruptIsr", isr, &[handle, 0]).await?;
        let state = &mut *host.state();
        let task = state.scheduler.task();
        state.timings.isr.record(task.thread.cost);
        let statistics = &mut state.slots[slot].statistics;
        statistics.interrupts += 1;
        statistics.isr_processors |= 1 << task.processor;
    }
    let mut state = host.state();
    state.slots[slot].node.interrupt.in_service = false;
    state.scheduler.wake(Signal::Slot(slot));
    Ok(())
}

impl Host {
    /// Disconnects the interrupt, and waits for its ISR and its DPC.
    pub async fn disconnect_interrupt(&self, slot: usize) -> Step<()> {
        self.state().slots[slot].node.interrupt.connected = false;
        let quiet = |state: &mut State| Ok(!state.slots[slot].node.interrupt.in_service);
        self.wait_until(Signal::Slot(slot), "EvtInterruptIsr to return", quiet)
            .await?;
        let Some(handle) = self.state().slots[slot].node.interrupt.handle else {
            return Ok(());
        };
        self.flush(handle).await
    }
}
