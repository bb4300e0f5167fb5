//! The exchange model against generated traffic, as observers of several kinds see it.
//! `EXCHANGE_SEEDS` sets the number of seeds.

mod generator;
mod limits;

use std::collections::BTreeSet;

use generator::{MS, Random, Sent, Traffic, Truth};
use ib_mad::Mad;
use ib_mad::exchange::{Address, Exchange, Outcome, Packet, Progress, Tracker};

const EXCHANGES: usize = 300;

fn seeds() -> impl Iterator<Item = (u64, Traffic)> {
    let count = std::env::var("EXCHANGE_SEEDS").map_or(200, |text| text.parse().unwrap());
    (0..count).map(|seed| (seed, Traffic::new(seed, EXCHANGES)))
}

fn packet(sent: &Sent) -> Packet {
    Packet::between(
        Address::lid(sent.lids.0),
        Address::lid(sent.lids.1),
        sent.time_ns,
    )
}

/// Collects every verdict on each request.
struct Observer {
    tracker: Tracker<Option<usize>>,
    verdicts: Vec<Vec<Truth>>,
}

fn keep(verdicts: &mut [Vec<Truth>], outcome: Outcome, exchange: &Exchange<Option<usize>>) {
    if let Some(index) = exchange.request {
        verdicts[index].push(Truth {
            outcome: Some(outcome.name()),
            tries: exchange.tries(),
        });
    }
}

impl Observer {
    fn new(traffic: &Traffic, capacity: u16) -> Self {
        Self {
            tracker: Tracker::new(capacity).unwrap(),
            verdicts: vec![Vec::new(); traffic.truths.len()],
        }
    }

    fn see(&mut self, sent: &Sent, packet: Packet) {
        self.tracker.observe(
            &packet,
            &Mad(sent.mad),
            || sent.opens,
            |progress, exchange| {
                if let Progress::Settled(outcome) | Progress::Evicted(outcome) = progress {
                    keep(&mut self.verdicts, outcome, exchange);
                }
            },
        );
    }

    fn finish(mut self, end_ns: u64) -> Vec<Vec<Truth>> {
        while let Some((outcome, exchange)) = self.tracker.finish(end_ns) {
            keep(&mut self.verdicts, outcome, exchange);
        }
        self.verdicts
    }
}

#[track_caller]
fn assert_exact(seed: u64, traffic: &Traffic, verdicts: &[Vec<Truth>]) {
    for (index, (truth, verdicts)) in traffic.truths.iter().zip(verdicts).enumerate() {
        let expected = Vec::from_iter(truth.outcome.map(|_| *truth));
        assert_eq!(*verdicts, expected, "seed {seed}, request {index}");
    }
}

/// An observer that missed packets may leave a request undecided, and may mistake its timing.
/// `is_blind` says whose deadline a loss came before. Returns how many requests it did decide.
#[track_caller]
fn assert_never_wrong(
    seed: u64,
    traffic: &Traffic,
    verdicts: &[Vec<Truth>],
    is_blind: &[bool],
) -> usize {
    let untimed = |truth: &Truth| {
        truth
            .outcome
            .map(|it| if it == "late" { "answered" } else { it })
    };
    let mut decided = 0;
    for (index, (truth, verdicts)) in traffic.truths.iter().zip(verdicts).enumerate() {
        for verdict in verdicts.iter().filter(|it| it.outcome != Some("undecided")) {
            // It did stay silent past its deadline, and a slow retry or reply was then lost.
            let was_overdue = !is_blind[index]
                && match (verdict.outcome, truth.outcome) {
                    (Some("unanswered"), Some("late")) | (Some("incomplete"), Some("refused")) => {
                        true
                    }
                    (Some("unanswered" | "incomplete"), _) => verdict.tries < truth.tries,
                    _ => false,
                };
            // An Abort whose own exchange went unseen ends the one with its TID that goes the other way.
            let is_other_failure =
                (verdict.outcome, truth.outcome) == (Some("refused"), Some("incomplete"));
            assert!(
                untimed(verdict) == untimed(truth) || was_overdue || is_other_failure,
                "seed {seed}, request {index}: {verdict:?}, but it was {truth:?}"
            );
            decided += 1;
        }
    }
    decided
}

