//! The adapters of a running `mlx4sim`, through its socket.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::socket::{self, Call, PATH_VARIABLE};

use super::NoDriver;
use crate::stop;

pub const NO_DRIVER_ADVICE: &str = "Run mlx4ctl inside `mlx4sim run -- COMMAND`. If it is, the debug log says why the adapter did not start.";
pub const ELEVATION_ADVICE: &str = "Run mlx4ctl as the user who started mlx4sim.";

/// Each adapter's number, and where to open it.
pub fn enumerate() -> Result<Vec<(u32, PathBuf)>> {
    let path = socket_path()?;
    let numbers = Handle::connect(&path)?.call(&Call::Enumerate, &|| false)?;
    Ok(numbers
        .into_iter()
        .map(|number| (number.into(), path.clone()))
        .collect())
}

/// Stores a DWORD under the service's `Parameters` key.
pub fn save_parameter(name: &str, value: u32) -> Result<()> {
    let call = Call::SetParameter {
        name: name.into(),
        value,
    };
    Handle::connect(&socket_path()?)?
        .call(&call, &|| false)
        .map(drop)
}

fn socket_path() -> Result<PathBuf, NoDriver> {
    let path = env::var_os(PATH_VARIABLE).map(PathBuf::from);
    path.ok_or_else(|| NoDriver(format!("{PATH_VARIABLE} is not set")))
}

pub struct Handle(BufReader<UnixStream>);

impl Handle {
    pub fn open(adapter: u32, path: &Path) -> Result<Self> {
        let mut handle = Self::connect(path)?;
        handle.call(&Call::Open { adapter }, &|| false)?;
        Ok(handle)
    }

    /// Returns the length of the reply. The request is cancelled once `give_up` says so.
    pub fn ioctl(
        &mut self,
        code: u32,
        input: &[u8],
        output: &mut [u8],
        give_up: &dyn Fn() -> bool,
    ) -> Result<usize> {
        let call = Call::Ioctl {
            code,
            input: input.to_vec(),
            output_len: output.len(),
        };
        let reply = self.call(&call, give_up)?;
        output
            .get_mut(..reply.len())
            .context("the reply is longer than its buffer")?
            .copy_from_slice(&reply);
        Ok(reply.len())
    }

    fn connect(path: &Path) -> Result<Self> {
        match UnixStream::connect(path) {
            Ok(stream) => Ok(Self(BufReader::new(stream))),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(Error::ACCESS_DENIED.into())
            }
            Err(error) => Err(NoDriver(format!("{}: {error}", path.display())).into()),
        }
    }

    fn call(&mut self, call: &Call, give_up: &dyn Fn() -> bool) -> Result<Vec<u8>> {
        match self.exchange(call, give_up) {
            Ok(answer) => Ok(answer?),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(error).context("mlx4sim is not understood")
            }
            Err(_) => Err(Error::REMOVED).context("mlx4sim has ended"),
        }
    }

    fn exchange(&mut self, call: &Call, give_up: &dyn Fn() -> bool) -> io::Result<socket::Answer> {
        socket::write_call(self.0.get_ref(), call)?;
        self.0
            .get_ref()
            .set_read_timeout(Some(stop::CHECK_INTERVAL))?;
        while let Err(error) = self.0.fill_buf() {
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                return Err(error);
            }
            if give_up() {
                socket::write_call(self.0.get_ref(), &Call::Cancel)?;
                break;
            }
        }
        self.0.get_ref().set_read_timeout(None)?;
        socket::read_answer(&mut self.0)
    }
}
