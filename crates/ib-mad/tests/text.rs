//! The summary line, the fields' text, and what holds for any 256 bytes.

use std::collections::BTreeSet;

use ib_mad::{
    Keys, MAX_FIELD_LINE, Mad, PhysicalState, PortState, attribute, class, method, names,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn lines(mad: &Mad) -> Vec<String> {
    mad.fields(Keys::Masked)
        .map(|field| field.to_string())
        .collect()
}

#[test]
fn the_summary_names_what_it_can() {
    let cases = [
        (
            0x01,
            0x81,
            0x15,
            0x001c,
            "SubnLID GetResp PortInfo",
            " status InvalidValue",
        ),
        (
            0x81,
            0x81,
            0x11,
            0x8000,
            "SubnDR GetResp NodeInfo",
            " route 0 status OK",
        ),
        (
            0x03,
            0x92,
            0x35,
            0x0300,
            "SubnAdm GetTableResp PathRecord",
            " status NoRecords",
        ),
        (
            0x04,
            0x81,
            0x1d,
            0x030d,
            "PerfMgt GetResp PortCountersExtended",
            " status Busy+UnsupportedAttribute+0x0300",
        ),
        (0x07, 0x03, 0x10, 0, "CM Send ConnectRequest", ""),
        (0x21, 0x02, 0x17, 0, "CC Set CongestionControlTable", ""),
        (
            0x04,
            0x12,
            0x99,
            0,
            "PerfMgt method:0x12 attribute:0x0099",
            "",
        ),
        (0x32, 0x01, 0x10, 0, "class:0x32 Get attribute:0x0010", ""),
    ];
    for (class, method, attribute, status, start, end) in cases {
        let mut mad = Mad::request(class, method, attribute, 0x80, 0xabc);
        mad.0[4..6].copy_from_slice(&u16::to_be_bytes(status));
        assert_eq!(
            mad.summary().to_string(),
            format!("{start} mod 0x80 tid 0x0000000000000abc{end}")
        );
    }
}

#[test]
fn the_summary_names_rmpp_and_traps() {
    let mut abort = Mad::request(class::SUBN_ADM, method::GET_TABLE, 0x11, 0, 0);
    abort.0[24..28].copy_from_slice(&[1, 4, 1, 126]);
    assert!(
        abort
            .summary()
            .to_string()
            .ends_with(" rmpp Abort TooManyRetries")
    );

    let mut trap = Mad::request(
        class::SUBN_LID_ROUTED,
        method::TRAP,
        attribute::NOTICE,
        0,
        0,
    );
    trap.0[64..70].copy_from_slice(&[0x82, 0, 0, 1, 1, 1]);
    assert!(
        trap.summary()
            .to_string()
            .ends_with(" trap 257 (bad P_Key)")
    );
}

#[test]
fn a_route_has_at_most_63_hops() {
    let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, 0);
    assert!(!mad.set_route(&[1; 64]));
    assert!(mad.set_route(&[1, 10, 19]));
    assert_eq!((mad.0[7], &mad.0[128..132]), (3, &[0, 1, 10, 19][..]));
    assert!(mad.summary().to_string().ends_with(" route 0,1,10,19"));
    assert!(!mad.summary().within(131).to_string().contains("route"));
    mad.set_hop_count(255);
    assert_eq!(mad.route().unwrap().ports().len(), 63);
}

#[test]
fn a_description_stays_inert() {
    let hostile = b"%n%s\r\n\x1b[2J\x9b<link cmd=\"g\">&\\\0hidden";
    let mut mad = Mad::request(
        class::SUBN_LID_ROUTED,
        method::GET_RESP,
        attribute::NODE_DESCRIPTION,
        0,
        0,
    );
    mad.0[64..][..hostile.len()].copy_from_slice(hostile);
    assert_eq!(
        lines(&mad)[1],
        r#"NodeString "\x25n\x25s\x0d\x0a\x1b[2J\x9b\x3clink cmd=\x22g\x22\x3e\x26\x5c""#
    );
}

#[test]
fn an_unknown_attribute_is_hex() {
    let mut mad = Mad::set(0x55, 0x1234, 0, 0);
    (mad.0[24], mad.0[57]) = (0xab, 0xcd);
    let zeros = " 00000000".repeat(7);
    assert_eq!(
        lines(&mad),
        [
            format!("Data[0] ab000000{zeros}"),
            format!("Data[32] 00cd0000{zeros} (then zeros)")
        ]
    );
}

