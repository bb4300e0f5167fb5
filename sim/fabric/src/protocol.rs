//! The datagrams that ibsim exchanges with its clients, and the names of their sockets.

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, big_endian};

use crate::{
    mad::{MAD_SIZE, Mad},
    rmpp,
};

/// `ETIMEDOUT`: the status with which a request comes back when nothing answered it.
const TIMED_OUT: u32 = 110;
const MAGIC: u32 = 0xdead_beef;

/// What a control message asks for.
pub mod kind {
    pub const ERROR: u32 = 0;
    pub const CONNECT: u32 = 1;
    pub const DISCONNECT: u32 = 2;
    pub const VENDOR: u32 = 4;
    pub const NODE_INFO: u32 = 7;
    pub const PORT_INFO: u32 = 8;
    pub const SET_IS_SM: u32 = 9;
    pub const PKEYS: u32 = 10;
}

pub type ControlData = [u8; 64];

/// A request on the control socket, and its answer.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Control {
    magic: u32,
    pub client: u32,
    pub kind: u32,
    length: u32,
    pub data: ControlData,
}

impl Control {
    pub fn new(client: u32, kind: u32, payload: &[u8]) -> Self {
        let mut data = [0; 64];
        data[..payload.len()].copy_from_slice(payload);
        Self {
            magic: MAGIC,
            client,
            kind,
            length: data.len() as u32,
            data,
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes)
            .ok()
            .filter(|control| control.magic == MAGIC)
    }
}

/// The data of [`kind::CONNECT`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Connect {
    /// In the request, the number in the client's socket names; in the answer, its client id.
    pub id: u32,
    qp: u32,
    takes_requests: u32,
    node: [u8; 32],
}

impl Connect {
    pub fn new(id: u32, node: &str, takes_requests: bool) -> Self {
        let mut connect = Self::new_zeroed();
        connect.id = id;
        connect.takes_requests = takes_requests.into();
        for (to, from) in connect.node[..31].iter_mut().zip(node.bytes()) {
            *to = from;
        }
        connect
    }

    pub fn parse(data: &ControlData) -> Self {
        let mut connect = Self::new_zeroed();
        connect
            .as_mut_bytes()
            .copy_from_slice(&data[..size_of::<Self>()]);
        connect
    }

    pub fn node(&self) -> String {
        let name = self.node.split(|&byte| byte == 0).next().unwrap_or(&[]);
        String::from_utf8_lossy(name).into_owned()
    }
}

/// A MAD with its addresses, as a libibumad program sends or receives it.
#[derive(Clone, Debug)]
pub struct Datagram {
    /// Destination LID; 0xffff for a directed route.
    pub dlid: u16,
    /// Source LID; 0 when sending stands for the port's own.
    pub slid: u16,
    /// Destination queue pair.
    pub dest_qp: u32,
    /// Source queue pair.
    pub source_qp: u32,
    /// This is the program's own request, handed back unanswered.
    pub timed_out: bool,
    /// The MAD. The hop pointer of a directed route is 0.
    pub mad: [u8; MAD_SIZE],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    dlid: big_endian::U16,
    _after_dlid: [u8; 2],
    slid: big_endian::U16,
    _after_slid: [u8; 2],
    dest_qp: big_endian::U32,
    source_qp: big_endian::U32,
    status: big_endian::U32,
    _after_status: [u8; 4],
    length: big_endian::U64,
    mad: Mad,
}

impl Datagram {
    pub(crate) fn send(&self, socket: &UnixDatagram) -> io::Result<()> {
        let packed = Packed {
            dlid: self.dlid.into(),
            slid: self.slid.into(),
            dest_qp: self.dest_qp.into(),
            source_qp: self.source_qp.into(),
            status: if self.timed_out { TIMED_OUT } else { 0 }.into(),
            length: (rmpp::length(&self.mad) as u64).into(),
            mad: self.mad,
            ..Packed::new_zeroed()
        };
        retry_interrupted(|| socket.send(packed.as_bytes())).map(drop)
    }

    /// Waits for the next datagram. Fails once the socket is shut down.
    pub(crate) fn receive(socket: &UnixDatagram) -> io::Result<Self> {
        let mut packed = Packed::new_zeroed();
        if retry_interrupted(|| socket.recv(packed.as_mut_bytes()))? != size_of::<Packed>() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // libumad2sim leaves the rest of a short MAD uninitialised.
        let length = packed.length.get().min(MAD_SIZE as u64) as usize;
        packed.mad[length..].fill(0);
        rmpp::record_length(&mut packed.mad, length);
        Ok(Self {
            dlid: packed.dlid.get(),
            slid: packed.slid.get(),
            dest_qp: packed.dest_qp.get(),
            source_qp: packed.source_qp.get(),
            timed_out: packed.status != 0,
            mad: packed.mad,
        })
    }
}

/// The abstract socket address `base:suffix`. ibsim counts the final NUL as part of a name.
pub fn address(base: &str, suffix: impl std::fmt::Display) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{base}:{suffix}\0"))
}

pub fn retry_interrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
