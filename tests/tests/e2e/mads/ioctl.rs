//! The device interface of the built driver: validation, cancellation and clients.

use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Address, Bind, LocalMad, Receive, Received, SendMad, event};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags, condition};
use mlx4_abi::ioctl::{Error, Request, message};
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
    let (mad, address) = (
        node_info(1).0,
        Address {
            lid: PEER,
            ..Address::default()
        },
    );
    vec![
        encoded(GetStatus { refresh: 1 }),
        encoded(Explain {}),
        encoded(Bind {
            port: 1,
            ..Bind::default()
        }),
        encoded(SendMad { address, mad }),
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
            status(&[&[2], &good[1..]].concat(), ROOMY),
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
    assert_eq!(program.list(&GetStatus::default(), 2).unwrap(), before);
    assert!(machine.adapter(0).take_sent().is_empty());
    machine.finish().unwrap();
}

/// `input` as a later version might send it, with one more field.
fn grown(input: &[u8], field: u32) -> Vec<u8> {
    let mut grown = [input, &field.to_le_bytes()].concat();
    let body_size = grown.len() as u32 - 16;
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
    let address = Address {
        lid: PEER,
        sl: 16,
        ..Address::default()
    };
    assert_eq!(
        refusal(
            &program,
            &SendMad {
                address,
                mad: node_info(1).0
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
    assert_eq!(
        raw(&program, GetStatus::CODE, &grown(&input, 0), ROOMY).unwrap(),
        exact
    );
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
            program.submit(&Receive {}, 4),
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
    machine.adapter(0).receive_mad(1, PEER, &response(9));
    let (_, mads) = Program::parse::<Receive>(mads.wait().unwrap()).unwrap();
    assert_eq!(
        (mads.len(), mads[0].address.lid, Mad(mads[0].mad)),
        (1, PEER, response(9))
    );
    let (_, records) = Program::parse::<Read>(records.wait().unwrap()).unwrap();
    assert_eq!(records[0].mad(), Some(&response(9)));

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
fn handles_get_the_responses_and_classes_that_they_asked_for() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let bound = |tid_value, claimed| {
        let mut bind = Bind {
            port: 1,
            tid_mask: 0xf0,
            tid_value,
            ..Bind::default()
        };
        bind.claim(claimed);
        let program = adapter.open().unwrap();
        program.call(&bind).unwrap();
        program
    };
    let programs = [
        bound(0x10, class::SUBN_ADM),
        bound(0x20, 0x4f),
        bound(0x01, class::COMMUNICATION),
    ];
    for tid in [0x11, 0x22, 0x01] {
        adapter.receive_mad(1, PEER, &response(tid));
    }
    adapter.receive_mad(
        1,
        PEER,
        &Mad::get(class::SUBN_ADM, attribute::PATH_RECORD, 0, 0x23),
    );
    adapter.receive_mad(1, PEER, &Mad::get(0x4f, 0x10, 0, 0x14));
    let tids = programs.map(|program| {
        program
            .take_mads()
            .unwrap()
            .iter()
            .map(Mad::tid)
            .collect::<Vec<_>>()
    });
    assert_eq!(tids, [vec![0x11, 0x23], vec![0x22, 0x14], vec![]]);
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
    program.send(PEER, &node_info(0x77)).unwrap();
    let failed = program.receive().unwrap()[0];
    assert_eq!(
        (failed.kind, failed.detail, failed.tid),
        (Received::SEND_FAILED, 4, 0x77)
    );

    adapter.inject(Event::LinkDown { port: 1 });
    let changed = program.receive().unwrap()[0];
    assert_eq!(
        (changed.kind, changed.detail & event::STATE),
        (Received::PORT_EVENT, event::STATE)
    );
}

#[test]
fn a_port_announces_a_subnet_manager_until_its_handle_closes() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let is_sm = || adapter.port(1).unwrap().capabilities & ib_mad::capability::IS_SM != 0;
    let program = adapter.open().unwrap();
    program
        .call(&Bind {
            port: 1,
            is_sm: 1,
            ..Bind::default()
        })
        .unwrap();
    assert!(is_sm());
    drop(program);
    adapter.settle().unwrap();
    assert!(!is_sm());
}
