//! What an end port does with a MAD: directed routes (InfiniBand volume 1, 14.2.2), and whose
//! job it is to answer.

use ib_wire::Qpn;

use crate::{MAX_HOPS, Mad, PERMISSIVE_LID, attribute, class, method};

/// Why a directed route cannot leave a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRoute(pub &'static str);

/// Where a MAD goes from the port that sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    /// Out on the link.
    Wire,
    /// The route ends at this port.
    Local,
}

/// Advances the hop pointer of a MAD that is about to leave `port`. Port 0 is a switch's, from
/// which a route may start with any port.
pub fn outgoing(mad: &mut Mad, port: u8) -> Result<Outgoing, BadRoute> {
    if !mad.is_directed() {
        return Ok(Outgoing::Wire);
    }
    let (pointer, count) = (mad.hop_pointer(), mad.hop_count());
    if usize::from(count) > MAX_HOPS {
        return Err(BadRoute("a directed route has at most 63 hops"));
    }
    let (start, end, next, path) = if mad.is_returning() {
        (
            mad.dr_dlid(),
            mad.dr_slid(),
            (pointer == count + 1).then_some(count),
            mad.return_path(),
        )
    } else {
        (
            mad.dr_slid(),
            mad.dr_dlid(),
            (pointer == 0).then_some(1),
            mad.initial_path(),
        )
    };
    if start != PERMISSIVE_LID {
        // The route's first part is by LID; a switch takes up the directed part.
        return Ok(Outgoing::Wire);
    }
    let next = next.ok_or(BadRoute("the hop pointer is not at the start of the route"))?;
    let outgoing = match count {
        0 if end == PERMISSIVE_LID => Outgoing::Local,
        0 => return Err(BadRoute("a route of no hops cannot go on by LID")),
        _ if port == 0 || path.get(usize::from(next)) == Some(&port) => Outgoing::Wire,
        _ => return Err(BadRoute("the route does not start at this port")),
    };
    mad.set_hop_pointer(next);
    Ok(outgoing)
}

/// Advances the hop pointer of a MAD that has arrived on `qp` of `port`, or says to drop it.
#[must_use]
pub fn incoming(mad: &mut Mad, qp: Qpn, port: u8) -> bool {
    if mad.base_version() != 1 || queue_pair(mad) != qp {
        return false;
    }
    if !mad.is_directed() {
        return true;
    }
    let (pointer, count) = (mad.hop_pointer(), mad.hop_count());
    if usize::from(count) > MAX_HOPS {
        return false;
    }
    if mad.is_returning() {
        // At 0 already, it has come the last part of its way by LID.
        let is_home = pointer == 0 || pointer == 1 && mad.dr_slid() == PERMISSIVE_LID;
        mad.set_hop_pointer(0);
        return is_home;
    }
    if pointer == count && mad.dr_dlid() == PERMISSIVE_LID {
        if let Some(way_back) = mad
            .return_path_mut()
            .get_mut(usize::from(count))
            .filter(|_| count != 0)
        {
            *way_back = port;
        }
        mad.set_hop_pointer(count + 1);
    }
    mad.hop_pointer() == count + 1
}

/// The queue pair that carries `mad`.
#[inline]
pub fn queue_pair(mad: &Mad) -> Qpn {
    if mad.is_smp() { Qpn::SMI } else { Qpn::GSI }
}

/// Whether `mad` is a request that must be refused if nobody serves it.
pub fn is_get_or_set(mad: &Mad) -> bool {
    matches!(mad.method(), method::GET | method::SET)
}

/// Whether one of a ConnectX firmware's agents is the addressee.
pub fn is_for_firmware(mad: &Mad) -> bool {
    const MELLANOX_CLASSES: [u8; 2] = [0x09, 0x0a];
    if mad.is_smp() {
        // SMInfo is the subnet manager's own.
        let is_request = is_get_or_set(mad) || mad.method() == method::TRAP_REPRESS;
        return is_request && mad.attribute() != attribute::SM_INFO;
    }
    let has_agent = matches!(mad.class(), class::PERFORMANCE | class::CONGESTION)
        || MELLANOX_CLASSES.contains(&mad.class());
    has_agent && is_get_or_set(mad)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directed(route: &[u8]) -> Mad {
        let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, 1);
        assert!(mad.set_route(route));
        mad
    }

    #[test]
    fn a_request_and_its_reply_cross_one_link() {
        let mut mad = directed(&[2]);
        assert_eq!(
            (outgoing(&mut mad, 2), mad.hop_pointer()),
            (Ok(Outgoing::Wire), 1)
        );
        assert!(incoming(&mut mad, Qpn::SMI, 1));
        assert_eq!((mad.hop_pointer(), mad.return_path()[1]), (2, 1));
        mad.set_returning(true);
        assert_eq!(
            (outgoing(&mut mad, 1), mad.hop_pointer()),
            (Ok(Outgoing::Wire), 1)
        );
        assert!(incoming(&mut mad, Qpn::SMI, 2));
        assert_eq!(mad.hop_pointer(), 0);
    }

    #[test]
    fn a_route_of_no_hops_stays_here_both_ways() {
        let mut mad = directed(&[]);
        assert_eq!(
            (outgoing(&mut mad, 1), mad.hop_pointer()),
            (Ok(Outgoing::Local), 1)
        );
        mad.set_returning(true);
        assert_eq!(
            (outgoing(&mut mad, 1), mad.hop_pointer()),
            (Ok(Outgoing::Local), 0)
        );
    }

    #[test]
    fn an_end_port_does_not_forward() {
        let mut passing = directed(&[1, 5]);
        passing.set_hop_pointer(1);
        assert!(!incoming(&mut passing.clone(), Qpn::SMI, 1));
        assert!(outgoing(&mut passing, 1).is_err());
        assert!(outgoing(&mut directed(&[2]), 1).is_err());
    }

    #[test]
    fn malformed_mads_are_dropped() {
        let mut too_long = directed(&[]);
        too_long.set_hop_count(255);
        too_long.set_hop_pointer(255);
        assert!(!incoming(&mut too_long, Qpn::SMI, 1));
        assert!(!incoming(&mut directed(&[]), Qpn::GSI, 1));
        assert!(!incoming(
            &mut Mad::get(class::PERFORMANCE, 1, 0, 1),
            Qpn::SMI,
            1
        ));
        assert!(!incoming(&mut Mad::ZERO.clone(), Qpn::GSI, 1));
    }
}
