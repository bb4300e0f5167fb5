//! Component masks. The bits are those of `IB_*_COMPMASK_*` in rdma-core's `iba_types.h`.

use ib_mad::attribute::{
    MC_MEMBER_RECORD, NODE_RECORD, PATH_RECORD, PORT_INFO_RECORD, SERVICE_RECORD, SM_INFO_RECORD,
};
use ib_mad::sa::{self, BadValue};
use ib_mad::{Mad, class};

fn query(record: u16, name: &str, value: &str) -> Result<Mad, BadValue> {
    let mut mad = Mad::get(class::SUBN_ADM, record, 0, 0);
    let component = sa::components(record).find(|each| each.name == name);
    component.unwrap().set(&mut mad, value).map(|()| mad)
}

#[test]
fn reserved_fields_have_bits_too() {
    let bits = [
        (NODE_RECORD, "NodeType", 4),
        (NODE_RECORD, "NodeString", 14),
        (PORT_INFO_RECORD, "CapabilityMask", 7),
        (PORT_INFO_RECORD, "LMC", 20),
        (PATH_RECORD, "SLID", 5),
        (PATH_RECORD, "NumbPath", 12),
        (PATH_RECORD, "Rate", 19),
        (MC_MEMBER_RECORD, "JoinState", 16),
        (SERVICE_RECORD, "ServiceName", 6),
        (SM_INFO_RECORD, "SMState", 6),
    ];
    for (record, name, bit) in bits {
        assert_eq!(
            query(record, name, "1").unwrap().component_mask(),
            1 << bit,
            "{name}"
        );
    }
    assert_eq!(
        query(PATH_RECORD, "ServiceID", "1")
            .unwrap()
            .component_mask(),
        0b11
    );
}

#[test]
fn values_are_numbers_names_gids_or_text_and_must_fit() {
    let bytes =
        |record, name, value| query(record, name, value).map(|mad| mad.0[sa::DATA..].to_vec());
    assert_eq!(
        bytes(PATH_RECORD, "DLID", "0x1234").unwrap()[40..42],
        [0x12, 0x34]
    );
    assert_eq!(bytes(NODE_RECORD, "NodeType", "switch").unwrap()[6], 2);
    assert_eq!(
        bytes(PORT_INFO_RECORD, "CapabilityMask", "IsSM").unwrap()[27],
        2
    );
    assert_eq!(
        bytes(MC_MEMBER_RECORD, "MGID", "ff12::1").unwrap()[..2],
        [0xff, 0x12]
    );
    assert_eq!(
        bytes(NODE_RECORD, "NodeString", "a=b").unwrap()[44..48],
        *b"a=b\0"
    );
    assert_eq!(bytes(PATH_RECORD, "SL", "16"), Err(BadValue::TooLarge(15)));
    assert_eq!(bytes(PATH_RECORD, "SLID", "-1"), Err(BadValue::Number));
    assert_eq!(bytes(PATH_RECORD, "DGID", "4"), Err(BadValue::Gid));
    assert_eq!(
        bytes(NODE_RECORD, "NodeString", &"a".repeat(65)),
        Err(BadValue::TooLong(64))
    );
}
