//! What the driver remembers about an open handle.

use kmdf::Passive;
use kmdf::sync::SpinLock;
use mlx4_abi::ioctl::Error as Status;
use mlx4_hca::Arc;
use mlx4_hca::platform::Platform;

use super::reader::Reader;
use super::refusal::Refusal;
use crate::adapter::Adapter;
use crate::error::Error;
use crate::owner::Owner;

/// One open handle. Its requests may run at the same time, and at the same time as its closing.
pub struct Session<P: Platform>(SpinLock<State<P>>);

pub struct State<P: Platform> {
    pub owner: Option<Arc<Owner<P>>>,
    pub reader: Option<Reader>,
    last_cause: Option<Error>,
    is_closed: bool,
}

/// A session that is neither bound nor reading.
impl<P: Platform> Default for Session<P> {
    fn default() -> Self {
        Self(SpinLock::new(State {
            owner: None,
            reader: None,
            last_cause: None,
            is_closed: false,
        }))
    }
}

impl<P: Platform> Session<P> {
    /// Gives back what the handle holds, and keeps it from taking more.
    pub fn close(&self, passive: &Passive, adapter: &Adapter<P>) {
        let (owner, reader) = self.0.with(|state| {
            state.is_closed = true;
            (state.owner.take(), state.reader.take())
        });
        if let Some(owner) = owner {
            owner.close(passive);
        }
        if let Some(reader) = reader {
            reader.detach(&adapter.monitor().tracer);
        }
    }

    /// Whether the handle is attached to the trace.
    pub fn is_reader(&self) -> bool {
        self.0.with(|state| state.reader.is_some())
    }

    /// Runs `action` under the spin lock, unless the handle has closed.
    pub(super) fn with<R>(
        &self,
        action: impl FnOnce(&mut State<P>) -> Result<R, Refusal> + Send,
    ) -> Result<R, Refusal> {
        self.0.with(|state| {
            if state.is_closed {
                Err(Status::CANCELLED.into())
            } else {
                action(state)
            }
        })
    }

    /// Keeps the cause of `refusal` for `Explain`, and returns its status.
    pub(super) fn note(&self, refusal: Refusal) -> Status {
        self.0.with(|state| state.last_cause = refusal.cause);
        refusal.status
    }

    pub(super) fn last_cause(&self) -> Option<Error> {
        self.0.with(|state| state.last_cause)
    }
}
