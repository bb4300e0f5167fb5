//! Sending a request over the fabric and waiting for its response.

use std::time::Duration;

use anyhow::{Result, bail};
use connectx::entry::Syndrome;
use ib_mad::Mad;
use ib_mad::service::{Address, AgentId, Outcome, Registration, SendOptions};
use ib_wire::{Lid, PkeyIndex};
use mlx4_client::Event;

use crate::device::Device;

/// How long to wait for each try, and how many to make.
#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub tries: u32,
}

/// An agent with one request at a time.
pub struct Requester {
    device: Device,
    agent: AgentId,
    last_tid: u64,
}

impl Requester {
    pub fn bind(device: Device, port: u8) -> Result<Self> {
        device.bind(port, 0)?;
        Ok(Self {
            agent: device.register(&Registration::default())?,
            device,
            last_tid: 0,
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
        self.last_tid += 1;
        request.set_tid(self.last_tid);
        let mut to = if request.is_smp() {
            Address::smi(Lid(lid))
        } else {
            Address::gsi(Lid(lid))
        };
        to.pkey_index = PkeyIndex(pkey_index);
        let options = SendOptions {
            timeout_ms: patience.timeout.as_millis().try_into()?,
            retries: patience.tries - 1,
            ..SendOptions::default()
        };
        self.device.send(self.agent, &to, &request.0, options)?;
        loop {
            for event in self
                .device
                .receive(None)?
                .into_iter()
                .filter_map(Event::into_mad)
            {
                let cause = match event.outcome {
                    Outcome::Response => return Ok(Some(event.mad())),
                    Outcome::TimedOut => return Ok(None),
                    Outcome::Failed(syndrome) => Syndrome(syndrome).name(),
                    Outcome::Stopped => "its queue was stopped",
                    _ => continue,
                };
                bail!("the request was not sent: {cause}");
            }
        }
    }
}
