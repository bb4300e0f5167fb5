//! Retries and timeouts, which libibumad programs leave to the kernel's MAD layer.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{
    Datagram,
    mad::{self, CLASS, Mad, TID},
};

/// How long a request waits. `libumad2sim.so` does not pass on what the program asked for.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For each try of a subnet manager's request.
    pub manager: Duration,
    /// For the one try of any other program's request.
    pub other: Duration,
}

impl Patience {
    /// As in OpenSM's default configuration.
    const MANAGER_RETRIES: u8 = 3;

    /// The same time for every program.
    pub fn of(timeout: Duration) -> Self {
        Self {
            manager: timeout,
            other: timeout,
        }
    }
}

impl Default for Patience {
    /// The defaults of OpenSM and of infiniband-diags.
    fn default() -> Self {
        Self {
            manager: Duration::from_millis(200),
            other: Duration::from_secs(1),
        }
    }
}

/// The class, and the half of the transaction ID that neither ibsim nor a host changes.
type Key = (u8, [u8; 4]);

fn key(mad: &Mad) -> Key {
    (mad[CLASS], mad::field(mad, TID + 4))
}

struct Request {
    datagram: Datagram,
    deadline: Instant,
    retries: u8,
}

/// What has become of a request whose time is up.
pub enum Overdue {
    Resend(Datagram),
    GiveUp(Datagram),
}

/// One program's requests that await a response.
pub struct Pending {
    patience: Patience,
    requests: HashMap<Key, Request>,
    pub is_manager: bool,
}

impl Pending {
    pub fn new(patience: Patience) -> Self {
        Self {
            patience,
            requests: HashMap::new(),
            is_manager: false,
        }
    }

    fn timeout_and_retries(&self) -> (Duration, u8) {
        if self.is_manager {
            (self.patience.manager, Patience::MANAGER_RETRIES)
        } else {
            (self.patience.other, 0)
        }
    }

    pub fn add(&mut self, datagram: &Datagram, now: Instant) {
        let (timeout, retries) = self.timeout_and_retries();
        let request = Request {
            datagram: datagram.clone(),
            deadline: now + timeout,
            retries,
        };
        self.requests.insert(key(&datagram.mad), request);
    }

    /// Removes and returns the request that `mad` settles, if it is still waiting.
    pub fn settle(&mut self, mad: &Mad) -> Option<Datagram> {
        Some(self.requests.remove(&key(mad))?.datagram)
    }

    pub fn take_overdue(&mut self, now: Instant) -> Vec<Overdue> {
        let (timeout, _) = self.timeout_and_retries();
        let mut overdue = Vec::new();
        self.requests.retain(|_, request| {
            if request.deadline > now {
                return true;
            }
            let Some(retries) = request.retries.checked_sub(1) else {
                overdue.push(Overdue::GiveUp(request.datagram.clone()));
                return false;
            };
            request.retries = retries;
            request.deadline = now + timeout;
            overdue.push(Overdue::Resend(request.datagram.clone()));
            true
        });
        overdue
    }
}
