//! The options of `mlx4sim run` that say what kind of card each adapter is.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use mlx4_card::{Config, Peer, Profile, Speed, Vpi};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The cards")]
pub struct Options {
    /// The generation of the cards
    #[arg(long, value_name = "cx1|cx2|cx2bar2|cx3|cx3pro", default_value_t)]
    pub card: Profile,
    /// Ports on each card
    #[arg(long, value_name = "1|2", default_value_t = 2, value_parser = port_number())]
    pub ports: u8,
    /// A port that speaks only Ethernet
    #[arg(long, value_name = "PORT", value_parser = port_number())]
    ethernet: Vec<u8>,
    /// A port that speaks both protocols, and what its cable leads to: ib (the default), ethernet,
    /// or automatic, a port that has settled on Ethernet but would follow ours
    #[arg(long, value_name = "PORT[=PEER]", value_parser = parse_vpi)]
    vpi: Vec<(u8, Peer)>,
    /// The fastest that the ports support [default: the card's own]
    #[arg(long, ignore_case = true)]
    speed: Option<SpeedName>,
    /// Firmware that keeps QP0's traffic, and answers the subnet manager itself
    #[arg(long)]
    secure_host: bool,
    /// The firmware refuses INIT_PORT for this port
    #[arg(long, value_name = "PORT", value_parser = port_number())]
    refuse_init: Vec<u8>,
    /// The firmware refuses to give this port's SLtoVL table
    #[arg(long, value_name = "PORT", value_parser = port_number())]
    refuse_sl2vl: Vec<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SpeedName {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
}

fn port_number() -> clap::builder::RangedI64ValueParser<u8> {
    clap::value_parser!(u8).range(1..=2)
}

fn parse_vpi(text: &str) -> Result<(u8, Peer), &'static str> {
    let (port, peer) = text.split_once('=').unwrap_or((text, "ib"));
    let peer = match peer.to_ascii_lowercase().as_str() {
        "ib" | "infiniband" => Peer::InfiniBand,
        "eth" | "ethernet" => Peer::Ethernet,
        "auto" | "automatic" => Peer::Automatic,
        _ => return Err("the peer is ib, ethernet or automatic"),
    };
    match port.parse() {
        Ok(port @ 1..=2) => Ok((port, peer)),
        _ => Err("the port is 1 or 2"),
    }
}

impl Options {
    fn speed(&self) -> Speed {
        match self.speed {
            None => self.card.speed(),
            Some(SpeedName::Sdr) => Speed::Sdr,
            Some(SpeedName::Ddr) => Speed::Ddr,
            Some(SpeedName::Qdr) => Speed::Qdr,
            Some(SpeedName::Fdr10) => Speed::Fdr10,
            Some(SpeedName::Fdr) => Speed::Fdr,
        }
    }

    /// Refuses a card that does not exist.
    pub fn check(&self) -> Result<()> {
        let vpi: Vec<_> = self.vpi.iter().map(|&(port, _)| port).collect();
        for (option, ports) in [
            ("--ethernet", &self.ethernet),
            ("--vpi", &vpi),
            ("--refuse-init", &self.refuse_init),
            ("--refuse-sl2vl", &self.refuse_sl2vl),
        ] {
            ensure!(
                ports.iter().all(|&port| port <= self.ports),
                "{option} names a port that the cards do not have"
            );
        }
        ensure!(
            vpi.iter().all(|port| !self.ethernet.contains(port)),
            "--vpi and --ethernet name the same port"
        );
        ensure!(
            self.card.is_connectx3() || self.speed() <= Speed::Qdr && !self.secure_host,
            "FDR10, FDR and --secure-host need --card cx3 or cx3pro"
        );
        Ok(())
    }

    pub fn apply(&self, card: &mut Config) {
        card.secure_host = self.secure_host;
        card.ports.truncate(self.ports.into());
        for (number, port) in (1..).zip(&mut card.ports) {
            let vpi = self.vpi.iter().rfind(|&&(port, _)| port == number);
            port.vpi = vpi.map(|&(_, peer)| Vpi {
                peer,
                // A card that cannot sense takes the firmware's suggestion.
                suggests_ethernet: peer == Peer::Ethernet,
                ..Vpi::default()
            });
            port.ethernet = self.ethernet.contains(&number);
            port.speed = self.speed();
            port.refuses_init = self.refuse_init.contains(&number);
            port.refuses_sl_to_vl = self.refuse_sl2vl.contains(&number);
        }
    }
}
