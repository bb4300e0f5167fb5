//! The device interface of the built driver: validation, cancellation and clients.

use ib_mad::service::{Address, AgentId, Outcome};
use ib_mad::{Mad, attribute, class, method};
use ib_wire::Lid;
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags, condition};
use mlx4_abi::ioctl::{Error, Request, message};
use mlx4_abi::mad::{MadSend, PortEvents};
use mlx4_card::Event;
use mlx4_tests::active;
use mlx4sim::{Machine, Program};

const ROOMY: usize = 8192;
const PEER: u16 = 7;

fn raw(program: &Program, code: u32, input: &[u8], output_len: usize) -> Result<Vec<u8>, Error> {
    Program::output(
        program
            .handle()
            .submit(code, input, output_len)
            .wait()
            .unwrap(),
    )
}

fn refusal<R: Request>(program: &Program, request: &R) -> Option<Error> {
    raw(program, R::CODE, &message::encode(request), ROOMY).err()
}

fn explanation(program: &Program) -> String {
    String::from_utf8(program.list(&Explain {}, Explain::MAX_LEN).unwrap().1).unwrap()
}

fn node_info(tid: u64) -> Mad {
    Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, tid)
}

/// The code and a well-formed input of every IOCTL.
fn all_requests() -> Vec<(u32, Vec<u8>)> {
    fn encoded<R: Request>(request: R) -> (u32, Vec<u8>) {
        (R::CODE, message::encode(&request))
    }
    let mad = node_info(1).0;
    let send = MadSend::new(AgentId(1), &Address::smi(Lid(PEER)), Default::default());
    vec![
        encoded(GetStatus { refresh: 1 }),
        encoded(Explain {}),
        encoded(Bind {
            port: 1,
            ..Bind::default()
        }),
        encoded(Register::default()),
        (SendMad::CODE, message::encode_with(&SendMad { send }, &mad)),
        encoded(Unregister { agent: 2 }),
        encoded(GetPkeys {
            port: 1,
            ..GetPkeys::default()
        }),
        encoded(Receive {}),
        encoded(LocalMad {
            port: 1,
            mad,
            ..LocalMad::default()
        }),
        encoded(SetFlags { flags: 0x2000 }),
        encoded(Filter {
            conditions: condition::QP,
            ..Filter::default()
        }),
        encoded(Attach {
            options: Attach::FOLLOW,
        }),
        encoded(Read { wait: 0 }),
        encoded(GetCounters {}),
        encoded(Dump {
            kind: 6,
            port: 1,
            count: 1,
            ..Dump::default()
        }),
    ]
}

#[test]
fn a_malformed_message_gets_its_status_and_has_no_effect() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open_port(1).unwrap();
    let before = program.list(&GetStatus::default(), 2).unwrap();
    for (code, good) in all_requests() {
        let status = |input: &[u8], output_len| raw(&program, code, input, output_len).unwrap_err();
        assert_eq!(status(&[], 0), Error::BAD_LENGTH, "{code:#x}");
        assert_eq!(
            status(&good[..good.len() - 1], ROOMY),
            Error::BAD_LENGTH,
            "{code:#x}"
        );
        assert_eq!(
            status(&[&good[..], &[0]].concat(), ROOMY),
            Error::BAD_LENGTH,
            "{code:#x}"
        );
        assert_eq!(
            status(&[&[good[0] ^ 3], &good[1..]].concat(), ROOMY),
            Error::BAD_VERSION,
            "{code:#x}"
        );
        assert_eq!(
            status(&grown(&good, 1), ROOMY),
            Error::NOT_SUPPORTED,
            "{code:#x}"
        );
        assert_eq!(status(&good, 15), Error::OUTPUT_TOO_SMALL, "{code:#x}");
        assert_eq!(
            raw(&program, code + 0x400, &good, ROOMY),
            Err(Error::UNKNOWN_CODE)
        );
    }
    let (mut after, ports) = program.list(&GetStatus::default(), 2).unwrap();
    after.uptime_ns = before.0.uptime_ns;
    assert_eq!((after, ports), before);
    assert!(machine.adapter(0).take_sent().is_empty());
    machine.finish().unwrap();
}

