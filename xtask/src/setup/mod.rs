//! Fetches the programs that the build and the tests need. They are unpacked under
//! `target/tools`, so set-up needs no root and starts no service.

mod checkers;
mod conda;
mod debian;
mod launcher;
pub mod rust;
mod wine;

use anyhow::Result;
use clap::ValueEnum;

pub use self::debian::{find, library_path};
pub use self::launcher::quote;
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
    /// Wireshark's command-line programs
    Tshark,
    /// QEMU 7.2, BusyBox and a Linux kernel, for the judge
    Guest,
    /// Wine, for mlx4ctl.exe and the registry
    Wine,
    /// Python and pip, for the Speakeasy emulator
    Python,
    /// Callgrind, for the benchmark
    Valgrind,
}

impl Toolset {
    fn request(self) -> debian::Request {
        let (packages, even_if_installed): (&[_], _) = match self {
            Self::Compiler => (
                &[
                    "clang-14",
                    "libclang1-14",
                    "llvm-14",
                    "mingw-w64-x86-64-dev",
                ],
                false,
            ),
            Self::Signing => (&["openssl", "osslsigncode"], false),
            Self::Fabric => (
                &["opensm", "ibsim-utils", "libumad2sim0", "infiniband-diags"],
                true,
            ),
            Self::Tshark => (&["tshark"], false),
            Self::Wine => (&["wine64", "libwine"], true),
            Self::Python => (&["python3", "python3-pip"], false),
            Self::Valgrind => (&["valgrind"], false),
            // Later releases of QEMU crash when the proxy device runs without KVM.
            Self::Guest => (
                &[
                    "qemu-system-x86/bookworm",
                    "qemu-system-common/bookworm",
                    "qemu-system-data/bookworm",
                    "seabios",
                    "busybox-static",
                    debian::KERNEL,
                ],
                true,
            ),
        };
        debian::Request {
            packages,
            even_if_installed,
        }
    }
}

/// Makes the toolsets' programs available through their launchers.
pub fn ensure(toolsets: &[Toolset]) -> Result<()> {
    let _lock = lock()?;
    for &toolset in toolsets {
        debian::unpack(&toolset.request())?;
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

/// Locks the tools' folder. Tests look for it at `target/tools`, so a shared one is linked there.
fn lock() -> Result<std::fs::File> {
    let (tools, local) = (paths::tools(), paths::target().join("tools"));
    let lock = files::lock(&tools)?;
    if local.canonicalize().ok() != tools.canonicalize().ok() {
        files::link(&tools, &local)?;
    }
    Ok(lock)
}
