//! A child driver: it uses one port through the C bus interface, and knows nothing else.

use std::{mem::offset_of, sync::Mutex};

use ib_mad::{MAD_SIZE, Mad};
use mlx4_abi::bus::{
    Completion, Counters, DmaBuffer, INTERFACE_GUID, INTERFACE_VERSION, PortInterface, PortState,
    Segment, SendRequest, status,
};
use mlx4_abi::mad::{Address, MadSend, Received, Registration};
use mlx4_kernel::{Error, Guid, Irql, Kernel, Result, Status};

use super::{
    Adapter,
    plain::{self, Plain},
};
use crate::lock;

/// Non-paged memory for the arguments of one call. It holds a chain of 256 one-segment sends.
const SCRATCH: usize = 32 * 1024;

/// The name and the table offset of a routine.
macro_rules! routine {
    ($name:ident) => {
        (stringify!($name), offset_of!(PortInterface, $name))
    };
}

/// A DMA buffer that the bus driver has allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// For the processor.
    pub cpu_address: u64,
    /// For the card.
    pub bus_address: u64,
    /// In bytes.
    pub length: u32,
    /// For segments.
    pub lkey: u32,
}

/// One send of a chain.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// Comes back in the completion.
    pub id: u64,
    /// The interface's `SEND_` bits.
    pub options: u32,
    /// Sent with `SEND_IMMEDIATE`.
    pub immediate: u32,
    /// The destination.
    pub to: Address,
    /// The payload.
    pub segments: Vec<Segment>,
}

/// How far a chain got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posted {
    /// One of the interface's `status` values.
    pub status: i32,
    /// The sends before this position were posted.
    pub count: usize,
}

/// One client of a port's bus interface. Dropping it releases the interface.
///
/// Each routine is called at the highest IRQL that it allows. A failure status comes back as
/// [`Error::Refused`].
pub struct ChildDriver {
    kernel: Kernel,
    table: Vec<u8>,
    scratch: Mutex<u64>,
}

impl ChildDriver {
    pub(super) fn attach(adapter: &Adapter, port: u8) -> Result<Self> {
        let kernel = adapter.kernel().clone();
        let children = kernel.children(adapter.id());
        let child = children
            .iter()
            .find(|child| child.instance_id.parse() == Ok(port))
            .ok_or_else(|| Error::Usage(format!("there is no child device for port {port}")))?;
        let guid = Guid::from_u128(INTERFACE_GUID);
        let size = size_of::<PortInterface>() as u16;
        Ok(Self {
            table: kernel.query_interface(child, guid, INTERFACE_VERSION, size)?,
            scratch: Mutex::new(kernel.allocate(SCRATCH)),
            kernel,
        })
    }

    /// Calls the routine at `offset_of!(PortInterface, ..)` with the context and then `arguments`.
    pub fn call_raw(&self, irql: Irql, offset: usize, arguments: &[u64]) -> Result<i32> {
        let pointer = |offset: usize| plain::from_bytes::<u64>(&self.table[offset..]);
        let context = [pointer(offset_of!(PortInterface, context))];
        let arguments = [&context, arguments].concat();
        Ok(self.kernel.call(irql, pointer(offset), &arguments)? as i32)
    }

    /// Allocates a DMA buffer.
    pub fn allocate_buffer(&self, length: u32) -> Result<Buffer> {
        let routine = routine!(allocate_buffer);
        let buffer: DmaBuffer = self.fetch(Irql::PASSIVE, routine, &[length.into()])?;
        Ok(Buffer {
            cpu_address: buffer.cpu_address as u64,
            bus_address: buffer.bus_address,
            length: buffer.length,
            lkey: buffer.lkey,
        })
    }

    /// Frees a DMA buffer.
    pub fn free_buffer(&self, buffer: Buffer) -> Result<()> {
        self.call(Irql::PASSIVE, routine!(free_buffer), &[buffer.bus_address])
    }

