//! The programs and the child driver that keep one adapter busy.

use anyhow::Result;
use ib_mad::{Mad, attribute, class};
use mlx4_abi::bus::SEND_SIGNALED;
use mlx4_abi::ioctl::mad::{Address, Receive, SendMad};
use mlx4_abi::ioctl::trace::{Attach, Read};
use mlx4_abi::ioctl::{Error as IoctlError, counters::GetCounters};
use mlx4_kernel::{Error, Request, Status};

use crate::{Adapter, Buffer, ChildDriver, Program, SM_LID, Work};

/// How many items a read has room for.
const BATCH: usize = 16;

/// A NodeInfo request, which every port answers.
pub fn probe(tid: u64) -> Mad {
    Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, tid)
}

/// Turns a refusal into `None`. Only a stopped machine is an error.
pub fn unless_refused<T>(result: mlx4_kernel::Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// A program that sends MADs, and always has a read of MADs and one of the trace pending.
pub struct Reader {
    pub program: Program,
    reads: [Option<Request>; 2],
    others: Vec<Request>,
}

impl Reader {
    pub fn open(adapter: &Adapter) -> Result<Self> {
        let program = adapter.open_port(1)?;
        program.handle().close_on_removal();
        program.call(&Attach {
            options: Attach::FOLLOW,
        })?;
        Ok(Self {
            program,
            reads: [None, None],
            others: Vec::new(),
        })
    }

    /// Queues more requests. Returns `false` once the driver has said that the device is gone.
    pub fn work(&mut self, tid: u64) -> bool {
        let gone = |request: &Request| {
            let status = request.completion().map(|completion| completion.status);
            status.is_some_and(|status| {
                status == Status::INVALID_HANDLE || status.0 == IoctlError::REMOVED.0
            })
        };
        if self.reads.iter().flatten().chain(&self.others).any(gone) {
            return false;
        }
        let [mads, trace] = &mut self.reads;
        mads.take_if(|request| request.completion().is_some());
        mads.get_or_insert_with(|| self.program.submit(&Receive {}, BATCH));
        trace.take_if(|request| request.completion().is_some());
        trace.get_or_insert_with(|| self.program.submit(&Read { wait: 1 }, BATCH));

        self.others.retain(|request| request.completion().is_none());
        let address = Address {
            lid: SM_LID,
            ..Address::default()
        };
        self.others.push(self.program.submit(
            &SendMad {
                address,
                mad: probe(tid).0,
            },
            0,
        ));
        // This one takes firmware commands, so that some are in flight too.
        if tid.is_multiple_of(4) {
            self.others.push(self.program.submit(&GetCounters {}, 2));
        }
        true
    }

    /// Whether a request of its own has not completed.
    pub fn is_waiting(&self) -> bool {
        self.reads
            .iter()
            .flatten()
            .chain(&self.others)
            .any(|request| request.completion().is_none())
    }

    /// Closes the handle, which must end every request.
    pub fn close(self) -> Result<()> {
        self.program.handle().close()?;
        for request in self.reads.iter().flatten().chain(&self.others) {
            request.wait()?;
        }
        Ok(())
    }
}

/// The driver of port 1's child. It holds the bus interface and a DMA buffer, and posts from it.
pub struct Poster {
    child: ChildDriver,
    buffer: Buffer,
}

impl Poster {
    pub fn attach(adapter: &Adapter) -> Result<Self> {
        let child = adapter.child_driver(1)?;
        let buffer = child.allocate_buffer(4096)?;
        child.stage(buffer, 0, &probe(0).0)?;
        Ok(Self { child, buffer })
    }

    /// Posts one send, and says whether the driver took it. `None` once the child has been removed.
    pub fn post(&self, id: u64) -> Result<Option<bool>> {
        let segment = mlx4_abi::bus::Segment {
            bus_address: self.buffer.bus_address,
            length: ib_mad::MAD_SIZE as u32,
            lkey: self.buffer.lkey,
        };
        let to = mlx4_abi::bus::Address {
            lid: SM_LID,
            ..Default::default()
        };
        let work = Work {
            id,
            options: SEND_SIGNALED,
            to,
            segments: vec![segment],
            ..Work::default()
        };
        Ok(unless_refused(self.child.post(0, &[work]))?.map(|posted| posted.count == 1))
    }

    /// The IDs of the sends that have completed since the last call.
    pub fn completed(&self) -> Result<Vec<u64>> {
        let next = || {
            unless_refused(self.child.next_completion())
                .map(Option::flatten)
                .transpose()
        };
        std::iter::from_fn(next)
            .map(|completion| Ok(completion?.id))
            .collect()
    }
}
