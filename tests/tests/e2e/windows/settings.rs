//! The values under `Parameters`, from the registry to their effect.

use anyhow::Result;
use mlx4_kernel::{Fault, RegistryValue};
use mlx4_tests::g_stat;
use mlx4sim::Machine;

const REG_SZ: u32 = 1;
const REG_MULTI_SZ: u32 = 7;
/// A ring has a header as large as one record.
const RECORD_SIZE: u64 = 512;

/// Restarts the only adapter with `value`. Returns its slot, and the lines that name the value.
fn restart_with(
    machine: &Machine,
    name: &str,
    value: RegistryValue,
) -> Result<(g_stat::Slot, Vec<String>)> {
    machine.set_parameter(name, value);
    machine.adapter(0).restart()?;
    let text = machine.take_debug_text();
    let lines = text.lines().filter(|line| line.contains(name));
    Ok((g_stat::slots(machine)[0], lines.map(String::from).collect()))
}

#[test]
fn an_empty_key_gives_the_defaults_in_silence() -> Result<()> {
    let machine = Machine::builder().start()?;
    let slot = g_stat::slots(&machine)[0];
    assert_eq!((slot.valid, slot.flags), (1, 0));
    assert_eq!(slot.ring_bytes, (4096 + 1) * RECORD_SIZE);
    assert_eq!(machine.kernel().take_event_log(), []);
    Ok(machine.finish()?)
}

#[test]
fn a_number_is_accepted_in_every_form() -> Result<()> {
    let machine = Machine::builder().start()?;
    let unterminated = RegistryValue {
        kind: REG_SZ,
        data: b"1\x002\x00".to_vec(),
    };
    for (value, flags) in [
        (RegistryValue::dword(0x7f), 0x7f),
        (RegistryValue::qword(0x101), 0x101),
        (RegistryValue::string("127"), 0x7f),
        (RegistryValue::string("0x2a"), 0x2a),
        (RegistryValue::string("  0X3Fe "), 0x3fe),
        (unterminated, 12),
        (RegistryValue::binary(&[0x04, 0x01, 0, 0]), 0x104),
        (
            RegistryValue::binary(&[0x08, 0x02, 0, 0, 0, 0, 0, 0]),
            0x208,
        ),
    ] {
        let (slot, messages) = restart_with(&machine, "StatFlags", value.clone())?;
        assert_eq!((slot.flags, messages), (flags, vec![]), "{value:?}");
    }
    Ok(machine.finish()?)
}

#[test]
fn a_bad_value_gives_the_default_and_one_message_with_its_cause() -> Result<()> {
    let machine = Machine::builder().start()?;
    let list = RegistryValue {
        kind: REG_MULTI_SZ,
        ..RegistryValue::string("1\0")
    };
    for (value, flags, cause) in [
        (RegistryValue::string("%n%s"), 0, "not a number"),
        (RegistryValue::string(""), 0, "empty"),
        (RegistryValue::string("0x1ffffffffffffffff"), 0, "64 bits"),
        (RegistryValue::string(&"1".repeat(5000)), 0, "10002 bytes"),
        (RegistryValue::binary(&[1, 0, 0]), 0, "3 bytes"),
        (RegistryValue::binary(&[]), 0, "0 bytes"),
        (list, 0, "REG_MULTI_SZ"),
        (RegistryValue::dword(0x8001_0003), 3, "0x80010000"),
    ] {
        let (slot, messages) = restart_with(&machine, "StatFlags", value)?;
        assert_eq!(slot.flags, flags, "{cause}");
        assert!(
            matches!(&messages[..], [only] if only.contains(cause)),
            "{cause}: {messages:?}"
        );
    }
    Ok(machine.finish()?)
}

#[test]
fn several_adapters_share_one_complaint() -> Result<()> {
    let builder = Machine::builder().adapters(3);
    let machine = builder
        .parameter("StatFlags", RegistryValue::string("on"))
        .start()?;
    assert_eq!(machine.take_debug_text().matches("StatFlags").count(), 1);
    Ok(machine.finish()?)
}

#[test]
fn trace_records_sizes_the_ring_within_its_range() -> Result<()> {
    let machine = Machine::builder().start()?;
    for (asked, records, messages) in [
        (256, 256, 0),
        (1024, 1024, 0),
        (255, 4096, 1),
        (262_145, 4096, 1),
    ] {
        let (slot, said) = restart_with(&machine, "TraceRecords", RegistryValue::dword(asked))?;
        assert_eq!(
            (slot.ring_bytes, said.len()),
            ((records + 1) * RECORD_SIZE, messages),
            "{asked}"
        );
    }
    Ok(machine.finish()?)
}

#[test]
fn a_registry_failure_does_not_stop_the_driver() -> Result<()> {
    // The device add reads every value again, after the load.
    for fault in [
        Fault::Function("WdfDriverOpenParametersRegistryKey", 2),
        Fault::Function(
            "WdfRegistryQueryValue",
            mlx4_trace::Setting::ALL.len() as u64 + 1,
        ),
    ] {
        let machine = Machine::builder().set("StatFlags", 0x7f).build()?;
        machine.kernel().inject(fault);
        machine.adapter(0).enable()?;
        assert_eq!(g_stat::slots(&machine)[0].flags, 0);
        assert!(machine.take_debug_text().contains("using the default"));
        machine.finish()?;
    }
    Ok(())
}

/// The processors on which the ISR has run after a start and some traffic, and the debug text.
fn isr_processors(intx: bool, affinity: RegistryValue) -> Result<(u64, String)> {
    let builder = Machine::builder()
        .intx(intx)
        .kernel(|kernel| kernel.processors = 40);
    let machine = mlx4_tests::active(builder.parameter("ProcessorAffinity", affinity));
    let program = machine.adapter(0).open_port(1)?;
    for tid in 0..30 {
        program.send(
            9,
            &ib_mad::Mad::get(ib_mad::class::PERFORMANCE, 0x12, 0, tid),
        )?;
    }
    drop(program);
    let seen = machine
        .kernel()
        .device_statistics(machine.adapter(0).id())
        .isr_processors;
    machine.finish()?;
    Ok((seen, machine.take_debug_text()))
}

#[test]
fn the_isr_runs_where_processor_affinity_says() -> Result<()> {
    for intx in [false, true] {
        for (value, mask) in [
            (RegistryValue::dword(0x4), 0x4),
            (RegistryValue::dword(0x8000_0000), 0x8000_0000),
            (RegistryValue::qword(1 << 35), 1 << 35),
            (RegistryValue::string("0x8000000000000020"), 0x20),
        ] {
            let (seen, text) = isr_processors(intx, value)?;
            assert_eq!(seen, mask, "intx {intx}");
            assert!(!text.contains("ProcessorAffinity"), "{text}");
        }
    }
    Ok(())
}

#[test]
fn a_mask_of_no_active_processor_leaves_the_choice_to_windows() -> Result<()> {
    let (by_default, _) = isr_processors(false, RegistryValue::dword(0))?;
    let (seen, text) = isr_processors(false, RegistryValue::qword(1 << 50))?;
    assert_eq!(
        text.matches("names no active processor").count(),
        1,
        "{text}"
    );
    assert!(
        by_default.count_ones() > 1 && seen.count_ones() > 1,
        "{by_default:#x} {seen:#x}"
    );
    Ok(())
}
