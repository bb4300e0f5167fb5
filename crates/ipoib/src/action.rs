//! What an interface asks of its owner.

use ib_mad::Mad;
use ib_wire::{Gid, Lid, QKey};

/// One step. Each is finished before the next is asked for; the lock need not be held meanwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate")]
pub enum Action {
    /// Send this to QP1 at the subnet manager's LID and SL, once. The interface does the retries,
    /// so a failure can be ignored. The upper half of the TID is left to the MAD service.
    Query(Mad),
    /// Give the QP this key. Report a failure to [`Interface::failed`](crate::Interface::failed).
    SetQKey(QKey),
    /// Attach the QP to this group. Report a failure likewise.
    Attach(Gid, Lid),
    /// Detach it. This may name an attachment of an earlier QP, so ignore a failure.
    Detach(Gid, Lid),
    /// Tell the host.
    Link(Link),
}

/// Whether the interface carries frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// It has joined the broadcast group.
    Up,
    /// It has not.
    Down(LinkDown),
}

/// Why the link is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum LinkDown {
    #[error("the port is not active in the partition")]
    NoPort,
    #[error("joining the broadcast group")]
    Joining,
    #[error("the subnet administrator does not answer")]
    NoAnswer,
    #[error("the subnet administrator refused the broadcast group's join with status {0:#06x}")]
    Refused(u16),
    #[error("the broadcast group allows an MTU of only {0}")]
    MtuTooSmall(u16),
    #[error("the queue pair could not be set up for the broadcast group")]
    QueuePair,
}
