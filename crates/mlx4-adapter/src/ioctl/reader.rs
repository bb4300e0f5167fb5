//! A handle as a reader of the trace ring.

use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::trace::{Attach, Batch, Read};
use mlx4_trace::{Attachment, Cursor, Record, Tracer};

/// A handle's place in the ring.
pub struct Reader {
    cursor: Cursor,
    extent: Extent,
    show_keys: bool,
}

enum Extent {
    Following(Attachment),
    /// Ends before this sequence number.
    Snapshot(u64),
}

impl Reader {
    pub fn attach(tracer: &Tracer, options: u32) -> Result<Self, Error> {
        let cursor = match options & Attach::BACKLOG {
            0 => tracer.cursor_at_end(),
            _ => tracer.cursor_at_start(),
        };
        let extent = match options & Attach::FOLLOW {
            0 => Extent::Snapshot(tracer.cursor_at_end().position()),
            _ => Extent::Following(tracer.attach().map_err(|_| Error::TOO_MANY)?),
        };
        Ok(Self {
            cursor,
            extent,
            show_keys: options & Attach::SHOW_KEYS != 0,
        })
    }

    /// The sequence number of the next record to read.
    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    pub fn is_following(&self) -> bool {
        matches!(self.extent, Extent::Following(_))
    }

    pub fn detach(self, tracer: &Tracer) {
        if let Extent::Following(attachment) = self.extent {
            tracer.detach(attachment);
        }
    }

    pub fn read(&mut self, tracer: &Tracer, reply: &mut Writer<'_, Read>) -> Result<Batch, Error> {
        let end = match self.extent {
            Extent::Following(_) => tracer.cursor_at_end().position(),
            Extent::Snapshot(end) => end,
        };
        // A lapped snapshot's cursor jumps past its end; records beyond that were never its own.
        let limit = match self.extent {
            Extent::Following(_) => u64::MAX,
            Extent::Snapshot(end) => end,
        };
        let start = self.cursor.position().min(limit);
        let mut record = Record::default();
        while reply.len() < Read::MAX_BATCH
            && reply.has_room()
            && self.cursor.position() < end
            && tracer.read(&mut self.cursor, &mut record)
            && record.sequence() < limit
        {
            if !self.show_keys {
                record.mask_keys();
            }
            reply.push(&record)?;
        }
        let next = self.cursor.position().min(limit);
        Ok(Batch {
            lost: next - start - reply.len() as u64,
            next,
            end: end.max(next),
            uptime_ns: 0,
        })
    }
}
