//! Which exchange a MAD belongs to.

use super::packet::{MadWords, Packet, mix};
use crate::{Direction, MAX_HOPS, Mad, PERMISSIVE_LID, Rmpp, attribute, class, method};

/// Indices of words in a MAD.
mod word {
    pub const CM_LOCAL_ID: usize = 6;
    pub const CM_REMOTE_ID: usize = 7;
    /// Of a receipt or a reject: the message that it is about, and a receipt's timeout.
    pub const CM_MESSAGE: usize = 8;
    /// The last byte holds RemoteCMResponseTimeout.
    pub const CM_REQUEST_TIMEOUT: usize = 16;
    pub const CM_PATH_TIMEOUT: usize = 9;
    pub const INITIAL_PATH: usize = 32;
    pub const RETURN_PATH: usize = 48;
}

/// The end of an exchange that sent a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sender {
    Requester,
    Responder,
}

/// What all packets of an exchange agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    tid: u64,
    requester: u64,
    responder: u64,
    /// The class and, if the request's direction is known, that and the interface.
    scope: u64,
}

impl Key {
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        let ends = self.requester.rotate_left(48) ^ self.responder.rotate_left(32);
        mix(mix(self.scope, ends), self.tid)
    }
}

/// What tells apart exchanges with one key, where a packet shows it; 0 where it does not.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Marks {
    /// CM's communication ID, or a hash of the hops by which a directed route arrived.
    id: u32,
    /// The switch at which a directed route starts.
    lid: u16,
}

impl Marks {
    #[inline(always)]
    pub fn agree(self, other: Self) -> bool {
        (self.id == other.id || self.id == 0 || other.id == 0)
            && (self.lid == other.lid || self.lid == 0 || other.lid == 0)
    }
}

/// The attribute and modifier of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Subject(u16, u32);

/// A packet's exchange, as far as the packet tells.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    pub key: Key,
    pub marks: Marks,
    pub subject: Subject,
}

/// A MAD as it is being followed.
pub(super) struct Message<'a, W> {
    pub packet: &'a Packet,
    /// Only through the RMPP header, or a directed route's LIDs.
    pub head: Mad,
    words: &'a W,
}

impl<'a, W: MadWords> Message<'a, W> {
    #[inline(always)]
    pub fn new(packet: &'a Packet, words: &'a W) -> Self {
        let mut head = Mad::ZERO;
        let places = head.0.as_chunks_mut().0.iter_mut().take(Rmpp::END / 4);
        for (index, place) in places.enumerate() {
            *place = words.word(index);
        }
        Self {
            packet,
            head,
            words,
        }
    }

    #[inline(always)]
    fn number(&self, index: usize) -> u32 {
        u32::from_be_bytes(self.words.word(index))
    }

    /// The exchange in which the packet's sender is `sender`.
    #[inline(always)]
    pub fn identity(&self, sender: Sender) -> Identity {
        let (packet, head) = (self.packet, &self.head);
        let (source, destination) = (packet.source.0, packet.destination.0);
        let (requester, responder, direction) = match sender {
            Sender::Requester => (source, destination, packet.direction),
            Sender::Responder => (
                destination,
                source,
                packet.direction.map(Direction::reversed),
            ),
        };
        let place = direction.map_or(0, |way| u64::from(packet.interface) << 2 | (way as u64 + 1));
        let mut key = Key {
            tid: head.tid(),
            requester,
            responder,
            scope: place << 8 | u64::from(head.class()),
        };
        let mut marks = Marks::default();
        let mut subject = Subject(head.attribute(), head.modifier());
        match head.class() {
            class::SUBN_DIRECTED => marks = self.follow_route(sender, &mut key),
            // A Set of PortInfo can change the port's LID between a request and its reply.
            class::SUBN_LID_ROUTED => match direction {
                Some(Direction::Send) => key.requester = 0,
                Some(Direction::Receive) => key.responder = 0,
                None => {}
            },
            class::SUBN_ADM if head.method() & !method::RESPONSE == method::GET_MULTI => {
                subject.0 = attribute::MULTI_PATH_RECORD;
            }
            class::SUBN_ADM if subject.0 == attribute::TRACE_RECORD => {
                subject.0 = attribute::PATH_RECORD
            }
            // The response bit of this class is in the modifier.
            class::BASEBOARD => subject.1 &= !1,
            _ if head.is_connection_message() => {
                let (message, id) = self.connection_request(sender);
                (subject, marks.id) = (Subject(message, 0), self.number(id));
            }
            _ => {}
        }
        Identity {
            key,
            marks,
            subject,
        }
    }

