//! Sends. Each list is one block of memory, which is freed when the list is completed.

use std::time::Duration;

use super::life_cycle::LONGEST_SEND;
use super::numbers::ndis;
use super::{ETHERNET_HEADER, MODULE, Phase, handler};
use crate::Irql;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::{Host, State};
use crate::mapping::PAGE;
use crate::memory::{self, Purpose};

/// Fills what lies around a frame's pieces, and the status until the miniport sets it.
const POISON: u8 = 0xA5;
/// Every send has it.
const CANCEL_ID: u64 = 0x7700_0000_0000_0001;

pub const FUNCTIONS: &[Function] = &[
    Function::new("NdisMSendNetBufferListsComplete", Irql::DISPATCH, complete).exported_by(MODULE),
    Function::new("NdisGetDataBuffer", Irql::DISPATCH, data_buffer)
        .exported_by(MODULE)
        .fails_with_zero(),
];

/// A list that the miniport owns.
pub struct Send {
    /// The block as it was sent.
    block: Vec<u8>,
    frames: u64,
    time: Duration,
    /// Its handler has returned without completing it. A pause must wait for these; the others may
    /// have yet to reach the miniport.
    pub is_pending: bool,
    /// The adapter was paused when it was sent.
    must_fail: bool,
}

/// A block of memory that is being laid out, before it has an address.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// Where pointers are, and the offsets that they point to.
    pointers: Vec<(u64, u64)>,
    mdls: Vec<(u64, u64, usize)>,
}

impl Block {
    fn reserve(&mut self, size: u64) -> u64 {
        let start = self.bytes.len().next_multiple_of(16);
        self.bytes.resize(start, POISON);
        self.bytes.resize(start + size as usize, 0);
        start as u64
    }

    fn put(&mut self, offset: u64, data: &[u8]) {
        self.bytes[offset as usize..][..data.len()].copy_from_slice(data);
    }

    /// Adds a `NET_BUFFER` whose frame starts at an offset, and is cut into MDLs anywhere.
    fn add_frame(&mut self, frame: &[u8], random: &mut fastrand::Rng) -> u64 {
        let buffer = self.reserve(ndis!(NET_BUFFER));
        let offset = random.usize(..40);
        let data = [&vec![POISON; offset], frame, &[POISON; 3]].concat();
        let mut link = None;
        let mut rest = &data[..];
        while !rest.is_empty() {
            let least = if link.is_none() { offset + 1 } else { 1 };
            let length = match random.u8(..3) {
                0 => least + random.usize(..2 * ETHERNET_HEADER),
                _ => rest.len(),
            };
            let (piece, later) = rest.split_at(length.min(rest.len()));
            let mdl = self.reserve(ndis!(MDL));
            self.mdls.push((mdl, self.bytes.len() as u64, piece.len()));
            self.bytes.extend(piece);
            match link.replace(mdl + ndis!(MDL::Next)) {
                Some(previous) => self.pointers.push((previous, mdl)),
                None => self.pointers.extend([
                    (buffer + ndis!(NET_BUFFER::CurrentMdl), mdl),
                    (buffer + ndis!(NET_BUFFER::MdlChain), mdl),
                ]),
            }
            rest = later;
        }
        for (field, value) in [
            (ndis!(NET_BUFFER::CurrentMdlOffset), offset),
            (ndis!(NET_BUFFER::DataOffset), offset),
            (ndis!(NET_BUFFER::DataLength), frame.len()),
        ] {
            self.put(buffer + field, &(value as u32).to_le_bytes());
        }
        buffer
    }
}

/// Makes the zeroed MDL at `mdl` describe non-paged memory.
pub(super) fn describe(mdl: u64, address: u64, length: usize) -> Step<()> {
    const MDL_SOURCE_IS_NONPAGED_POOL: u16 = 4;
    let offset = address % PAGE as u64;
    memory::write(
        mdl + ndis!(MDL::MdlFlags),
        &MDL_SOURCE_IS_NONPAGED_POOL.to_le_bytes(),
    )?;
    memory::write_u64(mdl + ndis!(MDL::MappedSystemVa), address)?;
    memory::write_u64(mdl + ndis!(MDL::StartVa), address - offset)?;
    memory::write_u32(mdl + ndis!(MDL::ByteOffset), offset as u32)?;
    memory::write_u32(mdl + ndis!(MDL::ByteCount), length as u32)
}

