//! Reads the files that regedit exports and imports.

use mlx4_kernel::RegistryValue;

use super::parse_bytes;

const UNICODE_HEADER: &str = "Windows Registry Editor Version 5.00";
const ANSI_HEADER: &str = "REGEDIT4";
const REG_BINARY: u32 = 3;
/// REG_SZ, REG_EXPAND_SZ and REG_MULTI_SZ.
const TEXT_TYPES: [u32; 3] = [1, 2, 7];
const PARAMETERS: [&str; 6] = [
    "hkey_local_machine",
    "system",
    "currentcontrolset",
    "services",
    "mlx4_bus",
    "parameters",
];

/// One change to the driver's `Parameters` key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Stores a value.
    Set(String, RegistryValue),
    /// Deletes a value.
    Delete(String),
    /// Deletes every value.
    Clear,
}

/// What importing a `.reg` file would do to the driver's `Parameters` key.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RegFile {
    /// The changes, in order.
    pub edits: Vec<Edit>,
    /// The keys of the file that the driver does not read.
    pub other_keys: Vec<String>,
}

/// A line that regedit would not accept.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct RegFileError {
    line: usize,
    cause: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeAnyKey,
    Parameters,
    Elsewhere,
}

impl RegFile {
    /// Reads a whole file, in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, RegFileError> {
        let mut lines = logical_lines(&encoding_rs::UTF_8.decode(bytes).0).into_iter();
        let (line, header) = lines.next().unwrap_or((1, String::new()));
        let header = uncommented(&header).split_whitespace().collect::<Vec<_>>();
        let is_header = |expected: &str| header.join(" ").eq_ignore_ascii_case(expected);
        if !is_header(UNICODE_HEADER) && !is_header(ANSI_HEADER) {
            let cause = format!(
                "a .reg file starts with {UNICODE_HEADER:?} or {ANSI_HEADER:?}, in UTF-16 after a byte-order mark"
            );
            return Err(RegFileError { line, cause });
        }

        let mut file = Self::default();
        let mut place = Place::BeforeAnyKey;
        for (line, text) in lines {
            match text.strip_prefix('[') {
                Some(key) => file.enter(key).map(|entered| place = entered),
                None => file.assign(&text, place, is_header(ANSI_HEADER)),
            }
            .map_err(|cause| RegFileError { line, cause })?;
        }
        Ok(file)
    }

    fn enter(&mut self, line: &str) -> Result<Place, String> {
        let (key, _) = line.rsplit_once(']').ok_or("the key has no closing ]")?;
        let key = key.trim();
        let path = normalised(key.strip_prefix('-').unwrap_or(key));
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        if key.starts_with('-') && PARAMETERS.starts_with(&path) {
            self.edits.push(Edit::Clear);
        } else if path == PARAMETERS {
            return Ok(Place::Parameters);
        } else {
            self.other_keys.push(key.into());
        }
        Ok(Place::Elsewhere)
    }

    fn assign(&mut self, line: &str, place: Place, is_ansi: bool) -> Result<(), String> {
        let (name, rest) = match line.strip_prefix('@') {
            Some(rest) => (String::new(), rest),
            None => quoted(line).ok_or("expected [KEY] or \"NAME\"=DATA")?,
        };
        let data = rest.trim_start().strip_prefix('=');
        let data = data
            .ok_or_else(|| format!("expected = after {name:?}"))?
            .trim();
        let edit = match uncommented(data) {
            "-" => Edit::Delete(name),
            _ => {
                let value = value(data, is_ansi).map_err(|cause| format!("{name:?}: {cause}"))?;
                Edit::Set(name, value)
            }
        };
        match place {
            Place::BeforeAnyKey => return Err("a value comes before the first [KEY]".into()),
            Place::Parameters => self.edits.push(edit),
            Place::Elsewhere => {}
        }
        Ok(())
    }
}

