//! Every field that tshark decodes equals ours, or is listed here as one that is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ib_mad::{Mad, Rmpp, attribute, class, method, names};
use mlx4_tests::data;
use serde_json::Value;

use super::support::{capture, number, objects, random_mad, shell};

/// Starts of the names of tshark's fields that are not compared.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    // Checksums, lengths and flags of the transport, which only the driver's trace shows.
    "invariant", "variant", "lrh.l", "lrh.pktlen", "grh.ipver", "grh.tclass", "grh.flowlabel", "grh.paylen",
    "grh.nxthdr", "grh.hoplmt", "bth.opcode", "bth.se", "bth.m", "bth.padcnt", "bth.tver", "bth.a",
    // Raw bytes, and other views of fields that are compared.
    "mad.data", "mad.classspecific", "smplid.smpdata", "smpdirected.smpstatus", "sa.drdlid", "sa.subnetadmindata",
    "notice.datadetails", "p_keytable.p_keytableblock", "portinfo.capabilitymask.", "cm.req.serviceid.", "cm.req.ip_cm",
    "rmpp.data", "rmpp.transferreddata", "rmpp.extendederrordata",
    // Shown as bytes.
    "cm.req.alt_",
    // tshark 4.0 reads these from other bits than the specification and Linux do.
    "cm.req.prim_flowlabel", "cm.req.prim_pktrate", "rmpp.rresptime", "rmpp.rmppflags",
];

/// tshark's names that do not end in ours, and where each is in our JSON.
#[rustfmt::skip]
const ALIASES: &[(&str, &str)] = &[
    ("lrh.vl", "/vl"), ("lrh.sl", "/sl"), ("lrh.dlid", "/dlid"), ("lrh.slid", "/slid"),
    ("grh.sgid", "/sgid"), ("grh.dgid", "/dgid"),
    ("bth.p_key", "/pkey"), ("bth.destqp", "/destination_qp"), ("bth.psn", "/psn"),
    ("deth.q_key", "/qkey"), ("deth.srcqp", "/source_qp"),
    ("mad.baseversion", "/base_version"), ("mad.mgmtclass", "/class"), ("mad.classversion", "/class_version"),
    ("mad.method", "/method"), ("mad.transactionid", "/tid"), ("mad.attributeid", "/attribute"),
    ("mad.attributemodifier", "/modifier"),
];

/// The ends of tshark's names that it spells otherwise.
#[rustfmt::skip]
const SPELLINGS: &[(&str, &str)] = &[
    ("portinfo.guid", "GIDPrefix"), ("enhancedportzero", "EnhancedPort0"), ("producertypevendorid", "ProducerType"),
    ("trapnumberdeviceid", "TrapNumber"), ("blocknum_eightbit", "BlockNum"), ("blocknum_ninebit", "BlockNum"),
    ("blocknum_sixteenbit", "BlockNum"), ("cm.req", "LocalCommID"), ("cm.rep", "LocalCommID"),
    ("responderres", "ResponderResources"), ("respres", "ResponderResources"), ("initdepth", "InitiatorDepth"),
    ("remoteresptout", "RemoteCMResponseTimeout"), ("localresptout", "LocalCMResponseTimeout"),
    ("transpsvctype", "TransportServiceType"), ("e2eflowctrl", "EndToEndFlowControl"), ("startpsn", "StartingPSN"),
    (".retrcount", "RetryCount"), ("rnrretrcount", "RNRRetryCount"), ("pppmtu", "PathPacketPayloadMTU"),
    ("rdcexist", "RDCExists"), ("maxcmretr", "MaxCMRetries"), ("ext_transport", "ExtendedTransportType"),
    ("prim_locallid", "PrimaryLocalPortLID"), ("prim_remotelid", "PrimaryRemotePortLID"),
    ("prim_localgid", "PrimaryLocalPortGID"), ("prim_remotegid", "PrimaryRemotePortGID"),
    ("prim_tfcclass", "PrimaryTrafficClass"), ("prim_hoplim", "PrimaryHopLimit"), ("prim_sl", "PrimarySL"),
    ("prim_subnetlocal", "PrimarySubnetLocal"), ("prim_localacktout", "PrimaryLocalACKTimeout"),
    (".private", "PrivateData"), ("msgrej", "MessageREJected"), ("rejinfolen", "RejectInfoLength"),
    ("tgtackdelay", "TargetACKDelay"), ("failoveracc", "FailoverAccepted"), ("remoteqpneecn", "RemoteQPN"),
];

/// The values of each field of a packet, by name without `infiniband.`, as tshark shows them.
type Shown = BTreeMap<String, Vec<String>>;

