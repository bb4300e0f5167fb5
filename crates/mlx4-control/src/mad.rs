//! A handle as a client of a port.

use ib_mad::Mad;
use ib_mad::service::AgentId;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::mad::{
    Bind, GetPkeys, LocalMad, LocalReply, Queued, Receive, Register, Registered, SendMad,
    Unregister,
};
use mlx4_abi::ioctl::message::{self, Writer};
use mlx4_adapter::{ClientId, Next, Platform};

use crate::failure::Failure;
use crate::{Buffer, Call, Handled, Outcome, done};

impl<P: Platform> Call<'_, P> {
    pub(crate) fn bind(&self, request: &Bind, reply: Writer<'_, Bind>) -> Handled {
        let client = match self.session.with(|state| Ok(state.client))? {
            Some(client) => client,
            None => self.open_client(request.port)?,
        };
        if client.port() != request.port {
            return Err(Failure::because(
                Error::WRONG_STATE,
                "the handle is bound to the other port",
            ));
        }
        self.adapter
            .set_capabilities(client, request.capabilities)?;
        done(reply, &())
    }

    /// Opening waits, so it happens outside the session's lock, and another thread may bind or
    /// close the handle meanwhile.
    fn open_client(&self, port: u8) -> Result<ClientId, Failure> {
        let opened = self.adapter.open_client(port)?;
        let kept = self
            .session
            .with(|state| Ok(*state.client.get_or_insert(opened)));
        if kept.ok() != Some(opened) {
            self.adapter.close_client(opened);
        }
        kept
    }

    fn client(&self) -> Result<ClientId, Failure> {
        let unbound = Failure::because(Error::WRONG_STATE, "the handle is not bound to a port");
        self.session.with(|state| state.client.ok_or(unbound))
    }

    pub(crate) fn register(&self, request: &Register, reply: Writer<'_, Register>) -> Handled {
        let wanted = (&request.wanted).try_into()?;
        let AgentId(agent) = self.adapter.register(self.client()?, &wanted)?;
        done(reply, &Registered { agent })
    }

    pub(crate) fn unregister(
        &self,
        request: &Unregister,
        reply: Writer<'_, Unregister>,
    ) -> Handled {
        self.adapter
            .unregister(self.client()?, AgentId(request.agent))?;
        done(reply, &())
    }

    /// The message lies where the reply goes, so the reply is begun only afterwards.
    #[inline(never)]
    pub(crate) fn send_mad(&self, io: Buffer<'_>) -> Handled {
        let input = io.bytes.get(..io.input_len).ok_or(Error::BAD_LENGTH)?;
        let (SendMad { send }, bytes) = message::request(input)?;
        if io.output_len < message::reply_size::<SendMad>(0) {
            return Err(Error::OUTPUT_TOO_SMALL.into());
        }
        let (agent, to, options) = send.checked()?;
        let tid = self
            .adapter
            .send_mad(self.client()?, agent, &to, bytes, options)?;
        done(Writer::<SendMad>::new(io.bytes)?, &Queued { tid })
    }

    pub(crate) fn receive(&self, mut reply: Writer<'_, Receive>) -> Handled {
        reply.room_for_message().ok_or(Error::OUTPUT_TOO_SMALL)?;
        let client = self.client()?;
        let (mut count, mut too_long) = (0, None);
        let events = self.adapter.take_events(client)?;
        if !events.is_empty() {
            reply.push_entry(&events.into(), None)?;
            count += 1;
        }
        while let Some(room) = reply
            .room_for_message()
            .filter(|_| count < Receive::MAX_BATCH)
        {
            match self.adapter.next_received(client, room)? {
                Next::Event(event) => reply.push_entry(&(&event).into(), Some(&event.message))?,
                Next::TooLong(length) => {
                    too_long = Some(length);
                    break;
                }
                Next::Empty => break,
            }
            count += 1;
        }
        if count == 0 && too_long.is_none() {
            return Ok(Outcome::Pending);
        }
        Ok(Outcome::Done(reply.finish_entries(count, too_long)?))
    }

    pub(crate) fn pkeys(&self, request: &GetPkeys, mut reply: Writer<'_, GetPkeys>) -> Handled {
        // The first entry always exists, so a failure there is about the port.
        reply.push(&self.adapter.pkey(request.port, 0)?)?;
        (1..GetPkeys::MAX as u16)
            .map_while(|index| self.adapter.pkey(request.port, index).ok())
            .try_for_each(|pkey| reply.push(&pkey))?;
        done(reply, &())
    }

    pub(crate) fn local_mad(&self, request: &mut LocalMad, reply: Writer<'_, LocalMad>) -> Handled {
        let mad = Mad::from_array_mut(&mut request.mad);
        self.adapter.local_mad(request.port, mad)?;
        if request.show_keys == 0 {
            mad.mask_keys();
        }
        done(reply, &LocalReply { mad: mad.0 })
    }
}
