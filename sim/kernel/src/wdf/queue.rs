//! I/O queues: parallel ones that call the driver, and manual ones that hold requests for it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::device::Device;
use super::file::File;
use super::object::{Attributes, Kind};
use super::request::Request;
use super::{Ioctl, Structure, Ticket};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, status};
use crate::host::{Host, State};
use crate::{Irql, Status, memory};

// WDF_IO_QUEUE_CONFIG.
const CONFIG_SIZE: usize = 96;
const DISPATCH_TYPE: usize = 4;
const POWER_MANAGED: usize = 8;
const DEFAULT_QUEUE: usize = 13;
const EVT_DEVICE_CONTROL: usize = 40;
const PRESENTED_REQUESTS: usize = 80;
const UNMODELLED: &[(usize, &str)] = &[
    (16, "EvtIoDefault"),
    (24, "EvtIoRead"),
    (32, "EvtIoWrite"),
    (48, "EvtIoInternalDeviceControl"),
    (56, "EvtIoStop"),
    (64, "EvtIoResume"),
    (72, "EvtIoCanceledOnQueue"),
];
const PARALLEL: u32 = 2;
const MANUAL: u32 = 3;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfIoQueueCreate", Irql::DISPATCH, create)
        .wdf(152)
        .allocates(),
    Function::new("WdfIoQueueGetDevice", Irql::DISPATCH, |state, call| {
        state.wdf.parent::<Queue>(call.arg(0))
    })
    .wdf(157),
    Function::new(
        "WdfIoQueueRetrieveNextRequest",
        Irql::DISPATCH,
        |state, call| retrieve(state, call.arg(0), None, call.arg(1)),
    )
    .wdf(158),
    Function::new(
        "WdfIoQueueRetrieveRequestByFileObject",
        Irql::DISPATCH,
        |state, call| {
            state.wdf.get::<File>(call.arg(1))?;
            retrieve(state, call.arg(0), Some(call.arg(1)), call.arg(2))
        },
    )
    .wdf(159),
    Function::new("WdfRequestForwardToIoQueue", Irql::DISPATCH, forward)
        .wdf(281)
        .fails_with(Status::DEVICE_BUSY),
];

struct Queue {
    /// `EvtIoDeviceControl`, unless the queue is manual.
    handler: Option<u64>,
    requests: VecDeque<u64>,
}

impl Kind for Queue {
    const NAME: &'static str = "WDFQUEUE";
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let device = call.arg(0);
    let config = Structure::read(call.arg(1), "WDF_IO_QUEUE_CONFIG", CONFIG_SIZE)?;
    config.refuse(UNMODELLED)?;
    ensure!(
        config.u32(POWER_MANAGED) == 0,
        Unimplemented,
        "the host lacks power-managed queues"
    );
    let handler = Some(config.pointer(EVT_DEVICE_CONTROL)).filter(|&handler| handler != 0);
    let kind = config.u32(DISPATCH_TYPE);
    let modelled = kind == MANUAL || kind == PARALLEL && config.u32(PRESENTED_REQUESTS) == u32::MAX;
    ensure!(
        modelled,
        Unimplemented,
        "the host has only manual queues and unlimited parallel ones"
    );
    ensure!(
        handler.is_some() == (kind == PARALLEL),
        Parameter,
        "only a manual queue has no handler"
    );
    state.slot_of_fdo(device)?;
    let queue = Queue {
        handler,
        requests: VecDeque::new(),
    };
    let handle = state.create_object(queue, Some(device), Attributes::read(call.arg(2))?)?;
    if config.flag(DEFAULT_QUEUE) {
        let previous = state
            .wdf
            .get::<Device>(device)?
            .default_queue
            .replace(handle);
        ensure!(
            previous.is_none(),
            Sequence,
            "the device already has a default queue"
        );
    }
    memory::write_optional(call.arg(3), &handle.to_le_bytes()).and(SUCCESS)
}

