//! The values under the service's `Parameters` key, in every form that
//! `reg add` and regedit produce.

use core::fmt;

use crate::StatFlags;
use crate::number::{self, NumberError, is_word};

const REG_SZ: u32 = 1;
const REG_BINARY: u32 = 3;
const REG_DWORD: u32 = 4;
const REG_QWORD: u32 = 11;

const TYPE_NAMES: [&str; 12] = [
    "REG_NONE",
    "REG_SZ",
    "REG_EXPAND_SZ",
    "REG_BINARY",
    "REG_DWORD",
    "REG_DWORD_BIG_ENDIAN",
    "REG_LINK",
    "REG_MULTI_SZ",
    "REG_RESOURCE_LIST",
    "REG_FULL_RESOURCE_DESCRIPTOR",
    "REG_RESOURCE_REQUIREMENTS_LIST",
    "REG_QWORD",
];

/// One registry value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// See [`Settings::stat_flags`].
    StatFlags,
    /// See [`Settings::processor_affinity`].
    ProcessorAffinity,
    /// See [`Settings::trace_records`].
    TraceRecords,
    /// See [`Settings::clear_counters`].
    ClearCounters,
    /// See [`Settings::show_keys`].
    ShowKeys,
    /// See [`Settings::port_types`].
    Port1Type,
    /// See [`Settings::port_types`].
    Port2Type,
}

impl Setting {
    /// Every value that the driver reads.
    pub const ALL: [Self; 7] = [
        Self::StatFlags,
        Self::ProcessorAffinity,
        Self::TraceRecords,
        Self::ClearCounters,
        Self::ShowKeys,
        Self::Port1Type,
        Self::Port2Type,
    ];

    /// The value's name in the registry, in ASCII.
    pub const fn name(self) -> &'static str {
        match self {
            Self::StatFlags => "StatFlags",
            Self::ProcessorAffinity => "ProcessorAffinity",
            Self::TraceRecords => "TraceRecords",
            Self::ClearCounters => "ClearCounters",
            Self::ShowKeys => "ShowKeys",
            Self::Port1Type => "Port1Type",
            Self::Port2Type => "Port2Type",
        }
    }

    /// The message for a query that failed with the NTSTATUS `status`, other
    /// than for a missing key or value.
    pub fn unreadable(self, status: i32) -> SettingError {
        SettingError(self, Cause::Unreadable(status))
    }

    /// The message for a value of `len` bytes, more than the caller's buffer holds.
    pub fn too_long(self, len: usize) -> SettingError {
        SettingError(self, Cause::TooLong(len))
    }
}

/// The protocol of a port that can run either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PortType {
    /// What the firmware is configured for, or senses on the cable.
    #[default]
    Auto,
    /// InfiniBand.
    InfiniBand,
    /// Ethernet.
    Ethernet,
}

impl PortType {
    /// Each type with its names, at the position of its number.
    const ALL: [(Self, &[&str]); 3] = [
        (Self::Auto, &["auto"]),
        (Self::InfiniBand, &["ib", "infiniband"]),
        (Self::Ethernet, &["eth", "ethernet"]),
    ];

    fn read(value_type: u32, data: &[u8]) -> Result<Self, Cause> {
        let is_named = |name: &&str| value_type == REG_SZ && is_word(string(data), name);
        let named = Self::ALL
            .iter()
            .find(|(_, names)| names.iter().any(is_named));
        let found = match (named, read_number(value_type, data)) {
            (Some(named), _) => Some(named),
            (None, Ok(number)) => Self::ALL.get(number as usize),
            (None, Err(Cause::Number(_))) => None,
            (None, Err(cause)) => return Err(cause),
        };
        found
            .map(|&(port_type, _)| port_type)
            .ok_or(Cause::NotAPortType)
    }
}

