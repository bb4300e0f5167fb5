//! Management keys stay out of every output. The offsets here are the specification's.

use ib_mad::{Keys, MASK_BYTE, Mad, class, method};

const KEY: [u8; 8] = [0xde, 0xc0, 0xde, 0xd5, 0xec, 0x2e, 0x7a, 0xb1];
const KEY_TEXT: &str = "dec0ded5ec2e7ab1";
const SA_DATA: usize = 56;
const SA_DATA_SIZE: usize = 200;

/// Class, attribute, the trap's number if it is a notice, and the key's offset in the MAD.
const PLACES: [(&str, u8, u16, Option<u16>, usize); 24] = [
    ("M_Key, by LID", 0x01, 0x11, None, 24),
    ("M_Key, directed", 0x81, 0x11, None, 24),
    ("M_Key, unknown attribute", 0x81, 0xff42, None, 24),
    ("PortInfo", 0x81, 0x15, None, 64),
    ("SMInfo", 0x01, 0x20, None, 72),
    ("trap 256", 0x01, 0x02, Some(256), 88),
    ("SM_Key", 0x03, 0x35, None, 36),
    ("PortInfoRecord", 0x03, 0x12, None, 60),
    ("SMInfoRecord", 0x03, 0x18, None, 68),
    ("ServiceRecord, first half", 0x03, 0x31, None, 88),
    ("ServiceRecord, second half", 0x03, 0x31, None, 96),
    ("ServiceAssociationRecord", 0x03, 0x3b, None, 56),
    ("trap 256, reported", 0x03, 0x02, Some(256), 80),
    ("PM_Key", 0x04, 0x12, None, 24),
    ("B_Key", 0x05, 0x21, None, 24),
    ("BKeyInfo", 0x05, 0x10, None, 64),
    ("B_Key violation", 0x05, 0x02, Some(259), 88),
    ("device management", 0x06, 0x10, None, 40),
    ("CC_Key", 0x21, 0x11, None, 24),
    ("CongestionKeyInfo", 0x21, 0x12, None, 64),
    ("CC_Key violation", 0x21, 0x02, Some(0), 88),
    ("VS_Key", 0x0a, 0x17, None, 24),
    ("AM_Key", 0x0b, 0x20, None, 24),
    ("vendor KeyInfo", 0x0a, 0x0d, None, 32),
];

/// All the text, without the spaces that part words of hex.
fn text(mad: &Mad, keys: Keys) -> String {
    let fields: String = mad
        .fields(keys)
        .map(|field| field.value.to_string())
        .collect();
    format!("{mad:?}{fields}").replace(' ', "")
}

#[test]
fn each_key_is_masked_unless_asked_for() {
    for (place, class, attribute, trap, offset) in PLACES {
        let mut mad = Mad::request(class, method::GET_RESP, attribute, 0, 1);
        if let Some(number) = trap {
            let data = if class == class::SUBN_ADM {
                SA_DATA
            } else {
                64
            };
            mad.0[data] = 0x82;
            mad.0[data + 4..][..2].copy_from_slice(&number.to_be_bytes());
        }
        mad.0[offset..][..8].copy_from_slice(&KEY);
        assert!(text(&mad, Keys::Shown).contains(KEY_TEXT), "{place}");
        assert!(
            !text(&mad, Keys::Masked).contains(&KEY_TEXT[..8]),
            "{place}"
        );
        assert!(text(&mad, Keys::Masked).contains("(masked)"), "{place}");
        mad.mask_keys();
        assert_eq!(mad.0[offset..][..8], [MASK_BYTE; 8], "{place}");
    }
}

#[test]
fn masking_changes_nothing_else() {
    let mut mad = Mad([0x11; 256]);
    mad.set_class(class::SUBN_DIRECTED);
    mad.set_attribute(0x15);
    let mut expected = mad.clone();
    expected.0[24..32].fill(MASK_BYTE);
    expected.0[64..72].fill(MASK_BYTE);
    mad.mask_keys();
    assert_eq!(mad.0, expected.0);
}

