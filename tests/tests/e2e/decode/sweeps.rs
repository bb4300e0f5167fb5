//! Sweeps that the driver records, judged by tshark and by the programs that asked.

use std::fs;

use mlx4_tests::Run;
use serde_json::Value;

use super::support::{decode, number, objects};
use super::wireshark::compare;

#[test]
fn a_sweep_and_queries_decode_as_tshark_and_saquery_read_them() {
    let script = "
        start_opensm sm
        mlx4ctl capture -w queries.pcapng -- sh -ec '
            ibnetdiscover; sminfo; mlx4ctl smp GUIDInfo 3; smpquery sl2vl 3; smpquery vlarb 3; perfquery 3 1; perfquery -x 3 1
            saquery -c; saquery NR 3; saquery -g; saquery PIR 3; saquery --src-to-dst 3:4 >path; smpquery portinfo 3 >port'
    ";
    let queries = Run::new().script(script).success();
    let sweep = Run::new()
        .script("mlx4ctl capture -w sweep.pcapng -- opensm -o --qos -f sm.log")
        .success();
    let mut compared = compare(&queries.path("queries.pcapng"));
    compared.extend(compare(&sweep.path("sweep.pcapng")));
    let required = "nodeinfo.nodeguid nodedescription.nodestring portinfo.lid switchinfo.linearfdbtop switchinfo.guid \
        p_keytable.p_keybase sltovlmappingtable.sltovllowbits vlarbitrationtable.weight linearforwardingtable.port \
        sminfo.smstate classportinfo.capabilitymask pathrecord.dlid mcmemberrecord.mgid sa.lid \
        portcounters.portxmitdata portcounters_ext.portxmitdata";
    for field in required.split_whitespace() {
        assert!(compared.contains(field), "{field} was not compared");
    }

    // Fields that tshark lacks. The programs print `name....value`.
    let mads = objects("", queries.path("queries.pcapng"));
    let last = |name: &str| {
        mads.iter()
            .rfind(|mad| mad["attribute_name"] == name && number(&mad["method"]) & 0x80 != 0)
            .unwrap()
    };
    let (path, port) = (
        &last("PathRecord")["records"][0]["data"],
        &last("PortInfo")["data"],
    );
    let lacking = [
        (&path["ServiceID"], "path", "service_id"),
        (&path["QoSClass"], "path", "qos_class"),
        (&port["CapabilityMask2"], "port", "CapabilityMask2"),
    ];
    for (ours, file, name) in lacking {
        let text = queries.read(file);
        let line = text
            .lines()
            .find(|line| line.trim().starts_with(name))
            .unwrap();
        assert_eq!(
            number(ours),
            number(&Value::from(line.rsplit('.').next().unwrap())),
            "{name}"
        );
    }
}

#[test]
fn a_keyed_sweep_leaves_no_key_in_a_capture_unless_asked() {
    const M_KEY: u64 = 0xdec0_ded5_ec2e_7ab1;
    let script = "mlx4ctl capture -w masked.pcapng -- mlx4ctl capture --show-keys -w shown.pcapng -- opensm -o -F keys -f sm.log";
    let run = Run::new()
        .file("keys", format!("m_key {M_KEY:#x}\n"))
        .script(script)
        .success();
    for (file, holds_key) in [("masked.pcapng", false), ("shown.pcapng", true)] {
        let bytes = fs::read(run.path(file)).unwrap();
        assert_eq!(
            bytes.windows(8).any(|window| window == M_KEY.to_be_bytes()),
            holds_key,
            "{file}"
        );
        for options in ["--detail --hex", "--json --hex"] {
            let shows_key = |more| {
                decode(&format!("{options} {more}"), run.path(file))
                    .success()
                    .stdout
                    .contains("dec0ded5")
            };
            assert_eq!(
                [shows_key(""), shows_key("--show-keys")],
                [false, holds_key],
                "{file} {options}"
            );
        }
    }
}
