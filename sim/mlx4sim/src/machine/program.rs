//! A user-mode program's handle to an adapter: `mlx4-client` on the kernel host, and raw access.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use ib_mad::Mad;
use ib_mad::service::{Address, AgentId, Registration, SendOptions};
use ib_wire::Lid;
use mlx4_abi::ioctl::{self, Request, mad::SendMad, message};
use mlx4_abi::mad::MadSend;
use mlx4_client::{Device, Event, Listing, Pending, Transport};
use mlx4_kernel::{Completion, Handle, Status};

/// Why an IOCTL failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The request did not reach its end.
    #[error(transparent)]
    Machine(#[from] mlx4_kernel::Error),
    /// The driver completed it with this status.
    #[error(transparent)]
    Status(#[from] ioctl::Error),
}

impl CallError {
    /// The status, if the driver gave one.
    pub fn status(&self) -> Option<ioctl::Error> {
        match self {
            Self::Machine(_) => None,
            Self::Status(status) => Some(*status),
        }
    }
}

impl From<mlx4_client::Error> for CallError {
    fn from(error: mlx4_client::Error) -> Self {
        let usage = |error: &dyn std::error::Error| mlx4_kernel::Error::Usage(error.to_string());
        match (error.status(), error) {
            (Some(status), _) => Self::Status(status),
            (_, mlx4_client::Error::Io(error)) => {
                Self::Machine(error.downcast().unwrap_or_else(|error| usage(&error)))
            }
            (_, error) => Self::Machine(usage(&error)),
        }
    }
}

/// A handle of the kernel host, as `mlx4-client` uses it.
pub(crate) struct HostTransport(pub Arc<Handle>);

struct HostRequest(mlx4_kernel::Request);

impl Transport for HostTransport {
    fn submit(
        &self,
        code: u32,
        input: Vec<u8>,
        output_len: usize,
    ) -> mlx4_client::Result<Box<dyn Pending + '_>> {
        Ok(Box::new(HostRequest(
            self.0.submit(code, &input, output_len),
        )))
    }

    fn close(&self) {
        // The machine keeps a violation, and the next call that can fail returns it.
        let _ = self.0.close();
    }
}

impl Pending for HostRequest {
    fn wait(&self, timeout: Option<Duration>) -> Option<mlx4_client::Result<Vec<u8>>> {
        let start = Instant::now();
        let completion = loop {
            let Some(timeout) = timeout else {
                break self.0.wait();
            };
            if let Some(completion) = self.0.poll().transpose() {
                break completion;
            }
            thread::sleep(
                timeout
                    .checked_sub(start.elapsed())?
                    .min(Duration::from_millis(1)),
            );
        };
        Some(match completion {
            // The handle is closed, perhaps by the host because the adapter is leaving.
            Ok(closed) if closed.status == Status::INVALID_HANDLE => {
                Err(ioctl::Error::REMOVED.into())
            }
            Ok(completion) => Program::output(completion).map_err(Into::into),
            Err(error) => Err(io::Error::other(error).into()),
        })
    }

    fn cancel(&self) {
        // `wait` reports a violation.
        let _ = self.0.cancel();
    }
}

/// An open handle that speaks the driver's IOCTLs. Dropping it closes it.
pub struct Program {
    handle: Arc<Handle>,
    device: Device,
    agent: OnceLock<AgentId>,
}

impl Program {
    pub(super) fn new(adapter: usize, handle: Handle) -> Self {
        let handle = Arc::new(handle);
        Self {
            device: Device::new(adapter as u32, Box::new(HostTransport(handle.clone()))),
            handle,
            agent: OnceLock::new(),
        }
    }

