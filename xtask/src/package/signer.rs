//! Test-signs files with a key that lasts for one build.

use std::path::Path;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use crate::files;
use crate::process::{Run, command};

/// Windows refuses a certificate that is not valid yet, and a test machine's clock is often behind.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// `uninstall.ps1` finds the certificate by this name.
const CONFIGURATION: &str = "
[req]
prompt = no
distinguished_name = subject
[subject]
CN = mlx4_bus test certificate
[ca]
default_ca = ca
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = policy
x509_extensions = extensions
[policy]
commonName = supplied
[extensions]
basicConstraints = critical,CA:FALSE
extendedKeyUsage = codeSigning
";

/// Dropping it deletes the private key, so a machine that trusts the certificate trusts this
/// build and nothing else.
pub struct Signer {
    private: TempDir,
}

impl Signer {
    /// Makes a key, and writes its self-signed certificate, in DER, to `certificate`.
    pub fn create(certificate: &Path, now: Timestamp) -> Result<Self> {
        let private = tempfile::tempdir()?;
        files::update(&private.path().join("openssl.cnf"), CONFIGURATION)?;
        files::update(&private.path().join("index"), "")?;
        let openssl = |arguments: &str| {
            let mut openssl = command("openssl");
            openssl.args(arguments.split_whitespace());
            openssl.current_dir(&private).read()
        };
        openssl("req -config openssl.cnf -newkey rsa:3072 -noenc -keyout key.pem -out request")?;
        // Before OpenSSL 3.4, only `ca` can set the start of a certificate's validity.
        let start = (now - CLOCK_TOLERANCE).strftime("%y%m%d%H%M%SZ");
        openssl(&format!(
            "ca -config openssl.cnf -batch -selfsign -notext -startdate {start} -days 3650 \
             -keyfile key.pem -in request -out certificate.pem"
        ))?;
        openssl("x509 -in certificate.pem -outform DER -out certificate.der")?;
        files::copy(&private.path().join("certificate.der"), certificate)?;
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
