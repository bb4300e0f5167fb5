//! Fields that tshark lacks equal those of libibmad, the decoder of `smpquery` and `perfquery`.

use ib_mad::{Mad, names};
use mlx4_tests::{checkout, data};

use super::support::{capture, number, objects, random_mad, scratch, shell};

/// Enough that no field matches another's bits by chance.
const SAMPLES: usize = 24;

/// Class, attribute, and our fields, each with libibmad's name after a colon if that differs.
#[rustfmt::skip]
const FIELDS: &[(u8, &str, &str)] = &[
    (0x01, "PortInfo", "MulticastPKeyTrapSuppressionEnabled:McastPkeyTrapSuppressionEnabled CapabilityMask2 \
        LinkSpeedExtActive LinkSpeedExtSupported LinkSpeedExtEnabled"),
    (0x01, "SwitchInfo", "MulticastFDBTop"),
    (0x01, "MlnxExtPortInfo", "StateChangeEnable LinkSpeedSupported LinkSpeedEnabled LinkSpeedActive"),
    (0x04, "ClassPortInfo", "TrapHL"),
    // libibmad reads QP1Dropped from the bytes of VL15Dropped; OpenSM's header agrees with us.
    (0x04, "PortCounters", "CounterSelect2 PortXmitWait"),
    (0x04, "PortCountersExtended", "CounterSelect2 SymbolErrorCounter LinkErrorRecoveryCounter LinkDownedCounter \
        PortRcvErrors PortRcvRemotePhysicalErrors PortRcvSwitchRelayErrors PortXmitDiscards PortXmitConstraintErrors \
        PortRcvConstraintErrors LocalLinkIntegrityErrors ExcessiveBufferOverrunErrors VL15Dropped PortXmitWait QP1Dropped"),
    (0x04, "PortRcvErrorDetails", "PortLocalPhysicalErrors PortMalformedPacketErrors:PortMalformedPktErrors \
        PortBufferOverrunErrors PortDLIDMappingErrors PortVLMappingErrors PortLoopingErrors"),
    (0x04, "PortXmitDiscardDetails", "PortInactiveDiscards PortNeighborMTUDiscards PortSwLifetimeLimitDiscards \
        PortSwHOQLifetimeLimitDiscards"),
    (0x04, "PortXmitDataSL", "DataSL/0:XmtDataSL0 DataSL/15:XmtDataSL15"),
    (0x21, "CongestionInfo", "CongestionInfo ControlTableCap"),
    (0x21, "CongestionKeyInfo", "CC_Key CC_KeyProtectBit CC_KeyLeasePeriod CC_KeyViolations"),
    (0x21, "SwitchCongestionSetting", "Control_Map Threshold Packet_Size CS_Threshold CS_ReturnDelay Marking_Rate"),
    (0x21, "CACongestionSetting", "Port_Control Control_Map"),
    (0x21, "CongestionControlTable", "CCTI_Limit"),
    (0x21, "TimeStamp", "TimeStamp:Timestamp"),
];

/// A line of `libibmad_fields.c` for each MAD.
fn libibmad(mads: &[Mad]) -> String {
    let attributes: Vec<u8> = mads
        .iter()
        .flat_map(|mad| Mad::padded(&mad.0[64..]).0)
        .collect();
    let libraries = checkout("target/tools/root/usr/lib/x86_64-linux-gnu");
    let script = format!(
        r#"export LD_LIBRARY_PATH='{}'; cc -Wall -Werror '{}' -L"$LD_LIBRARY_PATH" -l:libibmad.so.5; ./a.out <"$1""#,
        libraries.display(),
        data("libibmad_fields.c").display()
    );
    shell(&script, scratch(&attributes)).success().stdout
}

#[test]
fn random_bytes_in_the_fields_that_tshark_lacks() {
    let samples = |&(class, attribute, _): &(u8, &str, &str)| {
        let id = names::attribute_by_name(class, attribute).unwrap();
        (0..SAMPLES as u64).map(move |seed| random_mad(class, id, seed))
    };
    let mads: Vec<Mad> = FIELDS.iter().flat_map(samples).collect();
    let (ours, theirs) = (objects("--show-keys", capture(&mads)), libibmad(&mads));
    let theirs: Vec<Vec<&str>> = theirs
        .lines()
        .map(|line| line.split(' ').collect())
        .collect();
    assert_eq!((ours.len(), theirs.len()), (mads.len(), mads.len()));

    let by_attribute = ours.chunks(SAMPLES).zip(theirs.chunks(SAMPLES));
    for ((_, attribute, fields), (ours, theirs)) in FIELDS.iter().zip(by_attribute) {
        for field in fields.split_whitespace() {
            let (our_name, their_name) = field.split_once(':').unwrap_or((field, field));
            let value = |sample: usize| {
                number(
                    ours[sample]["data"]
                        .pointer(&format!("/{our_name}"))
                        .unwrap(),
                )
            };
            // Several attributes have a field of this name; one of those must agree in every sample.
            let agrees = |index: usize| {
                (0..SAMPLES).all(|sample| {
                    let mut words = theirs[sample][index].split('=');
                    words.next() == Some(their_name)
                        && words.any(|word| word.parse() == Ok(value(sample)))
                })
            };
            assert!((0..theirs[0].len()).any(agrees), "{attribute}.{our_name}");
        }
    }
}
