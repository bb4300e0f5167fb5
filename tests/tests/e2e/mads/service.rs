//! The MAD service in the built driver: two adapters, cabled back to back.

use std::time::Duration;

use ib_mad::capability::IS_SM;
use ib_mad::service::{Address, AgentId, Outcome, Registration, SendOptions, limits};
use ib_mad::{Mad, attribute, class, method};
use ib_wire::Lid;
use mlx4_abi::ioctl::Error;
use mlx4_abi::mad::{MadSend, RECEIVED_RESPONSE};
use mlx4_card::{CommandFault, Effect, Opcode, Trigger};
use mlx4_client::{Event, MadEvent};
use mlx4_kernel::{Fault, PowerEvent};
use mlx4_tests::{LID, active};
use mlx4sim::{Machine, Program};

const SA_HEADERS: usize = 56;
const PATH_RECORD: usize = 64;
const DEVICE_MANAGEMENT: u32 = 1 << 19;

fn pair() -> Machine {
    active(Machine::builder().adapters(2))
}

/// Carries what each adapter has sent to the other, once. Returns the number of packets.
fn carry(machine: &Machine) -> usize {
    let from = |side: usize| {
        let sent = machine.adapter(side).take_sent();
        machine.adapter(1 - side).with_card(|card, host| {
            for packet in &sent {
                card.receive(host, 1, &packet.bytes);
            }
        });
        sent.len()
    };
    from(0) + from(1)
}

/// Carries packets until the cable has been idle for a millisecond.
fn settle(machine: &Machine) {
    while {
        while carry(machine) != 0 {}
        machine.kernel().advance(Duration::from_millis(1)).unwrap();
        carry(machine) != 0
    } {}
}

fn administration(methods: &[u8]) -> Registration {
    Registration {
        class: class::SUBN_ADM,
        class_version: 2,
        methods: methods.iter().map(|&method| 1 << method).sum(),
        rmpp: true,
        ..Registration::default()
    }
}

/// An SA message. With records it is marked for RMPP.
fn message(method: u8, tid: u64, records: usize) -> Vec<u8> {
    let mad = Mad::request(class::SUBN_ADM, method, attribute::PATH_RECORD, 0, tid);
    let mut bytes = mad.0[..SA_HEADERS].to_vec();
    bytes[26] = u8::from(records != 0);
    bytes.extend((0..records * PATH_RECORD).map(|index| (index % 251) as u8));
    bytes
}

fn waiting(timeout_ms: u32, retries: u32) -> SendOptions {
    SendOptions {
        timeout_ms,
        retries,
        ..SendOptions::default()
    }
}

/// A program with one SA agent.
struct Agent {
    program: Program,
    id: AgentId,
    peer: Address,
}

impl Agent {
    fn open(machine: &Machine, side: u16, methods: &[u8]) -> Self {
        let program = machine.adapter(side.into()).open().unwrap();
        program.device().bind(1, 0).unwrap();
        Self {
            id: program.device().register(&administration(methods)).unwrap(),
            program,
            peer: Address::gsi(Lid(LID + 1 - side)),
        }
    }

    fn send(&self, bytes: &[u8], options: SendOptions) -> u64 {
        let device = self.program.device();
        device.send(self.id, &self.peer, bytes, options).unwrap()
    }

    fn events(&self) -> Vec<MadEvent> {
        let events = self.program.take_received().unwrap();
        events.into_iter().filter_map(Event::into_mad).collect()
    }

    fn outcomes(&self) -> Vec<Outcome> {
        self.events().iter().map(|event| event.outcome).collect()
    }

    #[track_caller]
    fn event(&self) -> MadEvent {
        let [event] = self.events().try_into().unwrap();
        event
    }
}

/// The client asks, and the server has begun to send the table that is returned.
fn begin_table(machine: &Machine, client: &Agent, server: &Agent, records: usize) -> Vec<u8> {
    client.send(&message(method::GET_TABLE, 1, 0), waiting(1000, 0));
    settle(machine);
    let table = message(method::GET_TABLE_RESP, server.event().mad().tid(), records);
    server.send(&table, SendOptions::default());
    table
}

fn pool(machine: &Machine) -> usize {
    machine.kernel().statistics().pool_bytes
}

#[test]
fn tries_and_the_timeout_keep_to_the_millisecond() {
    let machine = pair();
    let client = Agent::open(&machine, 0, &[]);
    // A timer that is already set for later must be brought forward.
    client.send(&message(method::GET, 1, 0), waiting(60_000, 0));
    let start = machine.kernel().now();
    client.send(&message(method::GET, 2, 0), waiting(7, 2));
    let ended = client.program.device().receive(None).unwrap().remove(0);
    let end = machine.kernel().now();
    assert_eq!(ended.into_mad().unwrap().outcome, Outcome::TimedOut);

    let tries = machine.adapter(0).take_sent().split_off(1);
    assert!(tries.iter().all(|it| it.mad() == tries[0].mad()));
    assert_eq!((tries.len(), (tries[0].time - start).as_millis()), (3, 0));
    let times: Vec<_> = tries.iter().map(|it| it.time).chain([end]).collect();
    for wait in times.windows(2).map(|pair| pair[1] - pair[0]) {
        assert!((6_990..=8_010).contains(&wait.as_micros()), "{wait:?}");
    }
}

