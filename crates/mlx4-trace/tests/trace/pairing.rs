use ib_mad::{Mad, class, method};
use mlx4_trace::{Direction, Outcome, Pairing, Sighting};
use proptest::prelude::*;

use crate::fixtures::{get, reply_to};

fn seen(id: u64, direction: Direction, peer_lid: u16) -> Sighting {
    Sighting {
        id,
        time_ns: id,
        direction: Some(direction),
        peer_lid,
        ..Sighting::default()
    }
}

fn answered(outcome: Outcome) -> Option<u64> {
    match outcome {
        Outcome::Answered(request) => Some(request.first.id),
        _ => None,
    }
}

#[test]
fn one_tid_from_two_hosts_and_from_this_one_makes_three_requests() {
    use Direction::{Receive, Send};
    let (request, reply) = (get(7), reply_to(&get(7)));
    let mut pairing = Pairing::new(8).unwrap();
    for sighting in [seen(1, Receive, 3), seen(2, Receive, 4), seen(3, Send, 3)] {
        assert_eq!(pairing.observe(&sighting, &request), Outcome::Waiting);
    }
    let other_port = Sighting {
        port: 2,
        ..seen(4, Send, 4)
    };
    let replies = [
        other_port,
        seen(5, Send, 4),
        seen(6, Receive, 9),
        seen(7, Receive, 3),
        seen(8, Send, 3),
    ];
    let matched = replies.map(|sighting| answered(pairing.observe(&sighting, &reply)));
    assert_eq!(matched, [None, Some(2), Some(3), None, Some(1)]);
}

#[test]
fn an_rmpp_acknowledgement_is_not_a_request() {
    let request = Mad::request(class::SUBN_ADM, method::GET_TABLE, 0x11, 0, 7);
    let (mut segment, mut acknowledgement) = (reply_to(&request), request.clone());
    segment.0[24..27].copy_from_slice(&[1, 1, 0b011]);
    acknowledgement.0[24..27].copy_from_slice(&[1, 2, 0b001]);
    let mut pairing = Pairing::new(8).unwrap();
    pairing.observe(&seen(1, Direction::Send, 1), &request);
    assert_eq!(
        answered(pairing.observe(&seen(2, Direction::Receive, 1), &segment)),
        Some(1)
    );
    pairing.observe(&seen(3, Direction::Send, 1), &acknowledgement);
    assert_eq!(pairing.pop_unanswered(u64::MAX), None);
}

proptest! {
    #[test]
    fn every_try_is_accounted_for_once_within_the_limit(
        events in prop::collection::vec((0..12u64, any::<bool>()), 0..200),
    ) {
        let mut pairing = Pairing::new(4).unwrap();
        let mut tries = 0;
        for (id, &(tid, is_request)) in (0..).zip(&events) {
            let outcome = match is_request {
                true => pairing.observe(&seen(id, Direction::Send, 1), &get(tid)),
                false => pairing.observe(&seen(id, Direction::Receive, 1), &reply_to(&get(tid))),
            };
            if let Outcome::Answered(request) | Outcome::Displaced(request) = outcome {
                prop_assert_eq!(request.mad().tid() == tid, !is_request);
                tries += request.tries;
            }
        }
        let left: Vec<_> = std::iter::from_fn(|| pairing.pop_unanswered(u64::MAX)).collect();
        prop_assert!(left.len() <= 4 && left.is_sorted_by_key(|request| request.last_time_ns));
        tries += left.iter().map(|request| request.tries).sum::<u32>();
        prop_assert_eq!(tries as usize, events.iter().filter(|event| event.1).count());
    }
}
