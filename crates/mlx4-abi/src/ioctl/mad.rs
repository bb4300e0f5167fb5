//! The MAD service.

use ib_mad::service::Message;
use zerocopy::IntoBytes;

use crate::ioctl::message::{self, Reply, Writer};
use crate::ioctl::{Error, Request, code};
use crate::mad::{MAD_SIZE, MadSend, Received, Registration};

layouts! {
    /// Binds the handle to a port, with which it stays until it closes. Binding it again replaces
    /// its capability bits.
    pub struct Bind {
        /// 1 or 2.
        pub port: u8,
        /// Zero.
        pub reserved: [u8; 3],
        /// Bits for the port's CapabilityMask, while the handle is open. IsSM has one holder.
        pub capabilities: u32,
    }

    /// Adds an agent on the bound port.
    pub struct Register {
        /// What it receives.
        pub wanted: Registration,
    }

    /// The reply to [`Register`].
    pub struct Registered {
        /// The agent's number, which is also the high half of its transaction IDs.
        pub agent: u32,
    }

    /// Removes an agent, with its sends and what waits for it.
    pub struct Unregister {
        /// The agent's number.
        pub agent: u32,
    }

    /// Queues a message, whose bytes are the request's items. [`Receive`] reports how it ends.
    ///
    /// A directed-route request starts with hop pointer 0; one of no hops is answered by the
    /// firmware.
    pub struct SendMad {
        /// Who sends it, where to, and how.
        pub send: MadSend,
    }

    /// The reply to [`SendMad`].
    pub struct Queued {
        /// The transaction ID on the wire.
        pub tid: u64,
    }

    /// Takes what waits for the bound handle, as much as the output holds. It stays pending, and
    /// can be cancelled, while there is nothing.
    ///
    /// The reply's items are bytes: for each entry a `Received`, then its message, then zeros up
    /// to a multiple of 8.
    pub struct Receive {}

    /// The reply to [`Receive`].
    pub struct Entries {
        /// How many entries follow; 0 if the first does not fit.
        pub count: u32,
        /// Bytes in the `Received` of each.
        pub received_size: u32,
        /// If the next entry did not fit, the size of an output that holds it; else 0.
        pub needed: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// Gives a MAD to the firmware's agents and returns their answer. Needs no [`Bind`].
    pub struct LocalMad {
        /// 1 or 2.
        pub port: u8,
        /// 1 to get management keys as they are; 0 to get them masked.
        pub show_keys: u8,
        /// Zero.
        pub reserved: [u8; 6],
        /// The request.
        pub mad: [u8; MAD_SIZE],
    }

    /// The reply to [`LocalMad`].
    pub struct LocalReply {
        /// The response.
        pub mad: [u8; MAD_SIZE],
    }

    /// Lists a port's P_Key table, as 16-bit items. Needs no [`Bind`].
    pub struct GetPkeys {
        /// 1 or 2.
        pub port: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }
}

impl GetPkeys {
    /// No table is longer.
    pub const MAX: usize = 128;
}

impl Receive {
    /// The most entries in one reply.
    pub const MAX_BATCH: u32 = 256;

    /// The size of an output that holds `count` messages of `length` bytes.
    pub const fn output_size(count: usize, length: usize) -> usize {
        message::reply_size::<Self>(count * (size_of::<Received>() + length.next_multiple_of(8)))
    }
}

impl Writer<'_, Receive> {
    /// The longest message that the next entry can have; `None` if no entry fits.
    pub fn room_for_message(&self) -> Option<usize> {
        (self.room() / 8 * 8).checked_sub(size_of::<Received>())
    }

    /// Adds an entry.
    pub fn push_entry(
        &mut self,
        received: &Received,
        message: Option<&Message>,
    ) -> Result<(), Error> {
        let length = message.map_or(0, Message::len);
        let size = size_of::<Received>() + length.next_multiple_of(8);
        let fill = |room: &mut [u8]| {
            let entry = room.get_mut(..size).ok_or(Error::OUTPUT_TOO_SMALL)?;
            let _ = received.write_to_prefix(entry);
            let bytes = entry.get_mut(size_of::<Received>()..).unwrap_or_default();
            bytes.get_mut(length..).unwrap_or_default().fill(0);
            if let Some(message) = message {
                message.read(0, bytes);
            }
            Ok(size)
        };
        self.extend_with(fill).map(drop)
    }

    /// Ends a reply of `count` entries. `too_long` is the length of a message that did not fit.
    pub fn finish_entries(self, count: u32, too_long: Option<usize>) -> Result<usize, Error> {
        self.finish(&Entries {
            count,
            received_size: size_of::<Received>() as u32,
            needed: too_long.map_or(0, |length| Receive::output_size(1, length) as u32),
            reserved: 0,
        })
    }
}

impl<'a> Reply<'a, Receive> {
    /// Each entry with its message.
    pub fn entries(&self) -> impl Iterator<Item = (Received, &'a [u8])> + use<'a> {
        let (mut rest, size) = (self.item_bytes(), self.body.received_size as usize);
        (0..self.body.count).map_while(move |_| {
            let (received, after) = rest.split_at_checked(size)?;
            let received: Received = message::resized(received);
            let length = received.length as usize;
            rest = after.get(length.next_multiple_of(8)..)?;
            Some((received, after.get(..length)?))
        })
    }
}

impl Request for Bind {
    const CODE: u32 = code(0x10);
    const VERSION: u32 = 2;
    type Reply = ();
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.reserved == [0; 3]
    }
}

impl Request for SendMad {
    const CODE: u32 = code(0x11);
    const VERSION: u32 = 2;
    const TAKES_BYTES: bool = true;
    type Reply = Queued;
    type Item = ();
}

impl Request for Receive {
    const CODE: u32 = code(0x12);
    const VERSION: u32 = 2;
    type Reply = Entries;
    type Item = u8;
}

impl Request for LocalMad {
    const CODE: u32 = code(0x13);
    type Reply = LocalReply;
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.reserved == [0; 6] && self.show_keys <= 1
    }
}

impl Request for Register {
    const CODE: u32 = code(0x14);
    type Reply = Registered;
    type Item = ();
}

impl Request for Unregister {
    const CODE: u32 = code(0x15);
    type Reply = ();
    type Item = ();
}

impl Request for GetPkeys {
    const CODE: u32 = code(0x16);
    type Reply = ();
    type Item = u16;

    fn reserved_is_zero(&self) -> bool {
        self.reserved == [0; 3]
    }
}