#[test]
fn two_programs_with_one_transaction_id_get_their_own_responses() {
    let machine = pair();
    let server = Agent::open(&machine, 1, &[method::GET_TABLE]);
    let clients = [1, 2].map(|_| Agent::open(&machine, 0, &[]));
    for client in &clients {
        client.send(&message(method::GET_TABLE, 5, 0), waiting(1000, 0));
    }
    settle(&machine);
    for (index, request) in server.events().iter().enumerate().rev() {
        let table = message(method::GET_TABLE_RESP, request.mad().tid(), index + 1);
        server.send(&table, SendOptions::default());
    }
    settle(&machine);
    let lengths = clients.map(|client| client.event().bytes.len() - SA_HEADERS);
    assert_eq!(lengths, [PATH_RECORD, 2 * PATH_RECORD]);
}

#[test]
fn methods_and_is_sm_have_one_owner_among_programs_and_children() {
    let machine = pair();
    let adapter = machine.adapter(0);
    let announced = || {
        let request = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 1);
        let reply = adapter.open().unwrap().local_mad(1, &request).unwrap();
        // CapabilityMask is at byte 20 of PortInfo.
        u32::from_be_bytes(*reply.0[64 + 20..].first_chunk().unwrap()) & (IS_SM | DEVICE_MANAGEMENT)
    };
    let first = Agent::open(&machine, 0, &[method::GET]);
    first.program.device().bind(1, IS_SM).unwrap();
    assert_eq!(announced(), IS_SM);

    let second = Agent::open(&machine, 0, &[method::SET]);
    let (device, wanted) = (second.program.device(), administration(&[method::GET]));
    let refusals = [device.bind(1, IS_SM), device.register(&wanted).map(drop)];
    assert_eq!(
        refusals.map(|it| it.unwrap_err().status()),
        [Some(Error::IN_USE); 2]
    );
    let child = adapter.child_driver(1).unwrap();
    assert!(child.set_capabilities(IS_SM).is_err());
    assert!(child.register_agent(&(&wanted).into()).is_err());
    device.bind(1, DEVICE_MANAGEMENT).unwrap();
    assert_eq!(announced(), IS_SM | DEVICE_MANAGEMENT);

    drop(first);
    assert_eq!(announced(), DEVICE_MANAGEMENT);
    child.set_capabilities(IS_SM).unwrap();
    child.register_agent(&(&wanted).into()).unwrap();
    drop(second);
    assert_eq!(announced(), IS_SM);
}

#[test]
fn a_claim_of_is_sm_that_the_firmware_refuses_is_not_kept() {
    let machine = pair();
    let [first, second] = [(); 2].map(|()| Agent::open(&machine, 0, &[]));
    machine.adapter(0).add_fault(CommandFault {
        trigger: Trigger::Next(Opcode::SET_PORT),
        effect: Effect::Status(3),
    });
    assert!(first.program.device().bind(1, IS_SM).is_err());
    second.program.device().bind(1, IS_SM).unwrap();
}

#[test]
fn a_table_of_50000_path_records_passes_and_takes_memory_in_proportion() {
    let machine = pair();
    let client = Agent::open(&machine, 0, &[]);
    let server = Agent::open(&machine, 1, &[method::GET_TABLE]);
    for records in [5_000, 50_000] {
        let before = pool(&machine);
        let table = begin_table(&machine, &client, &server, records);
        let mut peak = 0;
        while carry(&machine) != 0 {
            peak = peak.max(pool(&machine) - before);
        }
        settle(&machine);
        let response = client.event();
        assert_eq!(response.outcome, Outcome::Response);
        assert!(response.bytes[36..] == table[36..], "{response:?}");
        // One copy at either end.
        let copies = peak as f64 / table.len() as f64;
        assert!((1.9..2.2).contains(&copies), "{copies}");
    }
    drop((client, server));
    machine.finish().unwrap();
}

#[test]
fn a_child_has_a_double_sided_transfer_with_a_program() {
    let machine = pair();
    let server = Agent::open(&machine, 1, &[method::GET_MULTI]);
    let child = machine.adapter(0).child_driver(1).unwrap();
    let agent = child
        .register_agent(&(&administration(&[])).into())
        .unwrap();
    let send = MadSend::new(
        AgentId(agent),
        &Address::gsi(Lid(LID + 1)),
        waiting(1000, 0),
    );
    let request = message(method::GET_MULTI, 1, 300);
    let tid = child.send_mad(&send, &request).unwrap();
    settle(&machine);
    assert!(server.event().bytes[36..] == request[36..]);

    let table = message(method::GET_MULTI_RESP, tid, 1000);
    server.send(&table, SendOptions::default());
    settle(&machine);
    let (received, bytes) = child.next_received().unwrap().unwrap();
    assert_eq!(received.kind, RECEIVED_RESPONSE);
    assert!(bytes[36..] == table[36..]);
}

