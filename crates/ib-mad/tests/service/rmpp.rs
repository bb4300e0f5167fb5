//! Transfers in both directions.

use super::*;

const DATA: u8 = 1;
const ACK: u8 = 2;
const ABORT: u8 = 4;
const RESPONSE: u8 = method::GET_TABLE_RESP;

fn ack(segment: u32, window: u32) -> Mad {
    rmpp(method::GET_TABLE, 1, ACK, 0, segment, window)
}

fn data(segment: u32, last: u32) -> Mad {
    let flags = u8::from(segment == 1) << 1 | u8::from(segment == last) << 2;
    let mut mad = rmpp(
        method::GET_MULTI,
        1,
        DATA,
        flags,
        segment,
        if segment == last { 28 } else { 0 },
    );
    mad.0[56..].fill(segment as u8);
    mad
}

#[test]
fn the_sender_keeps_to_the_window_and_goes_back_after_a_timeout() {
    let mut node = Node::new(&[]);
    node.send(&table(RESPONSE, 1, 4 * 200 + 8), 0, 1).unwrap();
    assert_eq!(node.headers(), [(DATA, 0, 1, 5 * 220 - 192)]);
    node.receive(&ack(1, 3));
    assert_eq!(node.headers(), [(DATA, 0, 2, 0), (DATA, 0, 3, 0)]);
    node.receive(&ack(0, 4));
    node.receive(&ack(2, 2));
    assert_eq!(node.headers(), []);
    node.advance(ms(2000));
    assert_eq!(node.headers(), [(DATA, 0, 2, 0), (DATA, 0, 3, 0)]);
    // Progress gives the one retry back.
    node.receive(&ack(3, 9));
    assert_eq!(node.headers(), [(DATA, 0, 4, 0), (DATA, 0, 5, 220 - 192)]);
    node.advance(ms(4000));
    assert_eq!(node.headers().len(), 2);
    node.advance(ms(6000));
    assert_eq!(node.outcome(), Some(Outcome::TimedOut));
}

#[test]
fn a_window_that_stays_closed_times_the_send_out() {
    let mut node = Node::new(&[]);
    node.send(&table(RESPONSE, 1, 400), 0, 1).unwrap();
    node.packets();
    node.receive(&ack(1, 1));
    node.advance(ms(2000));
    assert_eq!(node.headers(), [(DATA, 0, 1, 440)]);
    node.advance(ms(4000));
    assert_eq!(node.outcome(), Some(Outcome::TimedOut));
}

#[test]
fn a_table_without_records_is_one_segment() {
    let mut node = Node::new(&[]);
    node.send(&table(RESPONSE, 1, 0), 0, 0).unwrap();
    assert_eq!(node.packets(), [rmpp(RESPONSE, 1, DATA, 6, 1, 20)]);
    node.receive(&ack(1, 1));
    assert_eq!((node.outcome(), node.service.next_deadline()), (None, None));
}

#[test]
fn the_receiver_reorders_and_acknowledges_each_window() {
    let mut node = Node::new(&[method::GET_MULTI]);
    assert_eq!(node.receive(&data(2, 67)), Arrival::Unclaimed);
    node.receive(&data(1, 67));
    assert_eq!(
        node.packets(),
        [{
            let mut ack = rmpp(method::GET_MULTI_RESP, 1, ACK, 0, 1, 65);
            ack.0[56..].fill(0);
            ack
        }]
    );
    for segment in (3..=66).rev() {
        node.receive(&data(segment, 67));
    }
    assert_eq!(node.headers(), []);
    node.receive(&data(2, 67));
    node.receive(&data(7, 67));
    assert_eq!(node.headers(), [(ACK, 0, 65, 129); 2]);
    // Segment 66 was beyond the window.
    node.receive(&data(67, 67));
    assert_eq!(node.outcome(), None);
    node.receive(&data(66, 67));
    let bytes = node.event().unwrap().message.to_vec();
    assert_eq!(bytes.len(), 56 + 66 * 200 + 8);
    assert!(
        (1..)
            .zip(bytes[56..].chunks(200))
            .all(|(n, chunk)| chunk.iter().all(|&byte| byte == n))
    );

    node.advance(ms(9999));
    node.receive(&data(67, 67));
    assert_eq!(node.headers(), [(ACK, 0, 67, 129); 2]);
    node.advance(ms(10_000));
    node.receive(&data(67, 67));
    assert_eq!((node.headers(), node.outcome()), (vec![], None));
}

#[test]
fn a_transfer_has_forty_seconds() {
    let mut node = Node::new(&[method::GET_MULTI]);
    node.receive(&data(1, 2));
    node.packets();
    assert_eq!(node.service.next_deadline(), Some(ms(40_000)));
    node.advance(ms(40_000));
    assert_eq!(node.headers(), [(ABORT, 118, 0, 0)]);
    assert_eq!(node.receive(&data(2, 2)), Arrival::Unclaimed);
}