/// The addresses and lengths of the first `length` bytes of a `NET_BUFFER`'s data.
fn pieces(buffer: u64, mut length: usize) -> Step<Vec<(u64, usize)>> {
    let mut mdl = memory::read_u64(buffer + ndis!(NET_BUFFER::CurrentMdl))?;
    let mut offset = memory::read_u32(buffer + ndis!(NET_BUFFER::CurrentMdlOffset))? as usize;
    let mut pieces = Vec::new();
    while length > 0 {
        ensure!(mdl != 0, Ndis, "DataLength exceeds the MDLs");
        let size = memory::read_u32(mdl + ndis!(MDL::ByteCount))? as usize;
        ensure!(offset < size, Ndis, "CurrentMdlOffset is outside its MDL");
        let start = memory::read_u64(mdl + ndis!(MDL::MappedSystemVa))? + offset as u64;
        pieces.push((start, length.min(size - offset)));
        length -= length.min(size - offset);
        (mdl, offset) = (memory::read_u64(mdl + ndis!(MDL::Next))?, 0);
    }
    Ok(pieces)
}

/// Copies the first `length` bytes of a `NET_BUFFER`'s data.
pub(super) fn read_data(buffer: u64, length: usize) -> Step<Vec<u8>> {
    let pieces = pieces(buffer, length)?.into_iter();
    let pieces: Step<Vec<_>> = pieces
        .map(|(start, length)| memory::read_vec(start, length))
        .collect();
    Ok(pieces?.concat())
}

fn data_buffer(_: &mut State, call: &Call) -> Step<u64> {
    let (buffer, length, storage) = (call.arg(0), call.u32(1), call.arg(2));
    ensure!(length > 0, Parameter, "BytesNeeded is zero");
    ensure!(
        (call.u32(3), call.u32(4)) == (1, 0),
        Unimplemented,
        "the host lacks alignments"
    );
    if length > memory::read_u32(buffer + ndis!(NET_BUFFER::DataLength))? {
        return Ok(0);
    }
    if let [(start, _)] = pieces(buffer, length as usize)?[..] {
        return Ok(start);
    }
    memory::write_optional(storage, &read_data(buffer, length as usize)?).and(Ok(storage))
}

impl State {
    /// Makes a list for `frames` that leads to `next`.
    fn new_send(&mut self, slot: usize, frames: &[Vec<u8>], next: u64) -> Step<u64> {
        let mut block = Block::default();
        block.reserve(ndis!(NET_BUFFER_LIST));
        block.put(ndis!(NET_BUFFER_LIST::Next), &next.to_le_bytes());
        block.put(ndis!(NET_BUFFER_LIST::Status), &[POISON; 4]);
        let cancel_id =
            ndis!(NET_BUFFER_LIST::NetBufferListInfo) + 8 * ndis!(NetBufferListCancelId);
        block.put(cancel_id, &CANCEL_ID.to_le_bytes());
        let mut link = ndis!(NET_BUFFER_LIST::FirstNetBuffer);
        for frame in frames {
            let buffer = block.add_frame(frame, &mut self.scheduler.random);
            block.pointers.push((link, buffer));
            link = buffer + ndis!(NET_BUFFER::Next);
        }
        let list = self.heap.store(&block.bytes);
        for (place, target) in block.pointers {
            memory::write_u64(list + place, list + target)?;
        }
        for (mdl, start, length) in block.mdls {
            describe(list + mdl, list + start, length)?;
        }
        let time = self.clock.now();
        self.slots[slot].binding.counts.sent += frames.len() as u64;
        let miniport = self.miniport(slot)?;
        let send = Send {
            block: memory::read_vec(list, block.bytes.len())?,
            frames: frames.len() as u64,
            time,
            is_pending: false,
            must_fail: miniport.phase == Phase::Paused,
        };
        miniport.sends.insert(list, send);
        Ok(list)
    }

