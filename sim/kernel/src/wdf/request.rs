//! I/O requests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::file::File;
use super::object::{Attributes, Kind};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, status};
use crate::host::State;
use crate::memory::{self, Purpose};
use crate::scheduler::Signal;
use crate::{Completion, Irql, Status};

// WDF_REQUEST_PARAMETERS.
const PARAMETERS_SIZE: usize = 40;
const TYPE: u64 = 4;
const OUTPUT_LENGTH: u64 = 8;
const INPUT_LENGTH: u64 = 16;
const CONTROL_CODE: u64 = 24;
const TYPE_DEVICE_CONTROL: u32 = 14;
const METHOD_BUFFERED: u32 = 0;
/// Fills the part of a system buffer that the input does not, where Windows leaves old pool.
const UNINITIALIZED: [u8; 8] = 0xBAAD_F00D_DEAD_C0DE_u64.to_le_bytes();

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfRequestComplete", Irql::DISPATCH, |state, call| {
        complete(state, call, 0)
    })
    .wdf(263),
    Function::new(
        "WdfRequestCompleteWithInformation",
        Irql::DISPATCH,
        |state, call| complete(state, call, call.arg(2) as usize),
    )
    .wdf(265),
    Function::new("WdfRequestGetParameters", Irql::DISPATCH, parameters).wdf(266),
    Function::new(
        "WdfRequestRetrieveInputBuffer",
        Irql::DISPATCH,
        |state, call| retrieve_buffer(state, call, |ioctl| ioctl.input.len()),
    )
    .wdf(269),
    Function::new(
        "WdfRequestRetrieveOutputBuffer",
        Irql::DISPATCH,
        |state, call| retrieve_buffer(state, call, |ioctl| ioctl.output_length),
    )
    .wdf(270),
    Function::new("WdfRequestGetFileObject", Irql::DISPATCH, |state, call| {
        let file = state.owned_request(call.arg(0))?.file;
        state.file_object(file)
    })
    .wdf(277),
];

/// What the sender of a request holds.
#[derive(Default)]
pub struct Ticket {
    pub cancelled: AtomicBool,
    /// `None` if the machine stopped first.
    pub outcome: OnceLock<Option<Completion>>,
}

impl Ticket {
    pub fn fail(&self, status: Status) {
        self.outcome.get_or_init(|| {
            Some(Completion {
                status,
                output: Vec::new(),
            })
        });
    }
}

pub struct Ioctl {
    pub code: u32,
    pub input: Vec<u8>,
    pub output_length: usize,
}

pub struct Request {
    pub file: u64,
    /// `None` for a create.
    ioctl: Option<Ioctl>,
    buffer: Option<u64>,
    pub ticket: Arc<Ticket>,
    /// The queue that it last came from.
    pub queue: Option<u64>,
    /// Whether it is in that queue, rather than with the driver.
    pub queued: bool,
}

impl Kind for Request {
    const NAME: &'static str = "WDFREQUEST";
}

impl Request {
    pub fn is_cancelled(&self) -> bool {
        self.ticket.cancelled.load(Ordering::Relaxed)
    }
}

impl State {
    pub(super) fn create_request(
        &mut self,
        file: u64,
        ioctl: Option<Ioctl>,
        ticket: Arc<Ticket>,
    ) -> Step<u64> {
        let mut buffer = None;
        if let Some(ioctl) = ioctl
            .as_ref()
            .filter(|ioctl| ioctl.code & 3 == METHOD_BUFFERED)
        {
            let length = ioctl.input.len().max(ioctl.output_length);
            let address = self.heap.allocate(Purpose::RequestBuffer, length);
            memory::write(address, &UNINITIALIZED.repeat(length.div_ceil(8))[..length])?;
            memory::write(address, &ioctl.input)?;
            buffer = Some(address);
        }
        let request = Request {
            file,
            ioctl,
            buffer,
            ticket,
            queue: None,
            queued: false,
        };
        let handle = self.create_object(request, None, Attributes::default())?;
        self.wdf.get::<File>(file)?.requests.push(handle);
        Ok(handle)
    }