/// What the registry asks for. Start from the default and [`apply`](Self::apply)
/// each value that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// What each new adapter traces.
    pub stat_flags: StatFlags,
    /// The processors that may take the interrupt; 0 leaves it to Windows.
    pub processor_affinity: u64,
    /// Records in each adapter's ring.
    pub trace_records: u32,
    /// The driver may clear a port's 32-bit counters before they fill.
    pub clear_counters: bool,
    /// Management keys are left unmasked in the debugger's text.
    pub show_keys: bool,
    /// The protocols of ports 1 and 2.
    pub port_types: [PortType; 2],
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Settings {
    /// What holds when the key is empty.
    pub const DEFAULT: Self = Self {
        stat_flags: StatFlags::empty(),
        processor_affinity: 0,
        trace_records: 4096,
        clear_counters: false,
        show_keys: false,
        port_types: [PortType::Auto; 2],
    };
    /// The smallest ring.
    pub const MIN_TRACE_RECORDS: u32 = 256;
    /// The largest ring.
    pub const MAX_TRACE_RECORDS: u32 = 262_144;

    /// Takes one value, given as its registry type and data. If the result is
    /// an error, print it: the value, or the part that it names, was ignored.
    pub fn apply(
        &mut self,
        setting: Setting,
        value_type: u32,
        data: &[u8],
    ) -> Result<(), SettingError> {
        self.set(setting, value_type, data)
            .map_err(|cause| SettingError(setting, cause))
    }

    /// The affinity to give an interrupt, where `active` is the mask of the
    /// active processors in group 0. `None` leaves it to Windows, and so does an error.
    pub fn affinity(&self, active: u64) -> Result<Option<u64>, SettingError> {
        let mask = self.processor_affinity;
        match (mask, mask & active) {
            (0, _) => Ok(None),
            (_, 0) => Err(SettingError(
                Setting::ProcessorAffinity,
                Cause::NoActiveProcessor { mask, active },
            )),
            (_, usable) => Ok(Some(usable)),
        }
    }

    fn set(&mut self, setting: Setting, value_type: u32, data: &[u8]) -> Result<(), Cause> {
        let number = read_number(value_type, data);
        let within = |min: u32, max: u32| {
            let number = number?;
            let fitting = u32::try_from(number).ok();
            fitting
                .filter(|value| (min..=max).contains(value))
                .ok_or(Cause::OutOfRange { number, min, max })
        };
        match setting {
            Setting::StatFlags => {
                let number = number?;
                self.stat_flags = StatFlags::from_bits_truncate(number as u32);
                let unknown = number & !u64::from(self.stat_flags.bits());
                if unknown != 0 {
                    return Err(Cause::UnknownBits(unknown));
                }
            }
            Setting::ProcessorAffinity => self.processor_affinity = number?,
            Setting::TraceRecords => {
                self.trace_records = within(Self::MIN_TRACE_RECORDS, Self::MAX_TRACE_RECORDS)?;
            }
            Setting::ClearCounters => self.clear_counters = within(0, 1)? == 1,
            Setting::ShowKeys => self.show_keys = within(0, 1)? == 1,
            Setting::Port1Type => self.port_types[0] = PortType::read(value_type, data)?,
            Setting::Port2Type => self.port_types[1] = PortType::read(value_type, data)?,
        }
        Ok(())
    }
}

fn read_number(value_type: u32, data: &[u8]) -> Result<u64, Cause> {
    let dword = data.try_into().map(u32::from_le_bytes).map(u64::from);
    let qword = data.try_into().map(u64::from_le_bytes);
    let number = match value_type {
        REG_DWORD => dword,
        REG_QWORD => qword,
        REG_BINARY => dword.or(qword),
        REG_SZ => return number::parse(string(data)).map_err(Cause::Number),
        other => return Err(Cause::WrongType(other)),
    };
    number.map_err(|_| Cause::WrongLength {
        value_type,
        len: data.len(),
    })
}

/// The characters of a `REG_SZ`. The registry does not promise a terminator, or only one.
fn string(data: &[u8]) -> impl Iterator<Item = char> + Clone {
    let units = data.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    let text = char::decode_utf16(units.take_while(|&unit| unit != 0));
    text.map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Unreadable(i32),
    TooLong(usize),
    WrongType(u32),
    WrongLength { value_type: u32, len: usize },
    Number(NumberError),
    NotAPortType,
    OutOfRange { number: u64, min: u32, max: u32 },
    UnknownBits(u64),
    NoActiveProcessor { mask: u64, active: u64 },
}

/// What is wrong with a value. It displays as one line, without a prefix or a
/// line end, and never repeats the registry's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SettingError(Setting, Cause);

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(setting, cause) = *self;
        write!(f, "{} ", setting.name())?;
        match cause {
            Cause::UnknownBits(bits) => {
                return write!(f, "has unknown bits {bits:#x}, which are ignored");
            }
            Cause::NoActiveProcessor { mask, active } => {
                return write!(
                    f,
                    "{mask:#x} names no active processor (active: {active:#x}) and is ignored"
                );
            }
            Cause::Unreadable(status) => write!(f, "could not be read (status {status:#010x})"),
            Cause::TooLong(len) => write!(f, "has {len} bytes, too many for a number"),
            Cause::WrongType(value_type) => write!(
                f,
                "has type {}, not REG_DWORD, REG_QWORD, REG_SZ or REG_BINARY",
                TypeName(value_type)
            ),
            Cause::WrongLength { value_type, len } => {
                let expected = match value_type {
                    REG_DWORD => "4",
                    REG_QWORD => "8",
                    _ => "4 or 8",
                };
                let name = TypeName(value_type);
                write!(f, "is a {name} of {len} bytes, not {expected}")
            }
            Cause::Number(error) => error.fmt(f),
            Cause::NotAPortType => f.write_str("is none of auto (0), ib (1) and eth (2)"),
            Cause::OutOfRange { number, min, max } => {
                write!(f, "is {number}, outside the range {min} to {max}")
            }
        }?;
        let default = match setting {
            Setting::TraceRecords => Settings::DEFAULT.trace_records,
            _ => 0,
        };
        write!(f, "; using the default, {default}")
    }
}

impl core::error::Error for SettingError {}

struct TypeName(u32);

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match TYPE_NAMES.get(self.0 as usize) {
            Some(name) => f.write_str(name),
            None => write!(f, "{:#x}", self.0),
        }
    }
}