/// `input` as a later version might send it, with one more field.
fn grown(input: &[u8], field: u32) -> Vec<u8> {
    let body_size = u32::from_le_bytes(*input[4..].first_chunk().unwrap()) + 4;
    let (body, items) = input.split_at(body_size as usize + 12);
    let mut grown = [body, &field.to_le_bytes(), items].concat();
    grown[4..8].copy_from_slice(&body_size.to_le_bytes());
    grown
}

#[test]
fn a_newer_program_is_served_while_it_uses_no_newer_field() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open().unwrap();
    let input = grown(&message::encode(&SetFlags { flags: 0x2001 }), 0);
    raw(&program, SetFlags::CODE, &input, 16).unwrap();
    assert_eq!(
        program.list(&GetStatus::default(), 2).unwrap().0.stat_flags,
        0x2001
    );
}

#[test]
fn a_field_out_of_range_is_refused_and_explained() {
    let machine = active(Machine::builder().card(|card| card.ports[1].ethernet = true));
    let program = machine.adapter(0).open().unwrap();
    let bind = |port| {
        refusal(
            &program,
            &Bind {
                port,
                ..Bind::default()
            },
        )
    };
    let bad = Some(Error::BAD_PARAMETER);

    assert_eq!(refusal(&program, &Receive {}), Some(Error::WRONG_STATE));
    assert_eq!(explanation(&program), "the handle is not bound to a port");
    assert_eq!(
        refusal(&program, &Read::default()),
        Some(Error::WRONG_STATE)
    );
    assert_eq!(
        [0, 3, 2].map(bind),
        [Error::NO_PORT, Error::NO_PORT, Error::NOT_SUPPORTED].map(Some)
    );
    assert_eq!(explanation(&program), "the port is an Ethernet port");
    assert_eq!([1, 2].map(bind), [None, Some(Error::WRONG_STATE)]);

    assert_eq!(refusal(&program, &SetFlags { flags: 0x4000 }), bad);
    assert_eq!(refusal(&program, &Attach { options: 8 }), bad);
    assert_eq!(refusal(&program, &Dump::default()), bad);
    assert_eq!(
        refusal(
            &program,
            &Filter {
                conditions: condition::QP,
                qp: 2,
                ..Filter::default()
            }
        ),
        bad
    );
    let agent = program.bind(1).unwrap();
    let send = |change: fn(&mut MadSend), length| {
        let mut send = SendMad {
            send: MadSend::new(agent, &Address::smi(Lid(PEER)), Default::default()),
        };
        change(&mut send.send);
        let mut bytes = node_info(1).0.to_vec();
        bytes.resize(length, 0);
        raw(
            &program,
            SendMad::CODE,
            &message::encode_with(&send, &bytes),
            ROOMY,
        )
        .err()
    };
    assert_eq!(send(|send| send.to.service_level = 16, 256), bad);
    assert_eq!(send(|send| send.to.qpn = 1, 256), bad);
    assert_eq!(send(|send| send.agent += 1, 256), bad);
    assert_eq!([35, 257].map(|length| send(|_| {}, length)), [bad; 2]);
    assert_eq!(
        explanation(&program),
        "without RMPP a message has at most 256 bytes"
    );
    assert_eq!(
        refusal(
            &program,
            &Bind {
                port: 1,
                capabilities: 1 << 14,
                ..Bind::default()
            }
        ),
        bad
    );
    assert!(machine.adapter(0).take_sent().is_empty());
    machine.finish().unwrap();
}

