//! Writes captures with an ERF header on each packet, which is the form that Wireshark decodes.

mod pcap;
mod pcapng;

pub use pcap::PcapWriter;
pub use pcapng::Writer;
