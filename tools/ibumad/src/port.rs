//! An open port: a handle of the driver's, with the small agent IDs that programs expect.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ib_mad::service::{Address, AgentId, Outcome, Registration, SendOptions, limits};
use ib_mad::{MAD_SIZE, capability, class};
use mlx4_abi::ioctl;
use mlx4_client::{Device, Event, MadEvent};

use crate::abi;
use crate::error::{Errno, INVALID, NO_MEMORY, Result, warn};
use crate::queue::{Queue, UNTIMED};

/// The longest wait in the driver. Between two of them a thread can be cancelled.
const SLICE: Duration = Duration::from_millis(50);
/// OpenSM receives again at once after a failure, and would fill its log.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy)]
struct Agent {
    id: AgentId,
    is_manager: bool,
}

pub struct OpenPort {
    device: Device,
    number: u8,
    forced_timeout_ms: Option<u32>,
    /// Locked while the driver adds one, so that its first message finds it here.
    agents: Mutex<[Option<Agent>; limits::AGENTS]>,
    queue: Mutex<Queue>,
}

/// How long a program waits for a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    No,
    Until(Instant),
    Forever,
}

/// How one slice of a wait has ended.
pub enum Waited<T> {
    Found(T),
    TimedOut,
    NotYet,
}

impl OpenPort {
    pub fn open(device: Device, number: u8) -> Result<Self> {
        device.bind(number, 0)?;
        Ok(Self {
            device,
            number,
            forced_timeout_ms: abi::forced_timeout_ms(),
            agents: Mutex::default(),
            queue: Mutex::new(Queue::new()),
        })
    }

    /// Gives up the agents and IsSM now, also if another thread still waits.
    pub fn close(&self) {
        self.device.close();
    }

    /// Adds an agent. As under WinOFED, one that takes directed-route requests sets IsSM.
    pub fn register(&self, wanted: &Registration) -> Result<c_int> {
        let mut agents = lock(&self.agents);
        let place = agents.iter().position(Option::is_none).ok_or(NO_MEMORY)?;
        let is_manager = wanted.class == class::SUBN_DIRECTED && wanted.methods != 0;
        let explain = |error: &mlx4_client::Error| {
            if is_manager && error.status() == Some(ioctl::Error::IN_USE) {
                warn(format_args!(
                    "another subnet manager runs on port {}",
                    self.number
                ));
            }
        };
        let id = self.device.register(wanted).inspect_err(explain)?;
        if is_manager && let Err(error) = self.device.bind(self.number, capability::IS_SM) {
            explain(&error);
            self.device.unregister(id)?;
            return Err(error.into());
        }
        agents[place] = Some(Agent { id, is_manager });
        Ok((place + abi::FIRST_AGENT) as c_int)
    }

    pub fn unregister(&self, agent: c_int) -> Result<()> {
        let mut agents = lock(&self.agents);
        let agent = agents[place_of(agent)?].take().ok_or(INVALID)?;
        let removed = self.device.unregister(agent.id);
        lock(&self.queue).forget(agent.id);
        if agent.is_manager && !agents.iter().flatten().any(|other| other.is_manager) {
            self.device.bind(self.number, 0)?;
        }
        Ok(removed?)
    }

    /// Sends a message. While the adapter sleeps or restarts, it is lost as on a dead link.
    pub fn send(
        &self,
        agent: c_int,
        to: &Address,
        message: &[u8],
        timeout_ms: u32,
        retries: u32,
    ) -> Result<()> {
        let agent = lock(&self.agents)[place_of(agent)?].ok_or(INVALID)?.id;
        let mut options = SendOptions {
            id: UNTIMED,
            retries,
            ..SendOptions::default()
        };
        if timeout_ms != 0 {
            let tries = Duration::from_millis(timeout_ms.into()) * retries.saturating_add(1);
            options.id = lock(&self.queue).start(agent, tries);
            options.timeout_ms = self.forced_timeout_ms.unwrap_or(timeout_ms);
            options.report_sent = true;
        }
        let Err(error) = self.device.send(agent, to, message, options) else {
            return Ok(());
        };
        if error.status() != Some(ioctl::Error::NOT_READY) {
            lock(&self.queue).end(agent, options.id);
            return Err(error.into());
        }
        lock(&self.queue).push(MadEvent {
            agent,
            outcome: Outcome::Stopped,
            id: options.id,
            address: *to,
            bytes: message.iter().copied().take(MAD_SIZE).collect(),
        });
        Ok(())
    }

    /// Waits for one slice at most, and shows the oldest message and its agent to `take`, which
    /// also says whether to remove it.
    pub fn wait<T>(
        &self,
        wait: Wait,
        take: &mut impl FnMut(c_int, &MadEvent) -> (T, bool),
    ) -> Result<Waited<T>> {
        if let Some(found) = self.show_first(take) {
            return Ok(Waited::Found(found));
        }
        let now = Instant::now();
        // libibmad waits exactly as long as its send does, and tries again only if it gets that back.
        let is_owed = |deadline| lock(&self.queue).owes_an_end_by(deadline);
        let until = match wait {
            Wait::No => now,
            Wait::Until(deadline) if !is_owed(deadline) => deadline.min(now + SLICE),
            Wait::Until(_) | Wait::Forever => now + SLICE,
        };
        self.fetch(until).inspect_err(|_| {
            sleep(match wait {
                Wait::No => Duration::ZERO,
                Wait::Until(deadline) => PAUSE_AFTER_FAILURE.min(deadline - now),
                Wait::Forever => PAUSE_AFTER_FAILURE,
            });
        })?;
        let now = Instant::now();
        Ok(match (self.show_first(take), wait) {
            (Some(found), _) => Waited::Found(found),
            (None, Wait::No) => Waited::TimedOut,
            (None, Wait::Until(deadline)) if now >= deadline && !is_owed(deadline) => {
                Waited::TimedOut
            }
            (None, _) => Waited::NotYet,
        })
    }

    fn fetch(&self, until: Instant) -> Result<()> {
        match self.device.receive(Some(until)) {
            Ok(events) => {
                let mut queue = lock(&self.queue);
                for event in events {
                    if let Event::Mad(event) = event {
                        queue.push(event);
                    }
                }
            }
            Err(error) if error.status() == Some(ioctl::Error::NOT_READY) => {
                sleep(until - Instant::now());
            }
            Err(error) => return Err(Errno::from(error)),
        }
        Ok(())
    }

    fn show_first<T>(&self, take: &mut impl FnMut(c_int, &MadEvent) -> (T, bool)) -> Option<T> {
        let agents = lock(&self.agents);
        let mut queue = lock(&self.queue);
        queue.expire(Instant::now());
        loop {
            let event = queue.ready.front()?;
            let owns = |agent: &Option<Agent>| agent.is_some_and(|agent| agent.id == event.agent);
            // Its agent may have gone while it was being fetched.
            let Some(place) = agents.iter().position(owns) else {
                queue.ready.pop_front();
                continue;
            };
            let (found, is_taken) = take((place + abi::FIRST_AGENT) as c_int, event);
            if is_taken {
                queue.ready.pop_front();
            }
            return Some(found);
        }
    }
}

fn place_of(agent: c_int) -> Result<usize> {
    let place = (agent as usize).wrapping_sub(abi::FIRST_AGENT);
    (place < limits::AGENTS).then_some(place).ok_or(INVALID)
}