    /// The LIDs of a directed route's packets change on the way, so its ends are in the MAD.
    #[inline(always)]
    fn follow_route(&self, sender: Sender, key: &mut Key) -> Marks {
        let head = &self.head;
        let hops = usize::from(head.hop_count()).min(MAX_HOPS);
        let starts_at_lid = head.dr_slid() != PERMISSIVE_LID && head.dr_dlid() == PERMISSIVE_LID;
        let lid = Some(key.responder as u16).filter(|&lid| starts_at_lid && lid != PERMISSIVE_LID);
        key.requester = u64::from(head.dr_slid()) | u64::from(head.dr_dlid()) << 16;
        key.responder = self.hash_path(word::INITIAL_PATH, hops) ^ hops as u64;
        // The responder itself adds the last hop of the return path.
        let has_arrived = sender == Sender::Responder || usize::from(head.hop_pointer()) >= hops;
        let return_path = match hops {
            2.. if has_arrived => self.hash_path(word::RETURN_PATH, hops - 1),
            _ => 0,
        };
        Marks {
            id: (return_path >> 32) as u32,
            lid: lid.unwrap_or(0),
        }
    }

    /// A hash of entries 1 to `hops` of a path.
    #[inline(always)]
    fn hash_path(&self, start: usize, hops: usize) -> u64 {
        let mut hash = 0;
        let mut entries = self.number(start) & 0x00ff_ffff;
        for index in 1..=hops / 4 {
            hash = mix(hash, entries.into());
            entries = self.number(start + index);
        }
        mix(hash, (entries >> (8 * (3 - hops % 4))).into())
    }

    /// The CM request that this message is or answers, and the word with that request's ID.
    #[inline(always)]
    fn connection_request(&self, sender: Sender) -> (u16, usize) {
        use attribute::*;
        let request = match (sender, self.head.attribute()) {
            (Sender::Requester, own) => return (own, word::CM_LOCAL_ID),
            (_, SERVICE_ID_REPLY) => return (SERVICE_ID_REQUEST, word::CM_LOCAL_ID),
            (_, CONNECT_REPLY) => CONNECT_REQUEST,
            (_, READY_TO_USE) => CONNECT_REPLY,
            (_, DISCONNECT_REPLY) => DISCONNECT_REQUEST,
            (_, ALTERNATE_PATH_RESPONSE) => LOAD_ALTERNATE_PATH,
            (_, SUGGEST_PATH_RESPONSE) => SUGGEST_ALTERNATE_PATH,
            _ => match self.number(word::CM_MESSAGE) >> 30 {
                0 => CONNECT_REQUEST,
                1 => CONNECT_REPLY,
                _ => LOAD_ALTERNATE_PATH,
            },
        };
        (request, word::CM_REMOTE_ID)
    }

    /// How long a CM message says that the reply may take; 0 for any other MAD.
    #[inline(always)]
    pub fn announced_ns(&self) -> u64 {
        if !self.head.is_connection_message() {
            return 0;
        }
        let field = match self.head.attribute() {
            attribute::CONNECT_REQUEST => self.number(word::CM_REQUEST_TIMEOUT),
            attribute::LOAD_ALTERNATE_PATH => self.number(word::CM_PATH_TIMEOUT),
            attribute::MESSAGE_RECEIPT => self.number(word::CM_MESSAGE) >> 16,
            _ => return 0,
        };
        // The top five bits of a byte, as a power of two of 4.096 us.
        4096 << (field as u8 >> 3)
    }
}
