//! Sending a request over the fabric and waiting for its response.

use std::process;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use connectx::entry::Syndrome;
use ib_mad::Mad;
use ib_wire::GSI_QKEY;
use mlx4_abi::ioctl::mad::{Address, Bind, Receive, Received, SendMad};

use crate::device::Device;

/// How long to wait for each try, and how many to make.
#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub tries: u32,
}

/// A handle that is bound to a port, and gets only the responses to its own requests.
pub struct Requester {
    device: Device,
    next_tid: u64,
}

impl Requester {
    pub fn bind(mut device: Device, port: u8) -> Result<Self> {
        // No other running program has our ID. The top 16 bits stay zero: managers use them.
        let tid_value = u64::from(process::id()) << 16;
        device.call(&Bind {
            port,
            tid_mask: !0xffff,
            tid_value,
            ..Bind::default()
        })?;
        Ok(Self {
            device,
            next_tid: tid_value + 1,
        })
    }

    /// Sends `request` to `lid`, under a TID of its own. Returns `None` if nothing answers.
    pub fn ask(
        &mut self,
        mut request: Mad,
        lid: u16,
        pkey_index: u16,
        patience: Patience,
    ) -> Result<Option<Mad>> {
        request.set_tid(self.next_tid);
        self.next_tid += 1;
        let (qp, qkey) = if request.is_smp() {
            (0, 0)
        } else {
            (1, GSI_QKEY)
        };
        let address = Address {
            lid,
            pkey_index,
            qp,
            qkey,
            ..Address::default()
        };
        for _ in 0..patience.tries {
            self.device.call(&SendMad {
                address,
                mad: request.0,
            })?;
            if let Some(response) =
                self.response(request.tid(), Instant::now() + patience.timeout)?
            {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    fn response(&mut self, tid: u64, deadline: Instant) -> Result<Option<Mad>> {
        while let Some(((), items)) = self.device.wait(&Receive {}, 1, deadline)? {
            for item in items {
                match (item.kind, item.detail) {
                    (Received::MAD, _) if Mad(item.mad).tid() == tid => {
                        return Ok(Some(Mad(item.mad)));
                    }
                    (Received::SEND_FAILED, 0) => {
                        bail!("the request was not sent: its queue was stopped")
                    }
                    (Received::SEND_FAILED, syndrome) => bail!(
                        "the request was not sent: {}",
                        Syndrome(syndrome as u8).name()
                    ),
                    _ => {}
                }
            }
        }
        Ok(None)
    }
}
