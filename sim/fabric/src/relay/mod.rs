//! Plays ibsim to programs that run under `libumad2sim.so`.

mod local;
mod pending;
mod remote;
mod session;

use std::{
    collections::HashMap, ffi::OsString, io, net::Shutdown, os::unix::net::UnixDatagram, sync::Arc,
    thread::JoinHandle, time::Duration,
};

use zerocopy::IntoBytes;

pub use local::{Attachment, Host, Identity};
pub use pending::Patience;
pub use session::Inbox;

use crate::{
    DUT, Datagram, Error, Fabric, Tools,
    protocol::{Connect, Control, ControlData, address, kind, retry_interrupted},
    spawn,
};
use local::Local;
use remote::Remotes;
use session::Session;

/// How soon a program that was killed gives up its place.
const REAP_INTERVAL: Duration = Duration::from_millis(200);

/// The node that a program sits on.
trait Seat: Send + Sync {
    /// Answers a control request about the node.
    fn describe(&self, kind: u32, data: &ControlData) -> io::Result<ControlData>;
    fn set_manager(&self, is_manager: bool) -> io::Result<()>;
    fn send(&self, datagram: Datagram) -> io::Result<()>;
}

/// Attaches each libibumad program to the node that its `SIM_HOST` names, or else to `dut`.
pub struct Relay {
    control: Arc<UnixDatagram>,
    environment: Vec<(&'static str, OsString)>,
    server: Option<JoinHandle<()>>,
    _scratch: tempfile::TempDir,
}

impl Relay {
    /// Starts serving. Programs on `dut` go through `host`.
    pub fn start(fabric: &Fabric, host: impl Host, patience: Patience) -> Result<Self, Error> {
        let scratch = tempfile::Builder::new().prefix("relay-").tempdir()?;
        let base = scratch
            .path()
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let mut environment = Tools::find().preload(scratch.path())?;
        environment
            .extend(["OSM_CACHE_DIR", "OSM_TMP_DIR"].map(|name| (name, scratch.path().into())));
        environment.push(("IBSIM_SOCKNAME", base.clone().into()));
        if std::env::var_os("SIM_HOST").is_none() {
            // Without a name, each program warns that it was given one.
            environment.push(("SIM_HOST", DUT.into()));
        }
        // Any other value would send the programs to an ibsim on the network.
        environment.push(("IBSIM_SERVER_NAME", OsString::new()));

        let control = Arc::new(UnixDatagram::bind_addr(&address(&base, "ctl")?)?);
        control.set_read_timeout(Some(REAP_INTERVAL))?;
        let server = Server {
            control: control.clone(),
            base,
            remotes: Remotes::new(fabric),
            host: Box::new(host),
            patience,
            sessions: HashMap::new(),
            next_id: 0,
        };
        Ok(Self {
            control,
            environment,
            server: Some(spawn("relay", move || server.run())?),
            _scratch: scratch,
        })
    }

    /// The variables under which a program uses this relay.
    ///
    /// The program's working directory must be writable: `libumad2sim.so` builds a sysfs there.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        self.environment.clone()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Read);
        if let Some(server) = self.server.take() {
            let _ = server.join();
        }
    }
}

struct Server {
    control: Arc<UnixDatagram>,
    base: String,
    remotes: Remotes,
    host: Box<dyn Host>,
    patience: Patience,
    sessions: HashMap<u32, Session>,
    next_id: u32,
}

impl Server {
    fn run(mut self) {
        let mut bytes = [0; size_of::<Control>()];
        loop {
            let received = retry_interrupted(|| self.control.recv_from(&mut bytes));
            self.sessions.retain(|_, session| session.is_alive());
            match received {
                Ok((0, _)) => return,
                Ok((length, sender)) => {
                    let Some(mut message) = Control::parse(&bytes[..length]) else {
                        continue;
                    };
                    match self.answer(&message) {
                        Ok(data) => message.data = data,
                        Err(error) => {
                            // All that the program can say is "ctl error".
                            eprintln!("mlx4sim: {error}");
                            message.kind = kind::ERROR;
                        }
                    }
                    let _ = self.control.send_to_addr(message.as_bytes(), &sender);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // An empty read has no sender, which std reports as an error.
                Err(_) => return,
            }
        }
    }

    fn answer(&mut self, request: &Control) -> io::Result<ControlData> {
        if request.kind == kind::CONNECT {
            return self.connect(&Connect::parse(&request.data));
        }
        if request.kind == kind::DISCONNECT {
            self.sessions.remove(&request.client);
            return Ok(request.data);
        }
        let session = self
            .sessions
            .get(&request.client)
            .ok_or_else(|| io::Error::other("a program used the fabric after leaving it"))?;
        if request.kind == kind::SET_IS_SM {
            session.set_manager(request.data[..4] != [0; 4])?;
            return Ok(request.data);
        }
        session.seat().describe(request.kind, &request.data)
    }

    fn connect(&mut self, request: &Connect) -> io::Result<ControlData> {
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        let node = match request.node() {
            unnamed if unnamed.is_empty() => DUT.into(),
            named => named,
        };
        let take_seat = |inbox| -> io::Result<Arc<dyn Seat>> {
            Ok(match node.as_str() {
                DUT => Arc::new(Local::new(self.host.attach(inbox)?)?),
                other => {
                    let attachment = self.remotes.attach(other, inbox)?;
                    Arc::new(Local::new(attachment)?)
                }
            })
        };
        let session = Session::start(&self.base, id, request.id, self.patience, take_seat)?;
        self.sessions.insert(id, session);
        let answer = Connect::new(id, &node, false);
        Ok(Control::new(id, kind::CONNECT, answer.as_bytes()).data)
    }
}
