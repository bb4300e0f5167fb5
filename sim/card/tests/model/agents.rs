//! The firmware's subnet and performance agents.

use std::time::Duration;

use mlx4_card::{
    Counter, Event, Opcode, PortState, Profile,
    be::{get16, get32, get64},
};

use crate::rig::{LANDING, Rig};

fn set_state(rig: &mut Rig, state: u8) -> u16 {
    let mut info = [0; 64];
    info[32] = state;
    rig.ask(0x81, 2, 0x15, &info).unwrap().0
}

fn state(rig: &Rig) -> PortState {
    rig.card.port(1).unwrap().state
}

#[test]
fn a_port_reaches_init_silently_and_active_only_through_armed() {
    let mut rig = Rig::powered().up();
    assert_eq!((state(&rig), rig.events()), (PortState::Init, vec![]));
    assert_eq!(
        [4, 3, 4].map(|state| set_state(&mut rig, state)),
        [0x1c, 0, 0]
    );
    assert_eq!(
        (state(&rig), rig.events()),
        (PortState::Active, vec![0x0009_0004])
    );
    // The link outlasts the order to go down, so that the reply can leave.
    assert_eq!(
        (set_state(&mut rig, 1), state(&rig)),
        (0, PortState::Active)
    );
    rig.wait(Duration::from_secs(1));
    assert_eq!(
        (state(&rig), rig.events()),
        (PortState::Init, vec![0x0009_0004, 0x0009_0001])
    );
}

#[test]
fn tables_keep_what_is_set_and_the_rest_is_refused() {
    let mut rig = Rig::powered().up();
    for attribute in [0x16, 0x17] {
        rig.ask(1, 2, attribute, &[0x81, 0x23]).unwrap();
        assert_eq!(
            rig.ask(1, 1, attribute, &[]).unwrap().1[..3],
            [0x81, 0x23, 0]
        );
    }
    let guids = rig.ask(1, 2, 0x14, &[7; 16]).unwrap().1;
    assert_eq!(
        [get64(&guids, 0), get64(&guids, 8)],
        [rig.card.config().ports[0].guid, 0x0707_0707_0707_0707]
    );
    assert_eq!(rig.ask(1, 2, 0x11, &[]).unwrap().0, 0x0c);
    assert_eq!(rig.ask(1, 1, 0x12, &[]).unwrap().0, 0x0c);
    assert_eq!(rig.ask(1, 0x81, 0x11, &[]), Err(0x30));
}

#[test]
fn each_protection_level_hides_more_and_a_refusal_raises_trap_256() {
    let mut rig = Rig::active(Profile::Cx3);
    rig.post_receive(0, 296);
    let mut key_seen_at = |protection| {
        rig.inject(Event::SetMKey {
            port: 1,
            key: 77,
            protection,
        });
        rig.ask(1, 1, 0x15, &[]).map(|(_, data)| get64(&data, 0))
    };
    assert_eq!([0, 1, 2].map(&mut key_seen_at), [Ok(77), Ok(0), Err(0x30)]);
    assert_eq!(rig.completion().unwrap()[3] & 0xffff, 0);
    let trap = rig.host.at(LANDING + 40, 256);
    // Method and attribute; then the notice's number, issuer, offender and attribute.
    assert_eq!(
        [2, 16, 68, 70, 76, 82].map(|offset| get16(trap, offset)),
        [0x0105, 2, 256, 8, 0x30, 0x15]
    );
    assert_eq!(
        rig.command(Opcode::MAD_IFC, 3, 1, crate::rig::INPUT),
        Ok(())
    );
}

#[test]
fn counters_stick_at_all_ones_until_they_are_cleared() {
    let mut rig = Rig::active(Profile::Cx2);
    rig.inject(Event::SteadyTraffic {
        port: 1,
        bytes_per_second: 4_000_000_000,
    });
    rig.wait(Duration::from_secs(5));
    rig.inject(Event::SteadyTraffic {
        port: 1,
        bytes_per_second: 0,
    });
    rig.inject(Event::Count {
        port: 1,
        counter: Counter::ExcessiveBufferOverruns,
        amount: 16,
    });
    let basic = rig.ask(4, 1, 0x12, &[0, 1]).unwrap().1;
    assert_eq!((get32(&basic, 24), basic[19]), (u32::MAX, 0x0f));
    // Clear the transmit data counter alone.
    rig.ask(4, 2, 0x12, &[0, 1, 0x10, 0]).unwrap();
    rig.inject(Event::Traffic {
        port: 1,
        bytes: 1024,
    });
    let basic = rig.ask(4, 1, 0x12, &[0, 1]).unwrap().1;
    assert_eq!((get32(&basic, 24), get32(&basic, 28)), (256, u32::MAX));
    assert_eq!(
        get64(&rig.ask(4, 1, 0x1d, &[0, 1]).unwrap().1, 8),
        5_000_000_256
    );
    rig.inject(Event::ClearCounters { port: 1 });
    assert_eq!(get64(&rig.ask(4, 1, 0x1d, &[0, 1]).unwrap().1, 8), 0);
    assert_eq!(
        rig.card.true_count(&mut rig.host, 1, Counter::XmitData),
        5_000_000_256
    );
}

#[test]
fn the_first_connectx_lacks_the_extended_counters_and_says_so() {
    for (profile, status, flag) in [
        (Profile::Cx1, 0x0c, 0),
        (Profile::Cx2, 0, 1),
        (Profile::Cx3, 0, 1),
    ] {
        let mut rig = Rig::active(profile);
        assert_eq!(rig.ask(4, 1, 0x1d, &[0, 1]).unwrap().0, status);
        assert_eq!(get16(&rig.ask(4, 1, 1, &[]).unwrap().1, 2) >> 9 & 1, flag);
    }
}

#[test]
fn an_older_card_refuses_eight_vls_at_the_largest_mtu() {
    let mut rig = Rig::active(Profile::Cx2);
    assert_eq!(
        rig.mailbox(Opcode::SET_PORT, 1, &[(0, 0x0060_5080)]),
        Err(0x40)
    );
    assert_eq!(
        rig.mailbox(Opcode::SET_PORT, 1, &[(0, 0x0060_5040)]),
        Ok(())
    );
}