    /// Copies `payload` into a buffer and describes it.
    pub fn stage(&self, buffer: Buffer, offset: usize, payload: &[u8]) -> Result<Segment> {
        let offset = offset as u64;
        self.kernel.write(buffer.cpu_address + offset, payload)?;
        Ok(Segment {
            bus_address: buffer.bus_address + offset,
            length: payload.len() as u32,
            lkey: buffer.lkey,
        })
    }

    /// Posts a chain to QP 0 or 1.
    pub fn post(&self, qp: u32, chain: &[Work]) -> Result<Posted> {
        let scratch = lock(&self.scratch);
        // The count comes first, then each request followed by its segments.
        let mut block = vec![0; size_of::<u64>()];
        let first = *scratch + block.len() as u64;
        for (position, work) in (1..).zip(chain) {
            let segments = *scratch as usize + block.len() + size_of::<SendRequest>();
            let next = segments + size_of_val(work.segments.as_slice());
            let request = SendRequest {
                next: if position < chain.len() { next } else { 0 } as _,
                id: work.id,
                segments: segments as _,
                segment_count: work.segments.len() as u32,
                kind: 0,
                options: work.options,
                immediate: work.immediate,
                to: work.to,
            };
            block.extend(plain::as_bytes(&request));
            block.extend(work.segments.iter().flat_map(plain::as_bytes));
        }
        if chain.is_empty() || block.len() > SCRATCH {
            let cause = format!("a chain of {} sends cannot be built", chain.len());
            return Err(Error::Usage(cause));
        }
        self.kernel.write(*scratch, &block)?;
        let (_, offset) = routine!(post_send);
        Ok(Posted {
            status: self.call_raw(Irql::DISPATCH, offset, &[qp.into(), first, *scratch])?,
            count: self.read::<u32>(*scratch)? as usize,
        })
    }

    /// The oldest completion, if there is one.
    pub fn next_completion(&self) -> Result<Option<Completion>> {
        unless_empty(self.fetch(Irql::DISPATCH, routine!(next_completion), &[]))
    }

    /// Adds an agent, and returns its number.
    pub fn register_agent(&self, wanted: &Registration) -> Result<u32> {
        self.with_memory(plain::as_bytes(wanted), |wanted| {
            self.fetch(Irql::DISPATCH, routine!(register_agent), &[wanted])
        })
    }

    /// Removes an agent.
    pub fn unregister_agent(&self, agent: u32) -> Result<()> {
        self.call(Irql::DISPATCH, routine!(unregister_agent), &[agent.into()])
    }

    /// Replaces the client's bits in the port's capability mask.
    pub fn set_capabilities(&self, bits: u32) -> Result<()> {
        self.call(Irql::PASSIVE, routine!(set_capabilities), &[bits.into()])
    }

    /// Queues a message, and returns its transaction ID.
    pub fn send_mad(&self, send: &MadSend, message: &[u8]) -> Result<u64> {
        self.with_memory(&[plain::as_bytes(send), message].concat(), |send| {
            let arguments = [
                send,
                send + size_of::<MadSend>() as u64,
                message.len() as u64,
            ];
            self.fetch(Irql::DISPATCH, routine!(send_mad), &arguments)
        })
    }

    /// The oldest received message or end of a send, if there is one.
    pub fn next_received(&self) -> Result<Option<(Received, Vec<u8>)>> {
        let mut capacity = MAD_SIZE;
        loop {
            let (result, received, message) = self.next_received_into(capacity)?;
            match result {
                status::TOO_SMALL => capacity = received.length as usize,
                status::EMPTY => return Ok(None),
                other => {
                    return checked("next_received", other).map(|()| Some((received, message)));
                }
            }
        }
    }

