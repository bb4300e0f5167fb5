//! Programs on other nodes, each with a connection of its own to ibsim.

use std::{io, sync::Arc, thread::JoinHandle};

use super::{Inbox, Seat};
use crate::{
    Datagram,
    client::Client,
    link::Cable,
    protocol::{ControlData, kind},
    spawn, tunnel,
};

/// ibsim takes ten clients, and the link is two of them.
const MOST_PROGRAMS: usize = 8;

pub struct Remote {
    client: Arc<Client>,
    cable: Arc<Cable>,
    receiver: Option<JoinHandle<()>>,
}

impl Remote {
    pub fn attach(cable: &Arc<Cable>, node: &str, inbox: Inbox) -> io::Result<Self> {
        let client = Arc::new(cable.fabric.attach(node, false).map_err(|_| {
            io::Error::other(format!(
                "SIM_HOST={node:?}: the fabric has no such node, or {MOST_PROGRAMS} programs are on other nodes already"
            ))
        })?);
        let incoming = client.clone();
        let receiver = spawn("relay-remote", move || {
            while let Ok(mut datagram) = incoming.receive() {
                tunnel::leave(&mut datagram.mad);
                inbox.deliver(datagram);
            }
        })?;
        Ok(Self {
            client,
            cable: cable.clone(),
            receiver: Some(receiver),
        })
    }
}

impl Seat for Remote {
    fn describe(&self, kind: u32, data: &ControlData) -> io::Result<ControlData> {
        self.client.control(kind, data)
    }

    fn set_manager(&self, is_manager: bool) -> io::Result<()> {
        let flag = u32::from(is_manager).to_ne_bytes();
        self.client.control(kind::SET_IS_SM, &flag).map(drop)
    }

    fn send(&self, mut datagram: Datagram) -> io::Result<()> {
        self.cable.prepare(&mut datagram, self.client.node())?;
        self.client.send(&datagram)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.client.stop_receiving();
        if let Some(receiver) = self.receiver.take() {
            let _ = receiver.join();
        }
    }
}
