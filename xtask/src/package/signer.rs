//! Test-signs files with a key that lasts for one build.

use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use crate::files;
use crate::process::{Run, command};

/// Dropping it deletes the private key, so a machine that trusts the certificate trusts this
/// build and nothing else.
pub struct Signer {
    private: TempDir,
}

impl Signer {
    /// Makes a key, and writes its self-signed certificate, in DER, to `certificate`.
    pub fn create(certificate: &Path) -> Result<Self> {
        let private = tempfile::tempdir()?;
        command("openssl")
            .args([
                "req",
                "-x509",
                "-config",
                "/dev/null",
                "-newkey",
                "rsa:3072",
                "-sha256",
            ])
            .args(["-days", "3650", "-subj", "/CN=mlx4_bus test certificate"])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", "extendedKeyUsage=codeSigning"])
            .args(["-noenc", "-keyout", "key.pem", "-out", "certificate.pem"])
            .current_dir(&private)
            .read()?;
        command("openssl")
            .args(["x509", "-in", "certificate.pem", "-outform", "DER", "-out"])
            .arg(certificate)
            .current_dir(&private)
            .read()?;
        Ok(Self { private })
    }

    /// Writes an image or a catalog to `signed`, with an Authenticode signature.
    pub fn sign(&self, unsigned: &[u8], signed: &Path) -> Result<()> {
        files::update(&self.private.path().join("unsigned"), unsigned)?;
        command("osslsigncode")
            .args([
                "sign",
                "-certs",
                "certificate.pem",
                "-key",
                "key.pem",
                "-h",
                "sha256",
            ])
            .args(["-n", "mlx4_bus", "-in", "unsigned", "-out"])
            .arg(signed)
            .current_dir(&self.private)
            .read()
            .map(drop)
    }
}