    fn next_received_into(&self, capacity: usize) -> Result<(i32, Received, Vec<u8>)> {
        self.with_memory(&vec![0; size_of::<Received>() + capacity], |start| {
            let message = start + size_of::<Received>() as u64;
            let (_, offset) = routine!(next_received);
            let status =
                self.call_raw(Irql::DISPATCH, offset, &[start, message, capacity as u64])?;
            let received: Received = self.read(start)?;
            let length = capacity.min(received.length as usize);
            Ok((status, received, self.kernel.read(message, length)?))
        })
    }

    /// Gives `call` the address of non-paged memory that holds `bytes`.
    fn with_memory<R>(&self, bytes: &[u8], call: impl FnOnce(u64) -> Result<R>) -> Result<R> {
        let address = self.kernel.allocate(bytes.len());
        let result = self
            .kernel
            .write(address, bytes)
            .and_then(|()| call(address));
        self.kernel.free(address).and(result)
    }

    /// Asks the port's firmware.
    pub fn local_mad(&self, mad: &Mad) -> Result<Mad> {
        self.exchange(routine!(local_mad), &mad.0).map(Mad)
    }

    /// The port's state.
    pub fn query_port(&self) -> Result<PortState> {
        self.fetch(Irql::DISPATCH, routine!(query_port), &[])
    }

    /// One entry of the P_Key table.
    pub fn query_pkey(&self, index: u16) -> Result<u16> {
        self.fetch(Irql::DISPATCH, routine!(query_pkey), &[index.into()])
    }

    /// Fetches and clears the `EVENT_` bits.
    pub fn take_events(&self) -> Result<u32> {
        self.fetch(Irql::DISPATCH, routine!(take_events), &[])
    }

    /// The port's totals.
    pub fn query_counters(&self) -> Result<Counters> {
        self.fetch(Irql::PASSIVE, routine!(query_counters), &[])
    }

    /// Sets the callback, which must not call the machine.
    pub fn set_notify(&self, mut notify: impl FnMut() + Send + 'static) -> Result<()> {
        let function = self.kernel.callback(move |_| {
            notify();
            0
        })?;
        self.call(Irql::PASSIVE, routine!(set_notify), &[function, 0])
    }

    fn call(&self, irql: Irql, (operation, offset): Routine, arguments: &[u64]) -> Result<()> {
        checked(operation, self.call_raw(irql, offset, arguments)?)
    }

    /// Calls a routine whose last argument points to its result.
    fn fetch<T: Plain>(&self, irql: Irql, routine: Routine, arguments: &[u64]) -> Result<T> {
        let scratch = lock(&self.scratch);
        self.call(irql, routine, &[arguments, &[*scratch]].concat())?;
        self.read(*scratch)
    }

    /// Calls a passive-level routine with a pointer to `value`, and returns what is there after.
    fn exchange<T: Plain>(&self, routine: Routine, value: &T) -> Result<T> {
        let scratch = lock(&self.scratch);
        self.kernel.write(*scratch, plain::as_bytes(value))?;
        self.call(Irql::PASSIVE, routine, &[*scratch])?;
        self.read(*scratch)
    }

    fn read<T: Plain>(&self, address: u64) -> Result<T> {
        let bytes = self.kernel.read(address, size_of::<T>())?;
        Ok(plain::from_bytes(&bytes))
    }
}

impl Drop for ChildDriver {
    fn drop(&mut self) {
        // It fails only on a machine that has stopped, which the machine itself reports.
        let _ = self.call_raw(Irql::PASSIVE, offset_of!(PortInterface, dereference), &[]);
    }
}

type Routine = (&'static str, usize);

fn checked(operation: &'static str, status: i32) -> Result<()> {
    match status {
        status::SUCCESS => Ok(()),
        failure => Err(Error::Refused {
            operation,
            status: Status(failure.cast_unsigned()),
        }),
    }
}

fn unless_empty<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.status() == Some(Status(status::EMPTY.cast_unsigned())) => Ok(None),
        other => other.map(Some),
    }
}
