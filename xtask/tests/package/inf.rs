//! The stamped INF. InfVerif runs only on Windows, so these are its rules that can be read off the
//! text; `wine.rs` has an installer act on it.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{packaged, read_text};

/// A line: the text before `=` (or nothing), and the comma-separated fields.
type Line = (String, Vec<String>);

/// The INF's sections, with comments and quotes removed and `%strings%` replaced.
struct Inf(BTreeMap<String, Vec<Line>>);

impl Inf {
    fn read() -> Self {
        let text = read_text(&packaged("mlx4_bus.inf"));
        assert!(text.is_ascii() && text.lines().count() == text.matches("\r\n").count());
        let raw = Self::parse(&text);
        let expand = |field: &String| -> String {
            let parts = field.split('%').enumerate();
            parts
                .map(|(index, part)| match part {
                    _ if index % 2 == 0 => part,
                    "" => "%",
                    "13" => "<driver store>",
                    name => raw.value("Strings", name),
                })
                .collect()
        };
        let line = |(key, fields): &Line| (expand(key), fields.iter().map(expand).collect());
        Self(
            raw.0
                .iter()
                .map(|(name, lines)| (name.clone(), lines.iter().map(line).collect()))
                .collect(),
        )
    }

    fn parse(text: &str) -> Self {
        let mut sections = BTreeMap::<String, Vec<Line>>::new();
        let mut current = "";
        for line in text.lines() {
            if let Some(name) = line.strip_prefix('[') {
                current = name.trim_end_matches(']');
                continue;
            }
            let (mut key, mut fields, mut field, mut quoted) =
                (String::new(), Vec::new(), String::new(), false);
            for character in line.chars() {
                match character {
                    '"' => quoted = !quoted,
                    ';' if !quoted => break,
                    '=' if !quoted => key = field.split_off(0).trim().to_owned(),
                    ',' if !quoted => fields.push(field.split_off(0).trim().to_owned()),
                    _ => field.push(character),
                }
            }
            fields.push(field.trim().to_owned());
            if fields != [""] {
                sections
                    .entry(current.to_owned())
                    .or_default()
                    .push((key, fields));
            }
        }
        Self(sections)
    }

    fn fields(&self, section: &str, key: &str) -> &[String] {
        let line = self.0[section].iter().find(|line| line.0 == key);
        &line.unwrap_or_else(|| panic!("[{section}] has no {key}")).1
    }

    fn value(&self, section: &str, key: &str) -> &str {
        &self.fields(section, key)[0]
    }

    /// The registry lines that `section` adds, with the fields joined by `|`.
    fn registry(&self, section: &str) -> Vec<String> {
        let lines = self
            .fields(section, "AddReg")
            .iter()
            .flat_map(|name| &self.0[name]);
        lines.map(|(_, fields)| fields.join("|")).collect()
    }
}

const MODELS: &str = "Adapters.NTamd64.10.0...19041";

#[test]
fn is_stamped_for_an_isolated_system_class_package() {
    let inf = Inf::read();
    assert_eq!(inf.value("Version", "Class"), "System");
    assert_eq!(
        inf.value("Version", "ClassGuid"),
        "{4d36e97d-e325-11ce-bfc1-08002be10318}"
    );
    assert_eq!(inf.value("Version", "PnpLockdown"), "1");
    assert!(packaged(inf.value("Version", "CatalogFile")).is_file());
    assert_eq!(inf.value("DestinationDirs", "DefaultDestDir"), "13");
    assert_eq!(inf.value("Framework", "KmdfLibraryVersion"), "1.31");

    let [date, version] = inf.fields("Version", "DriverVer") else {
        panic!("DriverVer is not stamped")
    };
    assert_eq!(date.split('/').map(str::len).collect::<Vec<_>>(), [2, 2, 4]);
    assert_eq!(version.split('.').flat_map(str::parse::<u16>).count(), 4);
}

#[test]
fn binds_the_infiniband_physical_functions_and_no_others() {
    // From the tables of Linux's mlx4_core, iPXE's hermon and WinOFED's INF.
    let expected = [
        0x6340, 0x634a, 0x6354, 0x6732, 0x673c, 0x6746, 0x6778, 0x1003, 0x1007,
    ];
    let expected = expected.map(|device| format!(r"PCI\VEN_15B3&DEV_{device:04X}"));
    let inf = Inf::read();
    let bound: Vec<_> = inf.0[MODELS]
        .iter()
        .flat_map(|(_, fields)| fields[1..].to_vec())
        .collect();
    assert_eq!(bound, expected);
}

#[test]
fn service_starts_on_demand_from_the_driver_store() {
    let inf = Inf::read();
    assert_eq!(
        inf.fields("Adapter.NT.Services", "AddService")[..2],
        ["mlx4_bus", "0x00000002"]
    );
    assert_eq!(inf.value("Service", "StartType"), "3");
    assert_eq!(
        inf.value("Service", "ServiceBinary"),
        r"<driver store>\mlx4_bus.sys"
    );
    for line in inf.registry("Service") {
        assert!(
            line.starts_with("HKR|Parameters|") && line.contains("|0x00010003|"),
            "{line}"
        );
    }
}

#[test]
fn device_gets_one_message_no_affinity_policy_and_is_for_administrators() {
    let lines = Inf::read().registry("Adapter.NT.HW");
    let messages = r"HKR|Interrupt Management\MessageSignaledInterruptProperties";
    for expected in [
        format!("{messages}|MSISupported|0x00010001|1"),
        format!("{messages}|MessageNumberLimit|0x00010001|1"),
        "HKR||Security||D:P(A;;GA;;;SY)(A;;GA;;;BA)".to_owned(),
    ] {
        assert!(lines.contains(&expected), "{expected} is not in {lines:#?}");
    }
    assert!(
        lines
            .iter()
            .all(|line| line.starts_with("HKR|") && !line.contains("Policy"))
    );
}

#[test]
fn every_section_is_used_and_every_reference_resolves() {
    let inf = Inf::read();
    let implicit = [
        "Version",
        "DestinationDirs",
        "SourceDisksNames",
        "SourceDisksFiles",
        "Manufacturer",
        "Strings",
    ];
    let mut used: BTreeSet<String> = implicit.map(String::from).into();
    used.insert(inf.0["Manufacturer"][0].1.join("."));
    for (_, fields) in &inf.0[MODELS] {
        used.extend(
            ["", ".HW", ".Services", ".Wdf"].map(|suffix| format!("{}.NT{suffix}", fields[0])),
        );
    }
    for (key, fields) in inf.0.values().flatten() {
        let references = match key.as_str() {
            "AddReg" | "CopyFiles" => &fields[..],
            "KmdfService" => &fields[1..],
            "AddService" => &fields[2..],
            _ => &[],
        };
        used.extend(references.iter().cloned());
    }
    assert_eq!(used, inf.0.keys().cloned().collect());
}