#[test]
fn an_observer_of_every_packet_finds_each_outcome_and_its_tries() {
    let mut outcomes = BTreeSet::new();
    for (seed, traffic) in seeds() {
        let mut observer = Observer::new(&traffic, 1024);
        traffic
            .packets
            .iter()
            .for_each(|sent| observer.see(sent, packet(sent)));
        assert_exact(seed, &traffic, &observer.finish(u64::MAX));
        outcomes.extend(traffic.truths.iter().map(|truth| truth.outcome));
    }
    assert_eq!(outcomes.len(), 6);
}

#[test]
fn the_captures_of_both_ends_merged_count_each_request_once() {
    for (seed, traffic) in seeds() {
        let skew_ns = Random(seed).below(20 * MS);
        let copies = traffic.packets.iter().flat_map(|sent| {
            let copy = Packet {
                interface: 1,
                time_ns: sent.time_ns + skew_ns + 1,
                ..packet(sent)
            };
            [(sent, packet(sent)), (sent, copy)]
        });
        let mut merged: Vec<_> = copies.collect();
        merged.sort_by_key(|(_, packet)| packet.time_ns);
        let mut observer = Observer::new(&traffic, 1024);
        merged
            .into_iter()
            .for_each(|(sent, packet)| observer.see(sent, packet));
        assert_exact(seed, &traffic, &observer.finish(u64::MAX));
    }
}

#[test]
fn lost_records_leave_requests_undecided_and_never_misjudged() {
    let (mut decided, mut total) = (0, 0);
    for (seed, traffic) in seeds() {
        let (mut observer, mut random) = (Observer::new(&traffic, 1024), Random(seed));
        let (mut seen_ns, mut burst) = (0, 0);
        let (mut tried_ns, mut is_blind) = (
            vec![0; traffic.truths.len()],
            vec![false; traffic.truths.len()],
        );
        for sent in &traffic.packets {
            if random.one_in(300) {
                burst = 1 + random.below(20);
            }
            if burst > 0 {
                burst -= 1;
                observer.tracker.gap(seen_ns, |_| true);
                for (is_blind, tried_ns) in is_blind.iter_mut().zip(&tried_ns) {
                    *is_blind |= sent.time_ns < tried_ns + 2000 * MS;
                }
            } else {
                observer.see(sent, packet(sent));
                seen_ns = sent.time_ns;
                if let Some(index) = sent.opens {
                    (tried_ns[index], is_blind[index]) = (seen_ns, false);
                }
            }
        }
        decided += assert_never_wrong(seed, &traffic, &observer.finish(u64::MAX), &is_blind);
        total += traffic.truths.len();
    }
    assert!(
        decided > total / 2,
        "only {decided} of {total} were decided"
    );
}

#[test]
fn an_observer_of_one_ports_sends_decides_nothing() {
    for (seed, traffic) in seeds() {
        let mut observer = Observer::new(&traffic, 1024);
        for sent in traffic.packets.iter().filter(|sent| sent.lids.0 == 1) {
            observer.see(
                sent,
                Packet {
                    covers_reply: false,
                    ..packet(sent)
                },
            );
        }
        let verdicts = observer.finish(u64::MAX);
        assert!(verdicts.iter().any(|verdicts| !verdicts.is_empty()));
        // The port's own Stop or Abort is proof enough of a failure.
        for (truth, verdicts) in traffic.truths.iter().zip(verdicts) {
            for verdict in verdicts.iter().filter(|it| it.outcome != Some("undecided")) {
                assert_eq!(
                    [verdict.outcome, truth.outcome],
                    [Some("refused"); 2],
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_live_observer_ends_with_the_truth_and_reports_silence_once() {
    for (seed, traffic) in seeds() {
        let mut observer = Observer::new(&traffic, 1024);
        for sent in &traffic.packets {
            while let Some((outcome, exchange)) = observer.tracker.pop_overdue(sent.time_ns) {
                assert!(exchange.deadline_ns() <= sent.time_ns);
                keep(&mut observer.verdicts, outcome, exchange);
            }
            observer.see(sent, packet(sent));
        }
        for (index, (truth, verdicts)) in traffic
            .truths
            .iter()
            .zip(observer.finish(u64::MAX))
            .enumerate()
        {
            let silences = verdicts
                .iter()
                .filter(|it| it.outcome == Some("unanswered"))
                .count();
            let last = verdicts.last().and_then(|verdict| verdict.outcome);
            assert!(
                last == truth.outcome && silences <= 1,
                "seed {seed}, request {index}: {verdicts:?}, but it was {truth:?}"
            );
        }
    }
}
