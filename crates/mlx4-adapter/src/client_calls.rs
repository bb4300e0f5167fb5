//! The adapter's methods for its clients.

use connectx::PAGE;

use crate::hardware::Shared;
use crate::port::Client;
use crate::{
    Adapter, Buffer, ClientId, Completion, Error, MAX_DMA_BYTES, Platform, PortEvents, PostError,
    Qp, SendRequest,
};

impl<P: Platform> Adapter<P> {
    /// Adds a client to an InfiniBand port of a card that has started at least once.
    pub fn open_client(&self, port: u8) -> Result<ClientId, Error> {
        let mut client = Some(Client::new().ok_or(Error::NoMemory)?);
        self.with_port(port, |port| {
            port.check_served()?;
            port.clients.insert(&mut client)
        })
    }

    /// Ends a client. Its sends go on unreported, and its buffers are freed after them.
    pub fn close_client(&self, client: ClientId) {
        let closed = self.with_port(client.port, |port| {
            let closed = port.clients.remove(client)?;
            port.buffers.give_up_all(client);
            let before = port.mads.engine.capabilities();
            port.mads.engine.close(client.owner());
            port.wakeups.service |= port.mads.engine.capabilities() != before;
            Ok(closed)
        });
        drop(closed);
        self.free_unused_buffers(client.port);
    }

    /// Gives the client zeroed memory to send from, of at most [`MAX_DMA_BYTES`].
    pub fn allocate_buffer(&self, client: ClientId, bytes: usize) -> Result<Buffer, Error> {
        if !(1..=MAX_DMA_BYTES).contains(&bytes) {
            return Err(Error::Invalid("a buffer holds from 1 byte to 256 KiB"));
        }
        let memory = self
            .platform
            .allocate_dma(bytes.next_multiple_of(PAGE))
            .ok_or(Error::NoMemory)?;
        memory.zero(0, memory.bytes());
        // If it is refused, it is dropped here and not under the spin lock.
        let mut memory = Some(memory);
        self.with_port(client.port, |port| {
            port.clients.get(client)?;
            port.buffers.insert(client, &mut memory, port.lkey)
        })
    }

    /// Gives a buffer back. It is freed once no send uses it.
    pub fn free_buffer(&self, client: ClientId, bus_address: u64) -> Result<(), Error> {
        self.with_port(client.port, |port| {
            port.buffers.give_up(client, bus_address)
        })?;
        self.free_unused_buffers(client.port);
        Ok(())
    }

    /// Posts a chain of sends as they are, whatever the port's state, and rings the doorbell once.
    /// `requests` is read under a spin lock. Up to `DISPATCH_LEVEL`.
    pub fn post(
        &self,
        client: ClientId,
        qp: Qp,
        requests: impl IntoIterator<Item = SendRequest>,
    ) -> Result<(), PostError> {
        let mut position = 0;
        self.with_port(client.port, |port| {
            let result = requests.into_iter().try_for_each(|request| {
                port.post_request(self, client, qp, &request)
                    .map(|()| position += 1)
            });
            if position != 0 {
                port.ring_doorbell(&self.platform, qp);
            }
            result
        })
        .map_err(|error| PostError { position, error })
    }

    /// The oldest completion that the client has not fetched. Up to `DISPATCH_LEVEL`.
    pub fn next_completion(&self, client: ClientId) -> Result<Option<Completion>, Error> {
        self.with_client(client, |client| client.completions.pop())
    }

    /// What has happened to the port since the last call. Up to `DISPATCH_LEVEL`.
    pub fn take_events(&self, client: ClientId) -> Result<PortEvents, Error> {
        self.with_client(client, |client| core::mem::take(&mut client.events))
    }

    /// Whether the client has a completion, a MAD or an event to fetch. Up to `DISPATCH_LEVEL`.
    pub fn has_news(&self, client: ClientId) -> bool {
        self.on_port(client.port, |port| {
            let has_mad = port.mads.engine.peek_event(client.owner()).is_some();
            port.clients
                .get(client)
                .is_ok_and(|it| has_mad || it.has_news())
        })
    }

    fn with_client<R>(
        &self,
        client: ClientId,
        action: impl FnOnce(&mut Client) -> R,
    ) -> Result<R, Error> {
        self.with_port(client.port, |port| port.clients.get(client).map(action))
    }

    /// One at a time, because DMA memory cannot be freed under a spin lock.
    pub(crate) fn free_unused_buffers(&self, port: u8) {
        while self
            .on_port(port, |port| port.take_unused_buffer())
            .is_some()
        {}
    }
}
