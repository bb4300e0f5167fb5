//! The owners that have verbs objects, so that events and stops can find them.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use connectx::number::Cqn;
use ib_wire::Qpn;
use kmdf::Passive;
use kmdf::sync::SpinLock;
use mlx4_hca::Arc;
use mlx4_hca::platform::Platform;

use super::control::{Verbs, call};
use super::queues::Queues;
use crate::error::Error;

pub struct VerbsTable<P: Platform> {
    listed: SpinLock<Vec<Arc<Verbs<P>>>>,
    last_serial: AtomicU32,
}

impl<P: Platform> VerbsTable<P> {
    pub fn new() -> Self {
        Self {
            listed: SpinLock::new(Vec::new()),
            last_serial: AtomicU32::new(0),
        }
    }

    pub fn next_serial(&self) -> u32 {
        self.last_serial.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Lists an owner that is about to create its first object. Most never do.
    pub fn insert(&self, verbs: &Arc<Verbs<P>>) -> Result<(), Error> {
        self.listed.with(|listed| {
            if let Err(place) = listed.binary_search_by_key(&verbs.serial, |listed| listed.serial) {
                listed.try_reserve(1)?;
                listed.insert(place, verbs.clone());
            }
            Ok(())
        })
    }

    pub fn remove(&self, verbs: &Verbs<P>) {
        self.listed.with(|listed| {
            listed.retain(|listed| listed.serial != verbs.serial);
            if listed.is_empty() {
                *listed = Vec::new();
            }
        });
    }

    /// The owners, oldest first. No lock is held between two of them.
    pub fn iter(&self) -> impl Iterator<Item = Arc<Verbs<P>>> {
        let after = |serial| {
            self.listed
                .with(move |listed| listed.iter().find(|verbs| verbs.serial > serial).cloned())
        };
        let mut last = 0;
        core::iter::from_fn(move || after(last).inspect(|verbs| last = verbs.serial))
    }

    /// Calls the queue's owner back, or with `postpone` leaves that to [`Self::call_postponed`].
    pub fn note_completion(&self, cqn: Cqn, postpone: bool) {
        let note = |queues: &mut Queues<P>| {
            let cq = queues.cq_numbered(cqn)?;
            cq.ring.note_event();
            cq.is_postponed = postpone;
            Some(cq.callback.clone())
        };
        let callback = self.iter().find_map(|verbs| verbs.queues.with(note));
        callback.iter().filter(|_| !postpone).for_each(call);
    }

    pub fn call_postponed(&self) {
        let take = |queues: &mut Queues<P>| {
            queues
                .cqs
                .iter_mut()
                .find_map(|cq| core::mem::take(&mut cq.is_postponed).then(|| cq.callback.clone()))
        };
        for verbs in self.iter() {
            (0..mlx4_abi::bus::MAX_CQS)
                .map_while(|_| verbs.queues.with(take))
                .for_each(|callback| call(&callback));
        }
    }

    pub fn note_cq_error(&self, cqn: Cqn) {
        self.iter()
            .for_each(|verbs| verbs.queues.with(|queues| queues.fail_cq(cqn)));
    }

    pub fn note_qp_error(&self, qpn: Qpn) {
        self.iter().for_each(|verbs| {
            verbs
                .queues
                .with(|queues| queues.fail_qps(|qp| qp.rings.sends.qpn() == qpn))
        });
    }

    pub fn maintain(&self, passive: &Passive) {
        self.iter().for_each(|verbs| verbs.maintain(passive));
        // In case the agent's turn ended just before a callback was postponed.
        self.call_postponed();
    }

    pub fn destroy_all(&self, passive: &Passive) {
        self.iter().for_each(|verbs| verbs.destroy_all(passive));
    }
}
