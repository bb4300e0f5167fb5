//! The releases of Debian that set-up can take its packages from.

use std::env::consts::{ARCH, OS};

use anyhow::{Result, bail};

use crate::files;

/// A supported system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// Debian 12
    Bookworm,
    /// Debian 13
    Trixie,
}

impl Release {
    /// This machine's release, or an error that says what is needed.
    pub fn running() -> Result<Self> {
        let os_release = files::read_text("/etc/os-release").unwrap_or_default();
        Self::described_by(&os_release, ARCH)
    }

    fn described_by(os_release: &str, architecture: &str) -> Result<Self> {
        let value = |key: &str| {
            let mut values = os_release.lines().filter_map(|line| line.strip_prefix(key));
            values.next().map(|value| value.trim_matches('"'))
        };
        match (architecture, value("ID="), value("VERSION_ID=")) {
            ("x86_64", Some("debian"), Some("12")) => Ok(Self::Bookworm),
            ("x86_64", Some("debian"), Some("13")) => Ok(Self::Trixie),
            _ => bail!(
                "this is {} on {architecture}, but set-up needs Debian 12 or 13 on x86_64: it \
                 unpacks Debian's clang, mingw-w64, OpenSM, ibsim and tshark. A container, a \
                 chroot or WSL 2 with one of them is enough.",
                value("PRETTY_NAME=").unwrap_or(OS)
            ),
        }
    }

    /// The major version of the release's default clang and LLVM.
    pub fn llvm(self) -> u32 {
        match self {
            Self::Bookworm => 14,
            Self::Trixie => 19,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn os_release(name: &str, id: &str, version: &str) -> String {
        format!("PRETTY_NAME=\"{name}\"\nVERSION_ID=\"{version}\"\nID={id}\nID_LIKE=debian\n")
    }

    #[test]
    fn debian_12_and_13_are_recognised() {
        for (version, release) in [("12", Release::Bookworm), ("13", Release::Trixie)] {
            let text = os_release("Debian GNU/Linux", "debian", version);
            assert_eq!(Release::described_by(&text, "x86_64").unwrap(), release);
        }
    }

    #[test]
    fn any_other_system_is_named_with_what_is_needed() {
        for (name, id, version, architecture) in [
            ("Ubuntu 24.04.1 LTS", "ubuntu", "24.04", "x86_64"),
            ("Debian GNU/Linux 11", "debian", "11", "x86_64"),
            ("Debian GNU/Linux 13", "debian", "13", "aarch64"),
        ] {
            let refusal = Release::described_by(&os_release(name, id, version), architecture);
            let message = refusal.unwrap_err().to_string();
            let expected = format!("{name} on {architecture}, but set-up needs Debian 12 or 13");
            assert!(message.contains(&expected), "{message}");
        }
    }
}
