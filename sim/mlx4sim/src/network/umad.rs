//! What libibumad would ask of a kernel, done with the driver's IOCTLs and nothing else.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use ib_mad::service::{Address, Outcome};
use ib_mad::{Mad, attribute, capability, class};
use ib_wire::Lid;
use mlx4_abi::ioctl::Error;
use mlx4_client::Event;
use mlx4_fabric::{Attachment, Datagram, Identity, Inbox, RelayHost as Host};

use crate::{Adapter, CallError, Program};

const PORT: u8 = 1;
/// How long to wait before asking an adapter that is asleep or restarting again.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub struct Driver(pub Adapter);

impl Host for Driver {
    fn attach(&self, inbox: Inbox) -> io::Result<Box<dyn Attachment>> {
        let program = self
            .0
            .open_port(PORT)
            .map_err(|error| failure("open", error))?;
        program.handle().close_on_removal();
        let mut user = User {
            program: Arc::new(program),
            receiver: None,
        };
        let program = user.program.clone();
        user.receiver = Some(thread::spawn(move || receive_all(&program, &inbox)));
        Ok(Box::new(user))
    }
}

struct User {
    program: Arc<Program>,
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
        let bind = || {
            let bits = if is_manager { capability::IS_SM } else { 0 };
            self.program.device().bind(PORT, bits)?;
            let classes = [
                class::SUBN_LID_ROUTED,
                class::SUBN_DIRECTED,
                class::SUBN_ADM,
            ];
            let mut classes = classes.into_iter().filter(|_| is_manager);
            classes.try_for_each(|class| self.program.serve(class).map(drop))
        };
        bind().map_err(|error| failure("bind to", error))
    }

    fn send(&self, datagram: &Datagram) -> io::Result<()> {
        let (mad, lid) = (Mad(datagram.mad), Lid(datagram.dlid));
        let address = if mad.is_smp() {
            Address::smi(lid)
        } else {
            Address::gsi(lid)
        };
        let sent = self.program.send_to(address, &mad);
        sent.map(drop).map_err(|error| failure("send on", error))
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
        let items = match program.device().receive(None).map_err(CallError::from) {
            Ok(items) => items,
            Err(CallError::Status(Error::NOT_READY)) => {
                thread::sleep(RETRY_INTERVAL);
                continue;
            }
            Err(_) => return,
        };
        for item in (items.into_iter().filter_map(Event::into_mad))
            .filter(|item| item.outcome == Outcome::Received)
        {
            inbox.deliver(Datagram {
                dlid: 0,
                slid: item.address.lid.0,
                dest_qp: (!item.mad().is_smp()).into(),
                source_qp: item.address.qpn.get(),
                timed_out: false,
                mad: item.mad().0,
            });
        }
    }
}

fn failure(action: &str, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot {action} adapter 0: {cause}"))
}
