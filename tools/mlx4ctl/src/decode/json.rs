//! The JSON of entries, verdicts and events.

use std::net::Ipv6Addr;

use ib_capture::Link;
use ib_mad::exchange::{Outcome, Transfer};
use ib_mad::{Direction, Keys};
use mlx4_trace::{Changed, Event, Observed};
use serde::Serialize;
use serde_json::{Value, json};

use super::entry::{Body, Datagram, Entry, Place};
use super::exchanges::Verdict;
use super::mad_json::{Decoded, Header, Hex, wide};
use super::tables::Record;

pub fn link_name(link: Link) -> &'static str {
    match link {
        Link::InfiniBand => "InfiniBand",
        Link::RoceV1 => "RoCEv1",
        Link::RoceV2 => "RoCEv2",
    }
}

/// A MAD or a failed completion. `records` are those that a segment of a table completes.
pub fn entry<'a>(
    entry: &'a Entry<'_>,
    observed: &Observed,
    records: Option<&'a [Record]>,
    keys: Keys,
    hex: bool,
) -> impl Serialize + 'a {
    let (place, datagram, answer) = (&entry.place, entry.datagram(), observed.answer);
    EntryJson {
        frame: place.frame,
        unix_time_ns: place.time_ns,
        adapter: place.origin.map(|origin| origin.adapter),
        port: place.origin.map(|origin| origin.port),
        direction: place.direction.map(Direction::name),
        qp: entry.qp,
        transport: datagram.map(Transport::new),
        mad: datagram
            .map(|it| Decoded::new(place.summary(it.mad, it.length, it.lids()), records, keys)),
        request_frame: answer.map(|answer| answer.request),
        round_trip_ns: answer.map(|answer| answer.round_trip_ns),
        late: answer.is_some_and(|answer| answer.is_late).then_some(true),
        retry: observed.is_retry.then_some(true),
        hex: datagram.filter(|_| hex).map(|it| Hex(it.bytes(keys))),
        failed: match &entry.body {
            Body::Datagram(_) | Body::Event(_) => None,
            Body::Failed(failure) => Some(json!({
                "cause": failure.cause(),
                "syndrome": failure.syndrome,
                "vendor_syndrome": failure.vendor_syndrome,
                "wr_id": wide(failure.wr_id),
            })),
        },
    }
}

/// A request, and what became of it.
pub fn verdict(verdict: &Verdict<'_>) -> Value {
    let (exchange, request) = (verdict.exchange, &verdict.exchange.request);
    let ([from, to], place) = (request.ends, &request.place);
    let mut object = json!(Header(request.summary()));
    object["frame"] = json!(place.frame);
    object["adapter"] = json!(place.origin.map(|origin| origin.adapter));
    object["port"] = json!(place.origin.map(|origin| origin.port));
    object["direction"] = json!(place.direction.map(Direction::name));
    object["lid"] = json!(
        if place.direction == Some(Direction::Send) {
            to
        } else {
            from
        }
        .lid()
    );
    (object["slid"], object["dlid"]) = (json!(from.lid()), json!(to.lid()));
    if let Some((from, to)) = from.gid().zip(to.gid()) {
        (object["sgid"], object["dgid"]) = (json!(from), json!(to));
    }
    object["tries"] = json!(exchange.tries());
    object["timed_out"] = json!(!verdict.is_cut_short);
    match (verdict.outcome, exchange.transfer()) {
        (Outcome::Incomplete, Some(transfer)) => add_transfer(&mut object, transfer),
        (Outcome::Late, _) => object["round_trip_ns"] = json!(exchange.round_trip_ns()),
        _ => {}
    }
    object
}

/// Says in `object` how far a transfer came.
pub fn add_transfer(object: &mut Value, transfer: &Transfer) {
    object["segment"] = json!(transfer.highest());
    object["segments"] = json!(transfer.total());
    object["missing_segment"] = json!(transfer.missing());
}

/// What changed, or why the adapter failed. A value appears only if it changed.
pub fn event_json(event: &Event) -> Value {
    match event {
        Event::Port(change) => {
            let changed: Vec<_> = change.changed.names().collect();
            let mut object = json!({ "event": "port", "port": change.port, "changed": changed });
            for (bit, key, value) in [
                (Changed::STATE, "state", json!(change.state.name())),
                (Changed::LID, "lid", json!(change.lid)),
                (Changed::MANAGER, "sm_lid", json!(change.sm_lid)),
            ] {
                if change.changed.contains(bit) {
                    object[key] = value;
                }
            }
            object
        }
        Event::Failed(cause) => json!({ "event": "adapter_failed", "cause": cause.to_string() }),
        Event::Restarted => json!({ "event": "adapter_restarted" }),
    }
}

pub fn placed_event(place: &Place, event: &Event) -> Value {
    let mut object = event_json(event);
    object["frame"] = json!(place.frame);
    object["unix_time_ns"] = json!(place.time_ns);
    object["adapter"] = json!(place.origin.map(|origin| origin.adapter));
    object
}

#[derive(Serialize)]
struct EntryJson<'a> {
    frame: u64,
    unix_time_ns: u64,
    adapter: Option<u32>,
    port: Option<u8>,
    direction: Option<&'static str>,
    qp: u8,
    #[serde(flatten)]
    transport: Option<Transport>,
    #[serde(flatten)]
    mad: Option<Decoded<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    round_trip_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    late: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<Hex<Vec<u8>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<Value>,
}

/// RoCE has no LRH, whose fields are then null.
#[derive(Serialize)]
struct Transport {
    link: &'static str,
    slid: Option<u16>,
    dlid: Option<u16>,
    vl: Option<u8>,
    sl: Option<u8>,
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

impl Transport {
    fn new(
        &Datagram {
            link,
            header,
            length,
            ..
        }: &Datagram<'_>,
    ) -> Self {
        let lrh = (link == Link::InfiniBand).then_some(&header.lrh);
        Self {
            link: link_name(link),
            slid: lrh.map(|lrh| lrh.source_lid),
            dlid: lrh.map(|lrh| lrh.destination_lid),
            vl: lrh.map(|lrh| lrh.virtual_lane),
            sl: lrh.map(|lrh| lrh.service_level),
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
