//! One connection to ibsim, attached to one node.

use std::{
    io,
    net::Shutdown,
    os::unix::net::UnixDatagram,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use zerocopy::IntoBytes;

use crate::{
    Datagram, lock,
    protocol::{Connect, Control, ControlData, address, kind, retry_interrupted},
};

/// Only a dead ibsim takes this long.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

pub struct Client {
    id: u32,
    node: String,
    control: Mutex<UnixDatagram>,
    data: UnixDatagram,
}

impl Client {
    /// With `takes_requests`, ibsim forwards the requests that it has no handler for.
    pub fn connect(base: &str, node: &str, takes_requests: bool) -> io::Result<Self> {
        static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let control = UnixDatagram::bind_addr(&address(base, format_args!("ctl{number}"))?)?;
        control.connect_addr(&address(base, "ctl")?)?;
        control.set_read_timeout(Some(GIVE_UP_AFTER))?;
        let data = UnixDatagram::bind_addr(&address(base, format_args!("in{number}"))?)?;

        let request = Connect::new(number, node, takes_requests);
        let request = Control::new(0, kind::CONNECT, request.as_bytes());
        let answer = Connect::parse(&exchange(&control, request)?);
        data.connect_addr(&address(base, format_args!("out{}", answer.id))?)?;
        Ok(Self {
            id: answer.id,
            node: answer.node(),
            control: Mutex::new(control),
            data,
        })
    }

    /// The node's name, also if it was asked for by its description.
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn control(&self, kind: u32, payload: &[u8]) -> io::Result<ControlData> {
        exchange(&lock(&self.control), Control::new(self.id, kind, payload))
    }

    pub fn send(&self, datagram: &Datagram) -> io::Result<()> {
        datagram.send(&self.data)
    }

    /// ibsim spins while a client's socket is full, so whoever sends must keep receiving.
    pub fn receive(&self) -> io::Result<Datagram> {
        Datagram::receive(&self.data)
    }

    pub fn set_receive_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.data.set_read_timeout(Some(timeout))
    }

    /// Makes `receive` fail, also on a thread that is waiting in it.
    pub fn stop_receiving(&self) {
        let _ = self.data.shutdown(Shutdown::Read);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop_receiving();
        let _ = self.control(kind::DISCONNECT, &[]);
    }
}

fn exchange(socket: &UnixDatagram, request: Control) -> io::Result<ControlData> {
    retry_interrupted(|| socket.send(request.as_bytes()))?;
    let mut bytes = [0; size_of::<Control>()];
    retry_interrupted(|| socket.recv(&mut bytes))?;
    match Control::parse(&bytes) {
        Some(answer) if answer.kind != kind::ERROR => Ok(answer.data),
        _ => Err(io::Error::other("ibsim refused the request")),
    }
}
