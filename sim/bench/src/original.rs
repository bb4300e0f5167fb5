//! The baseline: WinOFED's way of tracing, which printed each field with a call
//! of its own, from the post path and under the send lock.

use std::fmt;
use std::hint::black_box;
use std::io::Write;

use ib_wire::{Gid, UdHeader};
use mlx4_abi::bus::Segment;
use mlx4_trace::{WorkRequest, Wqe};

/// Formats each line into 256 bytes, as the original did, and then drops it.
#[derive(Default)]
pub struct Sink {
    pub calls: u32,
}

impl Sink {
    #[inline(never)]
    fn print(&mut self, line: fmt::Arguments<'_>) {
        let mut buffer = [0; 256];
        // No line comes near the buffer's size.
        let _ = writeln!(&mut buffer[..], "{line}");
        black_box(&buffer);
        self.calls += 1;
    }
}

fn halves(gid: Gid) -> (u64, u64) {
    let gid = u128::from_be_bytes(gid);
    ((gid >> 64) as u64, gid as u64)
}

/// Prints what StatFlags 0x7f selected.
pub fn trace(
    sink: &mut Sink,
    request: &WorkRequest,
    segment: &Segment,
    header: &UdHeader,
    wqe: Wqe<'_>,
) {
    macro_rules! lines {
        ($($format:literal $(, $value:expr)*;)*) => {
            $(sink.print(format_args!(concat!("\t ", $format) $(, $value)*));)*
        };
    }
    let UdHeader { lrh, bth, deth, .. } = header;

    lines! {
        "========== SEND WR on QP {:#x} ({:#x}) ==========", deth.source_qpn, deth.source_qpn;
        "wr_type {}", request.wr_type;
        "wr_id {:08x}", request.wr_id;
        "send_opt {:x}", request.send_opt;
        "immediate_data {:x}", request.immediate_data;
        "num_ds {}", black_box(1);
        "ds[0].va {:08x}", segment.bus_address;
        "ds[0].length {:x}", segment.length;
        "ds[0].lkey {:x}", segment.lkey;
        "========== UD HEADER ==========";
        "grh_present {}, imm_present {}, imm {:08x}", u8::from(header.grh.is_some()),
            u8::from(header.immediate.is_some()), request.immediate_data;
        "========== LRH ==========";
        "virtual_lane {:02x}", lrh.virtual_lane;
        "link_version {:02x}", lrh.link_version;
        "service_level {:02x}", lrh.service_level;
        "link_next_header {:02x}", lrh.link_next_header;
        "destination_lid {:04x}", lrh.destination_lid;
        "packet_length {:04x}", lrh.packet_length;
        "source_lid {:04x}", lrh.source_lid;
        "========== BTH ==========";
        "opcode {:02x}", bth.opcode;
        "solicited_event {:02x}", u8::from(bth.solicited_event);
        "mig_req {:02x}", u8::from(bth.mig_req);
        "header_version {:02x}", bth.header_version;
        "pkey {:04x}", bth.pkey;
        "destination_qpn {:08x}", bth.destination_qpn;
        "ack_req {:02x}", u8::from(bth.ack_req);
        "psn {:08x}", bth.psn;
        "========== DETH ==========";
        "qkey {:08x}", deth.qkey;
        "source_qpn {:08x}", deth.source_qpn;
    }
    if let Some(grh) = &header.grh {
        let (source, destination) = (halves(grh.source_gid), halves(grh.destination_gid));
        lines! {
            "========== GRH ==========";
            "ip_version {:02x}", grh.ip_version;
            "traffic_class {:02x}", grh.traffic_class;
            "flow_label {:08x}", grh.flow_label;
            "payload_length {:04x}", grh.payload_length;
            "next_header {:02x}", grh.next_header;
            "hop_limit {:02x}", grh.hop_limit;
            "source_gid {:08x}:{:08x}", source.0, source.1;
            "destination_gid {:08x}:{:08x}", destination.0, destination.1;
        }
    }
    let [owner, opcode, size] = wqe.control().owner_opcode_and_size();
    lines! {
        "========== MLX WQE ==========";
        "owner {:02x}", owner;
        "opcode {:02x}", opcode;
        "size {:02x}", size;
        "flags {:08x}", wqe.control().flags();
        "rlid {:04x}", wqe.rlid();
    }
}
