//! The answers to OID requests.

use ipoib::{MAX_MULTICAST_LIST, Mac};
use zerocopy::IntoBytes;

use crate::bus::{RECEIVE_SLOTS, SEND_SLOTS};
use crate::data_path::{DataPath, LONGEST_FRAME};
use crate::ndis::sys::*;
use crate::ndis::{Answer, Refusal};
use crate::statistics;

/// The fabric delivers only the groups that were joined, so there is no promiscuous or all-multicast mode.
pub const PACKET_FILTERS: u32 =
    NDIS_PACKET_TYPE_DIRECTED | NDIS_PACKET_TYPE_MULTICAST | NDIS_PACKET_TYPE_BROADCAST;
/// The major and the minor part.
pub const VERSION: [u8; 2] = [
    version_part(env!("CARGO_PKG_VERSION_MAJOR")),
    version_part(env!("CARGO_PKG_VERSION_MINOR")),
];
/// Stands for a vendor without an IEEE code.
const NO_VENDOR: usize = 0xff_ffff;

pub const SUPPORTED: &[u32] = &[
    OID_GEN_TRANSMIT_BUFFER_SPACE,
    OID_GEN_RECEIVE_BUFFER_SPACE,
    OID_GEN_TRANSMIT_BLOCK_SIZE,
    OID_GEN_RECEIVE_BLOCK_SIZE,
    OID_GEN_VENDOR_ID,
    OID_GEN_VENDOR_DESCRIPTION,
    OID_GEN_CURRENT_PACKET_FILTER,
    OID_GEN_CURRENT_LOOKAHEAD,
    OID_GEN_MAXIMUM_TOTAL_SIZE,
    OID_GEN_VENDOR_DRIVER_VERSION,
    OID_GEN_LINK_PARAMETERS,
    OID_GEN_INTERRUPT_MODERATION,
    OID_GEN_XMIT_OK,
    OID_GEN_RCV_OK,
    OID_GEN_STATISTICS,
    OID_802_3_PERMANENT_ADDRESS,
    OID_802_3_CURRENT_ADDRESS,
    OID_802_3_MULTICAST_LIST,
    OID_802_3_MAXIMUM_LIST_SIZE,
    OID_802_3_RCV_ERROR_ALIGNMENT,
    OID_802_3_XMIT_ONE_COLLISION,
    OID_802_3_XMIT_MORE_COLLISIONS,
    OID_PNP_SET_POWER,
    OID_PNP_QUERY_POWER,
];

const fn version_part(digits: &str) -> u8 {
    match u8::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => u8::MAX,
    }
}

pub fn query(path: &DataPath, oid: u32, answer: &mut Answer<'_>) -> Result<(), Refusal> {
    let state = &path.state;
    match oid {
        OID_GEN_MAXIMUM_TOTAL_SIZE | OID_GEN_TRANSMIT_BLOCK_SIZE | OID_GEN_RECEIVE_BLOCK_SIZE => {
            answer.number(LONGEST_FRAME)
        }
        OID_GEN_TRANSMIT_BUFFER_SPACE => answer.number(SEND_SLOTS * LONGEST_FRAME),
        OID_GEN_RECEIVE_BUFFER_SPACE => answer.number(RECEIVE_SLOTS * LONGEST_FRAME),
        OID_GEN_VENDOR_ID => answer.number(NO_VENDOR),
        OID_GEN_VENDOR_DESCRIPTION => answer.bytes(b"ConnectX IPoIB adapter (mlx4_ipoib)\0"),
        OID_GEN_VENDOR_DRIVER_VERSION => answer.bytes(&[VERSION[1], 0, VERSION[0], 0]),
        OID_GEN_INTERRUPT_MODERATION => {
            let size = NDIS_SIZEOF_INTERRUPT_MODERATION_PARAMETERS_REVISION_1;
            let parameters = NDIS_INTERRUPT_MODERATION_PARAMETERS {
                Header: NDIS_OBJECT_HEADER::new(NDIS_OBJECT_TYPE_DEFAULT, 1, size),
                Flags: 0,
                InterruptModeration: NdisInterruptModerationNotSupported,
            };
            answer.bytes(parameters.as_bytes())
        }
        OID_GEN_XMIT_OK => answer.counter(state.with(|state| state.sent.frames())),
        OID_GEN_RCV_OK => answer.counter(state.with(|state| state.received.frames())),
        OID_GEN_STATISTICS => {
            let report = state.with(|state| {
                statistics::report(&state.sent, &state.received, &state.interface, &state.rings)
            });
            answer.bytes(report.as_bytes())
        }
        OID_802_3_PERMANENT_ADDRESS | OID_802_3_CURRENT_ADDRESS => {
            answer.bytes(&state.with(|state| state.interface.config().mac.0))
        }
        OID_802_3_MAXIMUM_LIST_SIZE => answer.number(MAX_MULTICAST_LIST),
        // InfiniBand has none of these.
        OID_802_3_RCV_ERROR_ALIGNMENT
        | OID_802_3_XMIT_ONE_COLLISION
        | OID_802_3_XMIT_MORE_COLLISIONS => answer.counter(0),
        OID_PNP_QUERY_POWER => Ok(()),
        _ => Err(Refusal::Status(NDIS_STATUS_NOT_SUPPORTED)),
    }
}

