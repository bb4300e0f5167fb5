//! Stands in for `CreateFile` and `DeviceIoControl`, for mlx4ctl. A connection is one handle.

use std::{
    io::BufReader,
    os::unix::net::UnixStream,
    sync::{Arc, mpsc},
    thread,
};

use mlx4_abi::ioctl::{
    DEVICE_INTERFACE, Error,
    socket::{self, Answer, Call},
};
use mlx4_kernel::{DeviceId, Guid, RegistryValue, Request, Status};

use crate::{Machine, Program};

/// What the next answer is, or has to wait for.
enum Outcome {
    Ready(Answer),
    Pending(Arc<Request>),
}

/// Serves one client until it leaves. Answers come from a second thread, so that a cancellation
/// can be read meanwhile.
pub fn serve(machine: &Machine, stream: &UnixStream) {
    let (outcomes, queue) = mpsc::channel::<Outcome>();
    thread::scope(|scope| {
        scope.spawn(move || {
            for outcome in queue {
                let _ = socket::write_answer(stream, &outcome.wait());
            }
        });
        let mut client = Client {
            machine,
            program: None,
            latest: None,
        };
        let mut input = BufReader::new(stream);
        while let Ok(call) = socket::read_call(&mut input) {
            if let Some(outcome) = client.begin(call) {
                let _ = outcomes.send(outcome);
            }
        }
        // Closing the handle cancels what is pending.
        drop((client, outcomes));
    });
}

impl Outcome {
    fn wait(self) -> Answer {
        match self {
            Self::Ready(answer) => answer,
            Self::Pending(request) => match request.wait().map_err(status_of)? {
                // The host has closed the handle for the program, because the adapter is leaving.
                closed if closed.status == Status::INVALID_HANDLE => Err(Error::REMOVED),
                completion => Program::output(completion),
            },
        }
    }
}

struct Client<'a> {
    machine: &'a Machine,
    program: Option<Program>,
    latest: Option<Arc<Request>>,
}

impl Client<'_> {
    fn begin(&mut self, call: Call) -> Option<Outcome> {
        let answer = match call {
            Call::Enumerate => Ok(self.enabled().iter().map(|id| id.0 as u8).collect()),
            Call::Open { adapter } => self.open(adapter as usize).map(|()| Vec::new()),
            Call::SetParameter { name, value } => {
                self.machine
                    .set_parameter(&name, RegistryValue::dword(value));
                Ok(Vec::new())
            }
            Call::Ioctl {
                code,
                input,
                output_len,
            } => match &self.program {
                Some(program) => {
                    let request = Arc::new(program.handle().submit(code, &input, output_len));
                    self.latest = Some(request.clone());
                    return Some(Outcome::Pending(request));
                }
                None => Err(Error::WRONG_STATE),
            },
            Call::Cancel => {
                let _ = self.latest.as_ref()?.cancel();
                return None;
            }
        };
        Some(Outcome::Ready(answer))
    }

    fn enabled(&self) -> Vec<DeviceId> {
        let guid = DEVICE_INTERFACE;
        let digits = u128::from(guid.data1) << 96
            | u128::from(guid.data2) << 80
            | u128::from(guid.data3) << 64
            | u128::from(u64::from_be_bytes(guid.data4));
        self.machine.kernel().interfaces(Guid::from_u128(digits))
    }

    fn open(&mut self, number: usize) -> Result<(), Error> {
        if !self.enabled().contains(&DeviceId(number)) {
            return Err(Error::NO_DEVICE);
        }
        let program = self.machine.adapter(number).open().map_err(status_of)?;
        program.handle().close_on_removal();
        self.program = Some(program);
        Ok(())
    }
}

fn status_of(error: mlx4_kernel::Error) -> Error {
    error
        .status()
        .map_or(Error::REMOVED, |status| Error(status.0))
}