#[test]
fn a_reply_needs_and_returns_exactly_its_own_bytes() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open().unwrap();
    let input = message::encode(&GetStatus::default());
    let exact = raw(
        &program,
        GetStatus::CODE,
        &input,
        message::reply_size::<GetStatus>(2),
    )
    .unwrap();
    let without_uptime = |output: &[u8]| {
        let mut reply = message::Reply::<GetStatus>::parse(output).unwrap();
        reply.body.uptime_ns = 0;
        (output.len(), reply.item_bytes().to_vec(), reply.body)
    };
    let roomy = raw(&program, GetStatus::CODE, &grown(&input, 0), ROOMY).unwrap();
    assert_eq!(without_uptime(&roomy), without_uptime(&exact));
    assert_eq!(
        raw(&program, GetStatus::CODE, &input, exact.len() - 1),
        Err(Error::OUTPUT_TOO_SMALL)
    );
}

#[test]
fn any_value_in_any_leading_byte_of_a_request_breaks_no_rule() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open_port(1).unwrap();
    let mut outcomes = [0; 2];
    for (code, good) in all_requests() {
        for (index, value) in
            (0..good.len().min(80)).flat_map(|index| [(index, 0x02), (index, 0xff)])
        {
            let mut input = good.clone();
            input[index] = value;
            let request = program.handle().submit(code, &input, ROOMY);
            if request.poll().unwrap().is_none() && code == Receive::CODE {
                request.cancel().unwrap();
            }
            outcomes[usize::from(Program::output(request.wait().unwrap()).is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
    machine.finish().unwrap();
}

#[test]
fn a_cancelled_read_loses_nothing() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open_port(1).unwrap();
    program
        .call(&Attach {
            options: Attach::FOLLOW,
        })
        .unwrap();
    let submit = || {
        [
            program.submit(&Receive {}, ROOMY),
            program.submit(&Read { wait: 1 }, 4),
        ]
    };
    for request in submit() {
        assert!(request.poll().unwrap().is_none());
        request.cancel().unwrap();
        assert_eq!(
            Program::output(request.wait().unwrap()),
            Err(Error::CANCELLED)
        );
    }

    let [mads, records] = submit();
    assert!(mads.poll().unwrap().is_none() && records.poll().unwrap().is_none());
    let reply = response(program.tid(9));
    machine.adapter(0).receive_mad(1, PEER, &reply);
    let output = Program::output(mads.wait().unwrap()).unwrap();
    let entries: Vec<_> = message::Reply::<Receive>::parse(&output)
        .unwrap()
        .entries()
        .collect();
    assert_eq!(
        (entries.len(), entries[0].0.address.lid, entries[0].1),
        (1, PEER, &reply.0[..])
    );
    let (_, records) = Program::parse::<Read>(records.wait().unwrap()).unwrap();
    assert_eq!(records[0].mad(), Some(&reply));

    let pending = submit();
    assert!(
        pending
            .iter()
            .all(|request| request.poll().unwrap().is_none())
    );
    drop(program);
    for request in pending {
        assert_eq!(
            Program::output(request.wait().unwrap()),
            Err(Error::CANCELLED)
        );
    }
    machine.finish().unwrap();
}

fn response(tid: u64) -> Mad {
    Mad::request(
        class::SUBN_LID_ROUTED,
        method::GET_RESP,
        attribute::NODE_INFO,
        0,
        tid,
    )
}

#[test]
fn a_failed_send_and_a_port_event_are_reported() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let program = adapter.open_port(1).unwrap();
    adapter.inject(Event::FailNextSend {
        port: 1,
        qp: 0,
        syndrome: 4,
    });
    let tid = program.send(PEER, &node_info(0x77)).unwrap();
    let failed = program
        .device()
        .receive(None)
        .unwrap()
        .remove(0)
        .into_mad()
        .unwrap();
    assert_eq!(
        (failed.outcome, failed.mad().tid()),
        (Outcome::Failed(4), tid)
    );

    adapter.inject(Event::LinkDown { port: 1 });
    let changed = program.device().receive(None).unwrap();
    assert!(
        matches!(changed[..], [mlx4_client::Event::Port(PortEvents::STATE)]),
        "{changed:?}"
    );
}