fn tshark(file: &Path) -> BTreeMap<u64, Shown> {
    let pdml = shell(r#"tshark -n -r "$1" -Y infiniband.mad -T pdml"#, file)
        .success()
        .stdout;
    let attribute = |line: &str, name: &str| {
        Some(
            line.split_once(&format!(" {name}=\""))?
                .1
                .split('"')
                .next()?
                .to_owned(),
        )
    };
    let (mut packets, mut frame) = (BTreeMap::<u64, Shown>::new(), 0);
    for line in pdml.lines() {
        let (Some(name), Some(show)) = (attribute(line, "name"), attribute(line, "show")) else {
            continue;
        };
        if name == "frame.number" {
            frame = show.parse().unwrap();
        } else if let Some(name) = name.strip_prefix("infiniband.") {
            packets
                .entry(frame)
                .or_default()
                .entry(name.into())
                .or_default()
                .push(show);
        }
    }
    packets
}

/// One spelling for what both programs print: numbers in decimal, bytes without colons.
fn canonical(text: &str) -> String {
    let hex = text
        .strip_prefix("0x")
        .and_then(|hex| u64::from_str_radix(hex, 16).ok());
    hex.map_or_else(|| text.replace(':', ""), |number| number.to_string())
}

fn flatten(value: &Value) -> Vec<String> {
    match value {
        Value::Array(entries) => entries.iter().flat_map(flatten).collect(),
        Value::String(text) => vec![canonical(text)],
        other => vec![other.to_string()],
    }
}

/// Our value for tshark's field, and tshark's cut down to the same extent.
fn counterpart(
    name: &str,
    theirs: &[String],
    ours: &Value,
    data: &Value,
) -> Option<(Vec<String>, Vec<String>)> {
    let mut theirs: Vec<String> = theirs.iter().map(|text| canonical(text)).collect();
    let each = |list: &str, part: &dyn Fn(u64) -> u64| {
        let entries = flatten(data.get(list)?).into_iter();
        Some(
            entries
                .map(|entry| part(entry.parse().unwrap()).to_string())
                .collect(),
        )
    };
    let alternate = |list: &str, first| {
        Some(
            flatten(data.get(list)?)
                .into_iter()
                .skip(first)
                .step_by(2)
                .collect(),
        )
    };
    let is_header = [
        "smp",
        "rmpp.",
        "sa.smkey",
        "sa.attributeoffset",
        "sa.componentmask",
    ]
    .iter()
    .any(|start| name.starts_with(start));
    let scope = if is_header { &ours["header"] } else { data };
    let last = name.rsplit('.').next()?.replace('_', "");
    let named = || {
        let spelling = SPELLINGS.iter().find(|(end, _)| name.ends_with(end));
        let is_it = |key: &str| {
            spelling.map_or(key.replace('_', "").eq_ignore_ascii_case(&last), |it| {
                it.1 == key
            })
        };
        Some(scope.as_object()?.iter().find(|(key, _)| is_it(key))?.1)
    };
    let ours = match last.as_str() {
        "status" => vec![
            (number(&ours["status"]) | ours["header"]["D"].as_u64().unwrap_or(0) << 15).to_string(),
        ],
        "membershiptype" => each("P_Key", &|key| key >> 15)?,
        "pkeybase" => each("P_Key", &|key| key & 0x7fff)?,
        "sltovlhighbits" => alternate("SLtoVL", 0)?,
        "sltovllowbits" => alternate("SLtoVL", 1)?,
        "vl" if name.starts_with("vlarb") => alternate("VLWeight", 0)?,
        "weight" => alternate("VLWeight", 1)?,
        "nodedescriptionchange" => each("ChangeFlags", &|flags| flags & 1)?,
        "linkwidthenabledchange" => each("ChangeFlags", &|flags| flags >> 1 & 1)?,
        "linkspeecenabledchange" => each("ChangeFlags", &|flags| flags >> 2 & 1)?,
        // tshark stops after 16 of the 32 entries.
        "portmask" => flatten(named()?).into_iter().take(theirs.len()).collect(),
        "servicedata" => {
            theirs = vec![theirs.concat()];
            flatten(named()?)
        }
        "servicename" if name.starts_with("linkrecord") => vec![
            named()?
                .as_str()?
                .bytes()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        ],
        "initialpath" | "returnpath" | "drnoticereturnpath" => {
            let hops = number(scope.get("HopCount").or(scope.get("DRHopCount"))?) as usize;
            let ports = (1..=hops).filter_map(|hop| theirs[0].get(2 * hop..2 * hop + 2));
            theirs = ports
                .map(|port| u8::from_str_radix(port, 16).unwrap().to_string())
                .collect();
            named()?
                .as_str()?
                .split(',')
                .skip(1)
                .map(String::from)
                .collect()
        }
        _ => match ALIASES.iter().find(|alias| alias.0 == name) {
            Some((_, pointer)) => flatten(ours.pointer(pointer)?),
            None => flatten(named()?),
        },
    };
    Some((ours, theirs))
}

/// Compares the two readings of a capture, and returns the names of the fields that were compared.
pub fn compare(file: &Path) -> BTreeSet<String> {
    let (theirs, mut ours) = (tshark(file), objects("--show-keys", file));
    ours.retain(|object| object.get("event").is_none());
    let frames: Vec<u64> = ours.iter().map(|mad| number(&mad["frame"])).collect();
    assert_eq!(frames, theirs.keys().copied().collect::<Vec<_>>());
    let (mut compared, mut faults) = (BTreeSet::new(), BTreeMap::new());
    for (shown, ours) in theirs.values().zip(&ours) {
        // Of a table, tshark reads the first record.
        let data = ours.pointer("/records/0/data").unwrap_or(&ours["data"]);
        let is_undecoded = data.as_object().unwrap().keys().all(|key| key == "Data");
        for (name, values) in shown {
            let is_heading = !name.contains('.') || name.contains("reserved");
            // tshark 4.0 always shows a direction bit of 0; the bit is compared as part of the status.
            if is_heading
                || name == "smpdirected.d"
                || LEFT_OUT.iter().any(|start| name.starts_with(start))
            {
                continue;
            }
            let fault = match counterpart(name, values, ours, data) {
                Some((ours, theirs)) if ours == theirs => {
                    compared.insert(name.clone());
                    continue;
                }
                Some((ours, theirs)) => format!("ours {ours:?}, tshark's {theirs:?}"),
                // We leave out an empty query, an inactive RMPP header, and what a mask does not select.
                None if is_undecoded || name.starts_with("rmpp.") => continue,
                None if ours.get("components").is_some()
                    && number(&ours["header"]["ComponentMask"]) != u64::MAX =>
                {
                    continue;
                }
                None => "we lack it".into(),
            };
            faults
                .entry(name)
                .or_insert(format!("frame {}: {fault}", ours["frame"]));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    compared
}

/// Makes random bytes into what both programs can be compared on.
fn tame(mut mad: Mad, trap: u16) -> Mad {
    let data = if mad.class() == class::SUBN_ADM {
        56
    } else {
        64
    };
    let text = match names::attribute_name(mad.class(), mad.attribute()) {
        Some("NodeDescription") => Some(0),
        Some("NodeRecord") => Some(44),
        Some("ServiceRecord") => Some(48),
        Some("ServiceAssociationRecord") => Some(16),
        _ => None,
    };
    if let Some(text) = text {
        for byte in &mut mad.0[data + text..][..64] {
            *byte = b'a' + *byte % 26;
        }
    }
    if mad.attribute() == attribute::NOTICE {
        mad.0[data] |= 0x80;
        mad.0[data + 4..][..2].copy_from_slice(&trap.to_be_bytes());
    }
    mad
}

#[test]
fn random_bytes_in_every_attribute() {
    const TRAPS: [u16; 12] = [64, 65, 66, 67, 128, 129, 130, 131, 144, 145, 256, 257];
    let mut mads = Vec::new();
    for class in [0x01, 0x81, 0x03, 0x04, 0x07] {
        // tshark takes a notice of the other classes for one of subnet management.
        let attributes =
            names::attributes(class).filter(|&(id, _)| id != attribute::NOTICE || class != 0x04);
        for (id, _) in attributes {
            let rounds = if id == attribute::NOTICE { 96 } else { 12 };
            mads.extend(
                (0..rounds)
                    .map(|seed| tame(random_mad(class, id, seed), TRAPS[seed as usize % 12])),
            );
        }
    }
    for (seed, kind) in (0..24).zip([Rmpp::DATA, Rmpp::ACK].into_iter().cycle()) {
        let mut mad = random_mad(class::SUBN_ADM, attribute::PATH_RECORD, seed);
        mad.set_method(method::GET_TABLE_RESP);
        mad.0[25..32].copy_from_slice(&[kind, (seed as u8) << 3 | 3, 0, 0, 0, 0, 1]);
        mads.push(mad);
    }
    // A query that selects every component must show every field.
    for (id, _) in
        names::attributes(class::SUBN_ADM).filter(|&(id, _)| id >= attribute::NODE_RECORD)
    {
        let mut query = tame(random_mad(class::SUBN_ADM, id, 0), 0);
        query.set_method(method::GET);
        query.set_component_mask(u64::MAX);
        mads.push(query);
    }
    let compared = compare(capture(&mads).path());
    let groups: BTreeSet<_> = compared
        .iter()
        .filter_map(|name| name.split('.').next())
        .collect();
    let required = "nodeinfo nodedescription portinfo switchinfo p_keytable sltovlmappingtable vlarbitrationtable \
        linearforwardingtable sminfo notice trap classportinfo pathrecord mcmemberrecord portcounters \
        portcounters_ext informinfo linkrecord sa rmpp cm smpdirected smplid grh";
    for group in required.split_whitespace() {
        assert!(groups.contains(group), "no field of {group} was compared");
    }
}

#[test]
fn captures_that_other_programs_made() {
    assert!(compare(&data("opensm-sweep.pcap")).contains("portinfo.portstate"));
    assert!(compare(&data("linux-mlx4-tx.pcap")).contains("smpdirected.initialpath"));
}
