//! The generated headers, compiled for Windows.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use mlx4_abi::bus::*;
use mlx4_abi::ioctl::counters::{Counters as AdapterCounters, PortCounters};
use mlx4_abi::ioctl::mad::{Bind, Entries, SendMad};
use mlx4_abi::ioctl::message::Header;
use mlx4_abi::ioctl::trace::{Filter, Record};
use mlx4_abi::mad::*;
use mlx4_tests::{checkout, finish, tool};

fn compile(language: &str, source: &std::path::Path) {
    let mut clang = Command::new(tool("clang"));
    clang.args([
        "--target=x86_64-pc-windows-msvc",
        "-nostdinc",
        "-fsyntax-only",
    ]);
    clang.args(["-Wall", "-Wextra", "-Werror", "-x", language, "-I"]);
    clang.arg(checkout("crates/mlx4-abi/include")).arg(source);
    assert_eq!(finish(clang).success().stderr, "");
}

#[test]
fn c_and_cpp_lay_the_structures_out_as_version_2_does() -> anyhow::Result<()> {
    let mut source = String::from(
        "#include <mlx4_bus_interface.h>\n#include <mlx4_ioctl.h>\n\
#define offsetof __builtin_offsetof\n",
    );
    // The sizes are frozen: a change breaks every child that is already built.
    macro_rules! same_layout {
        ($($structure:ident $size:literal: $($field:ident)*;)*) => {$(
            let name = stringify!($structure);
            assert_eq!(size_of::<$structure>(), $size, "{name}");
            writeln!(source, "_Static_assert(sizeof(MLX4_{name}) == {}, \"\");", $size)?;
            $(
                let (field, offset) = (stringify!($field), offset_of!($structure, $field));
                writeln!(source, "_Static_assert(offsetof(MLX4_{name}, {field}) == {offset}, \"\");")?;
            )*
        )*};
    }
    same_layout! {
        PortInterface 256: version context reference dereference post_send set_notify arm_cq;
        Region 16: lkey;
        QpRequest 40: receive_cq sends pkey_index transport;
        QueuePair 16: qpn;
        DatagramSend 64: payload to;
        DatagramReceive 24: buffer;
        WorkCompletion 32: qpn source_lid flags syndrome;
        DmaBuffer 24: bus_address lkey;
        Segment 16: lkey;
        Address 56: lid has_route route;
        SendRequest 96: id segments options to;
        Completion 16: outcome;
        Registration 24: oui flags;
        MadSend 80: agent to;
        Received 80: length address;
        PortState 48: lid mtu;
        Counters 576: lower_bounds mads;
        Header 16: item_count;
        Bind 8: capabilities;
        SendMad 80: send;
        Entries 16: needed;
        Filter 12: lid;
        Record 512: ;
        AdapterCounters 144: totals;
        PortCounters 584: totals;
    }
    writeln!(
        source,
        "_Static_assert(MLX4_EMPTY == {}, \"\");",
        status::EMPTY
    )?;
    source +=
        "_Static_assert(MLX4_IOCTL_Bind == 0x8c4de040 && MLX4_IOCTL_Bind_VERSION == 2, \"\");";
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, source)?;
    compile("c", file.path());
    compile("c++", file.path());
    Ok(())
}
