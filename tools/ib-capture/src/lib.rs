//! InfiniBand capture files.
//!
//! [`Reader`] streams pcap, pcapng and bare ERF, gzipped or not, in constant memory.
//! [`Writer`] makes the pcapng that Wireshark decodes.
//!
//! ```no_run
//! let mut reader = ib_capture::Reader::open("sweep.pcap")?;
//! while let Some(packet) = reader.next_packet()? {
//!     println!("frame {}: {} bytes", packet.frame, packet.data.len());
//! }
//! # Ok::<(), ib_capture::Error>(())
//! ```

#![forbid(unsafe_code)]

mod erf;
mod error;
mod input;
mod link_type;
mod packet;
mod pcapng;
mod read;
mod write;

pub use error::Error;
pub use input::Input;
pub use link_type::LinkType;
pub use packet::{Direction, Origin, Packet};
pub use read::Reader;
pub use write::Writer;
