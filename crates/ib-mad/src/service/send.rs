//! One send: its tries, and the sending half of RMPP.

use core::time::Duration;

use ib_wire::Lid;

use super::agents::Agent;
use super::timers::{Stamp, TransferKey};
use super::{Address, AgentId, Error, Message, Owner, Path, SendOptions, limits};
use crate::route::{self, Outgoing};
use crate::{MAD_SIZE, Mad, Rmpp, Role, Segmentation};

/// The longest wait for an acknowledgement.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);

/// What an answer finds its send by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SendKey {
    tid: u64,
    class: u8,
    /// Requesters choose the IDs of responses, so two of them may choose the same.
    requester: Option<Lid>,
}

impl SendKey {
    /// That of the send which `mad` answers or acknowledges.
    pub fn answered_by(mad: &Mad, source: Lid) -> Self {
        Self {
            tid: mad.tid(),
            class: mad.class(),
            requester: (!mad.is_response()).then_some(source),
        }
    }
}

/// What an acknowledgement means to its send.
pub enum Ack {
    Old,
    Progress,
    /// Every segment has arrived. It is a repeat unless `is_new`.
    Complete {
        is_new: bool,
    },
    BeyondWindow,
}

pub struct Send {
    pub agent: AgentId,
    pub owner: Owner,
    pub to: Address,
    pub message: Message,
    pub options: SendOptions,
    pub path: Path,
    pub timer: Option<Stamp>,
    /// It is in the queue of sends that have a packet to give.
    pub is_queued: bool,
    /// When its first packet left.
    pub started: Option<Duration>,
    /// The transfer that has begun to answer it.
    pub response: Option<TransferKey>,
    /// `None` for a single MAD, which counts as one segment that is never acknowledged.
    segmentation: Option<Segmentation>,
    retries_left: u32,
    segments: u32,
    sent: u32,
    acknowledged: u32,
    window: u32,
}

impl Send {
    /// Checks the message, and gives it the agent's prefix and its first hop.
    pub fn new(
        agent: &Agent,
        port: u8,
        to: &Address,
        mut message: Message,
        options: SendOptions,
    ) -> Result<Self, Error> {
        let length = message.len();
        let mad = message.mad_mut();
        let of_class = Segmentation::of(mad.class());
        let segmentation = of_class.filter(|_| agent.wants.rmpp && mad.rmpp().is_some());
        if length < of_class.map_or(Rmpp::END, Segmentation::header) {
            return Err(Error::Invalid("the message ends inside its headers"));
        } else if agent.wants.rmpp && of_class.is_none() {
            return Err(Error::Invalid(
                "an agent with RMPP sends only in its classes",
            ));
        } else if segmentation.is_none() && length > MAD_SIZE {
            return Err(Error::Invalid(
                "without RMPP a message has at most 256 bytes",
            ));
        } else if to.path_bits > 0x7f || to.route.is_some_and(|grh| grh.flow_label >> 20 != 0) {
            return Err(Error::Invalid("the path bits or the flow label do not fit"));
        }
        // CM's replies are no responses, but they too repeat the ID of what they answer.
        let answers = matches!(
            mad.role(),
            Role::Reply | Role::ReplyAndRequest | Role::Receipt
        );
        if !mad.is_response() && !answers {
            mad.set_tid(u64::from(agent.id.0) << 32 | mad.tid() & u64::from(u32::MAX));
        }
        let path = match route::outgoing(mad, port).map_err(|error| Error::Invalid(error.0))? {
            Outgoing::Local => Path::Local,
            Outgoing::Wire if mad.is_smp() => Path::Smi,
            Outgoing::Wire => Path::Gsi,
        };
        Ok(Self {
            agent: agent.id,
            owner: agent.owner,
            to: *to,
            message,
            options,
            path,
            timer: None,
            is_queued: false,
            started: None,
            response: None,
            segmentation,
            retries_left: options.retries,
            segments: segmentation.map_or(1, |layout| layout.segments(length) as u32),
            sent: 0,
            acknowledged: 0,
            window: 1,
        })
    }

