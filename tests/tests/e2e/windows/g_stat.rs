//! The life cycle of the slots in `g_stat`.

use std::collections::HashSet;

use anyhow::Result;
use ib_mad::{Mad, class};
use mlx4_abi::counters::{AdapterCounter, LinkCounter};
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::status::{GetStatus, Status};
use mlx4_abi::ioctl::trace::SetFlags;
use mlx4_card::Event;
use mlx4_kernel::{Fault, PnpEvent, PowerEvent, RegistryValue};
use mlx4_tests::g_stat::{self, SLOTS_OFFSET, Slot};
use mlx4_tests::{active, trace_text};
use mlx4sim::Machine;

const LRH: u32 = 0x1;
const BTH: u32 = 0x2;

/// The slot that each adapter says it has.
fn claimed(machine: &Machine, adapter: usize) -> Result<Option<u8>> {
    let (status, _ports) = machine
        .adapter(adapter)
        .open()?
        .list(&GetStatus { refresh: 0 }, 2)?;
    Ok(Some(status.slot).filter(|&slot| slot != Status::NO_SLOT))
}

fn held(machine: &Machine) -> Vec<usize> {
    let slots = g_stat::slots(machine);
    (0..8).filter(|&index| slots[index].valid == 1).collect()
}

/// Sends one MAD, and describes what was traced as slot and banners.
fn trace_one(machine: &Machine, adapter: usize) -> Result<Vec<String>> {
    machine
        .adapter(adapter)
        .open_port(1)?
        .send(9, &Mad::get(class::PERFORMANCE, 0x12, 0, 1))?;
    let packets = trace_text::packets(&machine.drain_debug_text()?);
    Ok(packets
        .iter()
        .map(|packet| format!("{} {}", packet.slot, packet.banners().join(" ")))
        .collect())
}

#[test]
fn drv_shows_the_settings_and_the_driver() -> Result<()> {
    let builder = Machine::builder()
        .set("StatFlags", 0x41)
        .set("TraceRecords", 512);
    let machine = builder.set("ProcessorAffinity", 6).start()?;
    let word = |offset| g_stat::word(&machine, g_stat::address(&machine) + offset);
    assert_eq!([word(0), word(8)], [512 << 32 | 0x41, 6]);
    assert_ne!(word(0x18), 0);
    Ok(machine.finish()?)
}

#[test]
fn a_ninth_adapter_runs_untraced_and_says_so_once() -> Result<()> {
    let machine = active(
        Machine::builder()
            .adapters(9)
            .single_port()
            .set("StatFlags", LRH),
    );
    assert_eq!(machine.take_debug_text().matches("no slot").count(), 1);
    assert_eq!(claimed(&machine, 8)?, None);
    assert_eq!(trace_one(&machine, 7)?, ["7 LRH"]);
    assert_eq!(trace_one(&machine, 8)?, [""; 0]);
    assert_eq!(machine.adapter(8).take_sent().len(), 1);

    machine.adapter(8).pnp(PnpEvent::Rebalance)?;
    assert!(!machine.take_debug_text().contains("no slot"));

    machine.adapter(3).pnp(PnpEvent::Disable)?;
    machine.adapter(8).pnp(PnpEvent::Rebalance)?;
    machine.adapter(8).activate(1, 20)?;
    assert_eq!(trace_one(&machine, 8)?, ["3 LRH"]);
    Ok(machine.finish()?)
}

#[test]
fn adapters_that_are_added_at_once_get_a_slot_each() -> Result<()> {
    for seed in 1..=3 {
        let builder = Machine::builder().adapters(9).single_port().seed(seed);
        let machine = builder.set("TraceRecords", 256).build()?;
        let begin =
            |adapter: &mlx4sim::Adapter| machine.kernel().begin_pnp(adapter.id(), PnpEvent::Enable);
        let starts: Vec<_> = machine.adapters().iter().map(begin).collect();
        starts.into_iter().try_for_each(|start| start.wait())?;

        let claims: HashSet<_> = (0..9)
            .map(|adapter| claimed(&machine, adapter))
            .collect::<Result<_>>()?;
        assert_eq!(claims, (0..8).map(Some).chain([None]).collect());
        let devices: HashSet<_> = g_stat::slots(&machine)
            .iter()
            .map(|slot| slot.device)
            .collect();
        assert_eq!(devices.len(), 8);
        machine.finish()?;
    }
    Ok(())
}

