//! Joins the RMPP segments of SA tables into whole records, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use ib_mad::{MAD_SIZE, Rmpp, Role, class, sa};

use super::entry::{Datagram, Endpoint, Place};

/// The latest segments are kept, of all tables together. A record that waits for longer is lost.
const MAX_SEGMENTS: usize = 8192;
const SEGMENT_DATA: u64 = (MAD_SIZE - sa::DATA) as u64;

/// One direction of one exchange.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stream {
    tid: u64,
    ends: [Endpoint; 2],
    interface: u32,
}

/// A whole record, with its keys not yet masked.
pub struct Record {
    /// Counted from the start of the table.
    pub index: u64,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Tables {
    /// The frame and the data of each segment.
    segments: BTreeMap<(Stream, u64), (u64, Vec<u8>)>,
    /// The keys of `segments` with their frames, oldest first.
    order: VecDeque<((Stream, u64), u64)>,
    /// Records of which only a part has been seen.
    pub partial: u64,
}

impl Tables {
    /// The records that this MAD completes, or `None` if it is no segment of a table. A segment
    /// that is sent again completes none.
    pub fn add(&mut self, place: &Place, datagram: &Datagram<'_>) -> Option<Vec<Record>> {
        let mad = datagram.mad;
        self.restart(place, datagram);
        let rmpp = mad
            .rmpp()
            .filter(|rmpp| rmpp.kind == Rmpp::DATA && mad.is_table())?;
        let size = mad
            .record_size()
            .filter(|&size| size <= sa::MAX_RECORD && datagram.length == MAD_SIZE)?
            as u64;
        let (stream, number) = (
            Stream {
                tid: mad.tid(),
                ends: datagram.ends(),
                interface: place.interface,
            },
            u64::from(rmpp.segment.max(1) - 1),
        );
        let data = mad.segment_data()?;
        match self.segments.get(&(stream, number)) {
            Some((_, earlier)) if earlier == data => return Some(Vec::new()),
            // Another table under the same TID.
            Some(_) => self.forget(stream),
            None => {}
        }
        self.keep((stream, number), place.frame, data);
        let start = number * SEGMENT_DATA;
        let indices = start / size..(start + data.len() as u64).div_ceil(size);
        Some(
            indices
                .filter_map(|index| self.join(stream, index, size))
                .collect(),
        )
    }

    /// After a query, even one that repeats a TID, its table starts afresh.
    pub fn restart(&mut self, place: &Place, datagram: &Datagram<'_>) {
        let mad = datagram.mad;
        if mad.class() == class::SUBN_ADM && mad.role() == Role::Request {
            let [from, to] = datagram.ends();
            self.forget(Stream {
                tid: mad.tid(),
                ends: [to, from],
                interface: place.interface,
            });
        }
    }

    fn keep(&mut self, key: (Stream, u64), frame: u64, data: &[u8]) {
        if self.order.len() == MAX_SEGMENTS
            && let Some((oldest, its_frame)) = self.order.pop_front()
            && self
                .segments
                .get(&oldest)
                .is_some_and(|kept| kept.0 == its_frame)
        {
            self.segments.remove(&oldest);
        }
        self.order.push_back((key, frame));
        self.segments.insert(key, (frame, data.to_vec()));
    }

    fn forget(&mut self, stream: Stream) {
        let all = (stream, 0)..=(stream, u64::MAX);
        self.segments.extract_if(all, |_, _| true).for_each(drop);
    }

    /// Called once for each segment that holds a part of the record.
    fn join(&mut self, stream: Stream, index: u64, size: u64) -> Option<Record> {
        let (start, end) = (index * size, (index + 1) * size);
        let numbers = (stream, start / SEGMENT_DATA)..(stream, end.div_ceil(SEGMENT_DATA));
        let (mut bytes, mut parts) = (Vec::with_capacity(size as usize), 0);
        for (&(_, number), (_, data)) in self.segments.range(numbers) {
            let within =
                |at: u64| (at.saturating_sub(number * SEGMENT_DATA) as usize).min(data.len());
            bytes.extend(&data[within(start)..within(end)]);
            parts += 1;
        }
        let is_whole = bytes.len() as u64 == size;
        match (is_whole, parts) {
            (false, 1) => self.partial += 1,
            (true, 2..) => self.partial = self.partial.saturating_sub(1),
            _ => {}
        }
        is_whole.then_some(Record { index, bytes })
    }
}
