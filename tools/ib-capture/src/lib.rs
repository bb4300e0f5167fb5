//! Captures of InfiniBand and RoCE packets.
//!
//! [`Reader`] streams pcap, pcapng and bare ERF, compressed or not, in constant memory.
//! [`Writer`] makes the pcapng of `mlx4ctl capture`, and [`PcapWriter`] the pcap that ibdump makes.
//!
//! ```no_run
//! let mut reader = ib_capture::Reader::open("sweep.pcap")?;
//! while let Some(packet) = reader.next_packet()? {
//!     println!("frame {}: {} bytes", packet.frame, packet.data.len());
//! }
//! # Ok::<(), ib_capture::Error>(())
//! ```

#![forbid(unsafe_code)]

mod decompress;
mod erf;
mod error;
mod frame_kind;
mod input;
mod note;
mod origin;
mod packet;
mod read;
mod write;

pub use error::Error;
pub use frame_kind::FrameKind;
pub use input::Input;
pub use note::Note;
pub use origin::{Direction, Origin};
pub use packet::{Link, Packet};
pub use read::{Item, Reader};
pub use write::{PcapWriter, Writer};
