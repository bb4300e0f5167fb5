//! Values for the driver's `Parameters` key, from the command line and from `.reg` files.

mod reg_file;

use std::str::FromStr;

use mlx4_kernel::RegistryValue;

pub use reg_file::{Edit, RegFile, RegFileError};

/// `NAME=N`, `NAME:dword=N`, `NAME:qword=N`, `NAME:sz=TEXT` or `NAME:binary=HEX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The value's name.
    pub name: String,
    /// Its type and data.
    pub value: RegistryValue,
}

impl FromStr for Setting {
    type Err = String;

    fn from_str(setting: &str) -> Result<Self, String> {
        let (target, data) = setting
            .split_once('=')
            .ok_or("expected NAME=VALUE or NAME:TYPE=VALUE")?;
        let (name, kind) = target.split_once(':').unwrap_or((target, "dword"));
        if name.is_empty() {
            return Err("the name is empty".into());
        }
        let value = match kind.to_ascii_lowercase().trim_start_matches("reg_") {
            "dword" => {
                let number = parse_number(data)
                    .map_err(|cause| format!("{cause}; for text, use {name}:sz=TEXT"))?;
                RegistryValue::dword(number.try_into().map_err(|_| {
                    format!("{data} does not fit in a DWORD; use {name}:qword={data}")
                })?)
            }
            "qword" => RegistryValue::qword(parse_number(data)?),
            "sz" => RegistryValue::string(data),
            "binary" => RegistryValue::binary(&parse_bytes(data)?),
            _ => {
                return Err(format!(
                    "unknown type {kind:?}: expected dword, qword, sz or binary"
                ));
            }
        };
        Ok(Self {
            name: name.into(),
            value,
        })
    }
}

/// Reads a number in decimal, or in hex after `0x`.
pub fn parse_number(text: &str) -> Result<u64, String> {
    match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => text.trim().parse(),
    }
    .map_err(|_| format!("{text:?} is not a 64-bit number in decimal, or in hex after 0x"))
}

/// Reads pairs of hex digits, which commas or spaces may separate.
fn parse_bytes(text: &str) -> Result<Vec<u8>, String> {
    let groups = text.split([',', ' ', '\t']);
    let pairs = groups.flat_map(|group| group.as_bytes().chunks(2));
    let digit = |digit: u8| char::from(digit).to_digit(16);
    pairs
        .map(|pair| match *pair {
            [high, low] => Some((digit(high)? << 4 | digit(low)?) as u8),
            _ => None,
        })
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{text:?} is not bytes of two hex digits each"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(setting: &str) -> (u32, Vec<u8>) {
        let value = setting.parse::<Setting>().unwrap().value;
        (value.kind, value.data)
    }

    #[test]
    fn each_type_is_stored_as_windows_stores_it() {
        assert_eq!(parsed("A=0X7f"), (4, vec![0x7f, 0, 0, 0]));
        assert_eq!(parsed("A:REG_DWORD=256"), (4, vec![0, 1, 0, 0]));
        assert_eq!(parsed("A:qword=1"), (11, vec![1, 0, 0, 0, 0, 0, 0, 0]));
        assert_eq!(parsed("A:sz=:="), (1, b":\0=\0\0\0".to_vec()));
        assert_eq!(parsed("A:binary=7f00,0A"), (3, vec![0x7f, 0, 10]));
        assert_eq!(parsed("A:binary="), (3, vec![]));
    }

    #[test]
    fn a_bad_setting_names_its_fault() {
        for (setting, cause) in [
            ("A", "expected NAME=VALUE"),
            ("=1", "name is empty"),
            ("A=7f", "A:sz=TEXT"),
            ("A=0x100000000", "A:qword=0x100000000"),
            ("A:binary=7", "two hex digits"),
            ("A:float=1", "unknown type"),
        ] {
            let error = setting.parse::<Setting>().unwrap_err();
            assert!(error.contains(cause), "{setting}: {error}");
        }
    }
}
