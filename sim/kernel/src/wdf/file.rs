//! Open handles.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::device::Device;
use super::object::{Attributes, Kind};
use super::request::Request;
use super::{Structure, Ticket};
use crate::error::{Step, broken, ensure};
use crate::functions::{Function, SUCCESS};
use crate::host::{Host, State};
use crate::memory::Purpose;
use crate::scheduler::Signal;
use crate::{Irql, Rule, Status};

// WDF_FILEOBJECT_CONFIG.
const CONFIG_SIZE: usize = 40;
const EVT_CREATE: usize = 8;
const EVT_CLOSE: usize = 16;
const EVT_CLEANUP: usize = 24;
const CLASS: usize = 36;
const CAN_BE_OPTIONAL: u32 = 0x8000_0000;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "WdfDeviceInitSetFileObjectConfig",
        Irql::DISPATCH,
        |state, call| {
            state.device_init(call)?.files = Config {
                callbacks: Structure::read(call.arg(1), "WDF_FILEOBJECT_CONFIG", CONFIG_SIZE)?,
                attributes: Attributes::read_without_parent(call.arg(2))?,
            };
            SUCCESS
        },
    )
    .wdf(71),
    Function::new("WdfFileObjectGetFileName", Irql::PASSIVE, |state, call| {
        Ok(state.wdf.get::<File>(call.arg(0))?.name)
    })
    .wdf(137),
    Function::new("WdfFileObjectGetDevice", Irql::DISPATCH, |state, call| {
        state.wdf.parent::<File>(call.arg(0))
    })
    .wdf(139),
];

#[derive(Clone, Default)]
pub struct Config {
    callbacks: Structure,
    attributes: Attributes,
}

pub struct File {
    device: u64,
    slot: usize,
    /// A `UNICODE_STRING`.
    name: u64,
    /// Created, and not yet being closed.
    open: bool,
    closes_on_removal: bool,
    /// It stands for another driver, whose requests have no file object.
    is_absent: bool,
    pub requests: Vec<u64>,
    /// How many threads are inside a queue's handler for it.
    pub dispatching: u32,
}

impl Kind for File {
    const NAME: &'static str = "WDFFILEOBJECT";
}

impl File {
    pub fn device_if_open(&self) -> Option<u64> {
        self.open.then_some(self.device)
    }
}

impl State {
    /// What `WdfRequestGetFileObject` returns for a request that came through `file`.
    pub(super) fn file_object(&mut self, file: u64) -> Step<u64> {
        let &mut File {
            device, is_absent, ..
        } = self.wdf.get(file)?;
        let class = self.wdf.get::<Device>(device)?.files.callbacks.u32(CLASS);
        ensure!(
            !is_absent || class & CAN_BE_OPTIONAL != 0,
            BugCheck,
            "the verifier stops on a request without a file object, unless WdfFileObjectCanBeOptional"
        );
        Ok(if is_absent { 0 } else { file })
    }

    pub fn close_on_removal(&mut self, file: u64) {
        if let Ok(file) = self.wdf.get::<File>(file) {
            file.closes_on_removal = true;
        }
    }
}

impl Host {
    /// Opens a function device, with whatever followed the device's name in the path. With `None`
    /// the driver is not told.
    pub async fn open_file(
        &self,
        slot: usize,
        device: u64,
        name: Option<&str>,
    ) -> Step<Result<u64, Status>> {
        let ticket = Arc::new(Ticket::default());
        let (file, request, create) = {
            let mut state = self.state();
            let config = state.wdf.get::<Device>(device)?.files.clone();
            let is_absent = name.is_none();
            let config = if is_absent { Config::default() } else { config };
            let name = state.heap.store_unicode_string(name.unwrap_or_default());
            let (open, closes_on_removal, requests) = (false, false, Vec::new());
            let file = File {
                device,
                slot,
                name,
                is_absent,
                open,
                closes_on_removal,
                requests,
                dispatching: 0,
            };
            let file = state.create_object(file, Some(device), config.attributes)?;
            state.slots[slot].node.handles += 1;
            (
                file,
                state.create_request(file, None, ticket.clone())?,
                config.callbacks.pointer(EVT_CREATE),
            )
        };
        if create == 0 {
            self.state().finish_request(request, Status::SUCCESS, 0)?;
        }
        self.call_optional("EvtDeviceFileCreate", create, &[device, request, file])
            .await?;
        self.wait_for_requests(file).await?;
        let status = ticket
            .outcome
            .get()
            .and_then(Option::as_ref)
            .map(|done| done.status);
        if let Some(status) = status.filter(|status| !status.is_success()) {
            // A create that fails gets no cleanup and no close.
            return self.delete_file(file).await.and(Ok(Err(status)));
        }
        self.state().wdf.get::<File>(file)?.open = true;
        Ok(Ok(file))
    }

    /// Closes a handle, unless that has been done.
    pub async fn close_file(&self, file: u64) -> Step<()> {
        let Some(device) = self
            .state()
            .wdf
            .find::<File>(file)
            .and_then(File::device_if_open)
        else {
            return Ok(());
        };
        self.state().wdf.get::<File>(file)?.open = false;
        let callbacks = self
            .state()
            .wdf
            .get::<Device>(device)?
            .files
            .callbacks
            .clone();
        self.call_optional("EvtFileCleanup", callbacks.pointer(EVT_CLEANUP), &[file])
            .await?;
        {
            let mut state = self.state();
            for request in state.wdf.get::<File>(file)?.requests.clone() {
                state
                    .wdf
                    .get::<Request>(request)?
                    .ticket
                    .cancelled
                    .store(true, Ordering::Relaxed);
            }
            state.cancel_queued_requests(file)?;
        }
        self.wait_for_requests(file).await?;
        self.call_optional("EvtFileClose", callbacks.pointer(EVT_CLOSE), &[file])
            .await?;
        self.delete_file(file).await
    }

    /// Closes a device's handles: all, or those whose programs listen for its removal.
    pub async fn close_files(&self, slot: usize, all: bool) -> Step<()> {
        let device = self.state().slots[slot].node.fdo.unwrap_or_default();
        let files = self.state().wdf.children::<File>(device);
        for handle in files {
            if self
                .state()
                .wdf
                .find::<File>(handle)
                .is_some_and(|file| all || file.closes_on_removal)
            {
                self.close_file(handle).await?;
            }
        }
        Ok(())
    }

    async fn wait_for_requests(&self, file: u64) -> Step<()> {
        let done = |state: &mut State| {
            state
                .wdf
                .get::<File>(file)
                .map(|file| file.requests.is_empty() && file.dispatching == 0)
        };
        self.wait_until(Signal::Object(file), "requests", done)
            .await
            .map_err(|violation| match violation.rule {
                Rule::Hang => broken!(Request, "the driver holds a request and never completes it"),
                _ => violation,
            })
    }

    async fn delete_file(&self, file: u64) -> Step<()> {
        let (slot, name) = self
            .state()
            .wdf
            .get::<File>(file)
            .map(|file| (file.slot, file.name))?;
        self.delete_object(file).await?;
        let mut state = self.state();
        state.slots[slot].node.handles -= 1;
        state.scheduler.wake(Signal::Slot(slot));
        state.heap.free(Purpose::Kernel, name).map(drop)
    }
}