/// A MAD of any bytes, mostly of a known class and attribute, and often a generic notice or a table.
fn any_mad() -> impl Strategy<Value = Mad> {
    let known: Vec<_> = (0..=u8::MAX)
        .filter(|class| !(0x31..=0x4f).contains(class))
        .flat_map(|class| names::attributes(class).map(move |(id, _)| (class, id)))
        .collect();
    let bytes = prop_oneof![4 => any::<[u8; 256]>(), 1 => Just([0xff; 256])];
    let traps = prop::sample::select(&[0_u16, 64, 128, 129, 144, 145, 256, 257, 259][..]);
    let subject = prop::option::weighted(0.9, prop::sample::select(known));
    (bytes, subject, traps, any::<bool>()).prop_map(|(bytes, subject, trap, is_table)| {
        let mut mad = Mad(bytes);
        if let Some((class, attribute)) = subject {
            mad.set_class(class);
            mad.set_attribute(attribute);
        }
        if mad.attribute() == attribute::NOTICE {
            let data = if mad.class() == class::SUBN_ADM {
                56
            } else {
                64
            };
            mad.0[data + 4..][..2].copy_from_slice(&trap.to_be_bytes());
        }
        if mad.class() == class::SUBN_ADM && is_table {
            mad.set_method(method::GET_TABLE_RESP);
            (mad.0[25], mad.0[44], mad.0[45]) = (1, 0, bytes[45] % 24);
        }
        mad
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(0x1b_4d_41_44),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_line_is_short_and_inert(mad in any_mad()) {
        let fields = mad.fields(Keys::Shown).map(|field| (field.to_string(), MAX_FIELD_LINE));
        // A summary must leave room for a heading in one call of DbgPrintEx, which takes 511 bytes.
        for (line, limit) in fields.chain([(mad.summary().to_string(), 420)]) {
            prop_assert!(line.len() <= limit, "{line}");
            prop_assert!(line.bytes().all(|b| matches!(b, b' '..=b'~') && !b"%<>&".contains(&b)), "{line}");
        }
    }

    #[test]
    fn masked_text_does_not_depend_on_the_keys(mad in any_mad()) {
        let mut masked = mad.clone();
        masked.mask_keys();
        prop_assert_eq!(lines(&mad), lines(&masked));
        prop_assert_eq!(format!("{mad:?}"), format!("{masked:?}"));
    }

    #[test]
    fn names_are_unique_within_a_part(mad in any_mad()) {
        let mut seen = BTreeSet::new();
        for field in mad.whole_fields(Keys::Masked) {
            prop_assert!(seen.insert(format!("{:?} {}", field.part, field.name)), "{field}");
        }
    }
}

/// The tables are checked against tshark, so this carries that check over to the accessors.
#[test]
fn typed_accessors_agree_with_the_tables() {
    let mut mad = Mad(std::array::from_fn(|index| (index * 73 + 41) as u8));
    mad.set_class(class::SUBN_DIRECTED);
    let check = |mad: &Mad, expected: &[(&str, u64)]| {
        for &(name, value) in expected {
            let field = mad
                .whole_fields(Keys::Shown)
                .filter(|field| field.name == name)
                .last();
            assert_eq!(
                field.and_then(|field| field.value.number()),
                Some(value),
                "{name}"
            );
        }
    };
    mad.set_attribute(attribute::PORT_INFO);
    let port = mad.port_info();
    check(
        &mad,
        &[
            ("HopPointer", mad.hop_pointer().into()),
            ("HopCount", mad.hop_count().into()),
            ("DrSLID", mad.dr_slid().into()),
            ("DrDLID", mad.dr_dlid().into()),
            ("D", mad.is_returning().into()),
            ("M_Key", port.m_key()),
            ("GIDPrefix", port.gid_prefix()),
            ("LID", port.lid().into()),
            ("MasterSMLID", port.sm_lid().into()),
            ("MasterSMSL", port.sm_sl().into()),
            ("LMC", port.lmc().into()),
            ("CapabilityMask", port.capability_mask().into()),
            ("PortState", port.state().0.into()),
            ("PortPhysicalState", port.physical_state().0.into()),
            ("LinkWidthActive", port.link_width_active().into()),
            ("LinkSpeedActive", port.link_speed_active().into()),
            ("LinkSpeedExtActive", port.link_speed_ext_active().into()),
            ("NeighborMTU", port.neighbor_mtu().into()),
            ("MTUCap", port.mtu_cap().into()),
            ("ClientReregister", port.client_reregister().into()),
            ("M_KeyProtectBits", port.m_key_protect_bits().into()),
            ("M_KeyViolations", port.m_key_violations().into()),
            ("P_KeyViolations", port.p_key_violations().into()),
            ("Q_KeyViolations", port.q_key_violations().into()),
            ("SubnetTimeOut", port.subnet_timeout().into()),
        ],
    );
    mad.set_attribute(attribute::NODE_INFO);
    let node = mad.node_info();
    check(
        &mad,
        &[
            ("M_Key", mad.m_key()),
            ("NodeGUID", node.node_guid()),
            ("PortGUID", node.port_guid()),
            ("SystemImageGUID", node.system_image_guid()),
            ("NumPorts", node.num_ports().into()),
            ("DeviceID", node.device_id().into()),
            ("VendorID", node.vendor_id().into()),
        ],
    );
}

#[test]
fn a_setter_leaves_its_neighbours_alone() {
    let mut mad = Mad([0xff; 256]);
    mad.set_class(class::SUBN_DIRECTED);
    mad.set_status(0x000c);
    mad.port_info_mut().set_state(PortState::INIT);
    mad.port_info_mut()
        .set_physical_state(PhysicalState::LINK_UP);
    mad.port_info_mut().set_lmc(0xf8);
    assert_eq!(mad.0[3..7], [0xff, 0x80, 0x0c, 0xff]);
    assert_eq!(mad.0[95..100], [0xff, 0xf2, 0x5f, 0xf8, 0xff]);
}
