//! The real driver's rings survive many laps, and the wrap of the card's 16-bit WQE counters.

use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::bus::{COMPLETION_SENT, SEND_SIGNALED, status};
use mlx4_abi::mad::{AGENT_ALL_RESPONSES, Address, MAD_SIZE, Registration};
use mlx4_tests::{LID, active};
use mlx4sim::{Machine, Work, packet::GSI_QKEY};

/// Odd, so that chains straddle the end of every ring.
const CHAIN: u64 = 61;
const MADS: u64 = (1 << 16) + 2000;

/// Each MAD goes to the port's own LID, so one pass laps the send, receive and completion queues.
fn lap(qp: u32, class: u8) {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let child = adapter.child_driver(1).unwrap();
    let every_response = Registration {
        flags: AGENT_ALL_RESPONSES,
        ..Registration::default()
    };
    let prefix = u64::from(child.register_agent(&every_response).unwrap()) << 32;
    let buffer = child
        .allocate_buffer((CHAIN as usize * MAD_SIZE) as u32)
        .unwrap();
    let work = |id: u64| {
        let mad = Mad::request(class, method::GET_RESP, attribute::NOTICE, 0, prefix | id);
        let offset = (id % CHAIN) as usize * MAD_SIZE;
        Work {
            id,
            options: SEND_SIGNALED,
            to: Address {
                qpn: qp,
                qkey: qp * GSI_QKEY,
                lid: LID,
                ..Address::default()
            },
            segments: vec![child.stage(buffer, offset, &mad.0).unwrap()],
            ..Work::default()
        }
    };

    adapter.take_sent();
    let mut next_psn = None;
    for first in (0..MADS).step_by(CHAIN as usize) {
        let chain: Vec<Work> = (first..first + CHAIN).map(work).collect();
        assert_eq!(child.post(qp, &chain).unwrap().status, status::SUCCESS);
        let sent = adapter.take_sent();
        assert_eq!(sent.len(), chain.len());
        for (work, packet) in chain.iter().zip(sent) {
            let completion = child.next_completion().unwrap().expect("a completion");
            assert_eq!(
                (completion.id, completion.outcome),
                (work.id, COMPLETION_SENT)
            );
            let received = child.next_received().unwrap().expect("the looped-back MAD");
            assert_eq!(Mad::padded(&received.1).tid(), prefix | work.id);
            let psn = packet.header().bth.psn;
            assert_eq!(psn, next_psn.unwrap_or(psn));
            next_psn = Some(psn + 1);
        }
    }
    assert_eq!(child.next_completion().unwrap(), None);
    assert_eq!(child.next_received().unwrap(), None);
    drop(child);
    machine.finish().unwrap();
}

#[test]
fn qp0_passes_65536_sends_and_receives() {
    lap(0, class::SUBN_LID_ROUTED);
}

#[test]
fn qp1_passes_65536_sends_and_receives() {
    lap(1, class::SUBN_ADM);
}
