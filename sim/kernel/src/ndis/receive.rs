//! A miniport's own buffer lists, and their way up to the protocol and back.

use std::time::Duration;

use super::numbers::{header, ndis, read_object};
use super::send::{describe, read_data};
use super::{ETHERNET_HEADER, MODULE, Phase, handler};
use crate::Irql;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::memory::{self, Purpose};

/// Without a sink, this many of the latest frames are kept.
const KEPT_FRAMES: usize = 1 << 16;
/// How long after the start of a pause the protocol returns the lists that it has kept.
const RETURN_DELAY: Duration = Duration::from_millis(20);

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "NdisAllocateNetBufferListPool",
        Irql::DISPATCH,
        allocate_pool,
    )
    .exported_by(MODULE)
    .allocates_or_null(),
    Function::new(
        "NdisFreeNetBufferListPool",
        Irql::DISPATCH,
        |state, call| state.free_for_ndis(call.arg(0), POOL),
    )
    .exported_by(MODULE),
    Function::new("NdisAllocateMdl", Irql::DISPATCH, allocate_mdl)
        .exported_by(MODULE)
        .allocates_or_null(),
    Function::new("NdisFreeMdl", Irql::DISPATCH, |state, call| {
        state.free_for_ndis(call.arg(0), MDL)
    })
    .exported_by(MODULE),
    Function::new(
        "NdisAllocateNetBufferAndNetBufferList",
        Irql::DISPATCH,
        allocate_list,
    )
    .exported_by(MODULE)
    .allocates_or_null(),
    Function::new("NdisFreeNetBufferList", Irql::DISPATCH, |state, call| {
        state.free_for_ndis(call.arg(0), LIST)
    })
    .exported_by(MODULE),
    blocking!(
        "NdisMIndicateReceiveNetBufferLists",
        Irql::DISPATCH,
        indicate
    )
    .exported_by(MODULE),
];

const POOL: &str = "pool of lists";
const LIST: &str = "NET_BUFFER_LIST";
const MDL: &str = "MDL";

pub struct Allocation {
    kind: &'static str,
    slot: usize,
    /// A list's pool.
    pool: Option<u64>,
    origin: Backtrace,
}

impl State {
    fn allocate_for_ndis(&mut self, call: &Call, kind: &'static str, size: u64) -> Step<u64> {
        let pool = (kind == LIST).then(|| call.arg(0));
        let slot = match pool {
            Some(pool) => self.ndis_allocation(pool, POOL)?.slot,
            None => self.slot_of_miniport(call.arg(0))?,
        };
        let address = self.heap.allocate(Purpose::Kernel, size as usize);
        let origin = self.origin(call);
        self.ndis.allocations.insert(
            address,
            Allocation {
                kind,
                slot,
                pool,
                origin,
            },
        );
        Ok(address)
    }

    fn ndis_allocation(&self, address: u64, kind: &str) -> Step<&Allocation> {
        let found = self.ndis.allocations.get(&address);
        (found.filter(|allocation| allocation.kind == kind))
            .ok_or_else(|| broken!(Handle, "{address:#x} is no {kind}, or has been freed"))
    }

    fn free_for_ndis(&mut self, address: u64, kind: &str) -> Step<u64> {
        let slot = self.ndis_allocation(address, kind)?.slot;
        let is_indicated = self.miniport(slot)?.indicated.contains_key(&address);
        ensure!(!is_indicated, Ndis, "the list has not been returned");
        let mut all = self.ndis.allocations.values();
        let has_lists = kind == POOL && all.any(|other| other.pool == Some(address));
        ensure!(!has_lists, Ndis, "the pool still has lists");
        self.ndis.allocations.remove(&address);
        self.heap.free(Purpose::Kernel, address).and(SUCCESS)
    }

