//! One program's connection to the relay.

use std::{
    fs, io,
    net::Shutdown,
    os::unix::net::{SocketAddr, UnixDatagram},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use super::{
    Patience, Seat,
    pending::{Overdue, Pending},
};
use crate::{
    Datagram, lock,
    mad::{self, TID},
    protocol::address,
    spawn,
};

/// How late a timeout may be.
const TICK: Duration = Duration::from_millis(25);
/// A program that is stopped, in a debugger for one, loses what arrives after this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the MADs for one program go.
#[derive(Clone)]
pub struct Inbox(Arc<Program>);

struct Program {
    socket: UnixDatagram,
    pending: Mutex<Pending>,
}

impl Inbox {
    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Hands over a MAD, unless it is a response that nothing waits for or a request to a program that takes none.
    pub fn deliver(&self, mut datagram: Datagram) {
        // libumad2sim crashes on a MAD of a class that the program has not registered.
        let mut pending = lock(&self.0.pending);
        if mad::is_response(&datagram.mad) || datagram.timed_out {
            let Some(request) = pending.settle(&datagram.mad) else {
                return;
            };
            mad::put(&mut datagram.mad, TID, &request.mad[TID..TID + 8]);
        } else if !pending.is_manager {
            return;
        }
        drop(pending);
        let _ = datagram.send(&self.0.socket);
    }
}

pub struct Session {
    program: Arc<Program>,
    /// The program's control socket, which exists as long as the program does.
    lifeline: SocketAddr,
    /// The sysfs that the library builds, and leaves behind if the program is killed.
    sysfs: Option<PathBuf>,
    seat: Arc<dyn Seat>,
    sender: Option<JoinHandle<()>>,
}

impl Session {
    /// Starts client `id` for the program whose socket names end in `number`, its process ID.
    pub fn start(
        base: &str,
        id: u32,
        number: u32,
        patience: Patience,
        take_seat: impl FnOnce(Inbox) -> io::Result<Arc<dyn Seat>>,
    ) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(base, format_args!("out{id}"))?)?;
        socket.connect_addr(&address(base, format_args!("in{number}"))?)?;
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let program = Arc::new(Program {
            socket,
            pending: Mutex::new(Pending::new(patience)),
        });
        let seat = take_seat(Inbox(program.clone()))?;
        let (from, to) = (program.clone(), seat.clone());
        Ok(Self {
            lifeline: address(base, format_args!("ctl{number}"))?,
            sysfs: fs::read_link(format!("/proc/{number}/cwd"))
                .ok()
                .map(|directory| directory.join(format!("sys-{number}")))
                .filter(|path| !path.exists()),
            sender: Some(spawn("relay-send", move || from.send_all(&*to))?),
            program,
            seat,
        })
    }

    pub fn seat(&self) -> &dyn Seat {
        &*self.seat
    }

    pub fn set_manager(&self, is_manager: bool) -> io::Result<()> {
        lock(&self.program.pending).is_manager = is_manager;
        self.seat.set_manager(is_manager)
    }

    pub fn is_alive(&self) -> bool {
        let probe = UnixDatagram::unbound().and_then(|probe| probe.connect_addr(&self.lifeline));
        !probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // What the program has already written is still read, and sent.
        let _ = self.program.socket.shutdown(Shutdown::Read);
        if let Some(sender) = self.sender.take() {
            let _ = sender.join();
        }
        if lock(&self.program.pending).is_manager {
            let _ = self.seat.set_manager(false);
        }
        if let Some(sysfs) = self.sysfs.as_ref().filter(|_| !self.is_alive()) {
            let _ = fs::remove_dir_all(sysfs);
        }
    }
}

impl Program {
    /// A send that fails is a packet lost: its request is retried or times out.
    fn send_all(&self, seat: &dyn Seat) {
        let mut next_check = Instant::now() + TICK;
        loop {
            let received = Datagram::receive(&self.socket);
            let now = Instant::now();
            match received {
                Ok(datagram) => {
                    if mad::expects_response(&datagram.mad) {
                        lock(&self.pending).add(&datagram, now);
                    }
                    let _ = seat.send(datagram);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => return,
            }
            if now >= next_check {
                next_check = now + TICK;
                self.chase_overdue(seat, now);
            }
        }
    }

    fn chase_overdue(&self, seat: &dyn Seat, now: Instant) {
        let overdue = lock(&self.pending).take_overdue(now);
        for request in overdue {
            let _ = match request {
                Overdue::Resend(datagram) => seat.send(datagram),
                Overdue::GiveUp(mut datagram) => {
                    datagram.timed_out = true;
                    datagram.send(&self.socket)
                }
            };
        }
    }
}
