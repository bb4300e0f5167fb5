//! The plain values that cross the host's interface.

use std::fmt;
use std::time::Duration;

use crate::Status;

/// A slot with a device in it, or a child that has a driver. They are numbered from 0 as they appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(pub usize);

/// A GUID, as its bytes lie in memory on Windows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Guid(pub [u8; 16]);

impl Guid {
    /// From the digits as they are written: `0x496b8280_6f25_11d0_beaf_08002be2092f`.
    pub const fn from_u128(value: u128) -> Self {
        let b = value.to_be_bytes();
        Self([
            b[3], b[2], b[1], b[0], b[5], b[4], b[7], b[6], b[8], b[9], b[10], b[11], b[12], b[13],
            b[14], b[15],
        ])
    }
}

impl fmt::Debug for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The byte swaps are their own inverse.
        let written = Self::from_u128(u128::from_be_bytes(self.0));
        write!(f, "{{{:032x}}}", u128::from_be_bytes(written.0))
    }
}

/// An interrupt request level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Irql(pub u8);

impl Irql {
    /// `PASSIVE_LEVEL`
    pub const PASSIVE: Self = Self(0);
    /// `APC_LEVEL`
    pub const APC: Self = Self(1);
    /// `DISPATCH_LEVEL`
    pub const DISPATCH: Self = Self(2);
    /// The level of every device's interrupt.
    pub const DEVICE: Self = Self(8);
    /// `HIGH_LEVEL`
    pub const HIGH: Self = Self(15);
}

impl fmt::Display for Irql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PASSIVE => f.write_str("PASSIVE_LEVEL"),
            Self::APC => f.write_str("APC_LEVEL"),
            Self::DISPATCH => f.write_str("DISPATCH_LEVEL"),
            Self::DEVICE => f.write_str("DIRQL"),
            Self::HIGH => f.write_str("HIGH_LEVEL"),
            Self(level) => write!(f, "IRQL {level}"),
        }
    }
}

/// A registry value as Windows stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegistryValue {
    /// The `REG_*` type.
    pub kind: u32,
    /// The bytes.
    pub data: Vec<u8>,
}

impl RegistryValue {
    /// A `REG_SZ`.
    pub fn string(text: &str) -> Self {
        Self {
            kind: 1,
            data: text
                .encode_utf16()
                .chain([0])
                .flat_map(u16::to_le_bytes)
                .collect(),
        }
    }

    /// A `REG_BINARY`.
    pub fn binary(data: &[u8]) -> Self {
        Self {
            kind: 3,
            data: data.to_vec(),
        }
    }

    /// A `REG_DWORD`.
    pub fn dword(value: u32) -> Self {
        Self {
            kind: 4,
            data: value.to_le_bytes().to_vec(),
        }
    }

    /// A `REG_QWORD`.
    pub fn qword(value: u64) -> Self {
        Self {
            kind: 11,
            data: value.to_le_bytes().to_vec(),
        }
    }
}

/// A registry key that the driver can open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegistryKey {
    /// The service's `Parameters`.
    Parameters,
    /// The `Parameters` of the children's drivers.
    ChildParameters,
    /// `Control\ComputerName\ComputerName`, with the value `ComputerName`.
    ComputerName,
}

/// Something that Plug and Play does to one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PnpEvent {
    /// Plugs the device in if it is out, loads the driver if need be, adds the device and starts it.
    Enable,
    /// Query-remove, then remove. An open handle vetoes it. The last device unloads the driver.
    Disable,
    /// Query-remove, then a cancel.
    CancelledRemove,
    /// Query-stop, then a cancel.
    CancelledStop,
    /// Query-stop, stop, and a start with other BAR addresses and another vector.
    Rebalance,
    /// As `Rebalance`, but the bus fails the start, which brings a surprise removal.
    FailedRestart,
    /// Surprise removal of a device that still answers. The remove waits for open handles.
    SurpriseRemove,
    /// Surprise removal of a device that has gone: its registers read as ones.
    Unplug,
    /// This device alone goes to D3 and loses power.
    Sleep,
    /// It comes back to D0.
    Wake,
}

/// A change of the whole machine's power state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerEvent {
    /// S3. Devices lose power.
    Sleep,
    /// S4. Devices lose power.
    Hibernate,
    /// Back to S0 from `Sleep` or `Hibernate`.
    Wake,
    /// S5. Devices leave D0 for good and are not removed.
    Shutdown,
}

