//! The JSON form of a MAD. Identifiers wider than 32 bits are hex strings, since many readers
//! round a larger number.

use std::net::Ipv6Addr;

use ib_mad::{Field, Inert, Keys, List, ListStyle, MAD_SIZE, Mad, Part, Sink, Value, names};
use mlx4_trace::Direction;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, json};

use super::event::{Body, Datagram, Event};
use super::exchanges::{Cause, Fate, Reply};
use super::output::{Text, write_hex};

/// The header and the decoded fields of one MAD.
pub fn mad_json(mad: &Mad, keys: Keys) -> Map<String, serde_json::Value> {
    match json!(Decoded::new(mad, MAD_SIZE, keys)) {
        serde_json::Value::Object(map) => map,
        _ => Map::new(),
    }
}

/// One object of the listing.
pub fn event<'a>(event: &'a Event<'_>, reply: Reply, keys: Keys, hex: bool) -> impl Serialize + 'a {
    let datagram = event.datagram();
    let (request_frame, round_trip_ns) = match reply {
        Reply::Answers {
            request_frame,
            round_trip_ns,
            ..
        } => Some((request_frame, round_trip_ns)),
        _ => None,
    }
    .unzip();
    EventJson {
        frame: event.frame,
        unix_time_ns: event.time_ns,
        adapter: event.origin.map(|origin| origin.adapter),
        port: event.origin.map(|origin| origin.port),
        direction: event.direction.map(Direction::name),
        qp: event.qp,
        address: datagram.map(Address::new),
        mad: datagram.map(|it| Decoded::new(it.mad, it.length, keys)),
        request_frame,
        round_trip_ns,
        retry: matches!(reply, Reply::Retry).then_some(true),
        hex: datagram
            .filter(|_| hex)
            .map(|it| hex_string(&it.bytes(keys))),
        failed: match &event.body {
            Body::Datagram(_) => None,
            Body::Failed(failure) => Some(json!({
                "cause": failure.cause(),
                "syndrome": failure.syndrome,
                "vendor_syndrome": failure.vendor_syndrome,
                "wr_id": wide(failure.wr_id),
            })),
        },
    }
}

/// A request that got no reply.
pub fn unanswered(fate: &Fate) -> serde_json::Value {
    let (request, mad) = (&fate.request, fate.request.mad());
    let mut object = json!(Header::new(&mad, MAD_SIZE));
    object["frame"] = json!(request.first.id);
    object["direction"] = json!(request.first.direction.map(Direction::name));
    object["lid"] = json!(request.first.peer_lid);
    object["tries"] = json!(request.tries);
    object["timed_out"] = json!(fate.cause == Cause::Timeout);
    object
}

#[derive(serde::Serialize)]
struct EventJson<'a> {
    frame: u64,
    unix_time_ns: u64,
    adapter: Option<u32>,
    port: Option<u8>,
    direction: Option<&'static str>,
    qp: u8,
    #[serde(flatten)]
    address: Option<Address>,
    #[serde(flatten)]
    mad: Option<Decoded<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    round_trip_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<serde_json::Value>,
}

#[derive(serde::Serialize)]
struct Address {
    slid: u16,
    dlid: u16,
    vl: u8,
    sl: u8,
    pkey: u16,
    qkey: u32,
    source_qp: u32,
    destination_qp: u32,
    psn: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    sgid: Option<Ipv6Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dgid: Option<Ipv6Addr>,
    length: usize,
}

impl Address {
    fn new(&Datagram { header, length, .. }: &Datagram<'_>) -> Self {
        Self {
            slid: header.lrh.source_lid,
            dlid: header.lrh.destination_lid,
            vl: header.lrh.virtual_lane,
            sl: header.lrh.service_level,
            pkey: header.bth.pkey,
            qkey: header.deth.qkey,
            source_qp: header.deth.source_qpn,
            destination_qp: header.bth.destination_qpn,
            psn: header.bth.psn,
            sgid: header.grh.map(|grh| grh.source_gid.into()),
            dgid: header.grh.map(|grh| grh.destination_gid.into()),
            length,
        }
    }
}

