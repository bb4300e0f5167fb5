//! The resource lists that `EvtDevicePrepareHardware` gets.

use super::bus_driver::Assignment;
use crate::Irql;
use crate::error::Step;
use crate::functions::Function;
use crate::host::State;
use crate::memory::Purpose;
use crate::wdf::Kind;

// CM_PARTIAL_RESOURCE_DESCRIPTOR.
const DESCRIPTOR_SIZE: usize = 20;
pub const START: u64 = 4;
pub const LENGTH: u64 = 12;
const CM_RESOURCE_TYPE_INTERRUPT: u8 = 2;
pub const CM_RESOURCE_TYPE_MEMORY: u8 = 3;
const CM_RESOURCE_TYPE_DEVICE_PRIVATE: u8 = 129;
const EXCLUSIVE: u8 = 1;
const SHARED: u8 = 3;
const MEMORY_PREFETCHABLE: u16 = 0x04;
const MEMORY_BAR: u16 = 0x80;
const INTERRUPT_LATCHED_MESSAGE: u16 = 0x03;
const BAR_PREFETCHABLE: u32 = 8;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "WdfCmResourceListGetCount",
        Irql::DISPATCH,
        |state, call| Ok(state.wdf.get::<ResourceList>(call.arg(0))?.count as u64),
    )
    .wdf(304),
    Function::new(
        "WdfCmResourceListGetDescriptor",
        Irql::DISPATCH,
        |state, call| {
            let (list, index) = (
                state.wdf.get::<ResourceList>(call.arg(0))?,
                call.u32(1) as usize,
            );
            Ok(if index < list.count {
                list.descriptors + (index * DESCRIPTOR_SIZE) as u64
            } else {
                0
            })
        },
    )
    .wdf(305),
];

struct ResourceList {
    descriptors: u64,
    count: usize,
}

impl Kind for ResourceList {
    const NAME: &'static str = "WDFCMRESLIST";

    fn dispose(state: &mut State, handle: u64) -> Step<()> {
        let descriptors = state.wdf.get::<Self>(handle)?.descriptors;
        state.heap.free(Purpose::Kernel, descriptors).map(drop)
    }
}

fn descriptor(kind: u8, share: u8, flags: u16, first: u64, second: u64) -> Vec<u8> {
    [
        &[kind, share][..],
        &flags.to_le_bytes(),
        &first.to_le_bytes(),
        &second.to_le_bytes(),
    ]
    .concat()
}

fn describe(assignment: &Assignment, affinity: u64, translated: bool) -> Vec<u8> {
    let mut list = Vec::new();
    for bar in &assignment.bars {
        let flags = MEMORY_BAR
            | if bar.kind & BAR_PREFETCHABLE != 0 {
                MEMORY_PREFETCHABLE
            } else {
                0
            };
        list.extend(descriptor(
            CM_RESOURCE_TYPE_MEMORY,
            EXCLUSIVE,
            flags,
            bar.address,
            bar.length,
        ));
        // pci.sys follows each BAR with a note to itself.
        list.extend(descriptor(
            CM_RESOURCE_TYPE_DEVICE_PRIVATE,
            EXCLUSIVE,
            0,
            1,
            0,
        ));
    }
    let message = assignment.msix.is_some();
    let (share, flags) = if message {
        (EXCLUSIVE, INTERRUPT_LATCHED_MESSAGE)
    } else {
        (SHARED, 0)
    };
    // A raw message has MessageCount where the others have Level and Group.
    let level = if message && !translated {
        1 << 16
    } else {
        u64::from(Irql::DEVICE.0)
    };
    let vector = u64::from(assignment.vector) << 32;
    list.extend(descriptor(
        CM_RESOURCE_TYPE_INTERRUPT,
        share,
        flags,
        level | vector,
        affinity,
    ));
    list
}

impl State {
    pub(super) fn create_resource_list(&mut self, slot: usize, translated: bool) -> Step<u64> {
        let slot = &self.slots[slot];
        let affinity = slot.node.interrupt.affinity;
        let bytes = slot
            .assignment
            .as_ref()
            .map(|a| describe(a, affinity, translated))
            .unwrap_or_default();
        let list = ResourceList {
            descriptors: self.heap.store(&bytes),
            count: bytes.len() / DESCRIPTOR_SIZE,
        };
        self.create_object(list, None, Default::default())
    }
}