/// Returns the bytes that it has read. `set_asleep` follows the device's power state.
pub fn set(
    path: &DataPath,
    oid: u32,
    input: &[u8],
    set_asleep: impl FnOnce(bool),
) -> Result<usize, Refusal> {
    let number = || {
        input
            .first_chunk()
            .copied()
            .map(u32::from_le_bytes)
            .ok_or(Refusal::Length(size_of::<u32>()))
    };
    match oid {
        OID_802_3_MULTICAST_LIST => return set_multicast_list(path, input).map(|()| input.len()),
        OID_GEN_CURRENT_PACKET_FILTER => match number()? {
            filter if filter & !PACKET_FILTERS == 0 => {
                path.state.with(|state| state.packet_filter = filter)
            }
            _ => return Err(Refusal::Status(NDIS_STATUS_NOT_SUPPORTED)),
        },
        // Frames are always indicated whole.
        OID_GEN_CURRENT_LOOKAHEAD => _ = number()?,
        OID_PNP_SET_POWER => set_asleep(number()? != NdisDeviceStateD0),
        // The documented answer of an adapter that cannot moderate.
        OID_GEN_INTERRUPT_MODERATION => return Err(Refusal::Status(NDIS_STATUS_INVALID_DATA)),
        OID_GEN_LINK_PARAMETERS if input.len() < NDIS_SIZEOF_LINK_PARAMETERS_REVISION_1.into() => {
            return Err(Refusal::Length(
                NDIS_SIZEOF_LINK_PARAMETERS_REVISION_1.into(),
            ));
        }
        // That includes the link's parameters, which are the subnet manager's to choose.
        _ => return Err(Refusal::Status(NDIS_STATUS_NOT_SUPPORTED)),
    }
    Ok(size_of::<u32>())
}

fn set_multicast_list(path: &DataPath, input: &[u8]) -> Result<(), Refusal> {
    let (addresses, []) = input.as_chunks() else {
        return Err(Refusal::Length(
            input.len().next_multiple_of(size_of::<Mac>()),
        ));
    };
    // The input may be pageable, so it is not read under the lock.
    let mut copy = [Mac::default(); MAX_MULTICAST_LIST];
    let list = copy
        .get_mut(..addresses.len())
        .ok_or(Refusal::Status(NDIS_STATUS_MULTICAST_FULL))?;
    list.iter_mut()
        .zip(addresses)
        .for_each(|(mac, address)| mac.0 = *address);
    let outcome = path
        .state
        .with(|state| state.interface.set_multicast_list(list));
    path.wake.set();
    outcome.map_err(|_| Refusal::Status(NDIS_STATUS_INVALID_DATA))
}
