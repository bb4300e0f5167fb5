//! pcapng: sections, each with its own byte order and interfaces.

use std::iter;

use super::fields::Order;
use super::{Frame, MAX_RECORD, bad_length};
use crate::pcapng::{BYTE_ORDER_MAGIC, FRAMING_SIZE, INBOUND, OUTBOUND, block, option};
use crate::{Direction, Error, Input, Origin};

/// Bounds the memory that a file can claim.
const MAX_INTERFACES: usize = 1 << 16;
/// Where a block's body starts.
const BODY: usize = 8;
const NANOSECONDS: u64 = 1_000_000_000;
const TOO_SHORT: &str = "a block is shorter than its contents";

struct Interface {
    link_type: u16,
    ticks_per_second: u64,
    offset_seconds: i64,
    origin: Option<Origin>,
    dropped: u64,
}

impl Interface {
    #[inline]
    fn time_ns(&self, ticks: u64) -> u64 {
        let time = match self.ticks_per_second {
            NANOSECONDS => ticks,
            1_000_000 => ticks.saturating_mul(1000),
            rate => (u128::from(ticks) * u128::from(NANOSECONDS) / u128::from(rate))
                .try_into()
                .unwrap_or(u64::MAX),
        };
        time.saturating_add_signed(self.offset_seconds.saturating_mul(NANOSECONDS as i64))
    }
}

#[derive(Default)]
pub(super) struct Pcapng {
    order: Order,
    interfaces: Vec<Interface>,
    dropped: u64,
}

impl Pcapng {
    pub fn recognise(head: &[u8]) -> bool {
        head.starts_with(&block::SECTION.to_le_bytes())
    }

    /// The drops that statistics blocks have reported.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// `frames` is raised for each block that has a frame number but holds no packet.
    #[inline]
    pub fn next_frame(
        &mut self,
        input: &mut Input<'_>,
        frames: &mut u64,
    ) -> Result<Option<Frame>, Error> {
        while let Some(header) = input.header::<FRAMING_SIZE>()? {
            let offset = input.offset();
            let damaged = |cause: &str| Error::Damaged {
                offset,
                cause: cause.into(),
            };
            if Self::recognise(&header) {
                self.order = Order::of(&header[BODY..], BYTE_ORDER_MAGIC)
                    .ok_or_else(|| damaged("a section has no byte-order mark"))?;
                self.interfaces.clear();
            }
            let kind = self.order.u32(&header, 0).unwrap_or(0);
            let length = self.order.u32(&header, 4).unwrap_or(0) as usize;
            let is_needed = matches!(kind, block::INTERFACE..=block::SIMPLE_PACKET)
                || matches!(kind, block::STATISTICS | block::ENHANCED_PACKET);
            if length < FRAMING_SIZE
                || !length.is_multiple_of(4)
                || is_needed && length > MAX_RECORD
            {
                return Err(bad_length(input, length));
            }
            if !is_needed {
                input.skip(length as u64)?;
                *frames += u64::from(block::NUMBERED.contains(&kind));
                continue;
            }
            let (block, trailer) = input.record(length)?.split_at(length - 4);
            if trailer != &header[4..BODY] {
                return Err(damaged("a block's two lengths differ"));
            }
            match kind {
                block::INTERFACE => self.add_interface(&block[BODY..]).map_err(damaged)?,
                block::STATISTICS => self.note_statistics(&block[BODY..]),
                _ => return self.frame(kind, &block[BODY..]).map(Some).map_err(damaged),
            }
        }
        Ok(None)
    }

    fn add_interface(&mut self, body: &[u8]) -> Result<(), &'static str> {
        if self.interfaces.len() == MAX_INTERFACES {
            return Err("a section has more than 65536 interfaces");
        }
        let mut interface = Interface {
            link_type: self.order.u16(body, 0).ok_or(TOO_SHORT)?,
            ticks_per_second: 1_000_000,
            offset_seconds: 0,
            origin: None,
            dropped: 0,
        };
        for (code, value) in options(self.order, body, 8) {
            match (code, value) {
                (option::INTERFACE_NAME, _) => interface.origin = Origin::from_name(value),
                (option::INTERFACE_TIME_RESOLUTION, &[resolution]) => {
                    let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    interface.ticks_per_second = base
                        .checked_pow(u32::from(resolution & 0x7f))
                        .ok_or("an interface's time resolution is out of range")?;
                }
                (option::INTERFACE_TIME_OFFSET, _) => {
                    interface.offset_seconds = self.order.u64(value, 0).unwrap_or(0) as i64;
                }
                _ => {}
            }
        }
        self.interfaces.push(interface);
        Ok(())
    }

    /// An interface's counts are totals since the start of its section.
    fn note_statistics(&mut self, body: &[u8]) {
        let order = self.order;
        let interface = order
            .u32(body, 0)
            .and_then(|index| self.interfaces.get_mut(index as usize));
        let total = options(order, body, 12)
            .find(|(code, _)| *code == option::STATISTICS_DROPPED)
            .and_then(|(_, value)| order.u64(value, 0));
        if let (Some(interface), Some(total)) = (interface, total) {
            let new = total.saturating_sub(interface.dropped);
            interface.dropped += new;
            self.dropped = self.dropped.saturating_add(new);
        }
    }

    #[inline]
    fn frame(&self, kind: u32, body: &[u8]) -> Result<Frame, &'static str> {
        let word = |offset| self.order.u32(body, offset).ok_or(TOO_SHORT);
        let (index, ticks, start, captured);
        if kind == block::SIMPLE_PACKET {
            (index, ticks, start) = (0, None, 4);
            captured = (word(0)? as usize).min(body.len() - start);
        } else {
            index = match kind {
                block::OBSOLETE_PACKET => self.order.u16(body, 0).ok_or(TOO_SHORT)?.into(),
                _ => word(0)?,
            };
            ticks = Some(u64::from(word(4)?) << 32 | u64::from(word(8)?));
            (start, captured) = (20, word(12)? as usize);
        }
        if start + captured > body.len() {
            return Err(TOO_SHORT);
        }
        let interface = self
            .interfaces
            .get(index as usize)
            .ok_or("a packet names an interface that was not described")?;
        let mut frame = Frame {
            link_type: interface.link_type,
            time_ns: ticks.map(|ticks| interface.time_ns(ticks)),
            direction: None,
            origin: interface.origin,
            lost: None,
            record_length: body.len() + FRAMING_SIZE,
            data: BODY + start..BODY + start + captured,
        };
        for (code, value) in options(self.order, body, start + captured.next_multiple_of(4)) {
            match code {
                option::PACKET_FLAGS => {
                    frame.direction = match self.order.u32(value, 0).map(|flags| flags & 3) {
                        Some(INBOUND) => Some(Direction::Received),
                        Some(OUTBOUND) => Some(Direction::Sent),
                        _ => None,
                    };
                }
                option::PACKET_DROP_COUNT => frame.lost = self.order.u64(value, 0),
                _ => {}
            }
        }
        Ok(frame)
    }
}

/// The options from `offset` on, as far as they are well formed.
#[inline]
fn options(order: Order, body: &[u8], mut offset: usize) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let code = order
            .u16(body, offset)
            .filter(|&code| code != option::END)?;
        let length = usize::from(order.u16(body, offset + 2)?);
        let value = body.get(offset + 4..offset + 4 + length)?;
        offset += 4 + length.next_multiple_of(4);
        Some((code, value))
    })
}
