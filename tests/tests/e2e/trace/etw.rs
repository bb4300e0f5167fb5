//! The TraceLogging events, decoded from their own metadata as a consumer would.

use std::collections::HashMap;
use std::mem::offset_of;

use anyhow::Result;
use ib_mad::{Mad, class};
use mlx4_abi::bus::{INTERFACE_GUID, PortInterface, SendRequest};
use mlx4_abi::mad::Address;
use mlx4_card::Event;
use mlx4_kernel::{EtwEvent, Guid, Irql};
use mlx4_tests::{LID, active};
use mlx4sim::{Machine, Work};

const EVERYTHING: Option<(u8, u64)> = Some((5, u64::MAX));
const PORT_COUNTERS: u16 = 0x12;

/// An event's name, and the bytes of each field.
struct Decoded {
    name: String,
    fields: HashMap<String, Vec<u8>>,
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes.split_off(..count).expect("more bytes")
}

fn take_name(bytes: &mut &[u8]) -> String {
    let length = bytes
        .iter()
        .position(|&byte| byte == 0)
        .expect("a terminator");
    String::from_utf8_lossy(&take(bytes, length + 1)[..length]).into()
}

impl Decoded {
    /// The encoding is that of `TraceLoggingProvider.h`.
    fn new(event: &EtwEvent) -> Self {
        const CHAINED: u8 = 0x80;
        let (mut metadata, mut data) = (&event.event_metadata[2..], &event.data[..]);
        while take(&mut metadata, 1)[0] & CHAINED != 0 {}
        let name = take_name(&mut metadata);
        let mut fields = HashMap::new();
        while !metadata.is_empty() {
            let field = take_name(&mut metadata);
            let kind = take(&mut metadata, 1)[0];
            if kind & CHAINED != 0 {
                take(&mut metadata, 1);
            }
            let length = match kind & !CHAINED {
                4 => 1,
                6 => 2,
                8 | 20 => 4,
                10 | 21 => 8,
                14 | 23 => u16::from_le_bytes(take(&mut data, 2).try_into().unwrap()).into(),
                other => panic!("{field} has the unexpected type {other}"),
            };
            fields.insert(field, take(&mut data, length).to_vec());
        }
        assert!(data.is_empty(), "{name} has more data than fields");
        Self { name, fields }
    }

