//! The events of `mlx4sim event` that come from the firmware, or from a tool that updates it.

use anyhow::{Context, Result};
use mlx4_card::{Event as OnCard, QpStatus};
use mlx4sim::{Adapter, registry::parse_number};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, clap::Subcommand, Serialize, Deserialize)]
pub enum Event {
    /// A flash update takes its semaphore
    FlashBegin,
    /// The flash update gives it back
    FlashEnd,
    /// For a BMC, the firmware asks to join the Ethernet address 01:00:5e:00:00:GROUP
    BmcJoin { group: u8 },
    /// The firmware asks to leave it again
    BmcLeave { group: u8 },
    /// A ConnectX-3 reports that the subnet manager wants its clients to register again
    Reregister,
    /// The firmware hands over trap 144, to be sent to the subnet manager
    Trap {
        /// What its completion gives as the source QP
        #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..1 << 24))]
        source_qp: u32,
    },
    /// The CQ of a QP's receives fails
    CqError {
        /// 0 or 1 for the port's special QPs, or the number of a UD QP
        #[arg(value_parser = parse_number)]
        qp: u64,
    },
    /// A QP goes to the error state
    QpError {
        /// 0 or 1 for the port's special QPs, or the number of a UD QP
        #[arg(value_parser = parse_number)]
        qp: u64,
    },
}

impl Event {
    pub fn inject(self, adapter: &Adapter, port: u8) -> Result<()> {
        let bmc = |group, join| OnCard::BmcRequest { port, group, join };
        adapter.inject(match self {
            Self::FlashBegin => OnCard::FlashUpdate(true),
            Self::FlashEnd => OnCard::FlashUpdate(false),
            Self::BmcJoin { group } => bmc(group, true),
            Self::BmcLeave { group } => bmc(group, false),
            Self::Reregister => OnCard::Reregister { port },
            Self::Trap { source_qp } => OnCard::Trap {
                port,
                qp: 0,
                source_qp,
            },
            Self::CqError { qp } => OnCard::CqError {
                cqn: find_qp(adapter, port, qp)?.receive_cq,
            },
            Self::QpError { qp } => OnCard::QpError {
                qpn: find_qp(adapter, port, qp)?.number,
            },
        });
        Ok(())
    }
}

fn find_qp(adapter: &Adapter, port: u8, wanted: u64) -> Result<QpStatus> {
    let found = adapter.with_card(|card, _| {
        let special = u8::try_from(wanted)
            .ok()
            .and_then(|qp| card.special_qpn(port, qp));
        let number = special.map_or(wanted, u64::from);
        card.qps()
            .into_iter()
            .find(|qp| u64::from(qp.number) == number)
    });
    found.with_context(|| format!("the card has no QP {wanted:#x} in use"))
}
