//! Callbacks that run later: work items, and the DPCs of timers and interrupts.

use super::Structure;
use super::device::Device;
use super::object::{Attributes, Kind};
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{Irql, memory};

// WDF_WORKITEM_CONFIG.
const CONFIG_SIZE: usize = 24;
const EVT_WORK_ITEM: usize = 8;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfWorkItemCreate", Irql::DISPATCH, create)
        .wdf(379)
        .allocates(),
    Function::new("WdfWorkItemEnqueue", Irql::DISPATCH, enqueue).wdf(380),
    Function::new(
        "WdfWorkItemGetParentObject",
        Irql::DISPATCH,
        |state, call| state.wdf.parent::<WorkItem>(call.arg(0)),
    )
    .wdf(381),
    blocking!("WdfWorkItemFlush", Irql::PASSIVE, flush).wdf(382),
];

/// Where an object's callback stands. It can be queued again as soon as it has started.
#[derive(Default)]
pub struct Deferred {
    queued: bool,
    running: u32,
}

/// A callback whose arguments are its object and that object's parent.
#[derive(Clone, Copy)]
pub struct Routine {
    pub name: &'static str,
    pub function: u64,
    pub irql: Irql,
}

struct WorkItem(Routine);

impl Kind for WorkItem {
    const NAME: &'static str = "WDFWORKITEM";
    const DELETABLE: bool = true;
}

impl State {
    /// Queues an object's callback unless it is queued already, and says whether it did.
    pub(super) fn defer(&mut self, handle: u64, routine: Routine, affinity: u64) -> Step<bool> {
        let object = self.wdf.object(handle)?;
        if object.dying || std::mem::replace(&mut object.deferred.queued, true) {
            return Ok(false);
        }
        let arguments = [handle, object.parent.unwrap_or_default()];
        self.spawn_on(routine.irql, affinity, async move |host| {
            {
                let mut state = host.state();
                let deferred = &mut state.wdf.object(handle)?.deferred;
                *deferred = Deferred {
                    queued: false,
                    running: deferred.running + 1,
                };
                state.scheduler.task().thread.serving = Some(handle);
            }
            host.call(routine.name, routine.function, &arguments)
                .await?;
            let state = &mut *host.state();
            state.wdf.object(handle)?.deferred.running -= 1;
            state.scheduler.wake(Signal::Object(handle));
            if routine.irql == Irql::DISPATCH {
                state.timings.dpc.record(state.scheduler.task().thread.cost);
            }
            Ok(())
        });
        Ok(true)
    }

    /// The attributes of a timer or work item, whose parent must be a device or lie under one.
    pub(super) fn attributes_under_device(&mut self, address: u64) -> Step<Attributes> {
        let attributes = Attributes::read(address)?;
        let mut ancestor = attributes.parent();
        while let Some(handle) = ancestor {
            if self.wdf.find::<Device>(handle).is_some() {
                return Ok(attributes);
            }
            ancestor = self.wdf.object(handle)?.parent;
        }
        Err(broken!(
            Parameter,
            "ParentObject must be a device, or lie under one"
        ))
    }
}

impl Host {
    /// Waits until an object's callback is neither queued nor running.
    pub(super) async fn flush(&self, handle: u64) -> Step<()> {
        let own = self.state().scheduler.task().thread.serving == Some(handle);
        ensure!(!own, Hang, "a callback waits for its own end");
        let idle = |state: &mut State| {
            let deferred = &state.wdf.object(handle)?.deferred;
            Ok(!deferred.queued && deferred.running == 0)
        };
        self.wait_until(
            Signal::Object(handle),
            "a work item, timer or DPC to return",
            idle,
        )
        .await
    }
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let function =
        Structure::read(call.arg(0), "WDF_WORKITEM_CONFIG", CONFIG_SIZE)?.pointer(EVT_WORK_ITEM);
    ensure!(function != 0, Parameter, "EvtWorkItemFunc is null");
    let attributes = state.attributes_under_device(call.arg(1))?;
    let item = WorkItem(Routine {
        name: "EvtWorkItemFunc",
        function,
        irql: Irql::PASSIVE,
    });
    let handle = state.create_object(item, attributes.parent(), attributes)?;
    memory::write_u64(call.arg(2), handle).and(SUCCESS)
}

fn enqueue(state: &mut State, call: &Call) -> Step<u64> {
    let routine = state.wdf.get::<WorkItem>(call.arg(0))?.0;
    ensure!(
        !state.wdf.object(call.arg(0))?.dying,
        Sequence,
        "the work item is being deleted"
    );
    state.defer(call.arg(0), routine, u64::MAX).and(SUCCESS)
}

async fn flush(host: &Host, call: &Call<'_>) -> Step<u64> {
    host.state().wdf.get::<WorkItem>(call.arg(0))?;
    host.flush(call.arg(0)).await.and(SUCCESS)
}