fn retrieve(state: &mut State, queue: u64, file: Option<u64>, out: u64) -> Step<u64> {
    let manual = state.wdf.get::<Queue>(queue)?.handler.is_none();
    ensure!(
        manual,
        Request,
        "requests cannot be retrieved from a parallel queue"
    );
    let mut requests = state
        .wdf
        .find::<Queue>(queue)
        .into_iter()
        .flat_map(|queue| &queue.requests);
    let file_of = |request| {
        state
            .wdf
            .find::<Request>(request)
            .map(|request| request.file)
    };
    let Some(&request) = requests.find(|&&request| file.is_none() || file_of(request) == file)
    else {
        return status(Status::NO_MORE_ENTRIES);
    };
    state.dequeue(request)?;
    memory::write_u64(out, request).and(SUCCESS)
}

fn forward(state: &mut State, call: &Call) -> Step<u64> {
    let (request, queue) = (call.arg(0), call.arg(1));
    let source = state
        .owned_request(request)?
        .queue
        .filter(|&source| source != queue);
    let device = state.wdf.parent::<Queue>(queue)?;
    let allowed =
        source.is_some_and(|source| state.wdf.parent::<Queue>(source).ok() == Some(device));
    ensure!(
        allowed,
        Request,
        "a request can go only from one queue to another of the same device"
    );
    let manual = state.wdf.get::<Queue>(queue)?.handler.is_none();
    ensure!(
        manual,
        Unimplemented,
        "the host forwards only to manual queues"
    );
    state.enqueue(request, queue).and(SUCCESS)
}

impl State {
    fn enqueue(&mut self, handle: u64, queue: u64) -> Step<()> {
        let request = self.wdf.get::<Request>(handle)?;
        if request.is_cancelled() {
            return self.finish_request(handle, Status::CANCELLED, 0);
        }
        (request.queue, request.queued) = (Some(queue), true);
        self.wdf.get::<Queue>(queue)?.requests.push_back(handle);
        Ok(())
    }

    fn dequeue(&mut self, handle: u64) -> Step<()> {
        let request = self.wdf.get::<Request>(handle)?;
        request.queued = false;
        let queue = request.queue.unwrap_or_default();
        self.wdf
            .get::<Queue>(queue)?
            .requests
            .retain(|&other| other != handle);
        Ok(())
    }

    /// Completes those of a file's cancelled requests that are in a queue. The driver has the others.
    pub fn cancel_queued_requests(&mut self, file: u64) -> Step<()> {
        for handle in self
            .wdf
            .find::<File>(file)
            .map(|file| file.requests.clone())
            .unwrap_or_default()
        {
            let request = self.wdf.get::<Request>(handle)?;
            if request.queued && request.is_cancelled() {
                self.dequeue(handle)?;
                self.finish_request(handle, Status::CANCELLED, 0)?;
            }
        }
        Ok(())
    }
}

impl Host {
    /// Sends a device-control request to the default queue, on the caller's thread.
    pub async fn device_control(&self, file: u64, ioctl: Ioctl, ticket: Arc<Ticket>) -> Step<()> {
        let (handler, arguments) = {
            let mut state = self.state();
            let Some(device) = state.wdf.find::<File>(file).and_then(File::device_if_open) else {
                ticket.fail(Status::INVALID_HANDLE);
                return Ok(());
            };
            let Some(queue) = state.wdf.get::<Device>(device)?.default_queue else {
                ticket.fail(Status::INVALID_DEVICE_REQUEST);
                return Ok(());
            };
            let sizes = [
                ioctl.output_length as u64,
                ioctl.input.len() as u64,
                ioctl.code.into(),
            ];
            let request = state.create_request(file, Some(ioctl), ticket)?;
            let Some(handler) = state.wdf.get::<Queue>(queue)?.handler else {
                return state.enqueue(request, queue);
            };
            state.wdf.get::<Request>(request)?.queue = Some(queue);
            state.wdf.get::<File>(file)?.dispatching += 1;
            // Unless it is told otherwise, the framework is free to call at DISPATCH_LEVEL.
            if !state.wdf.object(queue)?.passive {
                state.set_irql(Irql::DISPATCH)?;
            }
            (handler, [queue, request, sizes[0], sizes[1], sizes[2]])
        };
        self.call("EvtIoDeviceControl", handler, &arguments).await?;
        let mut state = self.state();
        state.wdf.get::<File>(file)?.dispatching -= 1;
        state.scheduler.wake(crate::scheduler::Signal::Object(file));
        Ok(())
    }
}
