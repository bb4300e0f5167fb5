//! Stands in for `CreateFile` and `DeviceIoControl`, for programs. A connection is one handle.

use std::{
    collections::HashMap,
    io::BufReader,
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, OnceLock, mpsc},
    thread,
    time::Duration,
};

use mlx4_abi::ioctl::{DEVICE_INTERFACE, Error};
use mlx4_client::{
    Pending, Transport,
    frame::{self, Answer, Call},
};
use mlx4_kernel::{DeviceId, Guid, RegistryValue};

use crate::{Machine, lock};

/// Serves one client until it leaves.
pub fn serve(machine: &Machine, stream: &UnixStream) {
    let handle = OnceLock::<Box<dyn Transport>>::new();
    let pending = Mutex::new(HashMap::<u32, Arc<dyn Pending>>::new());
    let output = Mutex::new(stream);
    let answer = |tag, answer: Answer| _ = frame::write_answer(*lock(&output), tag, &answer);
    let (waits, queue) = mpsc::channel::<(u32, Arc<dyn Pending>)>();
    let queue = Mutex::new(queue);
    let wait_for_requests = || {
        while let Ok((tag, request)) = { lock(&queue).recv() } {
            let result = request.wait(None);
            lock(&pending).remove(&tag);
            answer(
                tag,
                result
                    .unwrap_or(Err(Error::REMOVED.into()))
                    .map_err(status_of),
            );
        }
    };
    thread::scope(|scope| {
        let (mut input, mut waiters) = (BufReader::new(stream), 0);
        while let Ok((tag, call)) = frame::read_call(&mut input) {
            let result = match call {
                Call::Attach { .. } => Err(Error::NO_DEVICE),
                Call::Enumerate => Ok(enabled(machine).iter().map(|id| id.0 as u8).collect()),
                Call::Open { adapter } => open(machine, adapter as usize)
                    .and_then(|opened| handle.set(opened).map_err(|_| Error::WRONG_STATE))
                    .map(|()| Vec::new()),
                Call::SetParameter { name, value } => {
                    machine.set_parameter(&name, RegistryValue::dword(value));
                    Ok(Vec::new())
                }
                Call::Cancel => {
                    let request = lock(&pending).get(&tag).cloned();
                    request.inspect(|request| request.cancel());
                    continue;
                }
                Call::Ioctl {
                    code,
                    input,
                    output_len,
                } => {
                    let handle = handle.get().ok_or(Error::WRONG_STATE.into());
                    let submitted =
                        handle.and_then(|handle| handle.submit(code, input, output_len));
                    match submitted.map(|request| (request.wait(Some(Duration::ZERO)), request)) {
                        Err(error) => Err(status_of(error)),
                        Ok((Some(result), _)) => result.map_err(status_of),
                        Ok((None, request)) => {
                            // Each pending request has a thread, which stays for the next.
                            let (request, mut pending) = (Arc::from(request), lock(&pending));
                            pending.insert(tag, Arc::clone(&request));
                            if pending.len() > waiters {
                                waiters += 1;
                                scope.spawn(wait_for_requests);
                            }
                            let _ = waits.send((tag, request));
                            continue;
                        }
                    }
                }
            };
            answer(tag, result);
        }
        // Closing the handle cancels what is pending.
        handle.get().inspect(|handle| handle.close());
        drop(waits);
    });
    let _ = stream.shutdown(Shutdown::Both);
}

fn enabled(machine: &Machine) -> Vec<DeviceId> {
    let guid = DEVICE_INTERFACE;
    let digits = u128::from(guid.data1) << 96
        | u128::from(guid.data2) << 80
        | u128::from(guid.data3) << 64
        | u128::from(u64::from_be_bytes(guid.data4));
    machine.kernel().interfaces(Guid::from_u128(digits))
}

fn open(machine: &Machine, number: usize) -> Result<Box<dyn Transport>, Error> {
    if !enabled(machine).contains(&DeviceId(number)) {
        return Err(Error::NO_DEVICE);
    }
    let program = machine.adapter(number).open();
    let program =
        program.map_err(|error| error.status().map_or(Error::REMOVED, |it| Error(it.0)))?;
    program.handle().close_on_removal();
    Ok(Box::new(program.into_transport()))
}

/// A machine that has stopped looks like one whose adapter has gone.
fn status_of(error: mlx4_client::Error) -> Error {
    error.status().unwrap_or(Error::REMOVED)
}
