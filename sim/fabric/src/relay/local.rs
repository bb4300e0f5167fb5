//! Programs on `dut`, whose MADs go through the host's driver.

use std::io;

use super::{Inbox, Seat};
use crate::{
    Datagram,
    mad::{field, put},
    protocol::{ControlData, kind},
};

const NODE_GUID: usize = 12;
const PORT_GUID: usize = 20;
const DEVICE_ID: usize = 30;
const REVISION: usize = 32;
const LOCAL_PORT: usize = 36;
const VENDOR_ID: usize = 37;

/// The computer that holds the card.
pub trait Host: Send + 'static {
    /// Opens the port for one program, whose responses and requests go to `inbox`.
    fn attach(&self, inbox: Inbox) -> io::Result<Box<dyn Attachment>>;
}

/// One program's use of the port. Dropping it closes the port.
pub trait Attachment: Send + Sync {
    /// Reads the port's attributes.
    fn identity(&self) -> io::Result<Identity>;
    /// Starts or stops taking the requests meant for a subnet manager and administrator.
    fn set_manager(&self, is_manager: bool) -> io::Result<()>;
    /// Sends a MAD. The host may change the upper half of a request's transaction ID.
    fn send(&self, datagram: &Datagram) -> io::Result<()>;
}

/// The attributes from which `libumad2sim.so` makes up a sysfs.
#[derive(Clone, Debug)]
pub struct Identity {
    /// NodeInfo.
    pub node_info: [u8; 64],
    /// PortInfo.
    pub port_info: [u8; 64],
    /// The first block of the P_Key table.
    pub pkeys: [u8; 64],
}

pub struct Local {
    attachment: Box<dyn Attachment>,
    identity: Identity,
}

impl Local {
    pub fn new(attachment: Box<dyn Attachment>) -> io::Result<Self> {
        Ok(Self {
            identity: attachment.identity()?,
            attachment,
        })
    }

    /// The library takes the node's GUID plus the port number for the port's GUID, which OpenSM must get right.
    fn node_info(&self) -> ControlData {
        let mut info = self.identity.node_info;
        let port_guid = u64::from_be_bytes(field(&info, PORT_GUID));
        let node_guid = port_guid.wrapping_sub(info[LOCAL_PORT].into());
        put(&mut info, NODE_GUID, &node_guid.to_be_bytes());
        info
    }

    fn vendor(&self) -> ControlData {
        let mut data = [0; 64];
        let fields = [(VENDOR_ID, 3), (DEVICE_ID, 2), (REVISION, 4)];
        for (index, (offset, length)) in fields.into_iter().enumerate() {
            let bytes = self.identity.node_info[offset..][..length].iter();
            let value = bytes.fold(0, |value, &byte| value << 8 | u32::from(byte));
            put(&mut data, 4 * index, &value.to_ne_bytes());
        }
        data
    }
}

impl Seat for Local {
    fn describe(&self, kind: u32, _: &ControlData) -> io::Result<ControlData> {
        match kind {
            kind::VENDOR => Ok(self.vendor()),
            kind::NODE_INFO => Ok(self.node_info()),
            kind::PORT_INFO => Ok(self.identity.port_info),
            kind::PKEYS => Ok(self.identity.pkeys),
            _ => Err(io::Error::other(format!(
                "ibsim control request {kind} is not supported"
            ))),
        }
    }

    fn set_manager(&self, is_manager: bool) -> io::Result<()> {
        self.attachment.set_manager(is_manager)
    }

    fn send(&self, datagram: Datagram) -> io::Result<()> {
        self.attachment.send(&datagram)
    }
}
