//! The lock-free primitives, compiled with loom's atomics and run through every interleaving.

#![allow(
    unsafe_code,
    dead_code,
    reason = "the crate's own sources are included"
)]

use std::time::Duration;

use loom::cell::{self, UnsafeCell};
use loom::sync::atomic::Ordering::Relaxed;
use loom::sync::atomic::{AtomicBool, AtomicU32};
use loom::sync::{Arc, Mutex};
use loom::{sync as sys, thread};

macro_rules! const_fn {
    ($($function:tt)*) => { $($function)* };
}

#[path = "../src/sync/revocable.rs"]
mod revocable;
#[path = "../src/sync/rundown.rs"]
mod rundown;
#[path = "../src/sync/wake_count.rs"]
mod wake_count;

use revocable::Revocable;
use rundown::Rundown;
use wake_count::WakeCount;

struct Passive;

impl Passive {
    fn sleep(&self, _: Duration) {
        thread::yield_now();
    }
}

fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

#[test]
fn closing_a_rundown_comes_after_every_use() {
    model(|| {
        let shared = Arc::new((Rundown::opened(), UnsafeCell::new(1)));
        let users = [shared.clone(), shared.clone()].map(|shared| {
            // SAFETY: loom fails the test if this races with the write below.
            thread::spawn(move || shared.0.with(|| shared.1.with(|value| unsafe { *value })))
        });
        shared.0.close(&Passive);
        // SAFETY: as above.
        shared.1.with_mut(|value| unsafe { *value = 0 });
        assert!(shared.0.acquire().is_none());
        for user in users {
            assert_ne!(user.join().unwrap(), Some(0));
        }
    });
}

#[test]
fn a_revocable_value_is_never_moved_under_its_user() {
    model(|| {
        let shared = Arc::new(Revocable::new((1, 1)));
        let other = shared.clone();
        let user = thread::spawn(move || [(); 2].map(|()| other.with(|&pair| pair)));
        assert_eq!(shared.replace(&Passive, Some((2, 2))), Some((1, 1)));
        assert_eq!(shared.replace(&Passive, None), Some((2, 2)));
        assert_ne!(user.join().unwrap(), [Some((2, 2)), Some((1, 1))]);
        assert_eq!(shared.with(|_| ()), None);
    });
}

#[test]
fn two_replacements_take_turns() {
    model(|| {
        let shared = Arc::new(Revocable::new(1));
        let other = shared.clone();
        let second = thread::spawn(move || other.replace(&Passive, Some(2)));
        let first = shared.replace(&Passive, Some(3));
        let mut values = [first, second.join().unwrap(), shared.with(|&last| last)];
        values.sort();
        assert_eq!(values, [Some(1), Some(2), Some(3)]);
    });
}

/// Requests that each take one item, as a driver's parked reads do.
#[derive(Default)]
struct Reads {
    count: WakeCount,
    items: [AtomicBool; 2],
    parked: Mutex<Vec<usize>>,
    completed: AtomicU32,
}

impl Reads {
    fn attempt(&self, request: usize) {
        let seen = self.count.seen();
        if self.items[request].load(Relaxed) {
            self.completed.fetch_add(1, Relaxed);
            return;
        }
        self.parked.lock().unwrap().push(request);
        if self.count.parked(seen) {
            self.retry();
        }
    }

    fn produce(&self, item: usize) {
        self.items[item].store(true, Relaxed);
        if self.count.wake() {
            self.retry();
        }
    }

    fn retry(&self) {
        self.count.begin_retry();
        let requests = std::mem::take(&mut *self.parked.lock().unwrap());
        requests
            .into_iter()
            .for_each(|request| self.attempt(request));
    }
}

#[test]
fn no_parked_request_misses_its_wake_up() {
    model(|| {
        let reads = Arc::new(Reads::default());
        let other = reads.clone();
        let producer = thread::spawn(move || (0..2).for_each(|item| other.produce(item)));
        (0..2).for_each(|request| reads.attempt(request));
        producer.join().unwrap();
        assert_eq!(reads.completed.load(Relaxed), 2);
    });
}