    fn complete_send(&mut self, slot: usize, list: u64) -> Step<u64> {
        let now = self.clock.now();
        let miniport = self.miniport(slot)?;
        let send = miniport.sends.remove(&list);
        let send =
            send.ok_or_else(|| broken!(Ndis, "{list:#x} is no send, or has been completed"))?;
        let status = memory::read_u32(list + ndis!(NET_BUFFER_LIST::Status))?;
        ensure!(
            status != u32::from_le_bytes([POISON; 4]),
            Ndis,
            "the list's Status was not set"
        );
        // A restart may have overtaken the send.
        let must_fail = send.must_fail && miniport.phase == Phase::Paused;
        ensure!(
            !must_fail || u64::from(status) == ndis!(NDIS_STATUS_PAUSED),
            Ndis,
            "a send to a paused adapter ended with {status:#x}, not NDIS_STATUS_PAUSED"
        );
        ensure!(
            now - send.time <= LONGEST_SEND,
            Hang,
            "a send took over {LONGEST_SEND:?}"
        );
        let block = memory::read_vec(list, send.block.len())?;
        let first = ndis!(NET_BUFFER_LIST::FirstNetBuffer) as usize;
        let kept = [
            first..first + 8,
            ndis!(NET_BUFFER_LIST) as usize..block.len(),
        ];
        ensure!(
            kept.into_iter()
                .all(|range| block[range.clone()] == send.block[range]),
            Ndis,
            "the list's buffers or their data have been changed"
        );
        *self.slots[slot]
            .binding
            .counts
            .completed
            .entry(status)
            .or_default() += send.frames;
        let next = memory::read_u64(list + ndis!(NET_BUFFER_LIST::Next))?;
        self.heap.free(Purpose::Kernel, list).and(Ok(next))
    }
}

fn complete(state: &mut State, call: &Call) -> Step<u64> {
    let (slot, mut list) = (state.slot_of_miniport(call.arg(0))?, call.arg(1));
    state.check_upcall(
        call,
        u64::from(call.u32(2)) & ndis!(NDIS_SEND_COMPLETE_FLAGS_DISPATCH_LEVEL) != 0,
    )?;
    ensure!(list != 0, Parameter, "the chain is empty");
    while list != 0 {
        list = state.complete_send(slot, list)?;
    }
    SUCCESS
}

impl Host {
    /// Sends one chain. Frames with the same header may share a list.
    pub async fn send_frames(&self, slot: usize, frames: &[Vec<u8>]) -> Step<()> {
        let mut lists = Vec::new();
        let flags = {
            let mut state = self.state();
            if !state.is_open(slot) {
                state.slots[slot].binding.counts.unsent += frames.len() as u64;
                return Ok(());
            }
            let random = &mut state.scheduler.random;
            let share = |a: &Vec<u8>, b: &Vec<u8>| {
                a.len() == b.len()
                    && a.get(..ETHERNET_HEADER) == b.get(..ETHERNET_HEADER)
                    && random.bool()
            };
            let groups: Vec<_> = frames.chunk_by(share).collect();
            for group in groups.into_iter().rev() {
                lists.push(state.new_send(slot, group, lists.last().copied().unwrap_or(0))?);
            }
            state.dispatch_flag(ndis!(NDIS_SEND_FLAGS_DISPATCH_LEVEL))
        };
        let Some(&first) = lists.last() else {
            return Ok(());
        };
        let handler = handler!("MiniportSendNetBufferLists", SendNetBufferListsHandler);
        self.call_handler(slot, handler, &[first, 0, flags]).await?;
        let mut state = self.state();
        let miniport = state.miniport(slot)?;
        for list in lists {
            if let Some(send) = miniport.sends.get_mut(&list) {
                send.is_pending = true;
            }
        }
        Ok(())
    }

    /// Asks the miniport to give up every send that it has queued.
    pub async fn cancel_sends(&self, slot: usize) -> Step<()> {
        if self.state().is_open(slot) {
            let handler = handler!("MiniportCancelSend", CancelSendHandler);
            self.call_handler(slot, handler, &[CANCEL_ID]).await?;
        }
        Ok(())
    }
}
