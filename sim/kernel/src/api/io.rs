//! The driver's clients: programs with open handles, and the drivers of its children.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Kernel;
use super::runner::{Machine, Pending, Skip};
use crate::memory::Purpose;
use crate::scheduler::LONGEST_WAIT;
use crate::wdf::device::Device;
use crate::wdf::{Ioctl, Ticket};
use crate::{Child, Completion, DeviceId, Error, Guid, Irql, Result, Status, cpu, functions};

/// The I/O manager fails a buffered request for which it cannot find this much pool.
const LARGEST_BUFFER: usize = 64 << 20;

impl Kernel {
    /// The devices on which this device interface is enabled.
    pub fn interfaces(&self, class: Guid) -> Vec<DeviceId> {
        self.state(|state| {
            let enabled = |id: &DeviceId| {
                let node = &state.slots[id.0].node;
                let device = node
                    .fdo
                    .filter(|_| node.openable)
                    .and_then(|fdo| state.wdf.find::<Device>(fdo));
                device.is_some_and(|device| device.interface_classes.contains(&class))
            };
            (0..state.slots.len())
                .map(DeviceId)
                .filter(enabled)
                .collect()
        })
    }

    /// Opens a device as `CreateFile` would.
    pub fn open(&self, id: DeviceId) -> Result<Handle> {
        self.open_path(id, "")
    }

    /// Opens a device with `name` after its own in the path.
    pub fn open_path(&self, id: DeviceId, name: &str) -> Result<Handle> {
        self.open_file(id, Some(name.to_owned()))
    }

    /// Gives a way to send requests that have no file object, as another driver can.
    pub fn open_without_file(&self, id: DeviceId) -> Result<Handle> {
        self.open_file(id, None)
    }

    fn open_file(&self, id: DeviceId, name: Option<String>) -> Result<Handle> {
        let open = self.begin(Irql::PASSIVE, async move |host| {
            let node = |node: &crate::pnp::Node| node.fdo.filter(|_| node.openable);
            let device = node(&host.state().slots[id.0].node);
            let opened = match device.filter(|_| !host.is_miniport(id.0)) {
                Some(device) => host.open_file(id.0, device, name.as_deref()).await?,
                None => Err(Status::NO_SUCH_DEVICE),
            };
            opened.map_err(|status| Error::Refused {
                operation: "opening the device",
                status,
            })
        });
        Ok(Handle {
            file: open.wait()?,
            kernel: self.clone(),
        })
    }

    /// The children that a device has reported.
    pub fn children(&self, id: DeviceId) -> Vec<Child> {
        self.state(|state| state.slots[id.0].node.children.clone())
    }

    /// Sends `IRP_MN_QUERY_INTERFACE` to a child and returns the `size` bytes of the interface.
    ///
    /// It has been referenced: call its `InterfaceDereference` when done. If the child is removed
    /// first, the host does that, as the child's driver would, and refuses later calls.
    pub fn query_interface(
        &self,
        child: &Child,
        interface: Guid,
        version: u16,
        size: u16,
    ) -> Result<Vec<u8>> {
        let child = child.handle;
        let query = self.begin(Irql::PASSIVE, async move |host| {
            let query = async || {
                host.query_interface_for_caller(child, interface, version, size)
                    .await
                    .map(Some)
            };
            let answer = host
                .outside_call(query)
                .await?
                .unwrap_or(Err(Status::NO_SUCH_DEVICE));
            answer.map_err(|status| Error::Refused {
                operation: "the query for an interface",
                status,
            })
        });
        query.wait()
    }

    /// Calls a function of the driver as a child's driver would, and returns RAX.
    pub fn call(&self, irql: Irql, function: u64, arguments: &[u64]) -> Result<u64> {
        self.begin_call(irql, function, arguments).wait()
    }

    /// Queues such a call, so that it races with whatever else is queued.
    pub fn begin_call(&self, irql: Irql, function: u64, arguments: &[u64]) -> Pending<u64> {
        let arguments = arguments.to_vec();
        self.begin(irql, async move |host| {
            let value = host
                .outside_call(async || host.call_as_child(function, &arguments).await)
                .await?;
            value.ok_or(Error::Refused {
                operation: "a call from a removed child",
                status: Status::NO_SUCH_DEVICE,
            })
        })
    }

    /// Makes a function pointer for the driver to call. `body` gets the first four arguments and
    /// must not call the kernel.
    pub fn callback(&self, body: impl FnMut([u64; 4]) -> u64 + Send + 'static) -> Result<u64> {
        self.state(|state| {
            let thunk = functions::CALLBACKS.clone().nth(state.callbacks.len());
            let thunk = thunk.ok_or_else(|| {
                Error::Usage("the machine has no room for another callback".to_owned())
            })?;
            state.callbacks.push(Box::new(body));
            Ok(cpu::thunk(thunk))
        })
    }

