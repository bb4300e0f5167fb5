//! Decides whether a port is InfiniBand or Ethernet.

use core::time::Duration;

use connectx::command::{SENSED_ETHERNET, SensePort};
use connectx::number::PortNumber;
use connectx::query::PortAnswer;
use mlx4_abi::ioctl::status::Port as Status;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Description, Fault, Hca, passive};
use mlx4_trace::PortType;

use crate::monitor::Monitor;
use crate::port::LinkLayer;

/// How long a link may take to be sensed. Mellanox's boot driver allows as much.
pub const SENSING_TIME: Duration = Duration::from_secs(2);
const SENSING_PERIOD: Duration = Duration::from_millis(250);

pub fn is_connectx3(card: &Description) -> bool {
    matches!(card.device_id, 0x1003 | 0x1007)
}

/// What `wanted` asks for, if anything.
pub fn chosen(wanted: PortType) -> Option<LinkLayer> {
    match wanted {
        PortType::Auto => None,
        PortType::InfiniBand => Some(LinkLayer::InfiniBand),
        PortType::Ethernet => Some(LinkLayer::Ethernet),
    }
}

/// The link layer, and the `BY_` code of what decided it. Sensing goes on until `deadline`.
#[inline(never)]
pub fn decide<P: Platform>(
    hca: &Hca<P>,
    monitor: &Monitor<P>,
    (port, answer): (PortNumber, &PortAnswer),
    wanted: PortType,
    deadline: Duration,
) -> Result<(LinkLayer, u8), Fault> {
    let ethernet_if = |is_ethernet| {
        if is_ethernet {
            LinkLayer::Ethernet
        } else {
            LinkLayer::InfiniBand
        }
    };
    let can_be_ethernet = answer.get(PortAnswer::CAN_BE_ETHERNET);
    if !(can_be_ethernet && answer.get(PortAnswer::CAN_BE_INFINIBAND)) {
        return Ok((ethernet_if(can_be_ethernet), Status::BY_FIRMWARE));
    }
    if let Some(link_layer) = chosen(wanted) {
        return Ok((link_layer, Status::BY_REGISTRY));
    }
    // Linux senses under the same conditions. Older cards can sense, but never say so.
    let card = hca.description();
    let can_sense =
        card.capabilities.dual_protocol && (card.capabilities.senses_ports || !is_connectx3(card));
    if !(can_sense && answer.get(PortAnswer::SENSES_BY_DEFAULT)) {
        return Ok((
            ethernet_if(answer.get(PortAnswer::SUGGESTS_ETHERNET)),
            Status::BY_FIRMWARE,
        ));
    }
    loop {
        match monitor.tolerate(hca.commands().run(&SensePort { port }))? {
            Some(0) if monitor.now() < deadline => {
                monitor.platform.sleep(&passive()?, SENSING_PERIOD)
            }
            // Only as InfiniBand is a port served when its cable comes later.
            Some(0) | None => return Ok((LinkLayer::InfiniBand, Status::BY_FIRMWARE)),
            Some(sensed) => {
                return Ok((ethernet_if(sensed == SENSED_ETHERNET), Status::BY_SENSING));
            }
        }
    }
}
