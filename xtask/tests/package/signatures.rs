//! The signatures and the catalog, as osslsigncode and OpenSSL read them.

use std::fs;
use std::path::Path;

use crate::support::{Succeed, built, files_in, limited, packaged, tool};

/// Whether osslsigncode accepts `file` when it trusts only the package's certificate.
fn verifies(file: &Path, catalog: Option<&Path>) -> bool {
    let trusted = tempfile::NamedTempFile::new().unwrap();
    let pem = tool("openssl")
        .args(["x509", "-inform", "DER", "-in"])
        .arg(packaged("mlx4_bus.cer"))
        .succeed();
    fs::write(&trusted, pem).unwrap();
    let mut verify = tool("osslsigncode");
    verify
        .args(["verify", "-CAfile"])
        .arg(trusted.path())
        .arg("-in")
        .arg(file);
    if let Some(catalog) = catalog {
        verify.arg("-catalog").arg(catalog);
    }
    verify.output().unwrap().status.success()
}

#[test]
fn image_and_catalog_are_signed_and_the_catalog_holds_the_image() {
    for driver in ["mlx4_bus", "mlx4_ipoib", "samples/mlx4_sample"] {
        let [image, catalog] = ["sys", "cat"].map(|kind| packaged(&format!("{driver}.{kind}")));
        assert!(verifies(&image, None), "{driver}");
        assert!(verifies(&catalog, None), "{driver}");
        assert!(verifies(&image, Some(&catalog)), "{driver}");
    }
}

#[test]
fn a_changed_image_fails_both_checks() {
    let changed = tempfile::Builder::new().suffix(".sys").tempfile().unwrap();
    let mut bytes = fs::read(packaged("mlx4_bus.sys")).unwrap();
    bytes[0x500] ^= 1;
    fs::write(&changed, bytes).unwrap();
    assert!(!verifies(changed.path(), None));
    assert!(!verifies(changed.path(), Some(&packaged("mlx4_bus.cat"))));
}

#[test]
fn catalog_holds_the_hashes_of_the_inf_and_the_symbols() {
    let catalog = tool("openssl")
        .args(["asn1parse", "-inform", "DER", "-in"])
        .arg(packaged("mlx4_bus.cat"))
        .succeed();
    for name in ["mlx4_bus.inf", "mlx4_bus.pdb"] {
        for algorithm in ["-sha1", "-sha256"] {
            let line = tool("openssl")
                .args(["dgst", algorithm, "-r"])
                .arg(packaged(name))
                .succeed();
            let hash = line.split(' ').next().unwrap().to_uppercase();
            assert!(
                catalog.contains(&format!("[HEX DUMP]:{hash}\n")),
                "{name} {algorithm}"
            );
        }
    }
}

#[test]
fn certificate_can_only_sign_code() {
    let text = tool("openssl")
        .args(["x509", "-inform", "DER", "-text", "-in"])
        .arg(packaged("mlx4_bus.cer"))
        .succeed();
    assert!(
        text.contains("CA:FALSE") && text.contains("Code Signing"),
        "{text}"
    );
}

#[test]
fn certificate_is_valid_on_a_machine_whose_clock_is_a_week_behind() {
    let pem = tempfile::NamedTempFile::new().unwrap();
    tool("openssl")
        .args(["x509", "-inform", "DER", "-in"])
        .arg(packaged("mlx4_bus.cer"))
        .arg("-out")
        .arg(pem.path())
        .succeed();
    let week_ago = jiff::Timestamp::now().as_second() - 7 * 24 * 3600;
    tool("openssl")
        .args(["verify", "-attime", &week_ago.to_string(), "-CAfile"])
        .args([pem.path(), pem.path()])
        .succeed();
}

#[test]
fn the_zip_file_holds_the_package_and_its_checksums_are_right() {
    let name = concat!("mlx4_bus-", env!("CARGO_PKG_VERSION"), "-x64");
    let check = |folder: &Path, sums: &str| {
        let mut sha256sum = limited("sha256sum".as_ref());
        sha256sum.args(["--check", "--strict", sums]);
        sha256sum.current_dir(folder).succeed()
    };
    check(&built(""), &format!("{name}.zip.sha256"));

    let folder = tempfile::tempdir().unwrap();
    tool("python3")
        .args(["-m", "zipfile", "--extract"])
        .args([&built(&format!("{name}.zip")), folder.path()])
        .succeed();
    let unpacked = folder.path().join(name);
    assert!(check(&unpacked, "SHA256SUMS").contains("setup/common.ps1: OK"));
    let differences = limited("diff".as_ref())
        .args(["--recursive", "--exclude=SHA256SUMS"])
        .args([unpacked, packaged("")])
        .succeed();
    assert_eq!(differences, "");
}

#[test]
fn package_is_complete_and_has_nothing_else_such_as_a_key() {
    let names = |folder| -> Vec<String> {
        let files = files_in(&packaged(folder));
        files
            .iter()
            .map(|file| file.file_name().unwrap().display().to_string())
            .collect()
    };
    assert_eq!(
        names("").join(" "),
        "LICENSE-APACHE LICENSE-MIT install.ps1 libibumad.dll \
         mlx4_bus.cat mlx4_bus.cer mlx4_bus.inf mlx4_bus.pdb mlx4_bus.sys \
         mlx4_ipoib.cat mlx4_ipoib.inf mlx4_ipoib.pdb mlx4_ipoib.sys mlx4ctl.exe uninstall.ps1"
    );
    assert_eq!(
        names("setup"),
        [
            "cards.ps1",
            "common.ps1",
            "ipoib.ps1",
            "journal.ps1",
            "windows.ps1"
        ]
    );
    assert_eq!(names("registry").len(), 5);
}
