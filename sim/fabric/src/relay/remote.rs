//! Programs on other nodes.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, OnceLock},
};

use ib_wire::{GSI_QKEY, UdAddress};

use super::{Attachment, Identity, Inbox};
use crate::{Datagram, Fabric, Host, lock, mad};

#[derive(Default)]
struct Node {
    host: OnceLock<Host>,
    programs: Mutex<Vec<Inbox>>,
}

pub struct Remotes {
    fabric: Fabric,
    nodes: Mutex<HashMap<usize, Arc<Node>>>,
}

impl Remotes {
    pub fn new(fabric: &Fabric) -> Self {
        Self {
            fabric: fabric.clone(),
            nodes: Mutex::default(),
        }
    }

    pub fn attach(&self, name: &str, inbox: Inbox) -> io::Result<Box<dyn Attachment>> {
        let refused = |error| io::Error::other(format!("SIM_HOST={name:?}: {error}"));
        let index = self.fabric.find(name).map_err(refused)?;
        let node = lock(&self.nodes).entry(index).or_default().clone();
        if node.host.get().is_none() {
            let woken = Arc::downgrade(&node);
            let wake = move || woken.upgrade().iter().for_each(|node| node.deliver());
            let _ = node
                .host
                .set(Host::attach(&self.fabric, index, wake).map_err(refused)?);
        }
        lock(&node.programs).push(inbox);
        Ok(Box::new(node))
    }
}

impl Node {
    fn deliver(&self) {
        while let Some(received) = self.host.wait().receive() {
            lock(&self.programs).retain(|inbox| {
                inbox.deliver(Datagram {
                    dlid: 0,
                    slid: received.address.source_lid,
                    dest_qp: received.address.destination_qpn,
                    source_qp: received.address.source_qpn,
                    timed_out: false,
                    mad: received.mad,
                });
                inbox.is_shared()
            });
        }
    }

    fn port(&self) -> u8 {
        *self.host.wait().ports().start()
    }
}

impl Attachment for Arc<Node> {
    fn identity(&self) -> io::Result<Identity> {
        let get = |attribute| {
            let mut request = [0; 256];
            request[..4].fill(1);
            request[17] = attribute;
            let response = self.host.wait().ask(self.port(), &request);
            mad::field(&response.unwrap_or(request), mad::DATA)
        };
        Ok(Identity {
            node_info: get(0x11),
            port_info: get(0x15),
            pkeys: get(0x16),
        })
    }

    fn set_manager(&self, is_manager: bool) -> io::Result<()> {
        self.host
            .wait()
            .set_capabilities(self.port(), u32::from(is_manager) << 1);
        Ok(())
    }

    fn send(&self, datagram: &Datagram) -> io::Result<()> {
        let address = UdAddress {
            destination_lid: datagram.dlid,
            destination_qpn: datagram.dest_qp,
            qkey: GSI_QKEY * datagram.dest_qp.min(1),
            ..UdAddress::default()
        };
        self.host
            .wait()
            .send(self.port(), &address, 0, &datagram.mad);
        Ok(())
    }
}
