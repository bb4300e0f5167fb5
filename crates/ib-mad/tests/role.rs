//! The role of each kind of MAD. The numbers are those of the InfiniBand specification, as Linux's
//! `ib_mad.h` and `ib_cm.h` have them.

use ib_mad::{Mad, Role};

fn mad(class: u8, method: u8, attribute: u16, modifier: u32) -> Mad {
    Mad::request(class, method, attribute, modifier, 7)
}

fn with_rmpp(mut mad: Mad, kind: u8, flags: u8, segment: u8) -> Mad {
    mad.0[24..32].copy_from_slice(&[1, kind, flags, 0, 0, 0, 0, segment]);
    mad
}

/// The role, whether it is delivered by TID, and whether a response is owed.
fn verdict(mad: &Mad) -> (Role, bool, bool) {
    assert_eq!(Mad::padded(&mad.0[..Mad::ROLE_BYTES]).role(), mad.role());
    (mad.role(), mad.is_response(), mad.expects_response())
}

const REQUEST: (Role, bool, bool) = (Role::Request, false, true);
const RESPONSE: (Role, bool, bool) = (Role::Reply, true, false);

#[test]
fn the_method_decides_in_most_classes() {
    for class in [0x01, 0x03, 0x04, 0x09, 0x21, 0x30, 0x81] {
        let of = |method| verdict(&mad(class, method, 0x11, 1));
        for method in [0x01, 0x02, 0x06, 0x12, 0x13, 0x14, 0x15] {
            assert_eq!(of(method), REQUEST);
        }
        for method in [0x07, 0x81, 0x86, 0x92, 0x94, 0x95] {
            assert_eq!(of(method), RESPONSE);
        }
        assert_eq!(of(0x03), (Role::Message, false, false));
        assert_eq!(of(0x05), (Role::Trap, false, false));
    }
}

#[test]
fn a_baseboard_send_is_told_by_its_modifier() {
    assert_eq!(verdict(&mad(0x05, 0x03, 0x20, 0)), REQUEST);
    assert_eq!(verdict(&mad(0x05, 0x03, 0x20, 1)), RESPONSE);
    assert_eq!(verdict(&mad(0x05, 0x01, 0x10, 1)), REQUEST);
}

#[test]
fn cm_messages_are_told_by_their_attribute_and_delivered_by_method() {
    let expected: [(&[u16], _); 5] = [
        (&[0x10, 0x15, 0x17, 0x19, 0x1b], Role::Request),
        (&[0x12, 0x14, 0x16, 0x18, 0x1a, 0x1c], Role::Reply),
        (&[0x13], Role::ReplyAndRequest),
        (&[0x11], Role::Receipt),
        (&[0x40], Role::Message),
    ];
    for (attributes, role) in expected {
        for &attribute in attributes {
            let message = mad(0x07, 0x03, attribute, 0);
            assert_eq!(verdict(&message), (role, false, false));
        }
    }
    assert_eq!(verdict(&mad(0x07, 0x01, 0x01, 0)), REQUEST);
}

#[test]
fn only_the_first_segment_of_a_transfer_asks_or_answers() {
    let of = |method, kind, flags, segment| {
        verdict(&with_rmpp(mad(0x03, method, 0x35, 0), kind, flags, segment))
    };
    assert_eq!(of(0x14, 1, 3, 1), REQUEST);
    assert_eq!(of(0x14, 1, 5, 2), (Role::Segment, false, false));
    assert_eq!(of(0x92, 1, 3, 1), RESPONSE);
    assert_eq!(of(0x92, 1, 1, 2), (Role::Segment, true, false));
    for kind in 2..=5 {
        assert_eq!(of(0x12, kind, 1, 1), (Role::Overhead, false, false));
        assert_eq!(of(0x94, kind, 1, 1), (Role::Overhead, true, false));
    }
    // A whole message, as a program hands it over, and a header that is not active.
    assert_eq!(of(0x92, 0, 1, 0), RESPONSE);
    assert_eq!(of(0x12, 2, 0, 1), REQUEST);
    // In an SMP those bytes are the M_Key.
    assert_eq!(verdict(&with_rmpp(mad(1, 1, 0x11, 0), 2, 1, 1)), REQUEST);
}