/// The lines that say something, with their numbers and with continuations joined.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    // DOS editors end a file with Ctrl-Z.
    let text = text.trim_end_matches(['\0', '\x1a']);
    let physical = text.lines().flat_map(|line| line.trim().split('\r'));
    for (number, line) in (1..).zip(physical.map(str::trim)) {
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        match lines.last_mut() {
            Some((_, earlier)) if earlier.ends_with('\\') => {
                earlier.pop();
                earlier.push_str(line);
            }
            _ => lines.push((number, line.into())),
        }
    }
    lines
}

/// A key's parts in lower case, with the usual other names for the same key resolved.
fn normalised(key: &str) -> Vec<String> {
    let is_control_set = |part: &str| {
        part.strip_prefix("controlset")
            .is_some_and(|number| number.parse::<u16>().is_ok())
    };
    let lower = key.to_ascii_lowercase();
    let parts = lower.split('\\').filter(|part| !part.is_empty());
    parts
        .map(|part| match part {
            "hklm" => PARAMETERS[0].into(),
            _ if is_control_set(part) => PARAMETERS[2].into(),
            _ => part.into(),
        })
        .collect()
}

fn uncommented(text: &str) -> &str {
    text.split(';').next().unwrap_or(text).trim()
}

/// Reads the string in quotes at the start of `text`, and returns it with what follows.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut string = String::new();
    loop {
        match characters.next()? {
            '"' => return Some((string, characters.as_str())),
            '\\' => match characters.next()? {
                literal @ ('"' | '\\') => string.push(literal),
                'n' => string.push('\n'),
                'r' => string.push('\r'),
                other => string.extend(['\\', other]),
            },
            other => string.push(other),
        }
    }
}

fn value(data: &str, is_ansi: bool) -> Result<RegistryValue, String> {
    if data.starts_with('"') {
        return match quoted(data) {
            Some((text, rest)) if uncommented(rest).is_empty() => Ok(RegistryValue::string(&text)),
            _ => Err("a string must end at its closing quote".into()),
        };
    }
    let data = uncommented(data).to_ascii_lowercase();
    let unknown = || format!("{data:?} is not \"TEXT\", dword:HEX, hex:BYTES or hex(TYPE):BYTES");
    let (kind, digits) = data.split_once(':').ok_or_else(unknown)?;
    let (kind, digits) = (kind.trim(), digits.trim());
    if kind == "dword" {
        return hex_word(digits)
            .map(RegistryValue::dword)
            .ok_or_else(|| format!("a dword is 1 to 8 hex digits without 0x, not {digits:?}"));
    }
    let kind = match kind.strip_prefix("hex").ok_or_else(unknown)? {
        "" => Some(REG_BINARY),
        number => number
            .strip_prefix('(')
            .and_then(|number| hex_word(number.strip_suffix(')')?)),
    }
    .ok_or_else(unknown)?;
    // regedit also takes a byte of one digit.
    let bytes = digits
        .split(',')
        .map(str::trim)
        .filter(|byte| !byte.is_empty());
    let bytes: Vec<String> = bytes.map(|byte| format!("{byte:0>2}")).collect();
    let mut data = parse_bytes(&bytes.join(","))?;
    if is_ansi && TEXT_TYPES.contains(&kind) {
        data = data.into_iter().flat_map(|byte| [byte, 0]).collect();
    }
    Ok(RegistryValue { kind, data })
}

