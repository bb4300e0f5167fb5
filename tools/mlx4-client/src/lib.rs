//! The way from a program to the adapters of `mlx4_bus`: through the device interface on Windows,
//! and through the socket of `mlx4sim` elsewhere.
//!
//! ```no_run
//! use ib_mad::service::{Address, Registration, SendOptions};
//! use ib_mad::{Mad, attribute, class};
//!
//! let driver = mlx4_client::Driver::new()?;
//! let device = driver.open(driver.adapters()?[0])?;
//! device.bind(1, 0)?;
//! let agent = device.register(&Registration::default())?;
//! let request = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, 1);
//! let options = SendOptions { timeout_ms: 200, retries: 3, ..SendOptions::default() };
//! device.send(agent, &Address::directed(), &request.0, options)?;
//! println!("{:?}", device.receive(None)?);
//! # Ok::<(), mlx4_client::Error>(())
//! ```

mod device;
mod error;
pub mod frame;
mod mad;
#[cfg_attr(unix, path = "socket.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod transport;

pub use device::{Device, Listing, listing};
pub use error::{Error, Result};
pub use mad::{Event, MadEvent};
pub use os::Driver;
pub use transport::{Pending, Transport};
