//! What a MAD is to the exchange that it belongs to. Whatever matches replies to requests, counts
//! them or prints them asks here.

use crate::{Mad, Rmpp, attribute, class, method};

/// Baseboard management answers a Send with a Send that has this bit in its modifier.
const BASEBOARD_RESPONSE: u32 = 1;
/// The bytes of a MAD in which CM's replies keep a status.
const SERVICE_ID_STATUS: usize = 28;
const ALTERNATE_PATH_STATUS: usize = 33;

/// The part that a MAD plays in an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It calls for a reply. Of an RMPP transfer, only the first segment is the request.
    Request,
    /// A trap. Its sender may repeat it until a TrapRepress comes, but none is owed.
    Trap,
    /// It answers a request or a trap, perhaps by refusing it. Of an RMPP transfer, only the first
    /// segment is the reply.
    Reply,
    /// CM's ConnectReply, which answers a ConnectRequest and calls for a ReadyToUse in its turn.
    ReplyAndRequest,
    /// CM's MsgRcptAck: the request arrived, and its reply will take longer.
    Receipt,
    /// An RMPP data segment after the first.
    Segment,
    /// An RMPP acknowledgement, Stop or Abort. The receiver of a transfer sends these with the
    /// data's response bit flipped, so their method says nothing of their role.
    Overhead,
    /// A Send that calls for nothing.
    Message,
}

impl Mad {
    /// [`Self::role`] reads no byte beyond this many.
    pub const ROLE_BYTES: usize = 32;

    /// The part that this MAD plays in an exchange.
    #[inline]
    pub fn role(&self) -> Role {
        match self.rmpp() {
            Some(rmpp) if rmpp.kind > Rmpp::DATA => Role::Overhead,
            // A message that is yet to be cut into segments has no type or number.
            Some(rmpp) if rmpp.kind == Rmpp::DATA && rmpp.segment > 1 => Role::Segment,
            _ if self.is_response() => Role::Reply,
            _ => match (self.method(), self.class()) {
                (method::TRAP, _) => Role::Trap,
                (method::SEND, class::BASEBOARD) => Role::Request,
                (method::SEND, class::COMMUNICATION) => connection_role(self.attribute()),
                (method::SEND, _) => Role::Message,
                _ => Role::Request,
            },
        }
    }

    /// Whether the MAD is delivered by its transaction ID, to the agent that chose that ID, rather
    /// than by its method: it has the response bit, represses a trap, or is a baseboard response.
    ///
    /// This is about delivery only. CM's replies are delivered by method, and so is the
    /// acknowledgement of an RMPP response: see [`Self::role`].
    #[inline]
    pub fn is_response(&self) -> bool {
        match self.method() {
            method::TRAP_REPRESS => true,
            method::SEND => {
                self.class() == class::BASEBOARD && self.modifier() & BASEBOARD_RESPONSE != 0
            }
            other => other & method::RESPONSE != 0,
        }
    }

    /// Whether this is a request whose reply will be a [response](Self::is_response), which is any
    /// request but CM's.
    #[inline]
    pub fn expects_response(&self) -> bool {
        self.role() == Role::Request && !self.is_connection_message()
    }

    /// Whether the MAD refuses a request or ends an exchange in failure: it has a status, is a CM
    /// reject or a CM reply with a status of its own, or stops or aborts an RMPP transfer.
    #[inline]
    pub fn is_error(&self) -> bool {
        let has_status_at = |byte: usize| self.0.get(byte).is_some_and(|&status| status != 0);
        self.status() != 0
            || self.rmpp().is_some_and(|rmpp| rmpp.kind > Rmpp::ACK)
            || (self.is_connection_message()
                && match self.attribute() {
                    attribute::CONNECT_REJECT => true,
                    attribute::SERVICE_ID_REPLY => has_status_at(SERVICE_ID_STATUS),
                    attribute::ALTERNATE_PATH_RESPONSE | attribute::SUGGEST_PATH_RESPONSE => {
                        has_status_at(ALTERNATE_PATH_STATUS)
                    }
                    _ => false,
                })
    }

    /// Whether this is one of CM's messages, which all use the Send method.
    #[inline]
    pub fn is_connection_message(&self) -> bool {
        (self.class(), self.method()) == (class::COMMUNICATION, method::SEND)
    }
}

#[inline]
fn connection_role(message: u16) -> Role {
    match message {
        attribute::CONNECT_REQUEST
        | attribute::DISCONNECT_REQUEST
        | attribute::SERVICE_ID_REQUEST
        | attribute::LOAD_ALTERNATE_PATH
        | attribute::SUGGEST_ALTERNATE_PATH => Role::Request,
        attribute::CONNECT_REPLY => Role::ReplyAndRequest,
        attribute::READY_TO_USE
        | attribute::CONNECT_REJECT
        | attribute::DISCONNECT_REPLY
        | attribute::SERVICE_ID_REPLY
        | attribute::ALTERNATE_PATH_RESPONSE
        | attribute::SUGGEST_PATH_RESPONSE => Role::Reply,
        attribute::MESSAGE_RECEIPT => Role::Receipt,
        _ => Role::Message,
    }
}