    pub(super) fn check_ndis_leaks(&self, slot: usize) -> Step<()> {
        let leaks = self
            .ndis
            .allocations
            .values()
            .filter(|leak| leak.slot == slot);
        leaks.min_by_key(|leak| leak.kind).map_or(Ok(()), |leak| {
            let violation = broken!(Leak, "the adapter is gone and has left one {}", leak.kind);
            Err(self.blame(violation, &leak.origin))
        })
    }

    /// The frame of a list that is being indicated.
    fn indicated_frame(&mut self, slot: usize, list: u64) -> Step<Vec<u8>> {
        self.ndis_allocation(list, LIST)?;
        let source = memory::read_u64(list + ndis!(NET_BUFFER_LIST::SourceHandle))?;
        ensure!(
            Some(source) == self.slots[slot].node.fdo,
            Ndis,
            "SourceHandle is not the adapter's"
        );
        let buffer = memory::read_u64(list + ndis!(NET_BUFFER_LIST::FirstNetBuffer))?;
        let is_alone = memory::read_u64(buffer + ndis!(NET_BUFFER::Next))? == 0;
        ensure!(is_alone, Ndis, "a received list has one NET_BUFFER");
        let length = memory::read_u32(buffer + ndis!(NET_BUFFER::DataLength))? as usize;
        let mtu = self.slots[slot]
            .binding
            .link()
            .map_or(0, |link| link.mtu as usize);
        ensure!(
            (ETHERNET_HEADER..=ETHERNET_HEADER + mtu).contains(&length),
            Ndis,
            "a frame of {length} bytes, with an MTU of {mtu}"
        );
        read_data(buffer, length)
    }

    /// Has another thread return `lists`, after `delay`.
    fn return_later(&mut self, slot: usize, lists: Vec<u64>, delay: Duration) {
        let irql = self.passive_or_dispatch();
        self.spawn(async move |host| {
            host.sleep(delay).await;
            let give_back = async move |host: Host| host.return_lists(slot, &lists).await;
            host.state().spawn_on(irql, u64::MAX, give_back);
            Ok(())
        });
    }

    pub fn return_held(&mut self, slot: usize) {
        if let Ok(miniport) = self.miniport(slot) {
            let held = std::mem::take(&mut miniport.held);
            self.return_later(slot, held, RETURN_DELAY);
        }
    }
}

fn allocate_pool(state: &mut State, call: &Call) -> Step<u64> {
    let size = ndis!(NDIS_SIZEOF_NET_BUFFER_LIST_POOL_PARAMETERS_REVISION_1);
    let expected = header(ndis!(NDIS_OBJECT_TYPE_DEFAULT), 1, size);
    let fields = read_object(call.arg(1), "pool's parameters", expected)?;
    let with_buffer =
        fields.bytes(ndis!(NET_BUFFER_LIST_POOL_PARAMETERS::fAllocateNetBuffer) as usize) != [0];
    let data = fields.u32(ndis!(NET_BUFFER_LIST_POOL_PARAMETERS::DataSize) as usize);
    ensure!(
        with_buffer && data == 0,
        Unimplemented,
        "the host has only pools for NdisAllocateNetBufferAndNetBufferList"
    );
    state.allocate_for_ndis(call, POOL, 1)
}

fn allocate_mdl(state: &mut State, call: &Call) -> Step<u64> {
    let (address, length) = (call.arg(1), call.u32(2) as usize);
    ensure!(
        state.heap.holds(address, length),
        Parameter,
        "that is not non-paged pool"
    );
    let mdl = state.allocate_for_ndis(call, MDL, ndis!(MDL))?;
    describe(mdl, address, length).and(Ok(mdl))
}

