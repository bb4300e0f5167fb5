//! Follows each request to its reply.

use std::io;

use anyhow::Result;
use mlx4_trace::{Direction, Outcome, Pairing, Request, Sighting};

use super::View;
use super::event::{Datagram, Event};

/// Requests that can wait at once. OpenSM keeps 4 on the wire by default.
const MAX_WAITING: usize = 4096;

/// What a MAD is to the requests before it.
#[derive(Clone, Copy)]
pub enum Reply {
    Unrelated,
    /// It repeats a request that still waits.
    Retry,
    /// It answers a request of this method.
    Answers {
        request_frame: u64,
        method: u8,
        round_trip_ns: u64,
    },
}

/// Why no reply was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// None came within [`Pairing::TIMEOUT_NS`].
    Timeout,
    /// The input ended sooner than that.
    End,
    /// The reply may be among packets that were lost, or too many requests were waiting.
    Unknown,
}

/// A request whose reply was not seen.
#[derive(Clone)]
pub struct Fate {
    pub request: Request,
    pub cause: Cause,
}

impl Fate {
    /// The words that follow "unanswered".
    pub fn describe(&self) -> String {
        let Request { first, tries, .. } = &self.request;
        let mad = self.request.mad();
        let peer = match first.direction {
            _ if mad.is_directed() => String::new(),
            Some(Direction::Send) => format!(" to LID {}", first.peer_lid),
            _ => format!(" from LID {}", first.peer_lid),
        };
        let tries = if *tries == 1 {
            "1 try".into()
        } else {
            format!("{tries} tries")
        };
        let end = if self.cause == Cause::End {
            ", then the input ends"
        } else {
            ""
        };
        format!("frame {}{peer}, {tries}{end}: {}", first.id, mad.summary())
    }
}

pub struct Exchanges(Pairing);

impl Exchanges {
    pub fn new() -> Result<Self> {
        Ok(Self(Pairing::new(MAX_WAITING)?))
    }

    pub fn observe(&mut self, event: &Event<'_>, view: &mut impl View) -> io::Result<Reply> {
        self.give_up(event.time_ns, Cause::Timeout, view)?;
        let Some(datagram) = event.datagram() else {
            return Ok(Reply::Unrelated);
        };
        let seen = sighting(event, datagram);
        Ok(match self.0.observe(&seen, datagram.mad) {
            Outcome::Unrelated | Outcome::Waiting => Reply::Unrelated,
            Outcome::Retry => Reply::Retry,
            Outcome::Answered(request) => Reply::Answers {
                request_frame: request.first.id,
                method: request.mad().method(),
                round_trip_ns: request.round_trip_ns(&seen),
            },
            Outcome::Displaced(request) => {
                view.fate(&Fate {
                    request,
                    cause: Cause::Unknown,
                })?;
                Reply::Unrelated
            }
        })
    }

    pub fn gap(&mut self, view: &mut impl View) -> io::Result<()> {
        self.give_up(u64::MAX, Cause::Unknown, view)
    }

    pub fn finish(&mut self, view: &mut impl View) -> io::Result<()> {
        self.give_up(u64::MAX, Cause::End, view)
    }

    fn give_up(&mut self, now_ns: u64, cause: Cause, view: &mut impl View) -> io::Result<()> {
        while let Some(request) = self.0.pop_unanswered(now_ns) {
            view.fate(&Fate { request, cause })?;
        }
        Ok(())
    }
}

fn sighting(event: &Event<'_>, Datagram { header, mad, .. }: &Datagram<'_>) -> Sighting {
    let peer_is_destination = match event.direction {
        Some(direction) => direction == Direction::Send,
        None => mad.is_response(),
    };
    Sighting {
        id: event.frame,
        time_ns: event.time_ns,
        slot: event.origin.map_or(0, |origin| origin.adapter as u8),
        port: event.origin.map_or(0, |origin| origin.port),
        qp: event.qp,
        direction: event.direction,
        peer_lid: if peer_is_destination {
            header.lrh.destination_lid
        } else {
            header.lrh.source_lid
        },
    }
}