/// Where a device stands with Plug and Play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceState {
    /// No device object: never enabled, disabled or removed.
    Disabled,
    /// In the middle of a transition.
    Changing,
    /// Started and in D0.
    Started,
    /// Started and out of D0.
    Asleep,
    /// Surprise-removed. Open handles hold up the remove.
    AwaitingHandles,
    /// No device object, because the driver failed with this status.
    Failed(Status),
}

/// A child device that the driver has reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Child {
    /// Its WDFDEVICE.
    pub handle: u64,
    /// Its device ID.
    pub device_id: String,
    /// Its instance ID.
    pub instance_id: String,
    /// Its hardware IDs.
    pub hardware_ids: Vec<String>,
    /// Its description.
    pub description: String,
    /// Whether it starts without a function driver.
    pub raw: bool,
}

/// The end of an I/O request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's status.
    pub status: Status,
    /// The bytes copied back to the caller.
    pub output: Vec<u8>,
}

/// One call of `DbgPrintEx` that passed the default filter masks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DebugPrint {
    /// Simulated time since boot.
    pub time: Duration,
    /// The IRQL of the call.
    pub irql: Irql,
    /// The text, cut off where Windows cuts it.
    pub text: String,
}

/// An entry in the System event log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// The device that it was logged for, unless it was for the driver.
    pub device: Option<DeviceId>,
    /// `ErrorCode`, which selects the message.
    pub code: u32,
    /// `UniqueErrorValue`.
    pub unique_value: u32,
    /// `FinalStatus`.
    pub status: Status,
    /// The insertion strings.
    pub strings: Vec<String>,
    /// `DumpData`.
    pub data: Vec<u8>,
}

/// One ETW event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtwEvent {
    /// The provider.
    pub provider: Guid,
    /// The event's level.
    pub level: u8,
    /// The event's keywords.
    pub keyword: u64,
    /// TraceLogging's provider metadata.
    pub provider_metadata: Vec<u8>,
    /// TraceLogging's event metadata.
    pub event_metadata: Vec<u8>,
    /// The field values, end to end.
    pub data: Vec<u8>,
}

/// What the driver's bug-check callbacks added to a crash dump.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CrashDump {
    /// Secondary dump data, by tag.
    pub secondary: Vec<(Guid, Vec<u8>)>,
}

/// The longest run of one kind of callback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Longest {
    /// How many runs there were.
    pub runs: u64,
    /// Real time in the driver's own instructions, without the host's or the device's.
    pub time: Duration,
    /// The time that 99.9% of the runs stayed under. Unlike `time`, it ignores Linux's preemptions.
    pub time_p999: Duration,
    /// The most register accesses in one run.
    pub register_accesses: u64,
    /// The most kernel calls in one run.
    pub kernel_calls: u64,
}

/// Counts for the whole machine, since boot.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// Calls that [`Fault::Allocation`](crate::Fault::Allocation) counts.
    pub allocations: u64,
    /// Calls that [`Fault::Call`](crate::Fault::Call) counts.
    pub fallible_calls: u64,
    /// Pool in use now.
    pub pool_bytes: usize,
    /// Framework objects alive now.
    pub objects: usize,
    /// Calls of `DbgPrintEx`, shown or not.
    pub debug_prints: u64,
    /// Time for which the debugger held the machine.
    pub debugger_time: Duration,
    /// How often the driver was loaded.
    pub loads: u64,
    /// The most stack that any thread has used.
    pub deepest_stack: usize,
    /// Interrupt service routines.
    pub isr: Longest,
    /// DPCs, including timers'.
    pub dpc: Longest,
}

/// Counts for one device, since boot.
#[derive(Clone, Debug, Default)]
pub struct DeviceStatistics {
    /// Register reads by the driver.
    pub register_reads: u64,
    /// Register writes by the driver.
    pub register_writes: u64,
    /// Bytes of common buffers now.
    pub dma_bytes: usize,
    /// Of those, the bytes that removed device objects left because the device still held them.
    pub leaked_dma_bytes: usize,
    /// Runs of the ISR.
    pub interrupts: u64,
    /// The mask of the processors on which the ISR has run since the device was last added.
    pub isr_processors: u64,
    /// Restarts after a failure.
    pub restarts: u64,
}