#[test]
fn a_key_of_zero_is_no_secret() {
    let mut mad = Mad::get(class::SUBN_LID_ROUTED, 0x15, 0, 1);
    mad.mask_keys();
    assert_eq!(mad.m_key(), 0);
    let line = mad.fields(Keys::Masked).next().unwrap().to_string();
    assert_eq!(line, "header.M_Key 0x0000000000000000");
}

/// Cuts a table into segments as RMPP does.
fn segments(attribute: u16, record_size: usize, stream: &[u8]) -> Vec<Mad> {
    let count = stream.len().div_ceil(SA_DATA_SIZE);
    let segment = |(data, number): (&[u8], usize)| {
        let mut mad = Mad::request(class::SUBN_ADM, method::GET_TABLE_RESP, attribute, 0, 1);
        let flags = 1 | u8::from(number == 1) << 1 | u8::from(number == count) << 2;
        mad.0[24..27].copy_from_slice(&[1, 1, flags]);
        mad.0[28..32].copy_from_slice(&(number as u32).to_be_bytes());
        mad.0[32..36].copy_from_slice(&(data.len() as u32 + 20).to_be_bytes());
        mad.0[45] = (record_size / 8) as u8;
        mad.0[SA_DATA..][..data.len()].copy_from_slice(data);
        mad
    };
    stream.chunks(SA_DATA_SIZE).zip(1..).map(segment).collect()
}

#[test]
fn keys_are_found_in_every_segment_of_a_table() {
    // Attribute, record size (a newer peer's may be longer), and the key's place.
    let tables = [
        (0x12, 72, 4..12),
        (0x18, 32, 12..20),
        (0x31, 176, 32..48),
        (0x12, 88, 4..12),
        // OpenSM announced this size up to 3.3.9.
        (0x12, 64, 4..12),
        (0x12, 8, 4..8),
    ];
    for (attribute, size, key) in tables {
        let table = |fill| {
            let mut record = vec![0x11; size];
            record[key.clone()].fill(fill);
            segments(attribute, size, &record.repeat(60))
        };
        for (mut mad, masked) in table(0xee).into_iter().zip(table(MASK_BYTE)) {
            assert!(!text(&mad, Keys::Masked).contains("eeee"), "{mad:?}");
            mad.mask_keys();
            assert_eq!(mad.0, masked.0, "{mad:?}");
        }
    }
}

#[test]
fn records_are_numbered_across_segments() {
    let stream = (1..=7_u8).flat_map(|lid| {
        let mut record = [0; 112];
        record[1] = lid;
        record[44..108].fill(b'a' + lid);
        record
    });
    let lines: Vec<String> = segments(0x11, 112, &stream.collect::<Vec<_>>())
        .iter()
        .flat_map(|mad| mad.fields(Keys::Masked).map(|field| field.to_string()))
        .collect();
    let with = |word| lines.iter().filter(move |line| line.contains(word));
    let lids: Vec<_> = (0..7)
        .map(|index| format!("record[{index}].LID {}", index + 1))
        .collect();
    assert_eq!(with(".LID ").cloned().collect::<Vec<_>>(), lids);
    // The first segment ends 44 bytes into the second record's description.
    let part = |length| format!("record[1].NodeString (part) \"{}\"", "c".repeat(length));
    assert_eq!(
        with("[1].NodeString").cloned().collect::<Vec<_>>(),
        [part(44), part(20)]
    );
}

#[test]
fn a_key_that_the_tables_length_cuts_is_left_out() {
    let mut mad = segments(0x12, 72, &[0; 72 + 7]).remove(0);
    mad.0[SA_DATA + 72 + 7] = 0xee;
    let before = text(&mad, Keys::Masked);
    mad.mask_keys();
    assert_eq!(text(&mad, Keys::Masked), before);
}