    /// A request that the driver may act on.
    pub(super) fn owned_request(&mut self, handle: u64) -> Step<&mut Request> {
        ensure!(
            self.wdf.object(handle).is_ok(),
            Request,
            "{handle:#x} has been completed, or is no request"
        );
        let request = self.wdf.get::<Request>(handle)?;
        ensure!(
            !request.queued,
            Request,
            "the request is in a queue, so the framework owns it"
        );
        Ok(request)
    }

    pub(super) fn finish_request(
        &mut self,
        handle: u64,
        status: Status,
        information: usize,
    ) -> Step<()> {
        let request = self.wdf.get::<Request>(handle)?;
        let (file, buffer, ticket) = (request.file, request.buffer, request.ticket.clone());
        let mut output = Vec::new();
        if let Some(ioctl) = request
            .ioctl
            .as_ref()
            .filter(|_| !status.is_error() && information > 0)
        {
            let room = if buffer.is_some() {
                ioctl.output_length
            } else {
                0
            };
            ensure!(
                information <= room,
                Request,
                "{information} bytes for a buffer of {room}"
            );
            output = memory::read_vec(buffer.unwrap_or_default(), information)?;
            let mut words = output
                .as_chunks()
                .0
                .iter()
                .enumerate()
                .skip(ioctl.input.len().div_ceil(8));
            let stale = words
                .find(|(_, word)| **word == UNINITIALIZED)
                .map(|(index, _)| 8 * index);
            ensure!(
                stale.is_none(),
                Request,
                "byte {} of the output was never written",
                stale.unwrap_or(0)
            );
        }
        if let Some(buffer) = buffer {
            self.heap.free(Purpose::RequestBuffer, buffer)?;
        }
        self.forget_object(handle)?;
        self.wdf
            .get::<File>(file)?
            .requests
            .retain(|&other| other != handle);
        self.scheduler.wake(Signal::Object(file));
        ticket
            .outcome
            .get_or_init(|| Some(Completion { status, output }));
        Ok(())
    }

    /// Releases everyone who waits for a request, because the machine has stopped.
    pub fn abandon_requests(&self) {
        for request in self
            .wdf
            .objects
            .keys()
            .filter_map(|&handle| self.wdf.find::<Request>(handle))
        {
            request.ticket.outcome.get_or_init(|| None);
        }
    }
}

fn complete(state: &mut State, call: &Call, information: usize) -> Step<u64> {
    state.owned_request(call.arg(0))?;
    let status = Status(call.u32(1));
    ensure!(
        status != Status::PENDING,
        Request,
        "a request cannot complete with {status}"
    );
    state
        .finish_request(call.arg(0), status, information)
        .and(SUCCESS)
}

fn parameters(state: &mut State, call: &Call) -> Step<u64> {
    let (request, out) = (state.owned_request(call.arg(0))?, call.arg(1));
    let size = memory::read_u16(out)? as usize;
    ensure!(
        size == PARAMETERS_SIZE,
        Parameter,
        "the WDF_REQUEST_PARAMETERS has Size {size}"
    );
    memory::write(out + 2, &[0; PARAMETERS_SIZE - 2])?;
    if let Some(ioctl) = &request.ioctl {
        memory::write_u32(out + TYPE, TYPE_DEVICE_CONTROL)?;
        memory::write_u64(out + OUTPUT_LENGTH, ioctl.output_length as u64)?;
        memory::write_u64(out + INPUT_LENGTH, ioctl.input.len() as u64)?;
        memory::write_u32(out + CONTROL_CODE, ioctl.code)?;
    }
    SUCCESS
}

fn retrieve_buffer(state: &mut State, call: &Call, length: fn(&Ioctl) -> usize) -> Step<u64> {
    let request = state.owned_request(call.arg(0))?;
    let found = match request.buffer.zip(request.ioctl.as_ref().map(length)) {
        None => Err(Status::INVALID_DEVICE_REQUEST),
        Some((_, length)) if length < (call.arg(1) as usize).max(1) => {
            Err(Status::BUFFER_TOO_SMALL)
        }
        Some(found) => Ok(found),
    };
    let (buffer, length) = found.unwrap_or_default();
    memory::write_u64(call.arg(2), buffer)?;
    memory::write_optional(call.arg(3), &length.to_le_bytes())?;
    status(found.err().unwrap_or(Status::SUCCESS))
}
