//! Gets requests for `dut` past ibsim's own agents.
//!
//! ibsim answers subnet and performance requests for every node itself, and drops every
//! TrapRepress. Under an attribute that it does not know, it routes such a MAD as usual, through
//! its link states and forwarding tables, and then hands it to the link.

use crate::{
    Datagram, PortStatus,
    mad::{self, ATTRIBUTE, METHOD, Mad, RESERVED, SEND, TRAP_REPRESS},
    topology::Topology,
};

const HIDDEN_REQUEST: u16 = 0xfffd;
const HIDDEN_TRAP_REPRESS: u16 = 0xfffe;

/// Disguises a request that the node `from` sends, if it is for the card.
pub fn enter(datagram: &mut Datagram, from: &str, topology: &Topology, card: PortStatus) {
    let mad = &mut datagram.mad;
    let is_for_card = if mad::is_directed(mad) {
        mad::route(mad).is_some_and(|route| topology.leads_to_dut(from, route))
    } else {
        card.has_lid(datagram.dlid)
    };
    if !is_for_card || mad::is_response(mad) {
        return;
    }
    let disguise = if mad[METHOD] == TRAP_REPRESS {
        mad[METHOD] = SEND;
        HIDDEN_TRAP_REPRESS
    } else {
        HIDDEN_REQUEST
    };
    mad.copy_within(ATTRIBUTE..RESERVED, RESERVED);
    mad::put(mad, ATTRIBUTE, &disguise.to_be_bytes());
}

/// Undoes [`enter`], and leaves any other MAD alone.
pub fn leave(mad: &mut Mad) {
    match mad::word(mad, ATTRIBUTE) {
        HIDDEN_REQUEST => {}
        HIDDEN_TRAP_REPRESS => mad[METHOD] = TRAP_REPRESS,
        _ => return,
    }
    mad.copy_within(RESERVED..RESERVED + 2, ATTRIBUTE);
    mad::put(mad, RESERVED, &[0; 2]);
}
