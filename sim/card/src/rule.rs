//! The rules that the model holds a driver to.

use std::fmt;

/// Returns early with a [`Violation`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            return Err(violation!($rule, $($detail)+).into());
        }
    };
}

macro_rules! violation {
    ($rule:ident, $($detail:tt)+) => {
        $crate::Violation { rule: $crate::Rule::$rule, detail: format!($($detail)+) }
    };
}

macro_rules! rules {
    ($(#[doc = $text:literal] $rule:ident = $name:literal,)*) => {
        /// Something that every working driver does. What real cards do when it is broken is mostly
        /// unknown; the model refuses the operation and reports it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule {
            $(#[doc = $text] $rule,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$rule),*];

            /// A short name for messages.
            pub fn name(self) -> &'static str {
                match self { $(Self::$rule => $name,)* }
            }

            /// The rule, in a sentence.
            pub fn text(self) -> &'static str {
                match self { $(Self::$rule => $text.trim(),)* }
            }
        }
    };
}

rules! {
    /// Config space at 0x58 and 0x5c is a gateway into the chip and is left alone.
    ConfigGateway = "config-gateway",
    /// During a reset, the card sees nothing but config reads.
    AccessDuringReset = "access-during-reset",
    /// The card is reset only by the holder of the flash semaphore, so never during a flash update.
    FlashUpdate = "flash-update",
    /// The BARs and memory decoding are set, and restored after a reset, before a register is used.
    MemoryDecoding = "memory-decoding",
    /// Bus mastering is on when the card is given work.
    BusMaster = "bus-master",
    /// Only known registers are used, each at its own width and in its own direction.
    RegisterAccess = "register-access",
    /// The card is given only memory that it can reach.
    DmaAddress = "dma-address",
    /// The command register is written only while it is idle.
    CommandBusy = "command-busy",
    /// Each command flips the toggle bit, starting with 1.
    CommandToggle = "command-toggle",
    /// Commands are reported by event only while an EQ takes those events.
    CommandEvent = "command-event",
    /// Commands come in an order that the firmware's state allows.
    CommandOrder = "command-order",
    /// A command's parameters are within the card's limits.
    CommandParameter = "command-parameter",
    /// Mailboxes are aligned to 4096 bytes.
    MailboxAlignment = "mailbox-alignment",
    /// Each block of a page list is aligned to its size, and is given only once.
    PageList = "page-list",
    /// A block of the firmware or auxiliary area starts at a multiple of its size within that area.
    AreaAlignment = "area-alignment",
    /// The firmware area and the auxiliary area are as large as the card asked.
    AreaSize = "area-size",
    /// ICM tables are aligned to their size, lie within the ICM and do not overlap.
    IcmLayout = "icm-layout",
    /// Every ICM entry in use, reserved ones and cMPTs included, has memory behind it.
    IcmBacking = "icm-backing",
    /// An index is above the reserved ones and within its table.
    IndexRange = "index-range",
    /// An object is created once, and exists for as long as anything refers to it.
    ObjectLifetime = "object-lifetime",
    /// The MTT entries of a ring or region are present and page-aligned for as long as it exists.
    MttEntry = "mtt-entry",
    /// QPs and CQs use a UAR page above the reserved ones, and ring their doorbells on that page.
    UarPage = "uar-page",
    /// A doorbell record is aligned and agrees with its queue.
    DoorbellRecord = "doorbell-record",
    /// A QP moves only along its state diagram, and sends only once it is ready to.
    QpState = "qp-state",
    /// A QP has the service type that its number calls for, and legal ring sizes, MTU and P_Key index.
    QpContext = "qp-context",
    /// The schedule queue names the QP's own port and kind.
    ScheduleQueue = "schedule-queue",
    /// An L_Key is a region's stored key, rotated left by 8 bits.
    LKey = "l-key",
    /// A buffer lies in its region, which has the QP's PD and the right access.
    Protection = "protection",
    /// A WQE's owner bit is its lap number modulo 2, and a doorbell announces such a WQE.
    OwnerBit = "owner-bit",
    /// The 2 KiB of send ring that the card may prefetch are unused and stamped.
    Stamp = "stamp",
    /// A WQE's opcode, length and segments are well formed.
    WqeFormat = "wqe-format",
    /// The MLX segment agrees with the QP and the LRH: VL15, SL and destination LID.
    MlxSegment = "mlx-segment",
    /// The packet's headers are those of a datagram of its length from its QP.
    PacketHeader = "packet-header",
    /// An address vector names its QP's port, a LID, and a GID and a rate that the port has.
    AddressVector = "address-vector",
    /// A message fits in one packet of the QP's and the port's largest MTU.
    MessageLength = "message-length",
    /// After every command, each multicast group is once in the chain of its hash, and no chain is broken.
    Multicast = "multicast",
    /// A special QP's receive buffer holds the 40-byte GRH area and a whole MAD.
    ReceiveBuffer = "receive-buffer",
    /// Consumer counts are reported in time for no CQ or EQ to overflow.
    Overflow = "overflow",
    /// A consumer count never passes what the card has produced.
    ConsumerCount = "consumer-count",
    /// The arm sequence number starts at 1 and rises by one for each completion event.
    ArmSequence = "arm-sequence",
    /// An MSI-X vector exists and has its message; INTx is cleared with the card's own bit.
    Interrupt = "interrupt",
    /// The receive details given to MAD_IFC fit the MAD.
    MadDetails = "mad-details",
    /// An Ethernet port gets no InfiniBand commands.
    EthernetPort = "ethernet-port",
    /// SENSE_PORT goes only to a port with both protocols, and on a ConnectX-3 only with flag 55.
    PortSensing = "port-sensing",
    /// The model has only what QP0, QP1 and unreliable datagrams need.
    NotModelled = "not-modelled",
}

/// A broken [`Rule`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub rule: Rule,
    /// What happened.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "card rule {} broken: {}. {}",
            self.rule.name(),
            self.detail,
            self.rule.text()
        )
    }
}

impl std::error::Error for Violation {}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// Tells the host if a rule was broken.
pub(crate) fn report<T>(host: &mut dyn crate::Host, outcome: Checked<T>) -> Option<T> {
    outcome.map_err(|violation| host.violation(violation)).ok()
}
