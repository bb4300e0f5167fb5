//! The packets that wait for a card or a host, and the thread that tells it of them.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use ib_topology::Rate;

use crate::{lock, packet::Packet};

/// More packets are dropped, as on a congested link.
const BACKLOG: usize = 1 << 16;
/// How long a delayed packet waits for another to overtake it.
const LONGEST_DELAY: Duration = Duration::from_millis(10);

pub enum Arrival {
    Packet {
        port: u8,
        packet: Packet,
    },
    /// The best rate that the cable and its other end allow; `None` without a signal.
    Signal {
        port: u8,
        limit: Option<Rate>,
    },
}

#[derive(Default)]
struct Queue {
    arrivals: VecDeque<Arrival>,
    delayed: Option<Arrival>,
    needs_wake: bool,
    alarm: Option<Instant>,
    closed: bool,
}

#[derive(Default)]
pub struct Inbox {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Inbox {
    /// `wake` runs on a thread of its own, with no lock of the fabric held.
    pub fn open(wake: impl Fn() + Send + 'static) -> Arc<Self> {
        let inbox = Arc::<Self>::default();
        let watched = inbox.clone();
        thread::spawn(move || {
            while watched.wait() {
                wake();
            }
        });
        inbox
    }

    pub fn close(&self) {
        lock(&self.queue).closed = true;
        self.changed.notify_one();
    }

    /// An owner that is inside a call to the fabric looks for itself, and needs no `wake`.
    pub fn push(&self, arrival: Arrival, wake: bool) {
        let queue = &mut *lock(&self.queue);
        if queue.arrivals.len() < BACKLOG || matches!(arrival, Arrival::Signal { .. }) {
            queue.arrivals.push_back(arrival);
            queue.arrivals.extend(queue.delayed.take());
        }
        if wake && !std::mem::replace(&mut queue.needs_wake, true) {
            self.changed.notify_one();
        }
    }

    /// Lets the next packet overtake this one.
    pub fn push_delayed(&self, arrival: Arrival) {
        let earlier = lock(&self.queue).delayed.take();
        if let Some(earlier) = earlier {
            self.push(earlier, true);
        }
        lock(&self.queue).delayed = Some(arrival);
        self.wake_by(Instant::now() + LONGEST_DELAY);
    }

    /// Only the earliest time is kept.
    pub fn wake_by(&self, time: Instant) {
        let alarm = &mut lock(&self.queue).alarm;
        if alarm.is_none_or(|alarm| time < alarm) {
            *alarm = Some(time);
            self.changed.notify_one();
        }
    }

    pub fn pop(&self) -> Option<Arrival> {
        lock(&self.queue).arrivals.pop_front()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.queue).arrivals.is_empty()
    }

    /// Returns `false` once the inbox is closed.
    fn wait(&self) -> bool {
        let mut queue = lock(&self.queue);
        while !queue.closed && !std::mem::take(&mut queue.needs_wake) {
            let now = Instant::now();
            if queue.alarm.take_if(|alarm| *alarm <= now).is_some() {
                let delayed = queue.delayed.take();
                queue.arrivals.extend(delayed);
                break;
            }
            let timeout = queue.alarm.map_or(Duration::MAX, |alarm| alarm - now);
            let woken = self.changed.wait_timeout(queue, timeout);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        !queue.closed
    }
}
