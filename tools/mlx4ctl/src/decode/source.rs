//! Opens the input, and turns a capture into events.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ib_capture::{Error, Input, Packet, Reader};
use ib_mad::{MAD_HEADER_SIZE, MAD_SIZE, Mad};
use mlx4_trace::{Direction, SavedRing};

use super::event::{Body, Datagram, Event};
use super::pipe::Pipe;
use super::progress::Progress;
use super::ring;
use crate::stop;

/// Takes what a source yields. Its errors are those of the output.
pub trait Consumer {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()>;
    /// Packets are missing here.
    fn gap(&mut self) -> io::Result<()>;
    /// The source may have to wait for more.
    fn idle(&mut self) -> io::Result<()>;
}

/// What is known once the input has been read.
#[derive(Default)]
pub struct Totals {
    /// Frames or records of any kind.
    pub frames: u64,
    pub mads: u64,
    /// Packets that the capture or the ring is known to lack.
    pub lost: u64,
    pub warnings: Vec<String>,
    /// What stopped the reading partway. It is reported after the results so far.
    pub failure: Option<anyhow::Error>,
}

impl Totals {
    pub fn warn(&mut self, warning: impl ToString) {
        self.warnings.push(warning.to_string());
    }
}

/// Reads `path`, or standard input for `-`, to its end or until Ctrl-C.
pub fn read(path: &Path, show_progress: bool, consumer: &mut impl Consumer) -> Result<Totals> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "standard input".into()
    } else {
        path.display().to_string()
    };
    let cannot_read = || format!("cannot read {name}");
    let open = || -> Result<Input<'static>> {
        let source: Box<dyn Read> = if is_stdin {
            ensure!(
                !io::stdin().is_terminal(),
                "it is a terminal; pipe a capture in, or name a file"
            );
            Box::new(Pipe::stdin())
        } else {
            ensure!(!path.is_dir(), "it is a directory");
            Box::new(Progress::new(File::open(path)?, show_progress))
        };
        Ok(Input::new(source)?)
    };
    let mut input = open().with_context(cannot_read)?;
    let head = input
        .peek(SavedRing::MAGIC.len())
        .with_context(cannot_read)?;
    let mut totals = if head == SavedRing::MAGIC {
        let reopen = (!is_stdin && path.is_file()).then_some(open);
        let ring = ring::Ring::open(input).with_context(cannot_read)?;
        ring.read(reopen, consumer)?
    } else {
        let reader = Reader::new(input).map_err(|error| match error {
            Error::UnknownFormat => anyhow!("{error}, nor a saved trace ring"),
            other => other.into(),
        });
        read_capture(reader.with_context(cannot_read)?, consumer)?
    };
    if let Some(failure) = totals.failure.take() {
        if totals.mads == 0 {
            return Err(failure.context(cannot_read()));
        }
        totals.failure = Some(failure.context(format!("cannot read all of {name}")));
    } else if stop::requested() {
        totals.warn(format!("interrupted after frame {}", totals.frames));
    } else if totals.mads == 0 {
        totals.warn(format!(
            "{name} holds no MAD among its {} frames",
            totals.frames
        ));
    }
    Ok(totals)
}

fn read_capture(mut reader: Reader<'_>, consumer: &mut impl Consumer) -> io::Result<Totals> {
    let mut totals = Totals::default();
    let mut short = 0_u64;
    while !stop::requested() {
        match reader.next_packet() {
            Ok(Some(packet)) => {
                if packet.lost > 0 {
                    consumer.gap()?;
                }
                if let Some(length) = deliver(&packet, consumer)? {
                    totals.mads += u64::from(length >= MAD_HEADER_SIZE);
                    short += u64::from(length < MAD_SIZE);
                }
            }
            Ok(None) => break,
            Err(_) if stop::requested() => break,
            Err(error @ Error::CutOff { .. }) => {
                totals.warn(format!(
                    "{error}; the {} whole frames before it were read",
                    reader.frames()
                ));
                break;
            }
            Err(error) => {
                totals.failure = Some(error.into());
                break;
            }
        }
        if reader.is_drained() {
            consumer.idle()?;
        }
    }
    (totals.frames, totals.lost) = (reader.frames(), reader.lost());
    if totals.lost > 0 {
        totals.warn(format!("the capture reports {} lost packets", totals.lost));
    }
    if short > 0 {
        totals.warn(format!(
            "{short} MADs have fewer than 256 bytes; was a snapshot length set?"
        ));
    }
    Ok(totals)
}

/// Passes the packet on if it is a MAD, and returns the length of that.
#[inline]
fn deliver(packet: &Packet<'_>, consumer: &mut impl Consumer) -> io::Result<Option<usize>> {
    let Some(datagram) = packet.management() else {
        return Ok(None);
    };
    let (header, length) = (&datagram.header, datagram.payload.len().min(MAD_SIZE));
    let padded;
    let mad = match Mad::from_payload(datagram.payload) {
        Some(mad) => mad,
        None if length < MAD_HEADER_SIZE => return Ok(Some(length)),
        None => {
            padded = Mad::padded(datagram.payload);
            &padded
        }
    };
    consumer.event(&Event {
        frame: packet.frame,
        time_ns: packet.time_ns,
        origin: packet.origin,
        direction: packet.direction.map(|direction| match direction {
            ib_capture::Direction::Sent => Direction::Send,
            ib_capture::Direction::Received => Direction::Receive,
        }),
        qp: (header.bth.destination_qpn != 0).into(),
        is_hidden: false,
        body: Body::Datagram(Datagram {
            header,
            mad,
            length,
        }),
    })?;
    Ok(Some(length))
}
