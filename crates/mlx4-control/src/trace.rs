//! Flags, the filter and readers of the ring.

use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::trace::{Attach, Attached, Batch, Filter, Read, SetFlags};
use mlx4_adapter::Platform;
use mlx4_trace::{Attachment, Cursor, Record, Tracer};

use crate::failure::Failure;
use crate::{Call, Handled, Outcome, done};

/// A handle's place in the ring.
pub(crate) struct Reader {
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
    fn attach(tracer: &Tracer, options: u32) -> Result<Self, Failure> {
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

    pub fn detach(self, tracer: &Tracer) {
        if let Extent::Following(attachment) = self.extent {
            tracer.detach(attachment);
        }
    }

    fn read(&mut self, tracer: &Tracer, reply: &mut Writer<'_, Read>) -> Result<Batch, Error> {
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

impl<P: Platform> Call<'_, P> {
    pub(crate) fn set_flags(&self, request: &SetFlags, reply: Writer<'_, SetFlags>) -> Handled {
        self.host.set_flags(request.flags);
        done(reply, &())
    }

    pub(crate) fn set_filter(&self, request: &Filter, reply: Writer<'_, Filter>) -> Handled {
        let filter = mlx4_trace::Filter::from(*request);
        if !matches!(
            (filter.port, filter.qp),
            (None | Some(1..=2), None | Some(0..=1))
        ) {
            return Err(Failure::because(
                Error::BAD_PARAMETER,
                "ports are 1 and 2, and QPs are 0 and 1",
            ));
        }
        self.adapter.tracer().set_filter(&filter);
        done(reply, &())
    }

    pub(crate) fn attach(&self, request: &Attach, reply: Writer<'_, Attach>) -> Handled {
        let tracer = self.adapter.tracer();
        let first = self.session.with(|state| {
            if let Some(earlier) = state.reader.take() {
                earlier.detach(tracer);
            }
            let reader = state
                .reader
                .insert(Reader::attach(tracer, request.options)?);
            Ok(reader.cursor.position())
        })?;
        done(reply, &Attached { first })
    }

    pub(crate) fn read(&self, request: &Read, mut reply: Writer<'_, Read>) -> Handled {
        reply.require(1)?;
        let uptime_ns = self.uptime_ns();
        let (batch, following) = self.session.with(|state| {
            let reader = state.reader.as_mut();
            let reader = reader.ok_or(Failure::because(
                Error::WRONG_STATE,
                "the handle is not attached to the trace",
            ))?;
            let batch = reader.read(self.adapter.tracer(), &mut reply)?;
            Ok((batch, matches!(reader.extent, Extent::Following(_))))
        })?;
        if request.wait != 0 && following && reply.is_empty() && batch.lost == 0 {
            return Ok(Outcome::Pending);
        }
        done(reply, &Batch { uptime_ns, ..batch })
    }
}
