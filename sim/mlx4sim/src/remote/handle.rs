//! An open handle on a simulated node.
//!
//! Programs see an adapter whose ports count from 1, so a switch's port 0 is their port 1.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ib_mad::{
    NodeInfo, PortInfo, attribute,
    service::{self, AgentId, Message, Owner, Service},
};
use mlx4_abi::ioctl::{
    Error, Request,
    mad::{Bind, GetPkeys, Queued, Receive, Register, Registered, SendMad, Unregister},
    message::{self, Writer},
    status::{GetStatus, Port, Status},
};
use mlx4_client::{Pending, Transport, frame::Answer};

use super::node::Node;
use crate::lock;

const PKEYS_IN_BLOCK: u16 = 32;

pub struct Handle {
    node: Arc<Node>,
    owner: Owner,
    /// An index into the node's ports.
    bound: OnceLock<usize>,
    closed: AtomicBool,
}

impl Handle {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            owner: node.new_owner(),
            node,
            bound: OnceLock::new(),
            closed: AtomicBool::new(false),
        }
    }

    fn answer(&self, code: u32, input: &[u8], output_len: usize) -> Answer {
        match code {
            GetStatus::CODE => reply::<GetStatus>(output_len, |writer| self.status(writer)),
            GetPkeys::CODE => reply::<GetPkeys>(output_len, |writer| {
                self.pkeys(message::request::<GetPkeys>(input)?.0.port, writer)
            }),
            Bind::CODE => reply::<Bind>(output_len, |_| {
                let (request, _) = message::request::<Bind>(input)?;
                let index = self.index_of(request.port)?;
                if *self.bound.get_or_init(|| index) != index {
                    return Err(Error::WRONG_STATE);
                }
                self.call(|service| {
                    service
                        .set_capabilities(self.owner, request.capabilities)
                        .map(drop)
                })
            }),
            Register::CODE => reply::<Register>(output_len, |_| {
                let wanted = (&message::request::<Register>(input)?.0.wanted).try_into()?;
                let AgentId(agent) = self.call(|service| service.register(self.owner, &wanted))?;
                Ok(Registered { agent })
            }),
            Unregister::CODE => reply::<Unregister>(output_len, |_| {
                let agent = AgentId(message::request::<Unregister>(input)?.0.agent);
                self.call(|service| service.unregister(self.owner, agent))
            }),
            SendMad::CODE => reply::<SendMad>(output_len, |_| {
                let (request, bytes) = message::request::<SendMad>(input)?;
                let ((agent, to, options), bytes) = (request.send.checked()?, Message::new(bytes)?);
                let tid =
                    self.call(|service| service.send(self.owner, agent, &to, bytes, options))?;
                Ok(Queued { tid })
            }),
            _ => Err(Error::UNKNOWN_CODE),
        }
    }

    fn call<R>(
        &self,
        call: impl FnOnce(&mut Service) -> Result<R, service::Error>,
    ) -> Result<R, Error> {
        let index = *self.bound.get().ok_or(Error::WRONG_STATE)?;
        (self.node).with_service(index, |service| match self.closed.load(Ordering::SeqCst) {
            true => Err(Error::REMOVED),
            false => Ok(call(service)?),
        })
    }

    fn index_of(&self, port: u8) -> Result<usize, Error> {
        let index = usize::from(port).wrapping_sub(1);
        (index < self.node.ports.len())
            .then_some(index)
            .ok_or(Error::NO_PORT)
    }

    fn query(&self, index: usize, attribute: u16, modifier: u32) -> Result<[u8; 64], Error> {
        (self.node.query(index, attribute, modifier)).ok_or(Error::FIRMWARE)
    }

    fn node_info(&self, index: usize) -> Result<NodeInfo, Error> {
        self.query(index, attribute::NODE_INFO, 0).map(NodeInfo)
    }

    fn status(&self, writer: &mut Writer<'_, GetStatus>) -> Result<Status, Error> {
        for (index, port) in (0..self.node.ports.len()).zip(1..) {
            let info = PortInfo(self.query(index, attribute::PORT_INFO, 0)?);
            writer.push(&Port {
                port,
                link_layer: Port::INFINIBAND,
                state: info.state().0,
                physical_state: info.physical_state().0,
                lid: info.lid(),
                sm_lid: info.sm_lid(),
                lmc: info.lmc(),
                sm_sl: info.sm_sl(),
                width: info.link_width_active(),
                speed: info.link_speed_active(),
                extended_speed: info.extended_speed(),
                mtu: info.neighbor_mtu(),
                capability_mask: info.capability_mask(),
                gid_prefix: info.gid_prefix(),
                guid: self.node_info(index)?.port_guid(),
                ..Port::default()
            })?;
        }
        let info = self.node_info(0)?;
        Ok(Status {
            state: Status::RUNNING,
            slot: Status::NO_SLOT,
            device_id: info.device_id(),
            revision: info.revision(),
            node_guid: info.node_guid(),
            system_guid: info.system_image_guid(),
            ..Status::default()
        })
    }

    fn pkeys(&self, port: u8, writer: &mut Writer<'_, GetPkeys>) -> Result<(), Error> {
        let index = self.index_of(port)?;
        let count = self.node_info(index)?.partition_cap();
        for block in 0..count.div_ceil(PKEYS_IN_BLOCK) {
            let keys = self.query(index, attribute::PKEY_TABLE, block.into())?;
            for key in keys
                .as_chunks()
                .0
                .iter()
                .take(usize::from(count) - writer.len())
            {
                writer.push(&u16::from_be_bytes(*key))?;
            }
        }
        Ok(())
    }
}

