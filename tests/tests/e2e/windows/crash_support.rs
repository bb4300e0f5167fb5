//! What a debugger finds after a crash: types in the PDB, the natvis view, and rings in the dump.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use anyhow::Result;
use ib_mad::{Mad, class};
use mlx4_kernel::{Guid, PnpEvent, PowerEvent};
use mlx4_tests::g_stat::{self, SLOT_SIZE, SLOTS_OFFSET};
use mlx4_tests::{active, checkout, finish, tool};
use mlx4_trace::SavedRing;
use mlx4sim::Machine;

const FIRST_TAG: u128 = 0x3e8c51d7_0b94_4a26_8f73_d15a9c6e0000;
const FLIGHT_RECORDER: u32 = 0x2000;
const PDB: &str = "target/package/mlx4_bus.pdb";
const CONTEXT: &str = "mlx4_bus::device::DeviceContext";

fn pdbutil(option: &str) -> String {
    let mut command = Command::new(tool("llvm-pdbutil"));
    command.args(["dump", option]).arg(checkout(PDB));
    finish(command).success().stdout
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// The type records of the PDB, as `llvm-pdbutil` shows them, by index.
struct Types(HashMap<String, String>);

impl Types {
    fn read() -> Self {
        let (mut records, mut index) = (HashMap::<_, String>::new(), String::new());
        for line in pdbutil("--types").lines() {
            if let Some((start, _)) = line.split_once(" | LF_") {
                index = start.trim().into();
            }
            records
                .entry(index.clone())
                .or_default()
                .extend([line, "\n"]);
        }
        Self(records)
    }

    /// The size of a structure, and the offset of each member.
    fn layout(&self, name: &str) -> (u64, HashMap<&str, u64>) {
        let is_definition = |record: &&String| {
            record.contains(&format!("] `{name}`\n")) && !record.contains("forward ref")
        };
        let record = self
            .0
            .values()
            .find(is_definition)
            .unwrap_or_else(|| panic!("the PDB lacks {name}"));
        let members = &self.0[between(record, "field list: ", "\n").unwrap()];
        let member = |line| {
            Some((
                between(line, "name = `", "`")?,
                between(line, "offset = ", ",")?.parse().ok()?,
            ))
        };
        let size = between(record, "sizeof ", "\n").unwrap().parse().unwrap();
        (size, members.lines().filter_map(member).collect())
    }
}

#[test]
fn the_pdb_has_g_stat_by_name_and_with_its_type() {
    assert!(pdbutil("--publics").contains("`g_stat`"));
    let globals = pdbutil("--globals");
    let typed = between(&globals, "`mlx4_bus::g_stat`", "addr").expect("a typed global");
    assert!(typed.contains("mlx4_trace::stat::Stat<"), "{typed}");
}

#[test]
fn the_types_have_the_documented_layout_and_all_that_the_natvis_view_names() -> Result<()> {
    let types = Types::read();
    let stat = types.layout(&format!("mlx4_trace::stat::Stat<{CONTEXT}>"));
    assert_eq!(
        stat,
        (
            SLOTS_OFFSET + 8 * SLOT_SIZE,
            [("drv", 0), ("dev", SLOTS_OFFSET)].into()
        )
    );
    let slot = [
        ("valid", 0),
        ("flags", 4),
        ("context", 8),
        ("device", 0x10),
        ("ring", 0x18),
        ("ring_bytes", 0x20),
    ];
    assert_eq!(
        types.layout(&format!("mlx4_trace::slots::Slot<{CONTEXT}>")),
        (SLOT_SIZE, slot.into())
    );
    assert_eq!(types.layout(CONTEXT).1["totals"], 0);

    let natvis = fs::read_to_string(checkout("mlx4_bus/mlx4_bus.natvis"))?;
    let mut fields = 0;
    for view in natvis.split("<Type Name=\"").skip(1) {
        let name = view
            .split('"')
            .next()
            .unwrap()
            .replace("&lt;*&gt;", &format!("<{CONTEXT}>"));
        let (_, members) = types.layout(&name);
        for expression in view.split("&amp;").skip(1) {
            let field = expression
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap();
            assert!(members.contains_key(field), "{name} has no {field}");
            fields += 1;
        }
    }
    assert!(fields > 15);
    Ok(())
}

#[test]
fn the_pdb_carries_the_natvis_view() {
    let streams = pdbutil("--named-streams");
    assert!(
        streams
            .lines()
            .any(|line| line.contains("mlx4_bus-0.natvis")),
        "{streams}"
    );
}

/// The transaction IDs in a saved ring, without their agents' prefixes.
fn tids(ring: &[u8]) -> Vec<u64> {
    let records = SavedRing::parse(ring).unwrap().records(ring);
    records
        .filter_map(|record| Some(record.unwrap().mad()?.tid() & 0xffff_ffff))
        .collect()
}

/// The rings in a crash dump, by the last digit of their tags.
fn dumped(machine: &Machine) -> Result<Vec<(u128, Vec<u64>)>> {
    let number = |tag| {
        (0..9)
            .find(|number| Guid::from_u128(FIRST_TAG + number) == tag)
            .unwrap()
    };
    let blocks = machine.kernel().crash_dump()?.secondary;
    let mut rings: Vec<_> = blocks
        .iter()
        .map(|(tag, ring)| (number(*tag), tids(ring)))
        .collect();
    rings.sort();
    Ok(rings)
}

#[test]
fn every_ring_is_in_a_crash_dump_until_its_adapter_is_removed() -> Result<()> {
    let builder = Machine::builder().adapters(2).set("TraceRecords", 256);
    let machine = active(builder.set("StatFlags", FLIGHT_RECORDER));
    for (adapter, tid) in [(0, 10), (1, 20), (0, 11)] {
        machine
            .adapter(adapter)
            .open_port(1)?
            .send(9, &Mad::get(class::PERFORMANCE, 0x12, 0, tid))?;
    }
    assert_eq!(dumped(&machine)?, [(0, vec![10, 11]), (1, vec![20])]);

    // What `.writemem` would save.
    let slot = g_stat::slots(&machine)[1];
    assert_eq!(
        tids(&machine.kernel().read(slot.ring, slot.ring_bytes as usize)?),
        [20]
    );

    machine.adapter(0).pnp(PnpEvent::Disable)?;
    machine.kernel().power(PowerEvent::Sleep)?;
    assert_eq!(
        dumped(&machine)?,
        [(1, vec![20])],
        "a sleeping adapter has no slot, but has its ring"
    );
    Ok(machine.finish()?)
}

#[test]
fn a_crash_dump_has_management_keys_only_with_show_keys() -> Result<()> {
    const KEY: [u8; 8] = *b"secret!!";
    for show_keys in [0, 1] {
        let builder = Machine::builder().set("StatFlags", FLIGHT_RECORDER);
        let machine = active(builder.set("ShowKeys", show_keys));
        let mut smp = Mad::get(class::SUBN_LID_ROUTED, 0x11, 0, 7);
        // The M_Key follows the common header.
        smp.0[24..32].copy_from_slice(&KEY);
        machine.adapter(0).open_port(1)?.send(9, &smp)?;
        let (_, ring) = &machine.kernel().crash_dump()?.secondary[0];
        assert_eq!(ring.windows(8).any(|bytes| bytes == KEY), show_keys == 1);
        assert_eq!(tids(ring).len(), 1);
        machine.finish()?;
    }
    Ok(())
}
