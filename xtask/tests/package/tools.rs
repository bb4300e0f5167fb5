//! The Linux tools away from the checkout.

use std::fs;

use crate::support::{Succeed, built, limited, packaged};

#[test]
fn copies_of_the_tools_run_the_driver_that_they_were_built_with() {
    let elsewhere = tempfile::Builder::new()
        .prefix("with space")
        .tempdir()
        .unwrap();
    let copy = elsewhere.path().join("mlx4sim");
    // Copying in another process keeps our other threads' children from holding the files open.
    limited("cp".as_ref())
        .args([built("bin/mlx4sim"), built("bin/mlx4ctl")])
        .arg(elsewhere.path())
        .succeed();

    let (program, driver) = (
        fs::read(&copy).unwrap(),
        fs::read(packaged("mlx4_bus.sys")).unwrap(),
    );
    assert!(
        program.windows(driver.len()).any(|bytes| bytes == driver),
        "the signed driver is not embedded"
    );
    let status = limited(&copy)
        .args([
            "run",
            "--set",
            "StatFlags=0x2000",
            "--",
            "mlx4ctl",
            "status",
            "--json",
        ])
        .current_dir(&elsewhere)
        .succeed();
    assert!(
        status.replace(' ', "").contains(r#""stat_flags":8192"#),
        "{status}"
    );
}
