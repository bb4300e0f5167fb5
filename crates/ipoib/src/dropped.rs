//! Why a frame or a datagram goes no further.

/// A reason for a drop. The interface counts each, in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Dropped {
    #[error("the link is down")]
    LinkDown,
    #[error("it is cut short, or a field or checksum is wrong")]
    Malformed,
    #[error("it exceeds the MTU or the buffer")]
    TooLong,
    #[error("it is not IPv4, ARP or IPv6")]
    Unsupported,
    #[error("it names a MAC that is no known neighbour's")]
    UnknownNeighbour,
    #[error("the subnet administrator gave no path, or no membership of the group")]
    Unreachable,
    #[error("too many packets, paths or groups are waiting for the subnet administrator")]
    NoRoom,
    #[error("it is the interface's own multicast, which the card loops back")]
    Own,
}

#[derive(Default)]
pub(crate) struct DropCounts([u64; Dropped::Own as usize + 1]);

impl DropCounts {
    pub fn add(&mut self, reason: Dropped, count: usize) {
        if let Some(total) = self.0.get_mut(reason as usize) {
            *total = total.wrapping_add(count as u64);
        }
    }

    pub fn get(&self, reason: Dropped) -> u64 {
        self.0.get(reason as usize).copied().unwrap_or_default()
    }
}
