//! What the driver remembers about an open handle.

use mlx4_abi::ioctl::Error;
use mlx4_adapter::{Adapter, ClientId, ClientSlot, Lock, Platform};

use crate::failure::Failure;
use crate::trace::Reader;

/// One open handle. Its requests may run at the same time, and at the same time as its closing.
pub struct Session<P: Platform> {
    state: P::SpinLock<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub client: Option<ClientId>,
    pub reader: Option<Reader>,
    last_cause: Option<mlx4_adapter::Error>,
    closed: bool,
}

impl<P: Platform> Session<P> {
    /// A session that is neither bound nor reading, or `None` if resources are short.
    pub fn new(adapter: &Adapter<P>) -> Option<Self> {
        let state = adapter.platform().spin_lock(State::default())?;
        Some(Self { state })
    }

    /// Gives back what the handle holds, and keeps it from taking more. `PASSIVE_LEVEL`.
    pub fn close(&self, adapter: &Adapter<P>) {
        let (client, reader) = self.state.with(|state| {
            state.closed = true;
            (state.client.take(), state.reader.take())
        });
        if let Some(client) = client {
            adapter.close_client(client);
        }
        if let Some(reader) = reader {
            reader.detach(adapter.tracer());
        }
    }

    /// What can end the wait of its requests: its client's events, and whether new records can.
    pub fn waits_for(&self) -> (Option<ClientSlot>, bool) {
        self.state
            .with(|state| (state.client.map(ClientId::slot), state.reader.is_some()))
    }

    /// Runs `action` under the spin lock, unless the handle has closed.
    pub(crate) fn with<R>(
        &self,
        action: impl FnOnce(&mut State) -> Result<R, Failure>,
    ) -> Result<R, Failure> {
        self.state.with(|state| {
            if state.closed {
                return Err(Error::CANCELLED.into());
            }
            action(state)
        })
    }

    /// Keeps the cause of `failure` for `Explain`, and returns its status.
    pub(crate) fn note(&self, failure: Failure) -> Error {
        self.state.with(|state| state.last_cause = failure.cause);
        failure.status
    }

    pub(crate) fn last_cause(&self) -> Option<mlx4_adapter::Error> {
        self.state.with(|state| state.last_cause)
    }
}
