//! Each diagnosis of `mlx4ctl doctor`, provoked on the built driver.

use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;

use ib_mad::{Mad, attribute, class};
use mlx4_abi::ioctl::Error;
use mlx4_card::Event;
use mlx4_client::frame::{self, Call, PATH_VARIABLE};
use mlx4_kernel::{PnpEvent, PowerEvent, RegistryValue};
use mlx4_tests::{LID, Mlx4ctl, Outcome, Run, active, finish, program};
use mlx4sim::{Machine, packet};
use serde_json::Value;

/// The findings, as `severity code`.
fn findings(report: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|finding| format!("{} {}", text(&finding["severity"]), text(&finding["code"])))
        .collect()
}

/// Also checks that the exit status tells whether there was a problem.
#[track_caller]
fn assert_finds(run: Outcome, expected: &str) -> Vec<String> {
    let found = findings(&run.json("-"));
    assert!(
        found.iter().any(|finding| finding == expected),
        "no {expected} in {}",
        run.stdout
    );
    let _ = run.exits(
        found
            .iter()
            .any(|finding| finding.starts_with("problem"))
            .into(),
    );
    found
}

#[track_caller]
fn diagnose(machine: &Machine, options: &str, expected: &str) -> Vec<String> {
    assert_finds(
        Mlx4ctl::on(machine).run(&format!("doctor --json {options}")),
        expected,
    )
}

/// A port that no subnet manager has seen.
fn in_init(builder: mlx4sim::Builder) -> Machine {
    let machine = builder.start().unwrap();
    machine.adapter(0).settle().unwrap();
    machine
}

#[test]
fn a_healthy_fabric_has_no_problem_until_its_manager_leaves() {
    let run = Run::new().options("--set StatFlags=0x100").script(
        "start_opensm sm
        answers() { mlx4ctl doctor --port 1 --json >healthy && grep -q '\"subnet_manager\"' healthy; }
        retry answers
        kill $!; wait $! || true
        mlx4ctl doctor --json >left; mlx4ctl doctor",
    );
    let run = run.success();
    assert_eq!(
        findings(&run.json("healthy")),
        ["ok tracing", "ok active", "ok subnet_manager"]
    );
    assert_eq!(
        findings(&run.json("left"))[2..],
        ["warning no_subnet_manager", "note link_down"]
    );
    assert!(
        run.stdout
            .contains("warning  adapter 0 port 1: No subnet manager"),
        "{}",
        run.stdout
    );
}

#[test]
fn a_host_that_answers_for_its_departed_manager_is_not_one() {
    let run = Run::new().script("opensm -o >/dev/null; mlx4ctl doctor --json");
    assert_finds(run, "warning no_subnet_manager");
}

#[test]
fn a_firmware_that_refuses_the_doctor() {
    let machine = in_init(Machine::builder());
    machine
        .adapter(0)
        .add_fault("cmd=MAD_IFC:status=1".parse().unwrap());
    diagnose(&machine, "", "problem check_failed");
}

#[test]
fn driver_not_loaded() {
    let machine = active(Machine::builder());
    machine.adapter(0).pnp(PnpEvent::Disable).unwrap();
    diagnose(&machine, "", "problem driver_not_loaded");
}

/// The simulated kernel has no users, so a stand-in refuses the open as Windows would.
#[test]
fn not_elevated() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tag, call) = frame::read_call(&stream).unwrap();
            let answer = match call {
                Call::Enumerate => Ok(vec![0]),
                _ => Err(Error::ACCESS_DENIED),
            };
            frame::write_answer(&stream, tag, &answer).unwrap();
        }
    });
    let mut doctor = Command::new(program("mlx4ctl"));
    doctor.args(["doctor", "--json"]).env(PATH_VARIABLE, path);
    assert_finds(finish(doctor), "problem not_elevated");
}

#[test]
fn flags_and_filters_that_print_nothing() {
    let machine = in_init(Machine::builder());
    let mlx4ctl = Mlx4ctl::on(&machine);
    for (change, expected) in [
        ("flags 0", "note trace_off"),
        ("flags recv,sync", "problem only_modifiers"),
        ("flags mad,quiet", "note quiet"),
        ("flags grh", "warning only_grh"),
        ("filter --lid 9", "note filter_set"),
    ] {
        let _ = mlx4ctl.run(change).success();
        diagnose(&machine, "", expected);
    }
}

