use ib_mad::PortState;
use mlx4_trace::{Cause, Changed, Event, Filter, PortChange, Record, StatFlags};

use crate::fixtures::*;

fn port_change(changed: Changed) -> Event {
    Event::Port(PortChange {
        port: 2,
        changed,
        state: PortState::ACTIVE,
        lid: 4,
        sm_lid: 1,
    })
}

#[test]
fn events_print_with_no_flags_under_any_filter_and_once_under_sync() {
    for flags in [StatFlags::empty(), StatFlags::SYNC | StatFlags::MAD] {
        let mut rig = Rig::new(8);
        rig.tracer.set_filter(&Filter {
            port: Some(1),
            errors_only: true,
            ..Filter::default()
        });
        for event in [
            port_change(Changed::STATE),
            port_change(Changed::all() - Changed::STATE),
            Event::Failed(Cause::new("syndrome 0x07\n")),
            Event::Restarted,
        ] {
            assert!(rig.tracer.push_event(flags, 1_500_000_000, &event));
        }
        assert_eq!(
            rig.print(),
            "mlx4_bus[0] event #1 at 1.500000: port 2 changed: state Active\n\
             mlx4_bus[0] event #2 at 1.500000: port 2 changed: LID 4, manager at LID 1, \
             P_Key table, GID table, clients must re-register\n\
             mlx4_bus[0] event #3 at 1.500000: adapter failed: syndrome 0x07?\n\
             mlx4_bus[0] event #4 at 1.500000: adapter restarted\n"
        );
    }
}

#[test]
fn quiet_keeps_an_event_and_prints_nothing() {
    let mut rig = Rig::new(8);
    let event = Event::Failed(Cause::new("x".repeat(200)));
    assert!(!rig.tracer.push_event(StatFlags::QUIET, 0, &event));
    assert_eq!(rig.drain(), "");
    let mut record = Record::default();
    assert!(
        rig.tracer
            .read(&mut rig.tracer.cursor_at_start(), &mut record)
    );
    assert_eq!(
        (record.as_event(), record.wire_header()),
        (Some(event), None)
    );
    assert_eq!(
        event.to_string(),
        format!("adapter failed: {}...", "x".repeat(165))
    );
}
