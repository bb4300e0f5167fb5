//! Enumeration, the query, and a child that holds on while the adapter stops or goes.

use std::mem::offset_of;

use anyhow::Result;
use mlx4_abi::bus::{COMPLETION_CANCELLED, HARDWARE_ID, INTERFACE_GUID, PortInterface, status};
use mlx4_abi::mad::{Address, EVENT_STARTED, EVENT_STOPPED};
use mlx4_card::Event;
use mlx4_kernel::{DeviceState, Fault, Guid, Irql, PnpEvent, PowerEvent};
use mlx4sim::Machine;

use super::{Bench, refusal};

#[test]
fn each_infiniband_port_has_two_children() -> Result<()> {
    let ethernet_first = Machine::builder().card(|card| card.ports[0].ethernet = true);
    for (builder, ports) in [
        (Machine::builder(), &["1", "2"][..]),
        (Machine::builder().single_port(), &["1"]),
        (ethernet_first, &["2"]),
    ] {
        let machine = builder.start()?;
        machine.adapter(0).pnp(PnpEvent::Rebalance)?;
        let children = machine.kernel().children(machine.adapter(0).id());
        let found = children
            .iter()
            .map(|child| format!("{} {}", child.hardware_ids.join(","), child.instance_id));
        let of_kind = |id| ports.iter().map(move |port| format!("{id} {port}"));
        let expected = [HARDWARE_ID, r"MLX4_BUS\IPOIB"]
            .into_iter()
            .flat_map(of_kind);
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        assert!(children.iter().all(|child| !child.raw));
        machine.finish()?;
    }
    Ok(())
}

#[test]
fn a_query_needs_room_for_version_2_and_a_later_caller_gets_version_2() -> Result<()> {
    const SIZE: u16 = size_of::<PortInterface>() as u16;
    let machine = Machine::builder().start()?;
    let kernel = machine.kernel();
    let child = &kernel.children(machine.adapter(0).id())[0];
    let query =
        |guid, version, size| kernel.query_interface(child, Guid::from_u128(guid), version, size);
    for (guid, version, size) in [
        (INTERFACE_GUID, 1, SIZE),
        (INTERFACE_GUID, 2, SIZE - 8),
        (1, 2, SIZE),
    ] {
        assert!(refusal(query(guid, version, size)) < 0);
    }

    let table = query(INTERFACE_GUID, 3, SIZE + 16)?;
    assert_eq!(table[..4], [SIZE, 2].map(u16::to_le_bytes).concat());
    let word = |offset: usize| u64::from_le_bytes(table[offset..][..8].try_into().unwrap());
    kernel.call(
        Irql::PASSIVE,
        word(offset_of!(PortInterface, dereference)),
        &[word(offset_of!(PortInterface, context))],
    )?;
    Ok(machine.finish()?)
}

#[test]
fn a_client_lasts_until_its_last_reference() -> Result<()> {
    let bench = Bench::new();
    for routine in [
        offset_of!(PortInterface, reference),
        offset_of!(PortInterface, dereference),
    ] {
        bench.child.call_raw(Irql::PASSIVE, routine, &[])?;
    }
    assert_eq!(bench.child.post(1, &[bench.work(1)])?.count, 1);
    bench.finish()
}

#[test]
fn a_query_fails_cleanly_without_memory_or_room() -> Result<()> {
    let machine = Machine::builder().start()?;
    let adapter = machine.adapter(0);
    let mut children = Vec::new();
    for nth in 1.. {
        machine.kernel().inject(Fault::Allocation(nth));
        let outcome = adapter.child_driver(1);
        if machine.kernel().clear_faults().is_empty() {
            assert!(nth > 1);
            children.push(outcome?);
            break;
        }
        assert_eq!(refusal(outcome.map(drop)), status::NO_MEMORY);
    }
    children.extend((1..32).map(|_| adapter.child_driver(1).unwrap()));
    assert_eq!(refusal(adapter.child_driver(1).map(drop)), status::LIMIT);
    drop(children);
    Ok(machine.finish()?)
}

#[test]
fn sleep_cancels_a_childs_sends_and_keeps_its_buffer() -> Result<()> {
    let bench = Bench::new();
    let (kernel, adapter) = (bench.machine.kernel(), bench.machine.adapter(0));
    adapter.inject(Event::StallSends);
    bench.child.post(1, &[bench.work(1), bench.work(2)])?;
    kernel.power(PowerEvent::Sleep)?;
    assert_eq!(adapter.state(), DeviceState::Asleep);
    let outcomes: Vec<_> = bench
        .completions()
        .iter()
        .map(|it| (it.id, it.outcome))
        .collect();
    assert_eq!(
        outcomes,
        [(1, COMPLETION_CANCELLED), (2, COMPLETION_CANCELLED)]
    );
    assert_ne!(bench.child.take_events()? & EVENT_STOPPED, 0);
    assert_eq!(
        bench.child.post(1, &[bench.work(3)])?.status,
        status::NOT_RUNNING
    );
    assert_eq!(
        refusal(bench.child.local_mad(&bench.mad)),
        status::NOT_RUNNING
    );
    assert_eq!(bench.child.query_port()?.running, 0);

    kernel.power(PowerEvent::Wake)?;
    adapter.pnp(PnpEvent::Rebalance)?;
    assert_ne!(bench.child.take_events()? & EVENT_STARTED, 0);
    adapter.take_sent();
    bench.child.post(1, &[bench.work(4)])?;
    assert_eq!(adapter.take_sent()[0].bytes[28..][..256], bench.mad.0);
    assert_eq!(bench.completed_ids(), [4]);
    bench.finish()
}

#[test]
fn a_child_that_outlasts_its_adapter_is_refused_and_leaks_nothing() -> Result<()> {
    for event in [
        PnpEvent::Disable,
        PnpEvent::SurpriseRemove,
        PnpEvent::Unplug,
    ] {
        // The second adapter keeps the driver's code in memory.
        let builder = Machine::builder().kernel(|kernel| kernel.careless_children = true);
        let machine = builder.adapters(2).start()?;
        let adapter = machine.adapter(0);
        let child = adapter.child_driver(1)?;
        let buffer = child.allocate_buffer(256)?;
        let work = [mlx4sim::Work {
            to: Address {
                qpn: 1,
                ..Address::default()
            },
            segments: vec![child.stage(buffer, 0, &[1; 256])?],
            ..Default::default()
        }];
        child.set_notify(|| ())?;
        adapter.inject(Event::StallSends);
        assert_eq!(child.post(1, &work)?.count, 1);

        adapter.pnp(event)?;
        assert_eq!(adapter.state(), DeviceState::Disabled, "{event:?}");
        assert_eq!(
            machine.kernel().device_statistics(adapter.id()).dma_bytes,
            0
        );
        adapter.enable()?;
        assert_eq!(child.post(1, &work)?.status, status::REMOVED);
        assert_eq!(refusal(child.allocate_buffer(1)), status::REMOVED);
        assert_eq!(refusal(child.free_buffer(buffer)), status::REMOVED);
        assert_eq!(refusal(child.next_completion()), status::REMOVED);
        assert_eq!(refusal(child.query_counters()), status::REMOVED);
        drop(child);
        machine.finish()?;
    }
    Ok(())
}
