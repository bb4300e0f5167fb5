//! Requests, and keeping several of them in flight.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use ib_mad::{Mad, PERMISSIVE_LID, class, method, names, status};

use crate::Target;

/// How often a request is sent to an agent that keeps answering Busy.
const BUSY_TRIES: u8 = 3;
/// Unlike SMPs, the packets of QP1 are under flow control, so more of them can be in flight.
const QP1_WINDOW_FACTOR: usize = 4;

/// A port that sends requests. It gives each a TID, repeats it, and times it out.
pub trait Transport {
    /// Starts a request, for which [`Self::receive`] will return `tag` once.
    fn send(&mut self, tag: u64, request: &Request) -> Result<()>;
    /// Waits until a request ends. Returns its tag, and its reply if it had one.
    fn receive(&mut self) -> Result<(u64, Option<Mad>)>;
    /// Called after each reply or timeout.
    fn progress(&mut self, _progress: Progress) {}
}

/// How far one step of the work has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What the step reads.
    pub step: &'static str,
    /// Its jobs that have ended.
    pub done: usize,
    /// All its jobs.
    pub total: usize,
}

/// A MAD and its destination.
#[derive(Clone, Debug)]
pub struct Request {
    /// The destination; permissive if the route is directed from the start.
    pub lid: u16,
    /// The request. If its route starts at a LID, the transport puts its own in DrSLID.
    pub mad: Mad,
}

impl Request {
    /// A subnet management Get.
    pub fn smp(target: &Target, attribute: u16, modifier: u32, m_key: u64) -> Self {
        let class = match (target.start(), target.hops()) {
            (Some(_), []) => class::SUBN_LID_ROUTED,
            _ => class::SUBN_DIRECTED,
        };
        let mut mad = Mad::get(class, attribute, modifier, 0);
        mad.set_m_key(m_key);
        assert!(mad.set_route(target.hops()), "a target's route fits");
        Self {
            lid: target.start().unwrap_or(PERMISSIVE_LID),
            mad,
        }
    }

    /// Accepts `reply` if it is a success, and about what was asked.
    fn check(&self, reply: Option<Mad>) -> Answer {
        let (request, reply) = (&self.mad, reply.ok_or(Failure::Silent)?);
        if reply.status() != status::SUCCESS {
            return Err(Failure::Status(request.class(), reply.status()));
        }
        if reply.method() != method::GET_RESP || reply.attribute() != request.attribute() {
            return Err(Failure::Nonsense("another method or attribute"));
        }
        if request.is_smp() && reply.modifier() != request.modifier() {
            return Err(Failure::Nonsense("another attribute modifier"));
        }
        Ok(reply)
    }
}

/// Why a request gave nothing of use. It displays as what the node did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No try was answered.
    Silent,
    /// The class, and the status with which its agent refused.
    Status(u8, u16),
    /// What in the reply cannot be true.
    Nonsense(&'static str),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Silent => f.write_str("no answer"),
            Self::Status(class, status) => write!(f, "status {}", names::status(class, status)),
            Self::Nonsense(what) => write!(f, "an answer with {what}"),
        }
    }
}

impl std::error::Error for Failure {}

/// What came of a request.
pub type Answer<T = Mad> = Result<T, Failure>;

/// A transport, and how many SMPs it may have in flight.
pub struct Session<'a> {
    transport: &'a mut dyn Transport,
    window: usize,
    next_tag: u64,
}

impl<'a> Session<'a> {
    /// Switches drop the SMPs that they have no room for, so `window` should be small.
    pub fn new(transport: &'a mut dyn Transport, window: usize) -> Self {
        Self {
            transport,
            window: window.max(1),
            next_tag: 0,
        }
    }

    /// Sends one request, and waits for it.
    pub fn ask(&mut self, request: Request) -> Result<Answer> {
        let mut answers = self.ask_all(vec![request])?;
        answers.pop().context("a request had no result")
    }

    /// Sends requests side by side. The answers are in their order.
    pub fn ask_all(&mut self, requests: Vec<Request>) -> Result<Vec<Answer>> {
        let mut answers = vec![Err(Failure::Silent); requests.len()];
        self.run(
            "attributes",
            &mut answers,
            (0..requests.len()).collect(),
            |_, &index| Some(requests[index].clone()),
            |answers, index, answer| {
                answers[index] = answer;
                None
            },
        )?;
        Ok(answers)
    }

    /// Does `jobs` side by side. `request` is called only when there is room to send, so that it
    /// can drop a job that has become pointless. `answered` may return a job that goes next.
    pub(crate) fn run<S, J>(
        &mut self,
        step: &'static str,
        state: &mut S,
        mut jobs: Vec<J>,
        request: impl Fn(&S, &J) -> Option<Request>,
        answered: impl Fn(&mut S, J, Answer) -> Option<J>,
    ) -> Result<()> {
        let total = jobs.len();
        jobs.reverse();
        let mut in_flight = BTreeMap::new();
        let cost = |request: &Request| match request.mad.is_smp() {
            true => QP1_WINDOW_FACTOR,
            false => 1,
        };
        let mut load = 0;
        loop {
            while load < self.window * QP1_WINDOW_FACTOR
                && let Some(job) = jobs.pop()
            {
                if let Some(request) = request(state, &job) {
                    load += cost(&request);
                    in_flight.insert(self.send(&request)?, (job, request, 1));
                }
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            let (tag, reply) = self.transport.receive()?;
            let (job, request, tries) = (in_flight.remove(&tag))
                .context("the transport ended a request that was not in flight")?;
            let is_busy = |reply: &Mad| reply.status() == status::BUSY;
            if reply.as_ref().is_some_and(is_busy) && tries < BUSY_TRIES {
                in_flight.insert(self.send(&request)?, (job, request, tries + 1));
                continue;
            }
            load -= cost(&request);
            jobs.extend(answered(state, job, request.check(reply)));
            let done = total - jobs.len() - in_flight.len();
            self.transport.progress(Progress { step, done, total });
        }
    }

    fn send(&mut self, request: &Request) -> Result<u64> {
        self.next_tag += 1;
        self.transport.send(self.next_tag, request)?;
        Ok(self.next_tag)
    }
}