    /// Zeroed kernel memory for the arguments of [`call`](Self::call).
    pub fn allocate(&self, length: usize) -> u64 {
        self.state(|state| state.heap.allocate(Purpose::Kernel, length))
    }

    /// Frees memory from [`allocate`](Self::allocate), which otherwise lasts as long as the kernel.
    pub fn free(&self, address: u64) -> Result<()> {
        self.runner.with(|machine| {
            let freed = machine.host.state().heap.free(Purpose::Kernel, address);
            machine.judge(freed.map(drop))
        })
    }
}

/// An open handle. Any thread may use it. Dropping it closes it.
pub struct Handle {
    kernel: Kernel,
    file: u64,
}

impl Handle {
    /// Sends a device-control request and waits for it, as [`Request::wait`] does.
    pub fn ioctl(&self, code: u32, input: &[u8], output_length: usize) -> Result<Completion> {
        self.submit(code, input, output_length).wait()
    }

    /// Queues a device-control request, as overlapped I/O. With a real-time clock it starts at once.
    pub fn submit(&self, code: u32, input: &[u8], output_length: usize) -> Request {
        let request = Request {
            kernel: self.kernel.clone(),
            file: self.file,
            ticket: Arc::default(),
        };
        if input.len().max(output_length) > LARGEST_BUFFER {
            request.ticket.fail(Status::INSUFFICIENT_RESOURCES);
            return request;
        }
        let (file, ticket) = (self.file, request.ticket.clone());
        let ioctl = Ioctl {
            code,
            input: input.to_vec(),
            output_length,
        };
        self.kernel.runner.with(|machine| {
            machine.host.state().clock.catch_up_with_wall();
            machine
                .host
                .state()
                .spawn(async move |host| host.device_control(file, ioctl, ticket).await);
            // Running it here spares waking the pacer. `wait` reports a violation.
            if self.kernel.runner.is_real_time() && machine.settle().is_err() {
                request.ticket.outcome.get_or_init(|| None);
            }
        });
        request
    }

    /// Closes the handle when Windows announces a removal, as a program that has registered for
    /// device notifications does. Later requests complete with `STATUS_INVALID_HANDLE`.
    pub fn close_on_removal(&self) {
        self.kernel.state(|state| state.close_on_removal(self.file));
    }

    /// Sends cleanup, cancels the handle's requests, and sends close.
    pub fn close(&self) -> Result<()> {
        let file = self.file;
        self.kernel
            .begin(Irql::PASSIVE, async move |host| {
                Ok(host.close_file(file).await?)
            })
            .wait()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // The machine keeps a violation, and the next call that can fail returns it.
            let _ = self.close();
        }
    }
}

/// A request in flight. Any thread may use it. Dropping it does not cancel it.
pub struct Request {
    kernel: Kernel,
    file: u64,
    ticket: Arc<Ticket>,
}

impl Request {
    /// The completion if it has come, without running the machine.
    pub fn completion(&self) -> Option<Completion> {
        self.ticket.outcome.get().cloned().flatten()
    }

    /// Returns the completion if there is one. With a manual clock it first runs the machine until
    /// that is idle; with a real-time one the pacer does.
    pub fn poll(&self) -> Result<Option<Completion>> {
        let is_abandoned = matches!(self.ticket.outcome.get(), Some(None));
        if is_abandoned || !self.kernel.runner.is_real_time() {
            self.kernel.runner.with(Machine::settle)?;
        }
        Ok(self.completion())
    }

    /// Waits for the completion. With a real-time clock this blocks until it comes. With a manual
    /// clock it moves the clock, and gives up with [`Error::Usage`] after two simulated minutes.
    pub fn wait(&self) -> Result<Completion> {
        if let Some(completion) = self.poll()? {
            return Ok(completion);
        }
        let runner = &self.kernel.runner;
        if runner.is_real_time() {
            self.ticket.outcome.wait();
        } else {
            let done = || self.ticket.outcome.get().is_some();
            runner.run_until(Skip::Always, Some(self.kernel.now() + LONGEST_WAIT), done)?;
        }
        let completion = self
            .completion()
            .map_or_else(|| self.poll(), |done| Ok(Some(done)))?;
        completion.ok_or_else(|| {
            Error::Usage(format!(
                "the request is still pending after {LONGEST_WAIT:?}"
            ))
        })
    }

    /// `CancelIoEx`.
    pub fn cancel(&self) -> Result<()> {
        self.ticket.cancelled.store(true, Ordering::Relaxed);
        self.kernel.runner.with(|machine| {
            let cancelled = machine.host.state().cancel_queued_requests(self.file);
            machine.judge(cancelled)?;
            machine.settle()
        })
    }
}