#[test]
fn violations_abort_the_send() {
    let changed = |offset: usize, bytes: &[u8]| {
        let mut mad = ack(1, 5);
        mad.0[offset..][..bytes.len()].copy_from_slice(bytes);
        mad
    };
    for (mad, status, is_answered) in [
        (changed(25, &[9]), 121, true),
        (ack(1, 0), 122, true),
        (ack(2, 5), 123, true),
        (changed(27, &[1]), 124, true),
        (changed(25, &[3, 1, 2]), 124, true),
        (changed(25, &[4, 1, 117]), 124, true),
        (changed(24, &[2]), 125, true),
        (changed(25, &[3, 1, 1]), 1, false),
        (changed(25, &[4, 1, 126]), 126, false),
    ] {
        let mut node = Node::new(&[]);
        node.send(&table(RESPONSE, 1, 1000), 0, 3).unwrap();
        node.packets();
        node.receive(&mad);
        let expected = [(ABORT, status, 0, 0)];
        assert_eq!(node.headers(), expected[..is_answered.into()]);
        assert_eq!(node.outcome(), Some(Outcome::Aborted(status)));
    }
    let mut node = Node::new(&[method::GET_MULTI]);
    node.receive(&rmpp(method::GET_MULTI, 1, DATA, 0, 1, 0));
    node.receive(&rmpp(method::GET_MULTI, 1, DATA, 2, 2, 0));
    assert_eq!(node.headers(), [(ABORT, 120, 0, 0); 2]);
}

#[test]
fn a_double_sided_request_turns_the_transfer_round() {
    let mut requester = Node::new(&[]);
    let tid = requester
        .send(&table(method::GET_MULTI, 1, 8), 5000, 3)
        .unwrap();
    requester.packets();
    let last_ack = rmpp(method::GET_MULTI_RESP, tid, ACK, 0, 1, 1);
    requester.receive(&last_ack);
    requester.receive(&last_ack);
    assert_eq!(
        requester.packets(),
        vec![rmpp(method::GET_MULTI, tid, ACK, 0, 0, 1); 2]
    );
    requester.advance(ms(4999));
    assert_eq!(requester.outcome(), None);
    requester.advance(ms(5000));
    assert_eq!(
        (requester.headers(), requester.outcome()),
        (vec![], Some(Outcome::TimedOut))
    );

    let mut responder = Node::new(&[method::GET_MULTI]);
    responder.receive(&data(1, 1));
    responder.receive(&rmpp(method::GET_MULTI, 1, ACK, 0, 0, 3));
    responder.packets();
    responder
        .send(&table(method::GET_MULTI_RESP, 1, 2000), 0, 0)
        .unwrap();
    assert_eq!(responder.packets().len(), 3);
}

/// Runs a double-sided exchange. `copies` says how often each packet arrives.
fn exchange(length: usize, mut copies: impl FnMut() -> usize, reverse: bool) -> usize {
    let mut nodes = [Node::new(&[]), Node::new(&[method::GET_MULTI])];
    let request = table(method::GET_MULTI, 1, 1000);
    nodes[0].send(&request, 3000, 30).unwrap();
    let (mut response, mut count) = (Vec::new(), 0);
    loop {
        let before = count;
        for from in [0, 1] {
            let mut packets = nodes[from].packets();
            count += packets.len();
            if reverse {
                packets.reverse();
            }
            for mad in packets {
                (0..copies()).for_each(|_| _ = nodes[1 - from].receive(&mad));
            }
        }
        if let Some(event) = nodes[1].event() {
            assert_eq!(event.message.to_vec()[36..], request[36..]);
            response = table(method::GET_MULTI_RESP, event.message.mad().tid(), length);
            nodes[1].send(&response, 20, 30).unwrap();
        } else if let Some(event) = nodes[0].event() {
            assert_eq!(event.outcome, Outcome::Response);
            assert!(event.message.to_vec()[36..] == response[36..]);
            return count;
        } else if count == before {
            let next = nodes
                .iter_mut()
                .filter_map(|node| node.service.next_deadline())
                .min();
            nodes
                .iter_mut()
                .for_each(|node| node.advance(next.unwrap()));
        }
    }
}

#[test]
fn fifty_thousand_records_take_no_needless_packet() {
    // Each way: the segments, and an Ack for the first, for each window and for the last. The
    // count ends before the response's last Ack has left.
    let (request, turn, response) = (5 + 2, 1, 16_000 + 1 + 249);
    assert_eq!(
        exchange(50_000 * 64, || 1, false),
        request + turn + response
    );
}

#[test]
fn loss_duplication_and_reordering_change_nothing() {
    for seed in 1..=40_u64 {
        let mut state = seed;
        let copies = || {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            [0, 2, 1, 1, 1, 1, 1, 1, 1, 1][(state >> 33) as usize % 10]
        };
        exchange(seed as usize * 1777, copies, seed % 2 == 0);
    }
}
