//! The packaged driver in a loader that we did not write.

use serde_json::Value;

use crate::support::{Succeed, packaged, source, tool};

#[test]
fn driver_entry_binds_to_the_framework_and_reads_the_registry() {
    let report = tool("python3")
        .arg(source("xtask/tests/speakeasy/load.py"))
        .arg(packaged("mlx4_bus.sys"))
        .args(["StatFlags=0x7f", "TraceRecords=plenty"])
        .succeed();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["error"], Value::Null, "{report:#}");
    assert_eq!(report["status"], 0, "{report:#}");

    let calls = report["calls"].as_array().unwrap();
    let position = |name| {
        calls
            .iter()
            .position(|call| call == name)
            .unwrap_or_else(|| panic!("no {name} in {report:#}"))
    };
    let order = [
        "WdfVersionBind",
        "WdfDriverCreate",
        "WdfDriverOpenParametersRegistryKey",
        "WdfRegistryQueryValue",
        "WdfRegistryClose",
    ];
    assert!(order.map(position).is_sorted(), "{report:#}");
    let read = report["values_read"].as_array().unwrap();
    assert_eq!(
        read[..3],
        ["StatFlags", "ProcessorAffinity", "TraceRecords"]
    );

    let printed = report["printed"].as_str().unwrap();
    assert!(
        printed.contains("TraceRecords") && !printed.contains("StatFlags"),
        "{printed}"
    );
}