fn hex_word(digits: &str) -> Option<u32> {
    let is_plain = digits.len() <= 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    u32::from_str_radix(digits, 16).ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = r"[HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters]";

    fn with_values(values: &str) -> String {
        format!("{UNICODE_HEADER}\n\n{KEY}\n{values}\n")
    }

    fn edits(text: &str) -> Vec<Edit> {
        RegFile::parse(text.as_bytes()).unwrap().edits
    }

    fn set(name: &str, kind: u32, data: &[u8]) -> Edit {
        let data = data.to_vec();
        Edit::Set(name.into(), RegistryValue { kind, data })
    }

    #[test]
    fn every_encoding_and_line_end_reads_alike() {
        let plain = with_values("; caf\u{e9}\n\"StatFlags\"=dword:0000007f");
        for (mark, line_end) in [("", "\n"), ("", "\r"), ("", "\r\n"), ("\u{feff}", "\r\n")] {
            let text = format!("{mark}{}", plain.replace('\n', line_end));
            let utf16 = |bytes: fn(u16) -> [u8; 2]| {
                let units = text.trim_start_matches(mark).encode_utf16();
                [0xfeff].into_iter().chain(units).flat_map(bytes).collect()
            };
            let latin1 = plain.chars().map(|character| character as u8).collect();
            let files: [Vec<u8>; 4] = [
                text.clone().into(),
                utf16(u16::to_le_bytes),
                utf16(u16::to_be_bytes),
                latin1,
            ];
            for file in files {
                let expected = [set("StatFlags", 4, &[0x7f, 0, 0, 0])];
                assert_eq!(RegFile::parse(&file).unwrap().edits, expected, "{file:?}");
            }
        }
    }

    #[test]
    fn every_form_of_data_is_read() {
        let values = r#"
            "a" = DWORD:7F ; a comment
            "b"="x;\"\\"
            "c"=hex:01,2,\
              0A
            "d"=hex(B):01,00,00,00,00,00,00,80
            "e"=-
            @=hex(0):"#;
        let expected = [
            set("a", 4, &[0x7f, 0, 0, 0]),
            set("b", 1, b"x\0;\0\"\0\\\0\0\0"),
            set("c", 3, &[1, 2, 10]),
            set("d", 11, &[1, 0, 0, 0, 0, 0, 0, 0x80]),
            Edit::Delete("e".into()),
            set("", 0, &[]),
        ];
        assert_eq!(edits(&with_values(values)), expected);
    }

    #[test]
    fn regedit4_holds_text_as_single_bytes() {
        let file = format!("regedit4\n{}\n\"a\"=hex(2):31,00", KEY.to_lowercase());
        assert_eq!(edits(&file), [set("a", 2, b"1\0\0\0")]);
    }

    #[test]
    fn only_the_parameters_key_counts() {
        let file = r#"REGEDIT4
            [-HKLM\System\CurrentControlSet\Services\mlx4_bus]
            [HKEY_LOCAL_MACHINE\SYSTEM\ControlSet001\Services\mlx4_bus]
            "Start"=dword:3
            [HKEY_LOCAL_MACHINE\SYSTEM\ControlSet001\Services\MLX4_BUS\Parameters\]
            "a"=hex:01
            [HKEY_LOCAL_MACHINE\SYSTEM\ControlSet001\Services\mlx4_bus\Parameters\Wdf]
            "b"=hex:02"#;
        let file = RegFile::parse(file.as_bytes()).unwrap();
        assert_eq!(file.edits, [Edit::Clear, set("a", 3, &[1])]);
        assert_eq!(file.other_keys.len(), 2);
    }

    #[test]
    fn a_bad_line_is_named() {
        let message = |text: &str| RegFile::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(message("").starts_with("line 1: a .reg file starts with"));
        assert!(message("REGEDIT4\n\"a\"=-").starts_with("line 2: a value comes before"));
        for (line, cause) in [
            ("a=dword:1", "expected [KEY]"),
            ("\"a\"=dword:0x7f", "without 0x"),
            ("\"a\"=dword:000000001", "1 to 8 hex digits"),
            ("\"a\"=127", "is not \"TEXT\""),
            ("\"a\"=\"open", "closing quote"),
            ("\"a\"=hex:zz", "two hex digits"),
            ("[HKLM", "no closing ]"),
        ] {
            let error = message(&with_values(line));
            assert!(
                error.starts_with("line 4: ") && error.contains(cause),
                "{error}"
            );
        }
    }
}
