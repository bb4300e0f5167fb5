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

use crate::{
    Machine, lock,
    remote::{Location, Locations},
};

/// Serves one client until it leaves. Without `locations`, there are only the adapters.
pub fn serve(machine: &Machine, locations: Option<&Locations>, stream: &UnixStream) {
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
        let mut location = None;
        while let Ok((tag, call)) = frame::read_call(&mut input) {
            let result = match call {
                Call::Attach { node } => match locations.and_then(|all| all.find(&node)) {
                    Some(found) => {
                        location = Some(found);
                        Ok(Vec::new())
                    }
                    None => Err(Error::NO_DEVICE),
                },
                Call::Enumerate => Ok(adapters_at(machine, location.as_ref())),
                Call::Open { adapter } => open(machine, location.as_ref(), adapter)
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

/// The numbers of the adapters that a program sees. On no particular node, it sees all of them.
fn adapters_at(machine: &Machine, location: Option<&Location>) -> Vec<u8> {
    let numbers = || enabled(machine).into_iter().map(|id| id.0 as u8);
    match location {
        None => numbers().collect(),
        Some(&Location::Adapter(own)) => numbers()
            .filter(|&number| usize::from(number) == own)
            .collect(),
        Some(Location::Remote(_)) => vec![0],
    }
}

fn open(
    machine: &Machine,
    location: Option<&Location>,
    number: u32,
) -> Result<Box<dyn Transport>, Error> {
    if !adapters_at(machine, location)
        .into_iter()
        .any(|each| number == each.into())
    {
        return Err(Error::NO_DEVICE);
    }
    if let Some(Location::Remote(node)) = location {
        return Ok(node.open());
    }
    let program = machine.adapter(number as usize).open();
    let program =
        program.map_err(|error| error.status().map_or(Error::REMOVED, |it| Error(it.0)))?;
    program.handle().close_on_removal();
    Ok(Box::new(program.into_transport()))
}

/// A machine that has stopped looks like one whose adapter has gone.
fn status_of(error: mlx4_client::Error) -> Error {
    error.status().unwrap_or(Error::REMOVED)
}
