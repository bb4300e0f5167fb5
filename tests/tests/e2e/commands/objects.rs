//! A child driver's objects in `objects`, `status` and `dump`, against what the card model holds.

use std::mem::offset_of;

use mlx4_abi::bus::{PortInterface, QpRequest, QueuePair};
use mlx4_card::Event;
use mlx4_kernel::Irql;
use mlx4_tests::{Mlx4ctl, active};
use mlx4sim::{ChildDriver, Machine};
use serde_json::{Value, json};

/// Makes a PD, a CQ and a QP, and returns the QP's number.
fn create_queues(machine: &Machine, child: &ChildDriver) -> u32 {
    let (kernel, result) = (machine.kernel(), machine.kernel().allocate(64));
    let create = |routine, arguments: &[u64]| {
        let status = child.call_raw(Irql::PASSIVE, routine, &[arguments, &[result]].concat());
        assert_eq!(status.unwrap(), 0);
        u64::from_le_bytes(kernel.read(result, 8).unwrap().try_into().unwrap())
    };
    let pd = create(offset_of!(PortInterface, create_pd), &[]);
    let cq = create(offset_of!(PortInterface, create_cq), &[64, 0, 0]);
    let request = kernel.allocate(size_of::<QpRequest>());
    // Three handles; 8 sends and 16 receives; the Q_Key, with P_Key index 0.
    let words = [pd, cq, cq, 16 << 32 | 8, 0x0b1b].map(u64::to_le_bytes);
    kernel.write(request, words.as_flattened()).unwrap();
    create(offset_of!(PortInterface, create_qp), &[request]);
    let qpn = kernel
        .read(result + offset_of!(QueuePair, qpn) as u64, 4)
        .unwrap();
    u32::from_le_bytes(qpn.try_into().unwrap())
}

fn of_kind<'a>(owner: &'a Value, kind: &str) -> Vec<&'a Value> {
    let objects = owner["objects"].as_array().unwrap().iter();
    objects.filter(|object| object["kind"] == kind).collect()
}

#[test]
fn each_object_is_listed_under_its_owner_and_can_be_dumped() {
    let machine = active(Machine::builder());
    let (adapter, mlx4ctl) = (machine.adapter(0), Mlx4ctl::on(&machine));
    let adapter_of = |command| mlx4ctl.run(command).success().json("-")["adapters"][0].take();
    let children = [1, 2].map(|port| adapter.child_driver(port).unwrap());
    let qpns = children
        .each_ref()
        .map(|child| create_queues(&machine, child));

    let listed = adapter_of("objects --json");
    let [driver, first, second] = &listed["owners"].as_array().unwrap()[..] else {
        panic!("{listed}");
    };
    assert_eq!(
        (&driver["name"], of_kind(driver, "qp").len()),
        (&json!("mlx4_bus"), 4)
    );
    for ((owner, qpn), port) in [first, second].into_iter().zip(qpns).zip([1, 2]) {
        let [pd, cq, qp] = ["pd", "cq", "qp"].map(|kind| of_kind(owner, kind)[0]);
        let shown = ["number", "port", "qkey", "pd", "send_cq", "failed"].map(|key| &qp[key]);
        assert_eq!(
            json!(shown),
            json!([qpn, port, 0x0b1b, pd["number"], cq["number"], false])
        );
    }
    assert_eq!(adapter_of("objects --json --port 2")["owners"][1], *second);

    let context = adapter
        .with_card(|card, _| card.qp_context(qpns[0]))
        .unwrap();
    let hex: String = context.iter().map(|byte| format!("{byte:02x}")).collect();
    let report = adapter_of("dump all");
    assert_eq!(report["owners"], listed["owners"]);
    assert!(
        report["contexts"]
            .as_array()
            .unwrap()
            .iter()
            .any(|context| context["hex"] == hex)
    );
    let address = |arguments: String| mlx4ctl.run(&arguments).success().json("-")["address"].take();
    let rings = [qpns[0], qpns[1]].map(|qpn| address(format!("dump rq 1 --of {qpn} --json")));
    assert!(rings[0] != rings[1] && rings[0] != address("dump rq 1 --json".into()));

    adapter.inject(Event::QpError { qpn: qpns[1] });
    adapter.settle().unwrap();
    assert_eq!(
        adapter_of("status --json")["child_objects"],
        json!({ "count": 6, "failed": 1 })
    );
    let text = mlx4ctl.run("objects").success().stdout;
    let failed: Vec<_> = text
        .lines()
        .filter(|line| line.contains("failed"))
        .collect();
    assert!(
        failed.len() == 1 && failed[0].contains(&format!(" {:#x} ", qpns[1])),
        "{text}"
    );

    drop(children);
    assert_eq!(
        adapter_of("objects --json")["owners"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}