/// What a MAD is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub class: u8,
    pub attribute: u16,
    pub method: u8,
}

impl Subject {
    pub fn of(mad: &Mad) -> Self {
        Self {
            class: mad.class(),
            attribute: mad.attribute(),
            method: mad.method(),
        }
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            class,
            attribute,
            method,
        } = *self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("class", &class)?;
        map.serialize_entry("class_name", &names::class_name(class))?;
        map.serialize_entry("method", &method)?;
        map.serialize_entry("method_name", &names::method_name(class, method))?;
        map.serialize_entry("attribute", &attribute)?;
        map.serialize_entry("attribute_name", &names::attribute_name(class, attribute))?;
        map.end()
    }
}

#[derive(serde::Serialize)]
struct Header {
    #[serde(flatten)]
    subject: Subject,
    modifier: u32,
    tid: String,
    status: u16,
    status_name: String,
    base_version: u8,
    class_version: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
}

impl Header {
    fn new(mad: &Mad, length: usize) -> Self {
        Self {
            subject: Subject::of(mad),
            modifier: mad.modifier(),
            tid: wide(mad.tid()),
            status: mad.status(),
            status_name: Text::of(|out| names::write_status(mad.class(), mad.status(), out)),
            base_version: mad.base_version(),
            class_version: mad.class_version(),
            route: mad
                .summary()
                .within(length)
                .route()
                .map(|route| route.to_string()),
        }
    }
}

#[derive(serde::Serialize)]
struct Decoded<'a> {
    #[serde(flatten)]
    common: Header,
    header: Fields<'a>,
    data: Fields<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<Record<'a>>,
}

#[derive(serde::Serialize)]
struct Record<'a> {
    index: u64,
    data: Fields<'a>,
}

impl<'a> Decoded<'a> {
    fn new(mad: &'a Mad, length: usize, keys: Keys) -> Self {
        let (mut header, mut data) = (Vec::new(), Vec::new());
        let mut records: Vec<Record<'a>> = Vec::new();
        for field in mad.whole_fields(keys).filter(|field| field.end <= length) {
            match (field.part, records.last_mut()) {
                (Part::Header, _) => header.push(field),
                (Part::Attribute, _) => data.push(field),
                (Part::Record(index), Some(last)) if last.index == index => last.data.0.push(field),
                (Part::Record(index), _) => records.push(Record {
                    index,
                    data: Fields(vec![field]),
                }),
            }
        }
        Self {
            common: Header::new(mad, length),
            header: Fields(header),
            data: Fields(data),
            records,
        }
    }
}

struct Fields<'a>(Vec<Field<'a>>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for field in &self.0 {
            let value = ValueJson(field.value);
            if field.is_partial {
                map.serialize_entry(field.name, &json!({ "part": value }))?;
            } else {
                map.serialize_entry(field.name, &value)?;
            }
        }
        map.end()
    }
}

struct ValueJson<'a>(Value<'a>);

impl Serialize for ValueJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Hex(value, 33..) => serializer.serialize_str(&wide(value)),
            Value::Decimal(value, _)
            | Value::Hex(value, _)
            | Value::Named(value, _)
            | Value::Flags(value, _) => serializer.serialize_u64(value),
            Value::Gid(_) | Value::Route(_) => serializer.collect_str(&self.0),
            Value::Text(text) => serializer.collect_str(&Inert(text)),
            Value::Bytes(bytes) => serializer.serialize_str(&hex_string(bytes)),
            Value::Masked => serializer.serialize_str("masked"),
            Value::List(list) if list.style == ListStyle::VlWeight => {
                serializer.collect_seq(list.entries().map(List::vl_weight))
            }
            Value::List(list) => serializer.collect_seq(
                list.entries()
                    .map(|entry| Self(Value::Hex(entry, list.width.into()))),
            ),
        }
    }
}

fn wide(value: u64) -> String {
    Text::of(|out| _ = out.text("0x").hex(value, 16))
}

fn hex_string(bytes: &[u8]) -> String {
    Text::of(|out| write_hex(out, bytes))
}