#[test]
fn a_registry_value_that_is_not_yet_in_force() {
    let machine = in_init(Machine::builder().set("StatFlags", 1));
    let differs = "warning registry_differs";
    machine.set_parameter("StatFlags", RegistryValue::dword(0x7f));
    diagnose(&machine, "", differs);
    machine.adapter(0).restart().unwrap();
    assert!(!diagnose(&machine, "", "ok tracing").contains(&differs.into()));
}

#[test]
fn the_ninth_adapter_has_no_slot() {
    let machine = Machine::builder()
        .adapters(9)
        .single_port()
        .start()
        .unwrap();
    diagnose(&machine, "--adapter 8", "problem no_slot");
    let status = Mlx4ctl::on(&machine)
        .run("status --json")
        .success()
        .json("-");
    assert_eq!(
        (
            &status["adapters"][7]["slot"],
            &status["adapters"][8]["slot"]
        ),
        (&7.into(), &Value::Null)
    );
}

#[test]
fn no_manager_no_link_ethernet_and_sleep() {
    let machine = in_init(Machine::builder().card(|card| card.ports[1].ethernet = true));
    assert_eq!(
        diagnose(&machine, "", "problem no_subnet_manager")[2],
        "note ethernet_port"
    );
    diagnose(&machine, "--port 2", "problem ethernet_port");
    machine.adapter(0).inject(Event::LinkDown { port: 1 });
    diagnose(&machine, "", "problem link_down");
    machine.kernel().power(PowerEvent::Sleep).unwrap();
    diagnose(&machine, "", "problem adapter_stopped");
}

#[test]
fn a_manager_with_the_wrong_m_key() {
    let machine = in_init(Machine::builder());
    let adapter = machine.adapter(0);
    adapter.inject(Event::SetMKey {
        port: 1,
        key: 0x1234,
        protection: 2,
    });
    let mut request = Mad::get(class::SUBN_DIRECTED, attribute::PORT_INFO, 1, 1);
    assert!(request.set_route(&[1]));
    request.set_hop_pointer(1);
    adapter.receive_mad(1, 0, &request);
    adapter.settle().unwrap();
    let found = diagnose(&machine, "", "problem m_key_mismatch");
    assert!(!found.contains(&"problem no_subnet_manager".into()));
}

#[test]
fn packets_of_another_partition_and_a_port_outside_the_default_one() {
    let machine = active(Machine::builder().real_time());
    let adapter = machine.adapter(0);
    let request = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 1);
    let foreign = ib_wire::UdAddress {
        pkey: 0x8123,
        ..packet::address(&request, 7, LID)
    };
    adapter.receive(1, &packet::build(&foreign, &request.0));
    diagnose(&machine, "", "warning p_key_mismatch");
    adapter.inject(Event::SetPKey {
        port: 1,
        index: 0,
        key: 0x8123,
    });
    diagnose(&machine, "", "problem p_key_mismatch");
}

#[test]
fn packets_with_the_wrong_q_key() {
    let machine = active(Machine::builder().real_time());
    let request = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 1);
    let wrong = ib_wire::UdAddress {
        qkey: 0x1234,
        ..packet::address(&request, 7, LID)
    };
    machine
        .adapter(0)
        .receive(1, &packet::build(&wrong, &request.0));
    diagnose(&machine, "", "warning q_key_mismatch");
}

#[test]
fn a_port_that_its_manager_left_armed() {
    let machine = in_init(Machine::builder());
    let program = machine.adapter(0).open().unwrap();
    let get = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 1);
    let mut set = program.local_mad(1, &get).unwrap();
    set.set_method(ib_mad::method::SET);
    let info = set.port_info_mut();
    info.set_lid(LID);
    info.set_sm_lid(1);
    info.set_state(ib_mad::PortState::ARMED);
    info.set_physical_state(ib_mad::PhysicalState(0));
    assert_eq!(program.local_mad(1, &set).unwrap().status(), 0);
    diagnose(&machine, "", "problem armed");
}
