//! What `mlx4ctl doctor` says of the manager, the cable and the card's past, and what it does not say.

use mlx4_card::{Counter, Event};
use mlx4_tests::{Mlx4ctl, Outcome, Run, data};
use mlx4sim::Machine;
use serde_json::Value;

/// The message and the advice of the one finding with `code`.
fn find(report: &Value, code: &str) -> Option<String> {
    let mut found = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["code"] == code);
    let text = found.next().map(|finding| {
        format!(
            "{} {} {}",
            finding["severity"], finding["message"], finding["advice"]
        )
    });
    assert_eq!(found.next(), None);
    text
}

#[track_caller]
fn assert_says(run: &Outcome, file: &str, code: &str, words: &[&str]) {
    let text =
        find(&run.json(file), code).unwrap_or_else(|| panic!("no {code} in {}", run.read(file)));
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

/// `examine FILE` saves the findings of port 1, and `says CODE FILE` succeeds if they have that code.
/// The doctor waits only a second for a reply, which a busy machine can exceed.
fn script(run: Run, script: &str) -> Outcome {
    let helpers = r#"
        examine() { mlx4ctl doctor --port 1 --json >$1 2>/dev/null || :; }
        says() { examine $2; grep -q "$1" $2; }
    "#;
    run.script(&format!("{helpers}{script}")).success()
}

#[test]
fn a_manager_on_standby_is_named_and_no_partition_is_blamed() {
    let run = script(
        Run::new(),
        r#"mkdir master standby
        SIM_HOST=peer OSM_CACHE_DIR=master opensm -d2 -p 14 -s 0 -f master.log >/dev/null &
        retry grep -qs 'SUBNET UP' master.log
        SIM_HOST=sm OSM_CACHE_DIR=standby opensm -d2 -p 1 -s 0 -f standby.log >/dev/null &
        retry grep -qs 'STANDBY' standby.log
        lid=$(mlx4ctl smp PortInfo 0,1,1 -m 1 -t 20000 | awk '$1 == "LID" {print $2}')
        misled() { ibportstate -D 0 1 smlid $lid >/dev/null; says sm_not_master found; }
        retry misled"#,
    );
    assert_says(&run, "found", "sm_not_master", &["warning", "standby"]);
    assert!(
        !run.read("found").contains("P_Key"),
        "{}",
        run.read("found")
    );
}

#[test]
fn a_cable_is_blamed_only_if_both_ends_could_do_better() {
    let run = script(
        Run::new(),
        r#"examine healthy
        mlx4sim event fabric Cable dut 1xQDR; retry says 'both ends' narrow
        mlx4sim event fabric Cable dut 4xSDR; retry says 'both ends' slow"#,
    );
    assert_eq!(find(&run.json("healthy"), "link_degraded"), None);
    assert_says(
        &run,
        "narrow",
        "link_degraded",
        &["1x QDR", "4x QDR enabled", "Reseat"],
    );
    assert_says(
        &run,
        "slow",
        "link_degraded",
        &["4x SDR", "4x QDR enabled", "Reseat"],
    );

    let set_so = script(
        Run::new().option("--fabric", data("faults/narrow.net")),
        "retry says 'end has no more' found",
    );
    assert_says(
        &set_so,
        "found",
        "link_degraded",
        &["runs at 1x", "LinkWidthEnabled"],
    );
    assert!(!set_so.read("found").contains("cable"));
}

#[test]
fn physical_errors_are_the_links_and_discards_are_not() {
    let machine = Machine::builder().real_time().start().unwrap();
    machine.adapter(0).settle().unwrap();
    let mlx4ctl = Mlx4ctl::on(&machine);
    let count = |counter, amount| {
        machine.adapter(0).inject(Event::Count {
            port: 1,
            counter,
            amount,
        });
        find(&mlx4ctl.run("doctor --json").json("-"), "link_errors")
    };
    assert_eq!(count(Counter::XmitDiscards, 500), None);
    assert!(
        count(Counter::SymbolErrors, 2)
            .unwrap()
            .starts_with("\"note\"")
    );
    let text = count(Counter::RcvErrors, 7).unwrap();
    assert!(
        text.starts_with("\"warning\"") && text.contains("symbol_errors 2, rcv_errors 7"),
        "{text}"
    );
}
