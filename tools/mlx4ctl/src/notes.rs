//! What a capture says besides its packets, so that `decode` can judge it later: events, and
//! whether replies were being written.

use std::collections::BTreeMap;

use ib_capture::{Note, Origin};
use mlx4_trace::{Filter, Record};
use zerocopy::{FromZeros, IntoBytes};

/// The first byte of a note's data. A record has its own version.
const RECORD: u8 = 1;
const WITH_REPLIES: u8 = 2;
const WITHOUT_REPLIES: u8 = 3;

/// What a note means.
pub enum Meaning {
    /// The record of an event.
    Event(Box<Record>),
    /// Packets of the adapter may be missing here. From here on, replies are written or are not.
    Coverage { has_replies: bool },
}

impl Meaning {
    /// `None` for a note that a later version wrote.
    pub fn of(note: &Note) -> Option<Self> {
        match note.data.split_first()? {
            (&RECORD, bytes) => {
                let mut record = Box::new(Record::new_zeroed());
                let start = record.as_mut_bytes().get_mut(..bytes.len())?;
                start.copy_from_slice(bytes);
                (record.is_supported() && record.as_event().is_some())
                    .then_some(Self::Event(record))
            }
            (&WITH_REPLIES, _) => Some(Self::Coverage { has_replies: true }),
            (&WITHOUT_REPLIES, _) => Some(Self::Coverage { has_replies: false }),
            _ => None,
        }
    }
}

/// Makes the notes of one capture.
#[derive(Default)]
pub struct Notes {
    /// What the capture last said of each adapter.
    has_replies: BTreeMap<u32, bool>,
}

impl Notes {
    /// Starts an adapter that is followed from now on, under `filter`.
    pub fn follow(&mut self, adapter: u32, filter: &Filter) {
        let hides_replies = filter.method.is_some() || filter.errors_only;
        self.has_replies.insert(adapter, !hides_replies);
    }

    /// The note for an adapter that Windows has taken away.
    pub fn removed(&mut self, adapter: u32) -> Note {
        self.has_replies.insert(adapter, false);
        let text = "The adapter has been removed, and is not recorded.".into();
        Note {
            text,
            ..self.current(Origin { adapter, port: 0 })
        }
    }

    /// The note for one that has come back, under `filter`.
    pub fn returned(&mut self, adapter: u32, filter: &Filter) -> Note {
        self.follow(adapter, filter);
        let note = self.current(Origin { adapter, port: 0 });
        Note {
            text: format!("The adapter is back. {}", note.text),
            ..note
        }
    }

    /// The note with which a file describes a port, or marks a gap.
    pub fn current(&self, origin: Origin) -> Note {
        coverage(
            origin,
            self.has_replies.get(&origin.adapter) != Some(&false),
        )
    }

    /// The note to write before `record`, or in its place if it is an event or hidden.
    pub fn before(&mut self, adapter: u32, record: &Record) -> Option<Note> {
        let port = record.origin().port;
        let origin = Origin { adapter, port };
        let said = self.has_replies.entry(adapter).or_insert(true);
        let has_replies = match record.mad() {
            // A hidden record is not written, and may be a reply. That lasts until the filter changes.
            Some(_) => {
                (*said || record.follows_gap()) && record.covers_reply() && !record.is_hidden()
            }
            None => *said,
        };
        let event = record.as_event();
        // An event's own record tells of a gap before it.
        let tells_gap = *said && record.follows_gap() && event.is_none();
        let is_changed = std::mem::replace(said, has_replies) != has_replies || tells_gap;
        let event = event.map(|event| {
            let bytes = record.as_bytes();
            let used = bytes
                .iter()
                .rposition(|&byte| byte != 0)
                .map_or(0, |last| last + 1);
            Note {
                origin,
                text: event.to_string(),
                data: [&[RECORD], &bytes[..used]].concat(),
            }
        });
        let coverage = is_changed.then(|| coverage(origin, has_replies));
        event.or(coverage)
    }
}

fn coverage(origin: Origin, has_replies: bool) -> Note {
    let (text, tag) = match has_replies {
        true => (
            "From here on, requests are recorded with their replies.",
            WITH_REPLIES,
        ),
        false => (
            "From here on, the flags or the filter leave replies out.",
            WITHOUT_REPLIES,
        ),
    };
    Note {
        origin,
        text: text.into(),
        data: vec![tag],
    }
}
