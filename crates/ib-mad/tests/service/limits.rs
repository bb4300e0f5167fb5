//! Beyond a limit one call or transfer fails, and the others go on.

use ib_mad::service::limits::*;

use super::*;

const STOP: (u8, u8, u32, u32) = (3, 1, 0, 0);

/// Feeds a transfer of unstated length until it is stopped. Returns the bytes that were taken.
fn flood(node: &mut Node, method: u8, tid: u64, lid: Lid) -> usize {
    let mut mad = rmpp(method, tid, 1, 2, 1, 0);
    let taken = (2_u32..).take_while(|next| {
        let arrival = node.service.receive(&mad, &Address::gsi(lid), node.now);
        mad.0[26] = 1;
        mad.0[28..32].copy_from_slice(&next.to_be_bytes());
        arrival == Arrival::Accepted && node.packets().len() <= 1
    });
    let bytes = taken.count() * 200;
    assert_eq!(node.headers(), [STOP]);
    bytes
}

#[test]
fn a_peer_holds_a_limited_amount() {
    let mut node = Node::new(&[method::GET_MULTI]);
    let other = Address::gsi(Lid(2));
    node.service
        .receive(&rmpp(method::GET_MULTI, 1, 1, 2, 1, 0), &other, ms(0));
    node.packets();
    for tid in [1, 2] {
        let taken = flood(&mut node, method::GET_MULTI, tid, PEER);
        assert!(
            (PEER_BYTES - 2 * TRANSFER_OVERHEAD..PEER_BYTES).contains(&taken),
            "{taken}"
        );
    }
    assert!(node.service.take_overrun(OWNER));
    node.service
        .receive(&rmpp(method::GET_MULTI, 1, 1, 4, 2, 220), &other, ms(0));
    assert_eq!(node.event().unwrap().message.len(), 456);
}

#[test]
fn all_peers_together_leave_room_for_other_messages() {
    let mut node = Node::new(&[method::GET, method::GET_MULTI]);
    let first = rmpp(method::GET_MULTI, 1, 1, 2, 1, 0);
    let begun = (1..u16::MAX).take_while(|&lid| {
        node.service.receive(&first, &Address::gsi(Lid(lid)), ms(0)) == Arrival::Accepted
    });
    assert_eq!(begun.count(), ALL_PEERS_BYTES / (TRANSFER_OVERHEAD + 256));
    assert_eq!(node.receive(&sa(method::GET, 1)), Arrival::Accepted);
    node.advance(TRANSFER_TIME);
    assert_eq!(node.receive(&first), Arrival::Accepted);
}

#[test]
fn a_response_beyond_the_limit_ends_its_request() {
    let mut node = Node::new(&[]);
    let tid = node.send(&sa(method::GET_TABLE, 1).0, 100, 0).unwrap();
    node.packets();
    node.receive(&rmpp(method::GET_TABLE_RESP, tid, 1, 2, 1, 40 << 20));
    assert_eq!(
        (node.headers(), node.outcome()),
        (vec![STOP], Some(Outcome::Aborted(1)))
    );

    node.send(&sa(method::GET_TABLE, 1).0, 100, 0).unwrap();
    node.packets();
    let taken = flood(&mut node, method::GET_TABLE_RESP, tid, PEER);
    assert_eq!(taken, (MESSAGE_BYTES - 56) / 200 * 200);
    assert_eq!(node.outcome(), Some(Outcome::Aborted(1)));
}

#[test]
fn an_owner_sends_a_limited_amount() {
    let mut node = Node::new(&[]);
    for tid in 0..SENDS as u64 {
        node.send(&sa(method::GET, tid).0, 10, 0).unwrap();
    }
    assert_eq!(node.packets().len(), SENDS);
    node.advance(ms(10));
    assert_eq!(node.send(&sa(method::GET, 0).0, 10, 0), Err(Error::Busy));
    let ended = std::iter::from_fn(|| node.event()).map(|it| it.message.mad().tid() as u32);
    assert!(ended.eq(0..SENDS as u32));

    let mut large = table(method::GET_TABLE_RESP, 1, 0);
    large.resize(MESSAGE_BYTES + 1, 0);
    assert!(matches!(node.send(&large, 0, 0), Err(Error::Limit(_))));
    for (lid, expected) in [(1, Ok(1)), (2, Ok(1)), (3, Err(Error::Busy))] {
        assert_eq!(
            node.send_to(Lid(lid), &large[..SEND_BYTES / 3], 0, 0),
            expected
        );
    }
}

#[test]
fn peers_that_do_not_acknowledge_leave_room_for_others_and_for_single_mads() {
    let mut node = Node::new(&[]);
    let mut fill = |lid, data| {
        let send = |tid: &u64| {
            node.send_to(Lid(lid), &table(method::GET_TABLE_RESP, *tid, data), 0, 3)
                .is_ok()
        };
        (0..).take_while(send).count()
    };
    assert_eq!(fill(1, 12 << 20), 2);
    assert_eq!(
        [2, 3, 4, 5, 6].map(|lid| fill(lid, 100)),
        [1024, 1024, 1024, 1022, 0]
    );
    let singles = (0..).take_while(|&tid| node.send(&sa(method::GET, tid).0, 10, 0).is_ok());
    assert_eq!(singles.count(), 4096);
}

#[test]
fn a_peer_that_acknowledges_slowly_is_given_40_s() {
    let mut node = Node::new(&[]);
    node.send(&table(method::GET_TABLE_RESP, 1, 100 * 200), 0, 3)
        .unwrap();
    for segment in 1..=41 {
        assert_eq!(
            node.headers().last().map(|it| (it.0, it.2)),
            Some((1, segment))
        );
        node.advance(ms(1000 * u64::from(segment)));
        node.receive(&rmpp(method::GET_TABLE, 1, 2, 0, segment, segment + 1));
    }
    assert_eq!(
        (node.headers(), node.outcome()),
        (vec![(4, 118, 0, 0)], Some(Outcome::Aborted(118)))
    );
}

#[test]
fn a_request_vouches_for_one_response() {
    let mut node = Node::new(&[]);
    let tid = node.send(&sa(method::GET_TABLE, 1).0, 100, 0).unwrap();
    node.packets();
    let first = |method| rmpp(method, tid, 1, 2, 1, 0);
    assert_eq!(
        node.receive(&first(method::GET_TABLE_RESP)),
        Arrival::Accepted
    );
    node.packets();
    assert_eq!(
        node.receive(&first(method::GET_MULTI_RESP)),
        Arrival::Unclaimed
    );
    assert_eq!(node.headers(), [(4, 127, 0, 0)]);
    node.receive(&rmpp(method::GET_TABLE_RESP, tid, 1, 4, 2, 220));
    assert_eq!(node.outcome(), Some(Outcome::Response));
}

#[test]
fn an_owner_that_does_not_read_still_gets_its_responses() {
    let mut node = Node::new(&[method::GET]);
    let accepted =
        (0..).take_while(|&tid| node.receive(&sa(method::GET, tid)) == Arrival::Accepted);
    assert_eq!(accepted.count(), RECEIVED);
    assert!(node.service.take_overrun(OWNER));
    let tid = node.send(&sa(method::GET, 1).0, 10, 0).unwrap();
    node.packets();
    assert_eq!(node.receive(&sa(method::GET_RESP, tid)), Arrival::Accepted);
}
