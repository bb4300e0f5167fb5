//! Fetches the programs that the build and the tests need. They are unpacked under
//! `target/tools`, so set-up needs no root and starts no service.

mod checkers;
mod conda;
mod debian;
mod launcher;
mod release;
pub mod rust;
mod wine;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

pub use self::debian::{find, library_path};
pub use self::launcher::{clang_headers, quote};
pub use self::release::Release;
use crate::{files, paths};

/// Debian packages that are fetched together.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Toolset {
    /// clang, LLVM's binary tools, and mingw-w64's headers and import libraries
    Compiler,
    /// OpenSSL and osslsigncode
    Signing,
    /// OpenSM, ibsim and infiniband-diags
    Fabric,
    /// rdma-core's headers, which a test compiles a client of libibumad with
    UmadHeaders,
    /// Wireshark's command-line programs
    Tshark,
    /// QEMU 7.2, BusyBox and a Linux kernel, for the judge
    Guest,
    /// The verbs and network programs that the judge's guest runs
    GuestNetwork,
    /// Wine, for mlx4ctl.exe and the registry
    Wine,
    /// Python and pip, for the Speakeasy emulator
    Python,
    /// Callgrind, for the benchmark
    Valgrind,
}

impl Toolset {
    fn request(self, release: Release) -> debian::Request {
        let llvm = release.llvm();
        let compiler = format!("clang-{llvm} libclang1-{llvm} llvm-{llvm} mingw-w64-x86-64-dev");
        let (packages, even_if_installed) = match self {
            Self::Compiler => (compiler.as_str(), false),
            Self::Signing => ("openssl osslsigncode", false),
            Self::Fabric => ("opensm ibsim-utils infiniband-diags", true),
            Self::GuestNetwork => (
                "ibverbs-utils ibverbs-providers iproute2 dnsmasq-base",
                true,
            ),
            Self::UmadHeaders => ("libibumad-dev", true),
            Self::Tshark => ("tshark", false),
            Self::Wine => ("wine64 libwine", true),
            Self::Python => ("python3 python3-pip", false),
            Self::Valgrind => ("valgrind", false),
            // Later releases of QEMU crash when the proxy device runs without KVM. Later ones of
            // SeaBIOS put 64-bit BARs above 4 GiB, where the proxy does not see them.
            Self::Guest => (
                "qemu-system-x86/bookworm qemu-system-common/bookworm qemu-system-data/bookworm \
                 seabios/bookworm busybox-static linux-image-amd64",
                true,
            ),
        };
        debian::Request {
            packages: packages.to_owned(),
            even_if_installed,
        }
    }
}

/// Makes the toolsets' programs available through their launchers.
pub fn ensure(toolsets: &[Toolset]) -> Result<()> {
    let release = Release::running()?;
    let _lock = lock()?;
    for &toolset in toolsets {
        debian::unpack(&toolset.request(release), release)?;
        launcher::write_all(toolset)?;
    }
    Ok(())
}

/// Fetches all that any command needs.
pub fn everything() -> Result<()> {
    ensure(Toolset::value_variants())?;
    rust::windows_sysroot()?;
    checkers::ensure()
}

/// The library through which bindgen reads C headers.
pub fn libclang() -> Result<PathBuf> {
    let llvm = Release::running()?.llvm();
    find(&format!("usr/lib/x86_64-linux-gnu/libclang-{llvm}.so.1"))
}

/// Locks the tools' folder. Tests look for it at `target/tools`, so a shared one is linked there.
fn lock() -> Result<std::fs::File> {
    let (tools, local) = (paths::tools(), paths::target().join("tools"));
    let lock = files::lock(&tools)?;
    if local.canonicalize().ok() != tools.canonicalize().ok() {
        files::link(&tools, &local)?;
    }
    Ok(lock)
}
