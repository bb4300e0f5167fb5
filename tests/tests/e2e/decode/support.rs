//! Makes captures and runs the command.

use std::fs;
use std::path::Path;
use std::process::Command;

use ib_mad::{Mad, class, method};
use ib_wire::{GlobalRoute, UdAddress, UdHeader};
use mlx4_tests::{Outcome, checkout, data, finish, program};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Runs `mlx4ctl decode` with these options, split at spaces.
pub fn decode(options: &str, file: impl AsRef<Path>) -> Outcome {
    let mut command = Command::new(program("mlx4ctl"));
    command
        .arg("decode")
        .args(options.split_whitespace())
        .arg(file.as_ref());
    finish(command)
}

/// The objects that `decode --json` prints.
pub fn objects(options: &str, file: impl AsRef<Path>) -> Vec<Value> {
    let stdout = decode(&format!("--json {options}"), file).success().stdout;
    stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The object that `decode --summary --json` prints.
pub fn summary(options: &str, file: impl AsRef<Path>) -> Value {
    objects(&format!("--summary {options}"), file).remove(0)
}

/// Runs a script in which `$SWEEP` is a capture of 206 MADs and `$1` is `file`.
pub fn shell(script: &str, file: impl AsRef<Path>) -> Outcome {
    let [ours, tools] = ["target/bin", "target/tools/bin"].map(checkout);
    let path = format!(
        "{}:{}:{}",
        ours.display(),
        tools.display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new("bash");
    command
        .args(["-e", "-o", "pipefail", "-c", script, "script"])
        .arg(file.as_ref());
    command
        .env("PATH", path)
        .env("SWEEP", data("opensm-sweep.pcap"));
    finish(command)
}

pub fn scratch(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// A MAD in its headers. A request goes from LID 1 to LID 5, and a response comes back.
pub fn packet(mad: &Mad) -> Vec<u8> {
    packet_between(if mad.is_response() { (5, 1) } else { (1, 5) }, mad)
}

pub fn packet_between(lids: (u16, u16), mad: &Mad) -> Vec<u8> {
    let qp = u32::from(!mad.is_smp());
    let address = UdAddress {
        source_lid: lids.0,
        destination_lid: lids.1,
        source_qpn: qp,
        destination_qpn: qp,
        pkey: 0xffff,
        global: (mad.class() == class::COMMUNICATION).then_some(GlobalRoute {
            source_gid: [0xfe; 16],
            destination_gid: [0x20; 16],
            ..GlobalRoute::default()
        }),
        ..UdAddress::default()
    };
    let mut bytes = vec![0; 400];
    let length = UdHeader::build(&address, 256)
        .unwrap()
        .pack_packet(&mad.0, &mut bytes);
    bytes.truncate(length.unwrap());
    bytes
}

/// A bare ERF file of packets, each at a time in 1024ths of a second.
pub fn erf(packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> NamedTempFile {
    erf_at(
        packets
            .into_iter()
            .map(|(ticks, packet)| (ticks << 22, packet)),
    )
}

pub fn erf_in_nanoseconds(packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> NamedTempFile {
    let fixed_point = |ns| ((u128::from(ns) << 32) / 1_000_000_000) as u64;
    erf_at(
        packets
            .into_iter()
            .map(|(ns, packet)| (fixed_point(ns), packet)),
    )
}

/// The times are ERF's own: seconds with 32 binary places.
fn erf_at(packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> NamedTempFile {
    let record = |(time, packet): (u64, Vec<u8>)| {
        let time = (1_700_000_000 << 32) + time;
        let [record, wire] = [packet.len() + 16, packet.len()].map(|n| (n as u16).to_be_bytes());
        [
            &time.to_le_bytes()[..],
            &[21, 4],
            &record,
            &[0, 0],
            &wire,
            &packet,
        ]
        .concat()
    };
    scratch(&packets.into_iter().flat_map(record).collect::<Vec<_>>())
}

pub fn capture<'a>(mads: impl IntoIterator<Item = &'a Mad>) -> NamedTempFile {
    erf((0..).zip(mads.into_iter().map(packet)))
}

/// A reply of random bytes, the same for the same seed, that is not part of an RMPP transfer.
pub fn random_mad(class: u8, attribute: u16, seed: u64) -> Mad {
    let mut state = seed << 24 | u64::from(class) << 16 | u64::from(attribute);
    let mut mad = Mad(std::array::from_fn(|_| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    }));
    mad.set_class(class);
    mad.set_attribute(attribute);
    mad.set_method(if class == class::COMMUNICATION {
        method::SEND
    } else {
        method::GET_RESP
    });
    mad.set_hop_count(mad.hop_count() % 64);
    if class == class::SUBN_ADM {
        mad.0[24..28].copy_from_slice(&[1, 0, 0, 0]);
    }
    mad
}

/// A number of the JSON, which is a hex string if it is wide.
#[track_caller]
pub fn number(value: &Value) -> u64 {
    let wide = || u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
    value
        .as_u64()
        .or_else(wide)
        .unwrap_or_else(|| panic!("{value} is not a number"))
}
