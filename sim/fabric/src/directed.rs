//! One node's step along a directed route (InfiniBand Architecture, 14.2.2).
//!
//! A route may start and end with a part that goes by LID. Only a switch joins two parts, or
//! passes an SMP on.

use mlx4_card::be::get16;

use crate::{
    mad::{Mad, RETURNING, STATUS},
    packet::PERMISSIVE_LID,
};

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const SOURCE_LID: usize = 32;
const DESTINATION_LID: usize = 34;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MOST_HOPS: u8 = 63;

/// Where an SMP goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// To an agent or a manager on this node.
    Deliver,
    /// Out of this port.
    Leave(u8),
    /// To this LID.
    Route(u16),
}

/// For an SMP that a node's own agent or manager sends. `lid` is where a part by LID would end.
pub fn send(smp: &mut Mad, lid: u16) -> Option<Step> {
    let (returning, pointer, count) = position(smp)?;
    let own_end = if returning {
        DESTINATION_LID
    } else {
        SOURCE_LID
    };
    if get16(smp, own_end) != PERMISSIVE_LID {
        return Some(Step::Route(lid));
    }
    let start = if returning { count + 1 } else { 0 };
    if pointer != start {
        return None;
    }
    match (returning, count) {
        (false, 0) => Some(end_of_route(smp, 1, DESTINATION_LID)),
        (true, 0) => Some(end_of_route(smp, 0, SOURCE_LID)),
        (false, _) => Some(hop(smp, 1, INITIAL_PATH)),
        (true, _) => Some(hop(smp, count, RETURN_PATH)),
    }
}

/// For an SMP that has arrived at `port`. `None` means that it is discarded.
pub fn receive(smp: &mut Mad, port: u8, by_lid: bool, is_switch: bool) -> Option<Step> {
    let (returning, pointer, count) = position(smp)?;
    let (start, end) = if returning {
        (count + 1, 0)
    } else {
        (0, count + 1)
    };
    // The pointer is outside the route exactly while the SMP goes by LID.
    if pointer > count + 1 || by_lid != (pointer == start || pointer == end) {
        return None;
    }
    if !returning && !by_lid {
        smp[RETURN_PATH + usize::from(pointer)] = port;
    }
    let step = match returning {
        _ if pointer == end => Step::Deliver,
        false if pointer == count => end_of_route(smp, end, DESTINATION_LID),
        true if pointer == 1 => end_of_route(smp, end, SOURCE_LID),
        false => hop(smp, pointer + 1, INITIAL_PATH),
        true => hop(smp, pointer - 1, RETURN_PATH),
    };
    (is_switch || step == Step::Deliver).then_some(step)
}

fn position(smp: &Mad) -> Option<(bool, u8, u8)> {
    let returning = get16(smp, STATUS) & RETURNING != 0;
    (smp[HOP_COUNT] <= MOST_HOPS).then_some((returning, smp[HOP_POINTER], smp[HOP_COUNT]))
}

fn hop(smp: &mut Mad, pointer: u8, path: usize) -> Step {
    smp[HOP_POINTER] = pointer;
    Step::Leave(smp[path + usize::from(pointer)])
}

fn end_of_route(smp: &mut Mad, pointer: u8, lid: usize) -> Step {
    smp[HOP_POINTER] = pointer;
    match get16(smp, lid) {
        PERMISSIVE_LID => Step::Deliver,
        lid => Step::Route(lid),
    }
}
