//! The adapters of a running `mlx4sim`, through its socket.

use std::collections::HashMap;
use std::env;
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mlx4_abi::ioctl;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendFlags, send};

use crate::frame::{self, Answer, Call, PATH_VARIABLE};
use crate::{Device, Error, Pending, Result, Transport};

/// The driver, as a program finds it.
#[derive(Clone, Debug)]
pub struct Driver {
    path: PathBuf,
    node: Option<String>,
}

impl Driver {
    /// What to do about [`Error::NoDriver`].
    pub const NO_DRIVER_ADVICE: &str = "Run the program inside `mlx4sim run -- COMMAND`. If it is, the debug log says why the adapter did not start.";
    /// What to do about `ACCESS_DENIED`.
    pub const ELEVATION_ADVICE: &str = "Run the program as the user who started mlx4sim.";

    /// The driver of the simulator that `MLX4SIM_SOCKET` names.
    pub fn new() -> Result<Self> {
        let path = env::var_os(PATH_VARIABLE).map(Self::at);
        path.ok_or_else(|| Error::NoDriver(format!("{PATH_VARIABLE} is not set")))
    }

    /// The driver of the simulator that listens at `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            node: None,
        }
    }

    /// What stands in for the driver on another node of the simulated fabric.
    #[must_use]
    pub fn on_node(self, node: &str) -> Self {
        Self {
            node: Some(node.into()),
            ..self
        }
    }

    /// The numbers of the adapters that are running.
    pub fn adapters(&self) -> Result<Vec<u32>> {
        let numbers = self.connect()?.call(&Call::Enumerate)?;
        Ok(numbers.into_iter().map(u32::from).collect())
    }

    /// Opens an adapter.
    pub fn open(&self, adapter: u32) -> Result<Device> {
        let connection = self.connect()?;
        connection.call(&Call::Open { adapter })?;
        Ok(Device::new(adapter, Box::new(connection)))
    }

    /// Stores a DWORD under the service's `Parameters` key.
    pub fn save_parameter(&self, name: &str, value: u32) -> Result<()> {
        let name = name.into();
        self.connect()?
            .call(&Call::SetParameter { name, value })
            .map(drop)
    }

    fn connect(&self) -> Result<Connection> {
        let stream = UnixStream::connect(&self.path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => ioctl::Error::ACCESS_DENIED.into(),
            _ => Error::NoDriver(format!("{}: {error}", self.path.display())),
        })?;
        let connection = Connection {
            stream,
            last_tag: Mutex::new(0),
            answers: Mutex::default(),
            answered: Condvar::new(),
        };
        if let Some(node) = self.node.clone() {
            connection.call(&Call::Attach { node })?;
        }
        Ok(connection)
    }
}

/// Has no thread of its own: one of the threads that wait reads the answers for all of them.
struct Connection {
    stream: UnixStream,
    /// Locked while a frame is written.
    last_tag: Mutex<u32>,
    answers: Mutex<Answers>,
    answered: Condvar,
}

#[derive(Default)]
struct Answers {
    by_tag: HashMap<u32, Answer>,
    has_reader: bool,
    /// Why no more answers come.
    end: Option<ErrorKind>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes without `SIGPIPE`, which would end a C program whose simulator has gone.
struct Writer<'a>(&'a UnixStream);

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    fn start(&self, call: &Call) -> Result<Tagged<'_>> {
        let mut tag = lock(&self.last_tag);
        *tag = tag.wrapping_add(1);
        frame::write_call(Writer(&self.stream), *tag, call).map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidData => Error::Io(error),
                _ => ioctl::Error::REMOVED.into(),
            }
        })?;
        Ok(Tagged(self, *tag))
    }

    fn call(&self, call: &Call) -> Result<Vec<u8>> {
        let answer = self.start(call)?.wait(None);
        answer.unwrap_or(Err(ioctl::Error::REMOVED.into()))
    }

    fn read(&self, timeout: Option<Duration>) -> io::Result<Option<(u32, Answer)>> {
        // A timeout too long to express is as good as none.
        if let Some(Ok(timeout)) = timeout.map(TryInto::try_into) {
            match poll(
                &mut [PollFd::new(&self.stream, PollFlags::IN)],
                Some(&timeout),
            ) {
                Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(None),
                result => result?,
            };
        }
        frame::read_answer(&self.stream).map(Some)
    }
}

impl Transport for Connection {
    fn submit(
        &self,
        code: u32,
        input: Vec<u8>,
        output_len: usize,
    ) -> Result<Box<dyn Pending + '_>> {
        let call = Call::Ioctl {
            code,
            input,
            output_len,
        };
        Ok(Box::new(self.start(&call)?))
    }

    fn close(&self) {
        // The simulator hangs up once the driver has let go of all that the handle held.
        let _ = self.stream.shutdown(Shutdown::Write);
        let tag = lock(&self.last_tag).wrapping_add(1);
        Tagged(self, tag).wait(Some(Duration::from_secs(10)));
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

struct Tagged<'a>(&'a Connection, u32);

impl Pending for Tagged<'_> {
    fn wait(&self, timeout: Option<Duration>) -> Option<Result<Vec<u8>>> {
        let &Self(connection, tag) = self;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut answers = lock(&connection.answers);
        loop {
            if let Some(answer) = answers.by_tag.remove(&tag) {
                return Some(answer.map_err(Error::from));
            }
            match answers.end {
                Some(ErrorKind::InvalidData) => {
                    return Some(Err(io::Error::other("mlx4sim is not understood").into()));
                }
                Some(_) => return Some(Err(ioctl::Error::REMOVED.into())),
                None => {}
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return None;
            } else if answers.has_reader {
                let waited =
                    (connection.answered).wait_timeout(answers, left.unwrap_or(Duration::MAX));
                answers = waited.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            answers.has_reader = true;
            drop(answers);
            let read = connection.read(left);
            answers = lock(&connection.answers);
            answers.has_reader = false;
            match read {
                Ok(answer) => answers.by_tag.extend(answer),
                Err(error) => answers.end = Some(error.kind()),
            }
            connection.answered.notify_all();
        }
    }

    fn cancel(&self) {
        let _writing = lock(&self.0.last_tag);
        let _ = frame::write_call(Writer(&self.0.stream), self.1, &Call::Cancel);
    }
}
