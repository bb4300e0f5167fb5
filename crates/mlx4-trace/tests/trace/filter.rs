use ib_mad::exchange::TIMEOUT_NS;
use ib_mad::{attribute, class, method};
use mlx4_trace::Filter;
use proptest::prelude::*;

use crate::fixtures::*;

#[test]
fn each_condition_keeps_its_packets_and_no_others() {
    type Change = fn(&mut Filter, u8);
    let conditions: [Change; 7] = [
        |filter, off| filter.port = Some(1 + 16 * off),
        |filter, off| filter.qp = Some(1 - off),
        |filter, off| filter.class = Some(class::SUBN_DIRECTED + off),
        |filter, off| filter.method = Some(method::GET + off),
        |filter, off| filter.attribute = Some(attribute::NODE_INFO + u16::from(off)),
        |filter, off| filter.lid = Some(5 + u16::from(off)),
        // The port's own LID.
        |filter, off| filter.lid = Some(8 + u16::from(off)),
    ];
    for (condition, (off, kept)) in conditions
        .iter()
        .flat_map(|it| [(it, (0, 2)), (it, (1, 0))])
    {
        let mut filter = Filter::default();
        condition(&mut filter, off);
        let mut rig = Rig::new(4);
        rig.tracer.set_filter(&filter);
        rig.trace(sent(origin(0x401, 0), GRH_WQE, &get(1)));
        rig.trace(received(origin(0x1401, 0), &get(1)));
        assert_eq!(rig.tracer.recorded(), kept, "{filter:?}");
        assert_eq!(rig.print().matches("mlx4_bus").count() as u64, kept);
    }
}

#[test]
fn errors_only_still_pairs_what_it_hides() {
    let mut rig = Rig::new(8);
    rig.tracer.set_filter(&Filter {
        errors_only: true,
        ..Filter::default()
    });
    let mut refusal = reply_to(&get(2));
    refusal.set_status(0x1c);
    for tid in 1..=3 {
        rig.trace(sent(origin(0xd00, 0), PLAIN_WQE, &get(tid)));
    }
    rig.trace(received(origin(0xd00, 0), &reply_to(&get(1))));
    rig.trace(received(origin(0xd00, 0), &refusal));
    rig.debugger.now_ns = TIMEOUT_NS;
    let text = rig.drain();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), 4, "{text}");
    assert!(lines[0].contains("recv #5") && lines[2].contains("reply to #2"));
    assert!(lines[3].contains("unanswered: send #3"));
}

proptest! {
    #[test]
    fn a_filter_survives_packing(
        port in prop::option::of(0..16u8), qp in prop::option::of(0..16u8),
        class: Option<u8>, method: Option<u8>, attribute: Option<u16>, lid: Option<u16>,
        errors_only: bool,
    ) {
        let filter = Filter { port, qp, class, method, attribute, lid, errors_only };
        prop_assert_eq!(Filter::from_bits(filter.to_bits()), filter);
    }
}