fn allocate_list(state: &mut State, call: &Call) -> Step<u64> {
    let is_plain = (call.arg(1) as u16, call.arg(2) as u16, call.u32(4)) == (0, 0, 0);
    ensure!(
        is_plain,
        Unimplemented,
        "the host lacks contexts and DataOffset"
    );
    let mdl = call.arg(3);
    state.ndis_allocation(mdl, MDL)?;
    let list = state.allocate_for_ndis(call, LIST, ndis!(NET_BUFFER_LIST) + ndis!(NET_BUFFER))?;
    let buffer = list + ndis!(NET_BUFFER_LIST);
    memory::write_u64(list + ndis!(NET_BUFFER_LIST::FirstNetBuffer), buffer)?;
    memory::write_u64(buffer + ndis!(NET_BUFFER::CurrentMdl), mdl)?;
    memory::write_u64(buffer + ndis!(NET_BUFFER::MdlChain), mdl)?;
    memory::write_u32(buffer + ndis!(NET_BUFFER::DataLength), call.u32(5)).and(Ok(list))
}

async fn indicate(host: &Host, call: &Call<'_>) -> Step<u64> {
    let slot = host.state().slot_of_miniport(call.arg(0))?;
    let flags = u64::from(call.u32(4));
    let stays_with_miniport = flags & ndis!(NDIS_RECEIVE_FLAGS_RESOURCES) != 0;
    let mut lists = Vec::new();
    {
        let mut state = host.state();
        state.check_upcall(call, flags & ndis!(NDIS_RECEIVE_FLAGS_DISPATCH_LEVEL) != 0)?;
        let phase = state.miniport(slot)?.phase;
        let is_active = matches!(phase, Phase::Restarting | Phase::Running | Phase::Pausing);
        ensure!(is_active, Ndis, "the adapter is {phase:?}");
        let mut list = call.arg(1);
        while list != 0 {
            let frame = state.indicated_frame(slot, list)?;
            let binding = &mut state.slots[slot].binding;
            binding.counts.received += 1;
            binding.counts.received_without_resources += u64::from(stays_with_miniport);
            match &mut binding.frame_sink {
                Some(sink) => sink(&frame),
                None => {
                    binding.kept.drain(..binding.kept.len() / KEPT_FRAMES);
                    binding.kept.push_back(frame.clone());
                }
            }
            let earlier = state.miniport(slot)?.indicated.insert(list, frame);
            ensure!(earlier.is_none(), Ndis, "the list has not been returned");
            lists.push(list);
            list = memory::read_u64(list + ndis!(NET_BUFFER_LIST::Next))?;
        }
        let (count, said) = (lists.len(), call.u32(3) as usize);
        ensure!(
            count == said && count > 0,
            Ndis,
            "the chain has {count} lists, not {said}"
        );
        if stays_with_miniport {
            state
                .miniport(slot)?
                .indicated
                .retain(|list, _| !lists.contains(list));
            return SUCCESS;
        } else if state.slots[slot].binding.holds_receives && phase == Phase::Running {
            state.miniport(slot)?.held.extend(lists);
            return SUCCESS;
        }
        // A protocol returns lists in any order and grouping, from within this call or later.
        state.scheduler.random.shuffle(&mut lists);
        let later = lists.split_off(state.scheduler.random.usize(..=count));
        if !later.is_empty() {
            state.return_later(slot, later, Duration::ZERO);
        }
    }
    host.return_lists(slot, &lists).await.and(SUCCESS)
}

impl Host {
    async fn return_lists(&self, slot: usize, lists: &[u64]) -> Step<()> {
        let mut first = 0;
        for &list in lists {
            let mut state = self.state();
            let frame = state.miniport(slot)?.indicated.remove(&list);
            ensure!(
                frame == Some(state.indicated_frame(slot, list)?),
                Ndis,
                "a frame was changed while the protocol had it"
            );
            memory::write_u64(list + ndis!(NET_BUFFER_LIST::Next), first)?;
            first = list;
        }
        if first != 0 {
            let flags = self
                .state()
                .dispatch_flag(ndis!(NDIS_RETURN_FLAGS_DISPATCH_LEVEL));
            let handler = handler!("MiniportReturnNetBufferLists", ReturnNetBufferListsHandler);
            self.call_handler(slot, handler, &[first, flags]).await?;
        }
        Ok(())
    }
}