#[test]
fn sleep_frees_the_slots_and_waking_restores_them() -> Result<()> {
    let machine = Machine::builder()
        .adapters(3)
        .set("StatFlags", LRH)
        .start()?;
    machine.adapter(0).pnp(PnpEvent::Disable)?;
    machine.adapter(2).open()?.call(&SetFlags { flags: BTH })?;
    let before = g_stat::slots(&machine);
    assert_eq!(held(&machine), [1, 2]);

    machine.kernel().power(PowerEvent::Sleep)?;
    assert_eq!(g_stat::slots(&machine), [Slot::default(); 8]);
    machine.kernel().power(PowerEvent::Wake)?;
    assert_eq!(g_stat::slots(&machine), before);
    machine.adapter(2).activate(1, 5)?;
    assert_eq!(trace_one(&machine, 2)?, ["2 BTH"]);
    Ok(machine.finish()?)
}

#[test]
fn a_failed_start_and_a_surprise_removal_leak_no_slot() -> Result<()> {
    let machine = Machine::builder().adapters(3).build()?;
    machine.adapter(0).enable()?;
    for function in [
        "WdfInterruptCreate",
        "MmMapIoSpaceEx",
        "AllocateCommonBuffer",
        "WdfFdoAddStaticChild",
    ] {
        machine.kernel().inject(Fault::Function(function, 1));
        assert!(machine.adapter(1).enable().is_err(), "{function}");
        assert_eq!(held(&machine), [0], "{function}");
    }
    machine.adapter(2).enable()?;
    assert_eq!(held(&machine), [0, 1]);
    machine.adapter(0).pnp(PnpEvent::Unplug)?;
    assert_eq!(held(&machine), [1]);
    Ok(machine.finish()?)
}

#[test]
fn an_edit_in_the_debugger_takes_effect_and_outlasts_sleep() -> Result<()> {
    let machine = active(Machine::builder());
    assert_eq!(trace_one(&machine, 0)?, [""; 0]);
    let flags = g_stat::address(&machine) + SLOTS_OFFSET + 4;
    machine.kernel().write(flags, &BTH.to_le_bytes())?;
    assert_eq!(trace_one(&machine, 0)?, ["0 BTH"]);

    machine.kernel().power(PowerEvent::Sleep)?;
    machine.kernel().power(PowerEvent::Wake)?;
    machine.adapter(0).activate(1, 3)?;
    assert_eq!(trace_one(&machine, 0)?, ["0 BTH"]);
    Ok(machine.finish()?)
}

#[test]
fn a_restart_applies_the_registry_while_another_adapter_keeps_the_driver_loaded() -> Result<()> {
    let machine = active(Machine::builder().adapters(2).set("StatFlags", LRH));
    machine.set_parameter("StatFlags", RegistryValue::dword(BTH));
    machine.adapter(1).restart()?;
    machine.adapter(1).activate(1, 4)?;
    assert_eq!(machine.kernel().statistics().loads, 1);
    assert_eq!(trace_one(&machine, 0)?, ["0 LRH"]);
    assert_eq!(trace_one(&machine, 1)?, ["1 BTH"]);
    Ok(machine.finish()?)
}

#[test]
fn a_slot_leads_to_the_totals() -> Result<()> {
    let machine = active(Machine::builder());
    machine.adapter(0).inject(Event::Traffic {
        port: 1,
        bytes: 123_456,
    });
    let program = machine.adapter(0).open()?;
    program.list(&GetCounters::default(), 2)?;
    drop(program);
    let totals = g_stat::word(&machine, g_stat::slots(&machine)[0].context);
    // The ports follow the adapter's counters and its slowest command.
    let index = AdapterCounter::COUNT + 1 + LinkCounter::XmitBytes as usize;
    assert_eq!(g_stat::word(&machine, totals + 8 * index as u64), 123_456);
    Ok(machine.finish()?)
}
