//! The names of all counters. Their order is part of the IOCTL and bus interfaces: add at the end.

macro_rules! counters {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal $help:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $(#[doc = $help] $variant,)*
        }

        impl $type {
            /// How many there are.
            pub const COUNT: usize = [$($name),*].len();
            /// All, in the order of their numbers.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];

            /// Its name in JSON and in Prometheus text.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// One sentence on what it counts.
            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help,)*
                }
            }
        }
    };
}

counters! {
    /// What the card counts for a port.
    LinkCounter {
        XmitBytes "xmit_bytes" "Bytes sent.",
        RcvBytes "rcv_bytes" "Bytes received.",
        XmitPackets "xmit_packets" "Packets sent.",
        RcvPackets "rcv_packets" "Packets received.",
        SymbolErrors "symbol_errors" "Minor errors on a physical lane.",
        LinkErrorRecoveries "link_error_recoveries" "Times that the link retrained.",
        LinkDowned "link_downed" "Times that retraining failed.",
        RcvErrors "rcv_errors" "Packets received with an error.",
        RcvRemotePhysicalErrors "rcv_remote_physical_errors" "Packets received that were marked as bad.",
        RcvSwitchRelayErrors "rcv_switch_relay_errors" "Packets that could not be forwarded.",
        XmitDiscards "xmit_discards" "Packets not sent because the port was down or congested.",
        XmitConstraintErrors "xmit_constraint_errors" "Packets not sent because of a partition or raw filter.",
        RcvConstraintErrors "rcv_constraint_errors" "Packets dropped because of a partition or raw filter.",
        LocalLinkIntegrityErrors "local_link_integrity_errors" "Times that physical errors passed their threshold.",
        ExcessiveBufferOverruns "excessive_buffer_overruns" "Times that buffer overruns passed their threshold.",
        Vl15Dropped "vl15_dropped" "Subnet management packets dropped for want of a buffer.",
        XmitWait "xmit_wait" "Ticks in which the port had data and could not send.",
    }
}

counters! {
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
    }
}

counters! {
    /// What the driver counts for each [`ClassGroup`] of a port.
    MadCounter {
        Sent "mads_sent" "MADs posted.",
        Received "mads_received" "MADs received.",
        Dropped "mads_dropped" "MADs received that were malformed, unwanted or found no room.",
        Unanswered "mads_unanswered" "Requests sent that had no response after 5 to 10 seconds.",
    }
}

counters! {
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

counters! {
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
    }
}
