//! The values under `Parameters`. No failure here stops the driver.

use kmdf::nt::image::DriverObject;
use kmdf::sync::SpinLock;
use kmdf::wdf::registry::{Key, Value};
use kmdf::{Passive, Result, nt};
use mlx4_trace::{Setting, SettingError, Settings, StatFlags};
use wdk_sys::STATUS_OBJECT_NAME_NOT_FOUND;

use crate::log::{Severity, report};

/// Room for any number as text, with plenty of spaces around it.
const LONGEST_VALUE: usize = 512;

/// What was wrong with each value at the last reading. A fault is reported once, not again for
/// every adapter.
static LAST_ERRORS: SpinLock<[Option<SettingError>; Setting::ALL.len()]> = SpinLock::new([None; _]);

/// Reads every value, and reports the bad ones.
///
/// The affinity in the result names only active processors.
#[inline(never)]
pub fn load(passive: &Passive, driver: DriverObject) -> Settings {
    let warn = |message: core::fmt::Arguments<'_>| report(driver, Severity::Warning, message);
    let mut settings = Settings::DEFAULT;
    let key = open(passive).unwrap_or_else(|failure| {
        warn(format_args!("{failure}; using the default settings"));
        None
    });
    for (index, setting) in Setting::ALL.into_iter().enumerate() {
        let error = key
            .as_ref()
            .and_then(|key| read(key, setting, &mut settings).err());
        let before = LAST_ERRORS.with(|all| core::mem::replace(all.get_mut(index)?, error));
        if let Some(error) = error.filter(|_| error != before) {
            warn(format_args!("{error}"));
        }
    }
    settings
}

/// `COMPUTER HCA-1` for the adapter in the first slot, as Linux names its own; `None` if the name
/// cannot be read.
#[inline(never)]
pub fn node_description(passive: &Passive, slot: Option<usize>) -> Option<[u8; 64]> {
    // `ActiveComputerName` does not exist yet when drivers start at boot.
    const KEY: &str =
        r"\Registry\Machine\System\CurrentControlSet\Control\ComputerName\ComputerName";
    let mut buffer = [0; 128];
    let Value::Present { data, .. } = Key::open(passive, KEY)
        .ok()?
        .read("ComputerName", &mut buffer)
        .ok()?
    else {
        return None;
    };
    let units = data
        .as_chunks()
        .0
        .iter()
        .map(|unit| u16::from_le_bytes(*unit));
    let name = char::decode_utf16(units.take_while(|unit| *unit != 0));
    let number = slot.and_then(|slot| char::from_digit(slot as u32 + 1, 10));
    let suffix = " HCA"
        .chars()
        .chain(number.into_iter().flat_map(|digit| ['-', digit]));
    let mut description = [0; 64];
    let mut rest = &mut description[..];
    for letter in name.chain(suffix.map(Ok)) {
        let letter = letter.ok()?;
        letter.encode_utf8(rest.split_off_mut(..letter.len_utf8())?);
    }
    Some(description)
}

/// What `StatFlags` in the registry says now.
pub fn stat_flags() -> StatFlags {
    let mut settings = Settings::DEFAULT;
    if let Some(passive) = Passive::current()
        && let Ok(Some(key)) = open(&passive)
    {
        let _left_to_the_next_load = read(&key, Setting::StatFlags, &mut settings);
    }
    settings.stat_flags
}

fn open(passive: &Passive) -> Result<Option<Key<'_>>> {
    match Key::parameters(passive) {
        Err(failure) if failure.status == STATUS_OBJECT_NAME_NOT_FOUND => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn read(
    key: &Key<'_>,
    setting: Setting,
    settings: &mut Settings,
) -> core::result::Result<(), SettingError> {
    match key.read(setting.name(), &mut [0; LONGEST_VALUE]) {
        Ok(Value::Missing) => {}
        Ok(Value::Present { kind, data }) => settings.apply(setting, kind, data)?,
        Ok(Value::TooLong { length }) => return Err(setting.too_long(length as usize)),
        Err(failure) => return Err(setting.unreadable(failure.status)),
    }
    if setting == Setting::ProcessorAffinity {
        let usable = settings.affinity(nt::active_processors());
        settings.processor_affinity = usable.unwrap_or_default().unwrap_or_default();
        usable?;
    }
    Ok(())
}
