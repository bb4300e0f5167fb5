//! The names of all counters, and the layouts in which their totals are handed out.
//! Their order is part of the IOCTL and bus interfaces: add at the end.

pub use ib_mad::counters::LinkCounter;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

ib_mad::counters! {
    /// What the driver counts for a port's queues.
    QueueCounter {
        SendEntries "send_entries" "Send WQEs that the card has finished.",
        ReceiveEntries "receive_entries" "Receive WQEs that the card has filled.",
        Completions "completions" "Entries taken from the completion queue.",
        ErrorCompletions "error_completions" "Completions that reported an error.",
        SendQueueFull "send_queue_full" "Sends refused because a queue was full.",
        ReceiveQueueFull "receive_queue_full" "Received MADs dropped because a queue was full.",
        QueueRestarts "queue_restarts" "Times that a stalled or failed QP was recovered.",
        CounterReadFailures "counter_read_failures" "Readings of the card's counters that were discarded.",
        DatagramsSent "datagrams_sent" "Datagrams that child drivers have sent.",
        DatagramsReceived "datagrams_received" "Datagrams that child drivers have received.",
        DatagramErrors "datagram_errors" "Error completions of child drivers' queue pairs.",
    }
}

ib_mad::counters! {
    /// What the driver counts for each [`ClassGroup`] of a port.
    MadCounter {
        Sent "mads_sent" "MADs posted.",
        Received "mads_received" "MADs received.",
        Dropped "mads_dropped" "MADs received that were malformed, unwanted or found no room.",
        Unanswered "mads_unanswered" "Requests sent that had no response after 5 to 10 seconds.",
    }
}

ib_mad::counters! {
    /// Management classes, as they are counted.
    ClassGroup {
        Subnet "subnet" "Subnet management, routed by LID or directed.",
        Administration "sa" "Subnet administration.",
        Performance "performance" "Performance management.",
        Communication "cm" "Communication management.",
        Congestion "congestion" "Congestion control.",
        Vendor "vendor" "The vendors' classes.",
        Other "other" "Any other class, and packets that are not MADs.",
    }
}

impl ClassGroup {
    /// The group of a management class.
    #[inline]
    pub fn of(class: u8) -> Self {
        match class {
            0x01 | 0x81 => Self::Subnet,
            0x03 => Self::Administration,
            0x04 => Self::Performance,
            0x07 => Self::Communication,
            0x21 => Self::Congestion,
            0x09..=0x0f | 0x30..=0x4f => Self::Vendor,
            _ => Self::Other,
        }
    }
}

ib_mad::counters! {
    /// What the driver counts for an adapter.
    AdapterCounter {
        Interrupts "interrupts" "Interrupts that were this adapter's.",
        LostInterrupts "lost_interrupts" "Times that events were found waiting with no interrupt.",
        Events "events" "Entries taken from the event queue.",
        EventOverflows "event_overflows" "Times that the card reported an event or completion queue as overrun.",
        EventStorms "event_storms" "Times that an event type was masked because it stormed.",
        Commands "commands" "Firmware commands.",
        CommandFailures "command_failures" "Firmware commands that were refused or did not finish.",
        FatalErrors "fatal_errors" "Times that the card died, hung or vanished.",
        TraceRecordsLost "trace_records_lost" "Trace records overwritten before the debugger's printer reached them.",
        Restarts "restarts" "Times that the driver restarted the card in place.",
    }
}

fn pick(values: &[u64], index: usize) -> u64 {
    values.get(index).copied().unwrap_or(0)
}

/// A port's totals, in a layout that does not change.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct PortSnapshot {
    /// By [`LinkCounter`].
    pub link: [u64; 24],
    /// Bit n: `link[n]` may have missed something, and is a lower bound. See also
    /// [`Self::UNANSWERED_LOWER_BOUND`].
    pub lower_bounds: u64,
    /// By [`QueueCounter`].
    pub queues: [u64; 15],
    /// By [`ClassGroup`], then [`MadCounter`].
    pub mads: [[u64; 4]; 8],
}

impl PortSnapshot {
    /// In `lower_bounds`: more requests were open at once than the driver follows.
    pub const UNANSWERED_LOWER_BOUND: u64 = 1 << 32;

    /// One of the card's counters.
    pub fn link(&self, counter: LinkCounter) -> u64 {
        pick(&self.link, counter as usize)
    }

    /// Whether that total has missed nothing.
    pub fn is_exact(&self, counter: LinkCounter) -> bool {
        self.lower_bounds >> counter as u32 & 1 == 0
    }

    /// One queue counter.
    pub fn queue(&self, counter: QueueCounter) -> u64 {
        pick(&self.queues, counter as usize)
    }

    /// One MAD counter.
    pub fn mads(&self, group: ClassGroup, counter: MadCounter) -> u64 {
        self.mads
            .get(group as usize)
            .map_or(0, |group| pick(group, counter as usize))
    }
}

/// An adapter's totals, in a layout that does not change.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct AdapterSnapshot {
    /// By [`AdapterCounter`].
    pub counters: [u64; 14],
    /// How long the slowest firmware command took.
    pub slowest_command_microseconds: u64,
    /// Which one it was.
    pub slowest_command_opcode: u64,
}

impl AdapterSnapshot {
    /// One counter.
    pub fn get(&self, counter: AdapterCounter) -> u64 {
        pick(&self.counters, counter as usize)
    }
}

const _: () = assert!(
    LinkCounter::COUNT <= 24
        && QueueCounter::COUNT <= 15
        && ClassGroup::COUNT <= 8
        && MadCounter::COUNT <= 4
        && AdapterCounter::COUNT <= 14,
    "every counter has its place in a snapshot"
);