impl Transport for Handle {
    fn submit(
        &self,
        code: u32,
        input: Vec<u8>,
        output_len: usize,
    ) -> mlx4_client::Result<Box<dyn Pending + '_>> {
        if code != Receive::CODE {
            let output = self.answer(code, &input, output_len)?;
            return Ok(Box::new(Completed(Mutex::new(output))));
        }
        message::request::<Receive>(&input)?;
        Ok(Box::new(Receiving {
            handle: self,
            index: *self.bound.get().ok_or(Error::WRONG_STATE)?,
            output_len,
            cancelled: AtomicBool::new(false),
        }))
    }

    fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        if let Some(&index) = self.bound.get() {
            self.node
                .with_service(index, |service| service.close(self.owner));
            self.node.wake_waiters();
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

/// The output of `R`, whose items `build` adds, and whose body it returns.
fn reply<R: Request>(
    output_len: usize,
    build: impl FnOnce(&mut Writer<'_, R>) -> Result<R::Reply, Error>,
) -> Answer {
    let mut output = vec![0; output_len];
    let mut writer = Writer::new(&mut output)?;
    let body = build(&mut writer)?;
    let length = writer.finish(&body)?;
    output.truncate(length);
    Ok(output)
}

struct Completed(Mutex<Vec<u8>>);

impl Pending for Completed {
    fn wait(&self, _: Option<Duration>) -> Option<mlx4_client::Result<Vec<u8>>> {
        Some(Ok(std::mem::take(&mut lock(&self.0))))
    }

    fn cancel(&self) {}
}

struct Receiving<'a> {
    handle: &'a Handle,
    index: usize,
    output_len: usize,
    cancelled: AtomicBool,
}

impl Receiving<'_> {
    fn poll(&self, service: &mut Service) -> Option<Answer> {
        if service.peek_event(self.handle.owner).is_some() {
            return Some(self.take_events(service));
        }
        let has_ended =
            [&self.cancelled, &self.handle.closed].map(|flag| flag.load(Ordering::SeqCst));
        has_ended.contains(&true).then_some(Err(Error::CANCELLED))
    }

    fn take_events(&self, service: &mut Service) -> Answer {
        let (owner, mut output) = (self.handle.owner, vec![0; self.output_len]);
        let mut writer = Writer::<Receive>::new(&mut output)?;
        let (mut count, mut too_long) = (0, None);
        while let Some(length) = service.peek_event(owner).map(|event| event.message.len()) {
            if writer.room_for_message().is_none_or(|room| room < length) {
                too_long = Some(length);
                break;
            }
            if let Some(event) = service.next_event(owner) {
                writer.push_entry(&(&event).into(), Some(&event.message))?;
                count += 1;
            }
        }
        let length = writer.finish_entries(count, too_long)?;
        output.truncate(length);
        Ok(output)
    }
}

impl Pending for Receiving<'_> {
    fn wait(&self, timeout: Option<Duration>) -> Option<mlx4_client::Result<Vec<u8>>> {
        let timeout = timeout.unwrap_or(Duration::MAX);
        let answer = (self.handle.node).wait(self.index, timeout, |service| self.poll(service))?;
        Some(answer.map_err(Into::into))
    }

    fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        self.handle.node.wake_waiters();
    }
}
