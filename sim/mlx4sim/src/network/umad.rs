//! What libibumad would ask of a kernel, done with the driver's IOCTLs and nothing else.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use ib_mad::{Mad, attribute, class};
use mlx4_abi::ioctl::{
    Error,
    mad::{Address, Bind, Received},
};
use mlx4_fabric::{Attachment, Datagram, Host, Identity, Inbox};

use super::PORT;
use crate::{Adapter, CallError, Program, packet::GSI_QKEY};

/// The half of a transaction ID that says which program a response is for.
const OWNER_MASK: u64 = 0xffff_ffff_0000_0000;
/// How long to wait before asking an adapter that is asleep or restarting again.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct Driver(pub Adapter);

impl Host for Driver {
    fn attach(&self, inbox: Inbox) -> io::Result<Box<dyn Attachment>> {
        static NEXT_OWNER: AtomicU32 = AtomicU32::new(1);
        let program = self.0.open().map_err(|error| failure("open", error))?;
        program.handle().close_on_removal();
        let mut user = User {
            program: Arc::new(program),
            owner: u64::from(NEXT_OWNER.fetch_add(1, Ordering::Relaxed)) << 32,
            receiver: None,
        };
        user.set_manager(false)?;
        let program = user.program.clone();
        user.receiver = Some(thread::spawn(move || receive_all(&program, &inbox)));
        Ok(Box::new(user))
    }
}

struct User {
    program: Arc<Program>,
    owner: u64,
    receiver: Option<JoinHandle<()>>,
}

impl User {
    fn query(&self, attribute: u16, modifier: u32) -> io::Result<[u8; 64]> {
        let request = Mad::get(class::SUBN_LID_ROUTED, attribute, modifier, 0);
        let reply = self.program.local_mad(PORT, &request);
        Ok(*reply.map_err(|error| failure("query", error))?.smp_data())
    }
}

impl Attachment for User {
    fn identity(&self) -> io::Result<Identity> {
        Ok(Identity {
            node_info: self.query(attribute::NODE_INFO, 0)?,
            port_info: self.query(attribute::PORT_INFO, PORT.into())?,
            pkeys: self.query(attribute::PKEY_TABLE, 0)?,
        })
    }

    fn set_manager(&self, is_manager: bool) -> io::Result<()> {
        let mut bind = Bind {
            port: PORT,
            is_sm: is_manager.into(),
            tid_mask: OWNER_MASK,
            tid_value: self.owner,
            ..Bind::default()
        };
        if is_manager {
            for class in [
                class::SUBN_LID_ROUTED,
                class::SUBN_DIRECTED,
                class::SUBN_ADM,
            ] {
                bind.claim(class);
            }
        }
        self.program
            .call(&bind)
            .map_err(|error| failure("bind to", error))
    }

    fn send(&self, datagram: &Datagram) -> io::Result<()> {
        let mut mad = Mad(datagram.mad);
        if mad.expects_response() {
            mad.set_tid(mad.tid() & !OWNER_MASK | self.owner);
        }
        let address = Address {
            lid: datagram.dlid,
            qp: datagram.dest_qp,
            qkey: if mad.is_smp() { 0 } else { GSI_QKEY },
            ..Address::default()
        };
        self.program
            .send_to(address, &mad)
            .map_err(|error| failure("send on", error))
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = self.program.handle().close();
        if let Some(receiver) = self.receiver.take() {
            let _ = receiver.join();
        }
    }
}

/// Ends when the handle is closed, the adapter has gone or the machine has stopped.
fn receive_all(program: &Program, inbox: &Inbox) {
    loop {
        let items = match program.receive() {
            Ok(items) => items,
            Err(CallError::Status(Error::NOT_READY)) => {
                thread::sleep(RETRY_INTERVAL);
                continue;
            }
            Err(_) => return,
        };
        for item in items.iter().filter(|item| item.kind == Received::MAD) {
            inbox.deliver(Datagram {
                dlid: 0,
                slid: item.address.lid,
                dest_qp: (!Mad::from_array(&item.mad).is_smp()).into(),
                source_qp: item.address.qp,
                timed_out: false,
                mad: item.mad,
            });
        }
    }
}

fn failure(action: &str, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot {action} adapter 0: {cause}"))
}