#[test]
fn a_transfer_beyond_a_limit_is_stopped_while_another_goes_on() {
    let machine = pair();
    let server = Agent::open(&machine, 1, &[method::GET_TABLE, method::GET_MULTI]);
    let [client, greedy] = [1, 2].map(|_| Agent::open(&machine, 0, &[]));
    let table = begin_table(&machine, &client, &server, 2000);
    carry(&machine);
    let records = limits::PEER_BYTES / PATH_RECORD + 1;
    greedy.send(&message(method::GET_MULTI, 1, records), waiting(1000, 3));
    settle(&machine);
    // RMPP's status 1 is "resources exhausted".
    assert_eq!(greedy.outcomes(), [Outcome::Aborted(1)]);
    assert!(client.event().bytes[36..] == table[36..]);
    assert_eq!(server.outcomes(), []);

    let mut endless = message(method::GET_MULTI, 2, 1);
    endless.resize(limits::MESSAGE_BYTES + 1, 0);
    let refusal = (greedy.program.device()).send(greedy.id, &greedy.peer, &endless, waiting(1, 0));
    assert!(refusal.unwrap_err().to_string().contains("32 MiB"));
}

#[test]
fn a_handle_that_closes_in_mid_transfer_leaks_nothing() {
    let machine = pair();
    let open = || {
        [
            Agent::open(&machine, 0, &[]),
            Agent::open(&machine, 1, &[method::GET_TABLE]),
        ]
    };
    drop(open());
    let idle = pool(&machine);
    for closing in [0, 1] {
        let mut ends = Vec::from(open());
        let table = begin_table(&machine, &ends[0], &ends[1], 5000);
        (0..8).for_each(|_| _ = carry(&machine));
        assert!(pool(&machine) > idle + table.len());
        ends.remove(closing);
        settle(&machine);
        machine.kernel().advance(limits::TRANSFER_TIME).unwrap();
        settle(&machine);
        // The other end has given up by itself, while its handle is still open.
        assert_eq!(ends[0].outcomes(), [Outcome::TimedOut]);
        assert!(pool(&machine) < idle + table.len() / 20);
        drop(ends);
        assert_eq!(pool(&machine), idle);
    }
    machine.finish().unwrap();
}

#[test]
fn sleep_ends_sends_and_keeps_agents_and_timers_working() {
    let machine = pair();
    let client = Agent::open(&machine, 0, &[]);
    let server = Agent::open(&machine, 1, &[method::GET_TABLE]);
    begin_table(&machine, &client, &server, 2000);
    carry(&machine);
    machine.kernel().power(PowerEvent::Sleep).unwrap();
    machine.kernel().power(PowerEvent::Wake).unwrap();
    for (adapter, lid) in machine.adapters().iter().zip(LID..) {
        adapter.activate(1, lid).unwrap();
        adapter.take_sent();
    }
    assert_eq!(
        [client.outcomes(), server.outcomes()],
        [[Outcome::Stopped]; 2]
    );

    let table = begin_table(&machine, &client, &server, 100);
    settle(&machine);
    assert!(client.event().bytes[36..] == table[36..]);
    client.send(&message(method::GET_TABLE, 2, 0), waiting(5, 0));
    machine.kernel().advance(Duration::from_millis(7)).unwrap();
    assert_eq!(client.outcomes(), [Outcome::TimedOut]);
}

#[test]
fn whichever_allocation_fails_a_request_ends_once() {
    let machine = pair();
    let mut outcomes = Vec::new();
    for failing in 1.. {
        let client = Agent::open(&machine, 0, &[]);
        let server = Agent::open(&machine, 1, &[method::GET_TABLE]);
        machine.kernel().inject(Fault::Allocation(failing));
        let try_send = |agent: &Agent, bytes: &[u8], options| {
            let sent = (agent.program.device()).send(agent.id, &agent.peer, bytes, options);
            sent.inspect_err(|error| assert_eq!(error.status(), Some(Error::NO_MEMORY)))
        };
        let sent = try_send(&client, &message(method::GET_TABLE, 1, 0), waiting(50, 0));
        settle(&machine);
        let table = message(method::GET_TABLE_RESP, *sent.as_ref().unwrap_or(&0), 600);
        if !server.events().is_empty() {
            let _ = try_send(&server, &table, SendOptions::default());
        }
        settle(&machine);
        let has_failed = !machine.kernel().clear_faults().is_empty();
        machine.kernel().advance(Duration::from_millis(60)).unwrap();
        let events = client.events();
        assert_eq!(
            events.len(),
            usize::from(sent.is_ok()),
            "allocation {failing}"
        );
        for event in events {
            assert!(event.outcome != Outcome::Response || event.bytes[36..] == table[36..]);
            outcomes.push(event.outcome);
        }
        if !has_failed {
            break;
        }
    }
    assert_eq!(outcomes.last(), Some(&Outcome::Response));
    assert!(outcomes.contains(&Outcome::Aborted(1)) && outcomes.contains(&Outcome::TimedOut));
    machine.finish().unwrap();
}