    /// The handle itself, for raw bytes, overlapped requests and cancellation.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The handle as a program has it. With a manual clock, a wait without a deadline moves it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn into_transport(self) -> HostTransport {
        HostTransport(self.handle)
    }

    /// Sends a request and returns the body of its reply.
    pub fn call<R: Request>(&self, request: &R) -> Result<R::Reply, CallError> {
        Ok(self.list(request, 0)?.0)
    }

    /// Sends a request whose output has room for exactly `items` items.
    pub fn list<R: Request>(&self, request: &R, items: usize) -> Result<Listing<R>, CallError> {
        Self::parse::<R>(self.submit(request, items).wait()?)
    }

    /// Starts a request with room for `items` items, as overlapped I/O.
    pub fn submit<R: Request>(&self, request: &R, items: usize) -> mlx4_kernel::Request {
        let output_length = message::reply_size::<R>(items);
        self.handle
            .submit(R::CODE, &message::encode(request), output_length)
    }

    /// Starts a `SendMad`, as overlapped I/O.
    pub fn submit_send(&self, send: MadSend, bytes: &[u8]) -> mlx4_kernel::Request {
        let input = message::encode_with(&SendMad { send }, bytes);
        (self.handle).submit(SendMad::CODE, &input, message::reply_size::<SendMad>(0))
    }

    /// Reads the completion of [`submit`](Self::submit).
    pub fn parse<R: Request>(completion: Completion) -> Result<Listing<R>, CallError> {
        Ok(mlx4_client::listing::<R>(&Self::output(completion)?)?)
    }

    /// The bytes that a request returned, or its failure.
    pub fn output(completion: Completion) -> Result<Vec<u8>, ioctl::Error> {
        match completion.status.0 {
            0 => Ok(completion.output),
            failure => Err(ioctl::Error(failure)),
        }
    }

    /// Binds to `port`, with the agent that [`send`](Self::send) uses. That gets every response.
    pub fn bind(&self, port: u8) -> Result<AgentId, CallError> {
        self.device.bind(port, 0)?;
        let agent = self.device.register(&Registration {
            all_responses: true,
            ..Registration::default()
        })?;
        Ok(*self.agent.get_or_init(|| agent))
    }

    /// The agent from [`bind`](Self::bind), or a number that none has.
    pub fn agent(&self) -> AgentId {
        self.agent.get().copied().unwrap_or(AgentId(0))
    }

    /// The transaction ID that a request with `low` has on the wire.
    pub fn tid(&self, low: u32) -> u64 {
        u64::from(self.agent().0) << 32 | u64::from(low)
    }

    /// Adds an agent for every method of `class`, in its usual version.
    pub fn serve(&self, class: u8) -> Result<AgentId, CallError> {
        Ok(self.device.register(&Registration {
            class,
            class_version: Mad::get(class, 0, 0, 0).class_version(),
            methods: u128::MAX,
            ..Registration::default()
        })?)
    }

    /// Sends a MAD to the usual QP for its class at `lid`, which a directed route ignores.
    /// Returns its transaction ID on the wire.
    pub fn send(&self, lid: u16, mad: &Mad) -> Result<u64, CallError> {
        let address = match (mad.is_directed(), mad.is_smp()) {
            (true, _) => Address::directed(),
            (_, true) => Address::smi(Lid(lid)),
            _ => Address::gsi(Lid(lid)),
        };
        self.send_to(address, mad)
    }

    /// Sends a MAD once, without a timeout.
    pub fn send_to(&self, address: Address, mad: &Mad) -> Result<u64, CallError> {
        Ok((self.device).send(self.agent(), &address, &mad.0, SendOptions::default())?)
    }

    /// Everything that has arrived, without waiting.
    pub fn take_received(&self) -> Result<Vec<Event>, CallError> {
        let mut all = Vec::new();
        loop {
            match self.device.receive(Some(Instant::now()))? {
                events if events.is_empty() => return Ok(all),
                events => all.extend(events),
            }
        }
    }

    /// Asks the firmware's agents, with keys masked.
    pub fn local_mad(&self, port: u8, mad: &Mad) -> Result<Mad, CallError> {
        Ok(self.device.local_mad(port, mad)?)
    }
}
