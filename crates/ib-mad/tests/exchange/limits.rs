//! A full table, the end of an observation, and any bytes at all.

use ib_mad::exchange::{Outcome, Packet, Progress, TIMEOUT_NS, Tracker};
use ib_mad::{Direction, Mad, attribute, class, method};

use crate::generator::{MS, Random};

/// Passes a request or its reply to `tracker`, and returns the outcomes that this brings.
fn see(
    tracker: &mut Tracker<u64>,
    direction: Direction,
    tid: u64,
    time_ns: u64,
) -> Vec<(u64, Outcome)> {
    let mut mad = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, tid);
    if direction == Direction::Receive {
        mad.set_method(method::GET_RESP);
    }
    let mut outcomes = Vec::new();
    tracker.observe(
        &Packet::at_port(direction, 7, time_ns),
        &mad,
        || tid,
        |progress, exchange| {
            if let Progress::Settled(outcome) | Progress::Evicted(outcome) = progress {
                outcomes.push((exchange.request, outcome));
            }
        },
    );
    outcomes
}

#[test]
fn a_burst_beyond_the_table_is_undecided_and_every_request_is_accounted_for() {
    let mut tracker = Tracker::new(256).unwrap();
    let mut outcomes: Vec<_> = (0..2000)
        .flat_map(|tid| see(&mut tracker, Direction::Send, tid, tid))
        .collect();
    assert!(outcomes.len() == 2000 - 256 && outcomes.iter().all(|it| it.1 == Outcome::Undecided));
    while let Some((outcome, exchange)) = tracker.pop_overdue(2 * TIMEOUT_NS) {
        assert_eq!(outcome, Outcome::Unanswered);
        outcomes.push((exchange.request, outcome));
    }
    outcomes.sort();
    assert!(outcomes.iter().map(|it| it.0).eq(0..2000));
    assert_eq!(tracker.next_deadline_ns(), None);
}

#[test]
fn a_request_outlasts_any_number_of_answered_ones() {
    let mut tracker = Tracker::new(16).unwrap();
    see(&mut tracker, Direction::Send, 0, 0);
    for tid in 1..10_000 {
        assert_eq!(see(&mut tracker, Direction::Send, tid, tid * MS), []);
        assert_eq!(
            see(&mut tracker, Direction::Receive, tid, tid * MS),
            [(tid, Outcome::Answered)]
        );
    }
    assert_eq!(
        see(&mut tracker, Direction::Receive, 0, 10_000 * MS),
        [(0, Outcome::Late)]
    );
}

#[test]
fn a_request_that_is_not_due_when_the_observer_stops_is_undecided() {
    let cases: [(&[u64], u64, Outcome); 4] = [
        (&[0], 1999, Outcome::Undecided),
        (&[0], 2000, Outcome::Unanswered),
        // The requester itself waits only 200 ms.
        (&[0, 200], 299, Outcome::Undecided),
        (&[0, 200], 300, Outcome::Unanswered),
    ];
    for (tries, end, expected) in cases {
        let mut tracker = Tracker::new(16).unwrap();
        tries
            .iter()
            .for_each(|time| _ = see(&mut tracker, Direction::Send, 1, time * MS));
        assert_eq!(
            tracker.finish(end * MS).unwrap().0,
            expected,
            "{tries:?} until {end}"
        );
        assert!(tracker.finish(end * MS).is_none());
    }
}

#[test]
fn nonsense_at_any_time_leaves_nothing_waiting_in_the_end() {
    let (mut tracker, mut random) = (Tracker::new(32).unwrap(), Random(1));
    for _ in 0..100_000 {
        let mut mad = Mad::ZERO;
        // Few values, so that packets meet the exchanges of others.
        let choices: [(usize, &[u8]); 10] = [
            (1, &[1, 3, 3, 5, 7, 0x81]),
            (3, &[1, 3, 5, 7, 0x12, 0x81, 0x92]),
            (7, &[0, 3, 63, 255]),
            (17, &[0x10, 0x11, 0x12, 0x13, 0x14]),
            (25, &[0, 1, 1, 2, 3, 4, 9]),
            (26, &[0, 1, 3, 5, 7]),
            (28, &[0, 0, 255]),
            (31, &[0, 1, 2, 70, 255]),
            (32, &[0, 255]),
            (33, &[0, 255]),
        ];
        for (offset, values) in choices {
            mad.0[offset] = values[random.below(values.len() as u64) as usize];
        }
        let direction = if random.one_in(2) {
            Direction::Send
        } else {
            Direction::Receive
        };
        let time_ns = [0, random.below(9000 * MS), u64::MAX][random.below(3) as usize];
        tracker.observe(
            &Packet::at_port(direction, 7, time_ns),
            &mad,
            || (),
            |_, _| {},
        );
        if random.one_in(50) {
            tracker.pop_overdue(time_ns);
        }
    }
    while tracker.finish(u64::MAX).is_some() {}
    assert_eq!(tracker.next_deadline_ns(), None);
}