    /// `None` if nothing is to answer it.
    pub fn key(&self) -> Option<SendKey> {
        let mad = self.message.mad();
        (self.expects_response() || self.is_transfer()).then(|| SendKey {
            tid: mad.tid(),
            class: mad.class(),
            requester: mad.is_response().then_some(self.to.lid),
        })
    }

    pub fn expects_response(&self) -> bool {
        self.options.timeout_ms != 0
    }

    pub fn is_transfer(&self) -> bool {
        self.segmentation.is_some()
    }

    /// The response to a double-sided request starts with the window that the requester gave.
    pub fn set_first_window(&mut self, window: u32) {
        self.window = window.max(1);
    }

    /// Whether an answer from `source` came by the way that the send took.
    pub fn is_answered_from(&self, source: &Address, path_mask: u8) -> bool {
        let mad = self.message.mad();
        mad.is_directed()
            || match (self.to.route, source.route) {
                (None, None) => {
                    mad.is_response() || (self.to.path_bits ^ source.path_bits) & path_mask == 0
                }
                (Some(out), Some(back)) if mad.is_response() => {
                    out.destination_gid == back.source_gid
                }
                (Some(out), Some(back)) => {
                    [[0; 16], back.destination_gid].contains(&out.source_gid)
                }
                _ => false,
            }
    }

    pub fn has_packet(&self) -> bool {
        self.sent < self.window.min(self.segments)
    }

    pub fn write_packet(&mut self, mad: &mut Mad, now: Duration) {
        self.sent += 1;
        self.started.get_or_insert(now);
        mad.clone_from(self.message.mad());
        let Some(layout) = self.segmentation else {
            return;
        };
        let data = mad.0.get_mut(layout.header()..).unwrap_or_default();
        data.fill(0);
        self.message.read(layout.offset(self.sent), data);
        mad.set_rmpp(Rmpp {
            kind: Rmpp::DATA,
            first: self.sent == 1,
            last: self.sent == self.segments,
            status: 0,
            segment: self.sent,
            length_or_window: layout.length_field(self.sent, self.message.len()) as u32,
        });
    }

    /// How long to wait for what comes next: an acknowledgement, or the response.
    pub fn timeout(&self) -> Duration {
        let response = Duration::from_millis(self.options.timeout_ms.into());
        match self.is_transfer() && self.acknowledged < self.segments {
            true if self.expects_response() => response.min(ACK_TIMEOUT),
            true => ACK_TIMEOUT,
            false => response,
        }
    }

    /// Goes back to the first unacknowledged segment, if a try is left. A transfer that has
    /// arrived whole is not sent again.
    pub fn retry(&mut self) -> bool {
        let can_retry = self.retries_left > 0 && self.acknowledged < self.segments;
        if can_retry {
            self.retries_left -= 1;
            // If the window is closed, a repeat makes the receiver say whether it has opened.
            self.sent = self.acknowledged.min(self.window - 1);
        }
        can_retry
    }

    pub fn is_out_of_time(&self, now: Duration) -> bool {
        self.started
            .is_some_and(|started| now.saturating_sub(started) > limits::TRANSFER_TIME)
    }

    pub fn restore_retries(&mut self) {
        self.retries_left = self.options.retries;
    }

    pub fn acknowledge(&mut self, segment: u32, window: u32) -> Ack {
        if self.acknowledged == self.segments {
            return Ack::Complete { is_new: false };
        } else if segment > self.segments.min(self.window) {
            return Ack::BeyondWindow;
        } else if window < self.window || segment < self.acknowledged {
            return Ack::Old;
        }
        if segment > self.acknowledged {
            self.restore_retries();
        }
        (self.acknowledged, self.window) = (segment, window);
        self.sent = self.sent.max(segment);
        match segment == self.segments {
            true => Ack::Complete { is_new: true },
            false => Ack::Progress,
        }
    }
}