    fn number(&self, field: &str) -> u64 {
        self.fields[field]
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

fn events(machine: &Machine) -> Result<Vec<Decoded>> {
    machine.drain()?;
    Ok(machine
        .kernel()
        .take_etw_events()
        .iter()
        .map(Decoded::new)
        .collect())
}

fn send(machine: &Machine, tid: u64) -> Result<()> {
    let mad = Mad::get(class::PERFORMANCE, PORT_COUNTERS, 7, tid);
    machine.adapter(0).open_port(1)?.send(9, &mad)?;
    Ok(())
}

#[test]
fn a_session_turns_recording_on_for_as_long_as_it_listens() -> Result<()> {
    let machine = active(Machine::builder());
    send(&machine, 1)?;
    machine.drain_debug_text()?;
    machine.kernel().set_etw_session(EVERYTHING)?;
    send(&machine, 2)?;
    let mut reply = Mad::request(class::PERFORMANCE, 0x81, PORT_COUNTERS, 7, 2);
    reply.set_status(0x1c);
    machine.adapter(0).receive_mad(1, 9, &reply);

    let [sent, received] = &events(&machine)?[..] else {
        panic!("not two events")
    };
    let first = sent.number("Sequence");
    let names = [
        "Slot",
        "Sequence",
        "Port",
        "Qp",
        "PeerLid",
        "Class",
        "Method",
        "Attribute",
        "Modifier",
        "Status",
        "Tid",
    ];
    assert_eq!(
        names.map(|name| sent.number(name)),
        [0, first, 1, 1, 9, 4, 0x01, 0x12, 7, 0, 2 << 32 | 2]
    );
    assert_eq!(
        names.map(|name| received.number(name)),
        [0, first + 1, 1, 1, 9, 4, 0x81, 0x12, 7, 0x1c, 2]
    );
    assert_eq!(
        [&sent.fields["Direction"], &received.fields["Direction"]],
        [b"send", b"recv"]
    );
    assert_eq!(
        sent.fields["Packet"],
        machine.adapter(0).take_sent()[1].bytes
    );
    assert_eq!(machine.take_debug_text(), "");

    machine.kernel().set_etw_session(None)?;
    send(&machine, 3)?;
    machine.kernel().set_etw_session(EVERYTHING)?;
    send(&machine, 4)?;
    let later: Vec<_> = events(&machine)?
        .iter()
        .map(|event| (event.number("Sequence"), event.number("Tid")))
        .collect();
    assert_eq!(later, [(first + 2, 4 << 32 | 4)]);
    Ok(machine.finish()?)
}

#[test]
fn a_session_from_before_the_load_finds_the_provider_by_name() -> Result<()> {
    let machine = Machine::builder().build()?;
    machine.kernel().set_etw_session(EVERYTHING)?;
    machine.adapter(0).enable()?;
    machine.adapter(0).activate(1, LID)?;
    send(&machine, 1)?;
    machine.finish()?;
    let all = machine.kernel().take_etw_events();
    let event = all
        .iter()
        .find(|event| Decoded::new(event).name == "Packet")
        .expect("the packet");
    assert_eq!(take_name(&mut &event.provider_metadata[2..]), "Mlx4Bus");
    // EventSource's hash of that name, computed apart from the tracelogging crate.
    assert_eq!(
        event.provider,
        Guid::from_u128(0x7067117e_52e3_522f_db6a_f4c56abd3fa2)
    );
    Ok(())
}

#[test]
fn a_ports_changes_and_an_adapters_failure_are_events() -> Result<()> {
    let machine = active(Machine::builder().single_port());
    machine.kernel().set_etw_session(EVERYTHING)?;
    machine.adapter(0).inject(Event::LinkDown { port: 1 });
    let down = events(&machine)?;
    assert_eq!(
        (
            &*down[0].name,
            down[0].number("Port"),
            &*down[0].fields["State"]
        ),
        ("Port", 1, &b"Down"[..])
    );
    machine.adapter(0).inject(Event::Fatal);
    machine
        .kernel()
        .advance(std::time::Duration::from_secs(10))?;
    let mut later = events(&machine)?;
    later.retain(|event| event.name != "Port");
    assert_eq!(
        Vec::from_iter(later.iter().map(|event| &event.name)),
        ["AdapterFailed", "AdapterRestarted"]
    );
    assert!(!later[0].fields["Cause"].is_empty());
    Ok(machine.finish()?)
}

#[test]
fn keys_are_masked_even_with_show_keys_set() -> Result<()> {
    const KEY: u64 = 0x1122_3344_5566_7788;
    for show in [false, true] {
        let machine = active(Machine::builder().set("ShowKeys", show.into()));
        machine.kernel().set_etw_session(EVERYTHING)?;
        let mut mad = Mad::get(class::SUBN_LID_ROUTED, 0x15, 0, 1);
        mad.set_m_key(KEY);
        machine.adapter(0).open_port(1)?.send(9, &mad)?;
        let packet = &events(&machine)?[0].fields["Packet"];
        assert!(packet.len() > mad.0.len());
        assert!(!packet.windows(8).any(|bytes| bytes == KEY.to_be_bytes()));
        machine.finish()?;
    }
    Ok(())
}

#[test]
fn a_session_for_errors_gets_only_failed_completions() -> Result<()> {
    const ERROR_LEVEL: u8 = 2;
    let machine = active(Machine::builder());
    machine
        .kernel()
        .set_etw_session(Some((ERROR_LEVEL, u64::MAX)))?;
    machine.adapter(0).inject(Event::FailNextSend {
        port: 1,
        qp: 1,
        syndrome: 4,
    });
    send(&machine, 0x55)?;
    let [failure] = &events(&machine)?[..] else {
        panic!("not one event")
    };
    assert_eq!(failure.name, "Failure");
    assert_eq!(
        [failure.number("WqeCounter"), failure.number("Syndrome")],
        [0, 4]
    );
    Ok(machine.finish()?)
}

#[test]
fn a_slow_debugger_does_not_cost_etw_any_record() -> Result<()> {
    let builder = Machine::builder()
        .set("StatFlags", 0x7f)
        .set("TraceRecords", 256);
    let machine = active(builder.kernel(|kernel| kernel.debugger_baud = Some(115_200)));
    machine.kernel().set_etw_session(EVERYTHING)?;
    let child = machine.adapter(0).child_driver(1)?;
    let to = Address {
        lid: 9,
        qpn: 1,
        ..Default::default()
    };
    for _ in 0..10 {
        assert_eq!(
            child
                .post(
                    1,
                    &vec![
                        Work {
                            to,
                            ..Work::default()
                        };
                        50
                    ]
                )?
                .count,
            50
        );
    }
    drop(child);
    machine.finish()?;
    assert!(mlx4_tests::trace_text::lost(&machine.take_debug_text()) > 0);
    let events = machine.kernel().take_etw_events();
    let sequences = Vec::from_iter(
        events
            .iter()
            .map(|event| Decoded::new(event).number("Sequence")),
    );
    assert_eq!(sequences, Vec::from_iter(sequences[0]..sequences[0] + 500));
    Ok(())
}

/// The address and arguments of a call that fills one send queue, with a chain that loops.
fn flood(machine: &Machine, port: usize, qp: u64) -> Result<(u64, [u64; 4])> {
    let kernel = machine.kernel();
    let child = &kernel.children(machine.adapter(0).id())[port - 1];
    let size = size_of::<PortInterface>() as u16;
    let table = kernel.query_interface(
        child,
        Guid::from_u128(INTERFACE_GUID),
        mlx4_abi::bus::INTERFACE_VERSION,
        size,
    )?;
    let word = |offset: usize| u64::from_le_bytes(table[offset..][..8].try_into().unwrap());
    let request = kernel.allocate(size_of::<SendRequest>());
    kernel.write(
        request + offset_of!(SendRequest, next) as u64,
        &request.to_le_bytes(),
    )?;
    kernel.write(
        request + offset_of!(SendRequest, to.qpn) as u64,
        &[qp as u8],
    )?;
    Ok((
        word(offset_of!(PortInterface, post_send)),
        [word(offset_of!(PortInterface, context)), qp, request, 0],
    ))
}

#[test]
fn a_burst_that_laps_the_ring_is_accounted_for_exactly() -> Result<()> {
    // On one processor each post keeps the driver's thread from running.
    let builder = Machine::builder().kernel(|kernel| kernel.processors = 1);
    let machine = active(builder.set("TraceRecords", 256));
    let kernel = machine.kernel();
    kernel.set_etw_session(EVERYTHING)?;
    let floods =
        [(1, 0), (1, 1), (2, 0), (2, 1)].map(|(port, qp)| flood(&machine, port, qp).unwrap());
    for _ in 0..5 {
        let calls = floods
            .map(|(post_send, arguments)| kernel.begin_call(Irql::DISPATCH, post_send, &arguments));
        calls
            .into_iter()
            .try_for_each(|call| call.wait().map(drop))?;
    }

    let (losses, packets): (Vec<_>, Vec<_>) = events(&machine)?
        .into_iter()
        .partition(|event| event.name == "Lost");
    let lost: u64 = losses.iter().map(|event| event.number("Records")).sum();
    assert!(lost > 0, "all {} were written", packets.len());
    assert_eq!(
        lost as usize + packets.len(),
        machine.adapter(0).take_sent().len()
    );
    Ok(machine.finish()?)
}
