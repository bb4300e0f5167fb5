//! A user-mode program's handle to an adapter.

use ib_mad::Mad;
use mlx4_abi::ioctl::{
    Request,
    mad::{Address, LocalMad, Receive, Received, SendMad},
    message::{self, Reply},
};
use mlx4_kernel::{Completion, Handle};

use crate::packet::GSI_QKEY;

/// How many MADs one read can bring.
const RECEIVE_BATCH: usize = 32;

/// Why an IOCTL failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The request did not reach its end.
    #[error(transparent)]
    Machine(#[from] mlx4_kernel::Error),
    /// The driver completed it with this status.
    #[error(transparent)]
    Status(#[from] mlx4_abi::ioctl::Error),
}

impl CallError {
    /// The status, if the driver gave one.
    pub fn status(&self) -> Option<mlx4_abi::ioctl::Error> {
        match self {
            Self::Machine(_) => None,
            Self::Status(status) => Some(*status),
        }
    }
}

/// An open handle that speaks the driver's IOCTLs. Dropping it closes it.
pub struct Program {
    handle: Handle,
}

impl Program {
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle }
    }

    /// The handle itself, for raw bytes, overlapped requests and cancellation.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Sends a request and returns the body of its reply.
    pub fn call<R: Request>(&self, request: &R) -> Result<R::Reply, CallError> {
        Ok(self.list(request, 0)?.0)
    }

    /// Sends a request and returns the body of its reply and up to `items` items.
    pub fn list<R: Request>(
        &self,
        request: &R,
        items: usize,
    ) -> Result<(R::Reply, Vec<R::Item>), CallError> {
        Self::parse::<R>(self.submit(request, items).wait()?)
    }

    /// Starts a request with room for `items` items, as overlapped I/O.
    pub fn submit<R: Request>(&self, request: &R, items: usize) -> mlx4_kernel::Request {
        let output_length = message::reply_size::<R>(items);
        self.handle
            .submit(R::CODE, &message::encode(request), output_length)
    }

    /// Reads the completion of [`submit`](Self::submit).
    pub fn parse<R: Request>(
        completion: Completion,
    ) -> Result<(R::Reply, Vec<R::Item>), CallError> {
        let output = Self::output(completion)?;
        let reply = Reply::<R>::parse(&output)?;
        let items = reply.items().collect();
        Ok((reply.body, items))
    }

    /// The bytes that a request returned, or its failure.
    pub fn output(completion: Completion) -> Result<Vec<u8>, mlx4_abi::ioctl::Error> {
        match completion.status.0 {
            0 => Ok(completion.output),
            failure => Err(mlx4_abi::ioctl::Error(failure)),
        }
    }

    /// Sends a MAD to the usual QP for its class at `lid`, which a directed route ignores.
    pub fn send(&self, lid: u16, mad: &Mad) -> Result<(), CallError> {
        let is_gsi = !mad.is_smp();
        let address = Address {
            qp: is_gsi.into(),
            qkey: if is_gsi { GSI_QKEY } else { 0 },
            lid: if mad.is_directed() {
                ib_mad::PERMISSIVE_LID
            } else {
                lid
            },
            ..Address::default()
        };
        self.send_to(address, mad)
    }

    /// Sends a MAD from the bound port.
    pub fn send_to(&self, address: Address, mad: &Mad) -> Result<(), CallError> {
        self.call(&SendMad {
            address,
            mad: mad.0,
        })
    }

    /// Waits for MADs, failed sends or port events.
    pub fn receive(&self) -> Result<Vec<Received>, CallError> {
        Ok(self.list(&Receive {}, RECEIVE_BATCH)?.1)
    }

    /// Everything that has arrived, without waiting.
    pub fn take_received(&self) -> Result<Vec<Received>, CallError> {
        let mut all = Vec::new();
        loop {
            let request = self.submit(&Receive {}, RECEIVE_BATCH);
            if request.poll()?.is_none() {
                request.cancel()?;
            }
            match Self::parse::<Receive>(request.wait()?) {
                Ok((_, items)) => all.extend(items),
                Err(CallError::Status(mlx4_abi::ioctl::Error::CANCELLED)) => return Ok(all),
                Err(error) => return Err(error),
            }
        }
    }

    /// The MADs among [`take_received`](Self::take_received).
    pub fn take_mads(&self) -> Result<Vec<Mad>, CallError> {
        let items = self.take_received()?.into_iter();
        let mads = items.filter(|item| item.kind == Received::MAD);
        Ok(mads.map(|item| Mad(item.mad)).collect())
    }

    /// Asks the firmware's agents, with keys masked.
    pub fn local_mad(&self, port: u8, mad: &Mad) -> Result<Mad, CallError> {
        let request = LocalMad {
            port,
            mad: mad.0,
            ..LocalMad::default()
        };
        Ok(Mad(self.call(&request)?.mad))
    }
}
