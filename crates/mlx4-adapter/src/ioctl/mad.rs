//! A handle as a client of a port.

use ib_mad::Mad;
use ib_mad::service::AgentId;
use ib_wire::PkeyIndex;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::mad::{
    Bind, GetPkeys, LocalMad, LocalReply, Queued, Receive, Register, Registered, SendMad,
    Unregister,
};
use mlx4_abi::ioctl::message::{self, Writer};
use mlx4_hca::Arc;
use mlx4_hca::platform::Platform;

use super::call::{Buffer, Call, Handled, Outcome, done};
use super::refusal::Refusal;
use crate::owner::{Next, Owner};

pub fn bind<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Bind,
    reply: Writer<'_, Bind>,
) -> Handled {
    let owner = match call.session.with(|state| Ok(state.owner.clone()))? {
        Some(owner) => owner,
        None => open(call, request.port)?,
    };
    if owner.port().get() != request.port {
        return Err(Refusal::because(
            Error::WRONG_STATE,
            "the handle is bound to the other port",
        ));
    }
    owner.set_capabilities(request.capabilities)?;
    done(reply, &())
}

/// Opening waits, so it happens outside the session's lock, and another thread may bind or
/// close the handle meanwhile.
fn open<P: Platform>(call: &Call<'_, P>, port: u8) -> Result<Arc<Owner<P>>, Refusal> {
    let ((number, _), wake) = (call.port(port)?, call.host.wake().ok_or(Error::NO_MEMORY)?);
    let opened = Owner::open(call.passive, call.adapter, number, "program", wake)?;
    let kept = call
        .session
        .with(|state| Ok(state.owner.get_or_insert_with(|| opened.clone()).clone()));
    if !kept.as_ref().is_ok_and(|kept| Arc::ptr_eq(kept, &opened)) {
        opened.close(call.passive);
    }
    kept
}

fn owner<P: Platform>(call: &Call<'_, P>) -> Result<Arc<Owner<P>>, Refusal> {
    let unbound = Refusal::because(Error::WRONG_STATE, "the handle is not bound to a port");
    call.session
        .with(|state| state.owner.clone().ok_or(unbound))
}

pub fn register<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Register,
    reply: Writer<'_, Register>,
) -> Handled {
    let wanted = (&request.wanted).try_into()?;
    let AgentId(agent) = owner(call)?.register(&wanted)?;
    done(reply, &Registered { agent })
}

pub fn unregister<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Unregister,
    reply: Writer<'_, Unregister>,
) -> Handled {
    owner(call)?.unregister(AgentId(request.agent))?;
    done(reply, &())
}

/// The message lies where the reply goes, so the reply is begun only afterwards.
#[inline(never)]
pub fn send<P: Platform>(call: &Call<'_, P>, io: Buffer<'_>) -> Handled {
    let input = io.bytes.get(..io.input_len).ok_or(Error::BAD_LENGTH)?;
    let (SendMad { send }, bytes) = message::request(input)?;
    if io.output_len < message::reply_size::<SendMad>(0) {
        return Err(Error::OUTPUT_TOO_SMALL.into());
    }
    let (agent, to, options) = send.checked()?;
    let tid = owner(call)?.send_mad(agent, &to, bytes, options)?;
    done(Writer::<SendMad>::new(io.bytes)?, &Queued { tid })
}

pub fn receive<P: Platform>(
    call: &Call<'_, P>,
    _: &mut Receive,
    mut reply: Writer<'_, Receive>,
) -> Handled {
    reply.room_for_message().ok_or(Error::OUTPUT_TOO_SMALL)?;
    let owner = owner(call)?;
    let (mut count, mut too_long) = (0, None);
    let events = owner.take_events()?;
    if !events.is_empty() {
        reply.push_entry(&events.into(), None)?;
        count += 1;
    }
    while let Some(room) = reply
        .room_for_message()
        .filter(|_| count < Receive::MAX_BATCH)
    {
        match owner.next_received(room)? {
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

pub fn pkeys<P: Platform>(
    call: &Call<'_, P>,
    request: &mut GetPkeys,
    mut reply: Writer<'_, GetPkeys>,
) -> Handled {
    call.port(request.port)?.1.with(|port| {
        let mut pkeys =
            (0..GetPkeys::MAX as u16).map_while(|index| port.link.pkey(PkeyIndex(index)).ok());
        pkeys.try_for_each(|pkey| reply.push(&pkey))
    })?;
    done(reply, &())
}

pub fn local<P: Platform>(
    call: &Call<'_, P>,
    request: &mut LocalMad,
    reply: Writer<'_, LocalMad>,
) -> Handled {
    let mad = Mad::from_array_mut(&mut request.mad);
    let (number, _) = call.port(request.port)?;
    call.adapter
        .with_run(|run| run.agent(run.port(number)?).answer_local(mad))?;
    if request.show_keys == 0 {
        mad.mask_keys();
    }
    done(reply, &LocalReply { mad: mad.0 })
}
