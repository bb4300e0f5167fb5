//! A Linux TAP device: an Ethernet interface whose frames a program reads and writes.
//!
//! Users move such an interface into another network namespace, and rename it. So everything here
//! goes by the open file, and never by the name that the device was given.

#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "the TUN driver has only ioctls")]

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::{
            fs::{MetadataExt, OpenOptionsExt},
            net::UnixDatagram,
        },
    },
    time::Duration,
};

use libc::{IFNAMSIZ, c_int};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// The bytes of a `struct ifreq`: the name, then a union.
#[repr(C, align(8))]
struct Request([u8; size_of::<libc::ifreq>()]);

impl Request {
    fn new(name: &[u8], value: &[u8]) -> Self {
        let mut request = Self([0; _]);
        request.0[..name.len()].copy_from_slice(name);
        request.0[IFNAMSIZ..][..value.len()].copy_from_slice(value);
        request
    }

    /// `code` must be one that reads or writes at most an `ifreq`, and follows no pointer in it.
    unsafe fn send(mut self, to: impl AsFd, code: libc::Ioctl) -> io::Result<Self> {
        // SAFETY: the buffer is a whole, aligned `ifreq`, and the caller vouches for the code.
        checked(unsafe { libc::ioctl(to.as_fd().as_raw_fd(), code, &raw mut self.0) })?;
        Ok(self)
    }

    fn value<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|index| self.0[IFNAMSIZ + index])
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

/// An open TAP device. Unless it was made persistent beforehand, it goes when this is dropped.
pub struct Tap(File);

impl Tap {
    /// Makes the device, or opens a persistent one of that name. It has no carrier yet.
    pub fn open(name: &str) -> io::Result<Self> {
        // The kernel would take `%d` for a number of its choice.
        if name.len() >= IFNAMSIZ || name.contains(['%', '\0']) {
            let cause = "an interface's name has at most 15 bytes, and no %";
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK);
        let tap = Self(options.open("/dev/net/tun")?);
        let flags = (libc::IFF_TAP | libc::IFF_NO_PI) as u16;
        // SAFETY: TUNSETIFF takes a name and flags.
        unsafe {
            Request::new(name.as_bytes(), &flags.to_ne_bytes()).send(&tap.0, libc::TUNSETIFF)
        }?;
        tap.set_carrier(false)?;
        Ok(tap)
    }

    /// Says whether the link is up.
    pub fn set_carrier(&self, is_up: bool) -> io::Result<()> {
        let request = Request::new(&c_int::from(is_up).to_ne_bytes(), &[]);
        // SAFETY: TUNSETCARRIER reads one int, from the start of the buffer.
        unsafe { request.send(&self.0, libc::TUNSETCARRIER) }.map(drop)
    }

    /// Sets the interface's own address.
    pub fn set_mac(&self, mac: Mac) -> io::Result<()> {
        let address = [&libc::ARPHRD_ETHER.to_ne_bytes()[..], &mac].concat();
        // SAFETY: SIOCSIFHWADDR takes a `sockaddr` by value.
        unsafe { Request::new(&[], &address).send(&self.0, libc::SIOCSIFHWADDR) }.map(drop)
    }

    /// Sets the MTU and brings the interface up. That needs `CAP_NET_ADMIN`, unless both are so already.
    pub fn bring_up(&self, mtu: u16) -> io::Result<()> {
        let (socket, name) = (UnixDatagram::unbound()?, self.name()?);
        // SAFETY: each of the four codes below takes a name, and a number by value.
        let ask = |code, value: &[u8]| unsafe { Request::new(&name, value).send(&socket, code) };
        let mtu = c_int::from(mtu).to_ne_bytes();
        if ask(libc::SIOCGIFMTU, &[])?.value() != mtu {
            ask(libc::SIOCSIFMTU, &mtu)?;
        }
        let (flags, up) = (
            u16::from_ne_bytes(ask(libc::SIOCGIFFLAGS, &[])?.value()),
            libc::IFF_UP as u16,
        );
        if flags & up == 0 {
            ask(libc::SIOCSIFFLAGS, &(flags | up).to_ne_bytes())?;
        }
        Ok(())
    }

    /// Gives the IP stack a frame.
    pub fn write(&self, frame: &[u8]) -> io::Result<()> {
        (&self.0).write(frame).map(drop)
    }

    /// The next frame from the IP stack, unless `timeout` passes first.
    pub fn read<'a>(
        &self,
        buffer: &'a mut [u8],
        timeout: Duration,
    ) -> io::Result<Option<&'a [u8]>> {
        let mut wanted = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: the list has the one entry that the count says. The read reports any failure.
        unsafe {
            libc::poll(
                &raw mut wanted,
                1,
                timeout.as_millis().try_into().unwrap_or(c_int::MAX),
            )
        };
        match (&self.0).read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            length => Ok(Some(&buffer[..length?])),
        }
    }

    /// The multicast addresses that the IP stack wants on this interface.
    ///
    /// Moves the calling thread into the interface's network namespace, if that is another.
    pub fn multicast_list(&self) -> io::Result<Vec<Mac>> {
        self.enter_namespace()?;
        let (name, table) = (self.name()?, fs::read("/proc/thread-self/net/dev_mcast")?);
        let address = |line: &[u8]| {
            // The index, the name, two counts, and the address in hex.
            let mut words = line
                .split(|&byte| byte == b' ')
                .filter(|word| !word.is_empty());
            let digits = words
                .nth(1)
                .filter(|&word| word == name)
                .and(words.nth(2))?;
            let number = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
            number.to_be_bytes()[2..].try_into().ok()
        };
        Ok(table
            .split(|&byte| byte == b'\n')
            .filter_map(address)
            .collect())
    }

    fn name(&self) -> io::Result<Vec<u8>> {
        // SAFETY: TUNGETIFF writes a name and flags.
        let reply = unsafe { Request::new(&[], &[]).send(&self.0, libc::TUNGETIFF) }?;
        Ok(reply.0.into_iter().take_while(|&byte| byte != 0).collect())
    }

    fn enter_namespace(&self) -> io::Result<()> {
        // SAFETY: TUNGETDEVNETNS has no argument.
        let namespace =
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNGETDEVNETNS) }) {
                // SAFETY: the call has opened this descriptor, and nothing else owns it.
                Ok(descriptor) => unsafe { File::from_raw_fd(descriptor) },
                // A user who may not ask may not move the interface either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
                Err(error) => return Err(error),
            };
        if namespace.metadata()?.ino() != fs::metadata("/proc/thread-self/ns/net")?.ino() {
            // SAFETY: the call takes two numbers, and touches no memory.
            checked(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) })?;
        }
        Ok(())
    }
}
