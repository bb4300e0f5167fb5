//! Lists and dumps the card's objects, whoever owns them.

use connectx::dump::{self, Extent, Kind};
use connectx::number::{PerQp, PortNumber, SpecialQp};
use mlx4_abi::ioctl::dump::{Dump, Dumped};
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::objects::{GetObjects, Object};
use mlx4_hca::platform::Platform;

use super::call::{Call, Handled, done};
use super::refusal::Refusal;
use crate::error::Error;
use crate::inspect::{self, Entries, NOT_OURS, Objects};
use crate::run::Run;

const _: () = assert!(dump::MAX_BYTES <= Dump::MAX_BYTES);

pub fn list<P: Platform>(
    call: &Call<'_, P>,
    _: &mut GetObjects,
    mut reply: Writer<'_, GetObjects>,
) -> Handled {
    let (events, mut pushed) = (&call.adapter.events, Ok(()));
    let mut push = |object: Object, owner: u32, name: &str, port: Option<PortNumber>| {
        let mut object = Object {
            owner,
            port: port.map_or(0, PortNumber::get),
            ..object
        };
        object
            .owner_name
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(to, from)| *to = from);
        pushed = pushed.and_then(|()| reply.push(&object));
    };
    let listed = call.adapter.with_run(|run| {
        run.visit_objects(|port, objects| {
            for mut object in objects.describe() {
                port.inspect(|port| events.ports[*port].with(|port| port.describe(&mut object)));
                push(object, 0, "mlx4_bus", port);
            }
            Ok(())
        })?;
        events.verbs.iter().try_for_each(|verbs| {
            verbs.visit_objects(|objects| {
                for mut object in objects.describe() {
                    verbs.queues.with(|queues| queues.describe(&mut object));
                    push(object, verbs.serial, verbs.name, Some(verbs.number));
                }
                Ok(())
            })
        })
    });
    match listed {
        Ok(()) | Err(Error::NotRunning) => pushed
            .map_err(Refusal::from)
            .and_then(|()| done(reply, &())),
        Err(error) => Err(error.into()),
    }
}

pub fn dump<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Dump,
    mut reply: Writer<'_, Dump>,
) -> Handled {
    reply.require(Dump::MAX_BYTES)?;
    let kind = Kind::from_number(request.kind.into())
        .ok_or(Error::Invalid("there is no such kind of dump"))?;
    let mut address = 0;
    let bytes = reply.extend_with(|out| {
        let extent = call
            .adapter
            .with_run(|run| copy(call, run, kind, request, out))?;
        address = extent.address;
        Ok::<_, Refusal>(extent.length)
    })?;
    if request.to_debugger != 0 {
        call.adapter.monitor().print_dump(kind, address, bytes);
    }
    done(reply, &Dumped { address })
}

fn copy<P: Platform>(
    call: &Call<'_, P>,
    run: &Run<P>,
    kind: Kind,
    request: &Dump,
    out: &mut [u8],
) -> Result<Extent, Error> {
    let (number, entries) = match kind {
        Kind::Mtt => return inspect::dump_translations(&run.hca, request.id, request.count, out),
        Kind::Eq => return inspect::dump_event_queue(&run.hca, request.id, out),
        _ => select(call, kind, request)?,
    };
    let mut found = None;
    let mut search = |objects: &Objects<'_, P>| {
        found = found.or_else(|| objects.dump(kind, number, entries, out));
        Ok(())
    };
    run.visit_objects(|_, objects| search(objects))?;
    call.adapter
        .events
        .verbs
        .iter()
        .try_for_each(|verbs| verbs.visit_objects(&mut search))?;
    found.unwrap_or(Err(NOT_OURS))
}

/// The number of the object that a request means, and the entries of its ring.
fn select<P: Platform>(
    call: &Call<'_, P>,
    kind: Kind,
    request: &Dump,
) -> Result<(u32, Entries), Error> {
    let (high, low) = ((request.id >> 32) as u32, request.id as u32);
    let status = || {
        call.port(request.port)
            .map(|(_, port)| port.with(|port| port.link.status))
    };
    let special = |qp: u32| {
        let qpns = PerQp(status()?.qpns);
        SpecialQp::new(qp)
            .map(|qp| qpns[qp])
            .ok_or(Error::Invalid("the QP is 0 or 1"))
    };
    let number = match (kind, high, low) {
        (Kind::Cqe, 0, _) => status()?.cqn,
        (Kind::Wqe | Kind::Rq, 0, _) => special(request.qp.into())?,
        (Kind::Cqe | Kind::Wqe | Kind::Rq, ..) => high,
        (Kind::Qp, 0, 0 | 1) => special(low)?,
        (_, 0, _) => low,
        _ => return Err(NOT_OURS),
    };
    Ok((number, (low, request.count)))
}
