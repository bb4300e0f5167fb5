//! The programs and the child driver that keep one adapter busy.

use anyhow::Result;
use ib_mad::service::{Address, AgentId, Registration, SendOptions};
use ib_mad::{Mad, Rmpp, attribute, class, method};
use ib_wire::Lid;
use mlx4_abi::bus::SEND_SIGNALED;
use mlx4_abi::ioctl::mad::Receive;
use mlx4_abi::ioctl::trace::{Attach, Read};
use mlx4_abi::ioctl::{Error as IoctlError, counters::GetCounters};
use mlx4_abi::mad::{MAD_SIZE, MadSend};
use mlx4_kernel::{Error, Request, Status};

use crate::{Adapter, Buffer, CallError, ChildDriver, Program, SM_LID, Work};

/// How many items a read has room for.
const BATCH: usize = 16;

const TWO_SHORT_TRIES: SendOptions = SendOptions {
    id: 0,
    timeout_ms: 20,
    retries: 1,
    report_sent: false,
};

/// An agent that only sends.
pub fn with_rmpp() -> Registration {
    Registration {
        rmpp: true,
        ..Registration::default()
    }
}

/// A NodeInfo request, which every port answers.
pub fn probe(tid: u64) -> Mad {
    Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, tid)
}

/// An SA response of `length` bytes, to be sent with RMPP.
pub fn table(tid: u64, length: usize) -> Vec<u8> {
    let mut mad = Mad::request(
        class::SUBN_ADM,
        method::GET_TABLE_RESP,
        attribute::PATH_RECORD,
        0,
        tid,
    );
    mad.set_rmpp(Rmpp::default());
    let mut bytes = mad.0.to_vec();
    bytes.resize(length, 0);
    bytes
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
    rmpp_agent: AgentId,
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
            rmpp_agent: program
                .device()
                .register(&with_rmpp())
                .map_err(CallError::from)?,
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
        mads.get_or_insert_with(|| self.program.submit(&Receive {}, BATCH * MAD_SIZE));
        trace.take_if(|request| request.completion().is_some());
        trace.get_or_insert_with(|| self.program.submit(&Read { wait: 1 }, BATCH));

        self.others.retain(|request| request.completion().is_none());
        let (smi, gsi) = (Address::smi(Lid(SM_LID)), Address::gsi(Lid(SM_LID)));
        let send = MadSend::new(self.program.agent(), &smi, TWO_SHORT_TRIES);
        self.others
            .push(self.program.submit_send(send, &probe(tid).0));
        // Nothing acknowledges this, so every event finds a transfer under way.
        let send = MadSend::new(self.rmpp_agent, &gsi, TWO_SHORT_TRIES);
        self.others
            .push(self.program.submit_send(send, &table(tid, 600)));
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

/// The driver of port 1's child. It holds the bus interface, a DMA buffer to post from, and an agent.
pub struct Poster {
    child: ChildDriver,
    buffer: Buffer,
    rmpp_agent: AgentId,
}

impl Poster {
    pub fn attach(adapter: &Adapter) -> Result<Self> {
        let child = adapter.child_driver(1)?;
        let buffer = child.allocate_buffer(4096)?;
        child.stage(buffer, 0, &probe(0).0)?;
        let rmpp_agent = AgentId(child.register_agent(&(&with_rmpp()).into())?);
        Ok(Self {
            child,
            buffer,
            rmpp_agent,
        })
    }

    /// Posts one send, and says whether the driver took it. `None` once the child has been removed.
    pub fn post(&self, id: u64) -> Result<Option<bool>> {
        // A transfer as well, which nothing acknowledges. The ends of the earlier ones make room.
        while unless_refused(self.child.next_received())?
            .flatten()
            .is_some()
        {}
        let send = MadSend::new(self.rmpp_agent, &Address::gsi(Lid(SM_LID)), TWO_SHORT_TRIES);
        unless_refused(self.child.send_mad(&send, &table(id, 600)))?;

        let segment = mlx4_abi::bus::Segment {
            bus_address: self.buffer.bus_address,
            length: ib_mad::MAD_SIZE as u32,
            lkey: self.buffer.lkey,
        };
        let to = mlx4_abi::mad::Address {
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
