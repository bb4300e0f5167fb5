//! A handle as a client of a port.

use ib_mad::Mad;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::mad::{
    Address, Bind, LocalMad, LocalReply, Receive, Received, SendMad, event,
};
use mlx4_abi::ioctl::message::Writer;
use mlx4_adapter::{
    self as adapter, ClientId, GlobalRoute, Listen, Platform, PortEvents, SendStatus, TidMatch,
};

use crate::failure::Failure;
use crate::{Call, Handled, Outcome, done};

/// Bounds the time that one request spends at `DISPATCH_LEVEL`.
const MAX_BATCH: usize = 64;

// Events are passed on as they are.
const _: () = assert!(
    event::STATE == PortEvents::STATE.bits()
        && event::LID == PortEvents::LID.bits()
        && event::MANAGER == PortEvents::MANAGER.bits()
        && event::PKEY == PortEvents::PKEY.bits()
        && event::GID == PortEvents::GID.bits()
        && event::REREGISTER == PortEvents::REREGISTER.bits()
        && event::STOPPED == PortEvents::STOPPED.bits()
        && event::STARTED == PortEvents::STARTED.bits()
        && event::OVERRUN == PortEvents::OVERRUN.bits()
);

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
        let listen = Listen {
            request_classes: zerocopy::transmute!(request.classes.map(u64::to_le_bytes)),
            responses: (request.tid_value & !request.tid_mask == 0).then_some(TidMatch {
                mask: request.tid_mask,
                value: request.tid_value,
            }),
            subnet_manager: request.is_sm != 0,
        };
        self.adapter.listen(client, &listen)?;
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

    pub(crate) fn send_mad(&self, request: &SendMad, reply: Writer<'_, SendMad>) -> Handled {
        let mad = Mad::from_array(&request.mad);
        self.adapter
            .send_mad(self.client()?, &destination(&request.address), mad)?;
        done(reply, &())
    }

    pub(crate) fn receive(&self, mut reply: Writer<'_, Receive>) -> Handled {
        reply.require(1)?;
        let client = self.client()?;
        while reply.len() < MAX_BATCH && reply.has_room() {
            let Some(item) = self.next_item(client)? else {
                break;
            };
            reply.push(&item)?;
        }
        if reply.is_empty() {
            return Ok(Outcome::Pending);
        }
        done(reply, &())
    }

    fn next_item(&self, client: ClientId) -> Result<Option<Received>, adapter::Error> {
        let events = self.adapter.take_events(client)?;
        if !events.is_empty() {
            return Ok(Some(Received {
                kind: Received::PORT_EVENT,
                detail: events.bits(),
                ..Received::default()
            }));
        }
        // A handle sends only with `send_mad`, which reports nothing but failures.
        if let Some(completion) = self.adapter.next_completion(client)? {
            let detail = match completion.status {
                SendStatus::Failed(syndrome) => syndrome.0.into(),
                SendStatus::Sent | SendStatus::Cancelled => 0,
            };
            return Ok(Some(Received {
                kind: Received::SEND_FAILED,
                detail,
                tid: completion.id,
                ..Received::default()
            }));
        }
        Ok(self
            .adapter
            .next_received(client)?
            .map(|received| Received {
                kind: Received::MAD,
                address: source(&received.source),
                mad: received.mad.0,
                ..Received::default()
            }))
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

fn destination(address: &Address) -> adapter::Address {
    adapter::Address {
        lid: address.lid,
        qpn: address.qp,
        qkey: address.qkey,
        service_level: address.sl,
        path_bits: address.path_bits,
        pkey_index: address.pkey_index,
        route: (address.has_grh != 0).then_some(GlobalRoute {
            traffic_class: address.traffic_class,
            flow_label: address.flow_label,
            hop_limit: address.hop_limit,
            source_gid: address.source_gid,
            destination_gid: address.destination_gid,
        }),
    }
}

fn source(address: &adapter::Address) -> Address {
    let route = address.route.unwrap_or_default();
    Address {
        lid: address.lid,
        pkey_index: address.pkey_index,
        qp: address.qpn,
        qkey: address.qkey,
        sl: address.service_level,
        path_bits: address.path_bits,
        reserved: [0; 3],
        has_grh: address.route.is_some().into(),
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        flow_label: route.flow_label,
        source_gid: route.source_gid,
        destination_gid: route.destination_gid,
    }
}
