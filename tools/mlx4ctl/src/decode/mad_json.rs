//! The JSON form of a MAD. Identifiers wider than 32 bits are hex strings, since many readers
//! round a larger number.

use std::fmt::Display;

use ib_mad::{Field, Inert, Keys, List, ListStyle, Mad, Part, Path, Summary, Value, names, sa};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, json};

use super::tables::Record;

/// The header and the decoded fields of one MAD.
pub fn mad_json(mad: &Mad, keys: Keys) -> Map<String, serde_json::Value> {
    summary_json(mad.summary(), keys)
}

/// [`mad_json`], with the routes that `summary` completes from the packet's addresses.
pub fn summary_json(summary: Summary<'_>, keys: Keys) -> Map<String, serde_json::Value> {
    match json!(Decoded::new(summary, None, keys)) {
        serde_json::Value::Object(map) => map,
        _ => Map::new(),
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

/// A value as the string that it displays.
struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// Bytes as a string of hex digits.
pub struct Hex<T>(pub T);

impl<T: AsRef<[u8]>> Serialize for Hex<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}

pub fn wide(value: u64) -> impl Serialize {
    Text(std::fmt::from_fn(move |f| write!(f, "{value:#018x}")))
}

/// What the one line says.
pub struct Header<'a>(pub Summary<'a>);

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Keys<'a, T, N> {
            #[serde(flatten)]
            subject: Subject,
            modifier: u32,
            tid: T,
            status: u16,
            status_name: N,
            base_version: u8,
            class_version: u8,
            #[serde(skip_serializing_if = "Option::is_none")]
            route: Option<Text<Path<'a>>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            return_path: Option<Text<Path<'a>>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            reason: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            reason_name: Option<&'static str>,
        }
        let (summary, mad) = (self.0, self.0.mad());
        let (reason, reason_name) = summary.reason().unzip();
        let keys = Keys {
            subject: Subject::of(mad),
            modifier: mad.modifier(),
            tid: wide(mad.tid()),
            status: mad.status(),
            status_name: Text(names::status(mad.class(), mad.status())),
            base_version: mad.base_version(),
            class_version: mad.class_version(),
            route: summary.route().map(Text),
            return_path: summary.return_path().map(Text),
            reason,
            reason_name: reason_name.flatten(),
        };
        keys.serialize(serializer)
    }
}

#[derive(serde::Serialize)]
pub struct Decoded<'a> {
    #[serde(flatten)]
    common: Header<'a>,
    header: Fields<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<Vec<&'static str>>,
    data: Fields<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<RecordJson<'a>>,
}

#[derive(serde::Serialize)]
struct RecordJson<'a> {
    index: u64,
    data: Fields<'a>,
}

impl<'a> Decoded<'a> {
    /// `joined` takes the place of the records, and parts of records, that the MAD itself holds.
    pub fn new(summary: Summary<'a>, joined: Option<&'a [Record]>, keys: Keys) -> Self {
        let (mad, length) = (summary.mad(), summary.length());
        let (mut header, mut data) = (Vec::with_capacity(16), Vec::with_capacity(64));
        let whole = joined.unwrap_or_default().iter().map(|record| RecordJson {
            index: record.index,
            data: Fields(
                sa::record_fields(mad.attribute(), record.index, &record.bytes, keys).collect(),
            ),
        });
        let mut records: Vec<_> = whole.collect();
        for field in mad.whole_fields(keys).filter(|field| field.end <= length) {
            match (field.part, records.last_mut()) {
                (Part::Header, _) => header.push(field),
                (Part::Attribute, _) => data.push(field),
                _ if joined.is_some() => break,
                (Part::Record(index), Some(last)) if last.index == index => last.data.0.push(field),
                (Part::Record(index), _) => records.push(RecordJson {
                    index,
                    data: Fields(vec![field]),
                }),
            }
        }
        let mask = mad.requested_components();
        Self {
            common: Header(summary),
            header: Fields(header),
            components: mask.map(|mask| sa::component_names(mad.attribute(), mask).collect()),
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
            Value::Hex(value, 33..) | Value::Components { mask: value, .. } => {
                wide(value).serialize(serializer)
            }
            Value::Decimal(value, _)
            | Value::Hex(value, _)
            | Value::Named(value, _)
            | Value::Flags(value, _) => serializer.serialize_u64(value),
            Value::Gid(_) | Value::Route(_) => serializer.collect_str(&self.0),
            Value::Text(text) => serializer.collect_str(&Inert(text)),
            Value::Bytes(bytes) => Hex(bytes).serialize(serializer),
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
