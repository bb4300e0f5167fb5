//! Buffers, receiving, the firmware's agents, events and counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::Result;
use ib_mad::{Mad, class};
use mlx4_abi::bus::{PortInterface, status};
use mlx4_abi::counters::LinkCounter;
use mlx4_abi::mad::{AGENT_ALL_RESPONSES, EVENT_PKEY, EVENT_STATE, Registration};
use mlx4_card::Event;
use mlx4_kernel::{Fault, Irql};
use mlx4_tests::LID;
use mlx4sim::SM_LID;

use super::{Bench, PEER, refusal};

#[test]
fn buffers_have_limits_and_are_freed_with_their_client() -> Result<()> {
    let bench = Bench::new();
    let (kernel, adapter) = (bench.machine.kernel(), bench.machine.adapter(0));
    let dma_bytes = || kernel.device_statistics(adapter.id()).dma_bytes;
    let before = dma_bytes();
    assert_eq!(
        (bench.buffer.length, bench.buffer.bus_address % 4096),
        (4096, 0)
    );

    let child = adapter.child_driver(1)?;
    assert_eq!(refusal(child.allocate_buffer(0)), status::INVALID);
    assert_eq!(
        refusal(child.allocate_buffer(256 * 1024 + 1)),
        status::INVALID
    );
    assert_eq!(refusal(child.free_buffer(bench.buffer)), status::INVALID);
    kernel.inject(Fault::Allocation(1));
    assert_eq!(refusal(child.allocate_buffer(1)), status::NO_MEMORY);
    let largest = child.allocate_buffer(256 * 1024)?;
    child.free_buffer(largest)?;
    assert_eq!(refusal(child.free_buffer(largest)), status::INVALID);
    (0..64).try_for_each(|_| child.allocate_buffer(1).map(drop))?;
    assert_eq!(refusal(child.allocate_buffer(1)), status::LIMIT);
    drop(child);
    assert_eq!(dma_bytes(), before);
    bench.finish()
}

#[test]
fn a_child_receives_what_it_registered_for_and_is_called_back() -> Result<()> {
    let bench = Bench::new();
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    bench
        .child
        .set_notify(move || _ = counter.fetch_add(1, SeqCst))?;
    let wanted = Registration {
        methods: (1_u128 << 0x03).to_le_bytes(),
        management_class: class::COMMUNICATION,
        class_version: 2,
        flags: AGENT_ALL_RESPONSES,
        oui: 0,
    };
    let unknown_flag = Registration { flags: 4, ..wanted };
    assert_eq!(
        refusal(bench.child.register_agent(&unknown_flag)),
        status::INVALID
    );
    let agent = bench.child.register_agent(&wanted)?;
    assert_eq!(refusal(bench.child.register_agent(&wanted)), status::IN_USE);

    let response = |tid| Mad::request(class::PERFORMANCE, 0x81, 0x12, 0, tid);
    let request = Mad::request(class::COMMUNICATION, 0x03, 0x10, 0, 1);
    let arrive = |mad: &Mad| {
        bench.machine.adapter(0).receive_mad(1, PEER, mad);
        bench.machine.drain().unwrap();
        calls.swap(0, SeqCst)
    };
    assert_eq!(arrive(&response(0x4300)), 0);
    for mad in [response(u64::from(agent) << 32 | 7), request.clone()] {
        assert_eq!(arrive(&mad), 1);
        let (received, bytes) = bench.child.next_received()?.unwrap();
        assert_eq!((received.agent, &bytes[..]), (agent, &mad.0[..]));
        assert_eq!((received.address.lid, received.address.qpn), (PEER, 1));
    }
    assert_eq!(bench.child.next_received()?, None);

    let set_notify = std::mem::offset_of!(PortInterface, set_notify);
    assert_eq!(
        bench.child.call_raw(Irql::PASSIVE, set_notify, &[0, 0])?,
        status::SUCCESS
    );
    assert_eq!(arrive(&request), 0);

    // An agent that has gone takes nothing, and leaves its methods to the next.
    while bench.child.next_received()?.is_some() {}
    bench.child.unregister_agent(agent)?;
    assert_eq!(
        refusal(bench.child.unregister_agent(agent)),
        status::INVALID
    );
    arrive(&request);
    assert_eq!(bench.child.next_received()?, None);
    bench.child.register_agent(&wanted)?;
    bench.finish()
}

#[test]
fn the_port_is_described_as_the_card_has_it() -> Result<()> {
    let bench = Bench::new();
    let adapter = bench.machine.adapter(0);
    let guid = adapter.port(1).unwrap().guid;
    let port = bench.child.query_port()?;
    assert_eq!((port.port, port.running, port.state), (1, 1, 4));
    assert_eq!((port.lid, port.sm_lid, port.port_guid), (LID, SM_LID, guid));

    let node_info = bench
        .child
        .local_mad(&Mad::get(class::SUBN_LID_ROUTED, 0x11, 0, 5))?;
    assert_eq!((node_info.method(), node_info.tid()), (0x81, 5));
    assert_eq!(
        node_info.smp_data()[12..28],
        [port.node_guid, guid].map(u64::to_be_bytes).concat()
    );

    adapter.inject(Event::Traffic {
        port: 1,
        bytes: 4000,
    });
    assert_eq!(
        bench.child.query_counters()?.link[LinkCounter::XmitBytes as usize],
        4000
    );
    bench.finish()
}

#[test]
fn events_are_fetched_once_and_only_by_the_port_concerned() -> Result<()> {
    let bench = Bench::new();
    let adapter = bench.machine.adapter(0);
    let other_port = adapter.child_driver(2)?;
    let mut table = Mad::set(class::SUBN_LID_ROUTED, 0x16, 0, 1);
    table.smp_data_mut()[..4].copy_from_slice(&[0xff, 0xff, 0x81, 0x23]);
    bench.child.local_mad(&table)?;
    adapter.inject(Event::LinkDown { port: 1 });
    adapter.settle()?;
    assert_eq!(bench.child.take_events()?, EVENT_PKEY | EVENT_STATE);
    assert_eq!(
        (bench.child.query_pkey(1)?, bench.child.query_port()?.state),
        (0x8123, 1)
    );
    assert_eq!(refusal(bench.child.query_pkey(0x1000)), status::INVALID);
    assert_eq!(
        [bench.child.take_events()?, other_port.take_events()?],
        [0, 0]
    );
    drop(other_port);
    bench.finish()
}
