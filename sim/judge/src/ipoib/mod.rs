//! Judges the data path with Linux's verbs and IPoIB, on a fabric that OpenSM manages.
//!
//! One guest has two modelled cards, and a virtio adapter that leads to our miniport.

mod bridge;
mod burst;
mod manager;
mod peers;
mod recovery;
mod station;
mod trace;
mod traffic;
mod wait;

use std::{path::Path, time::Duration};

use anyhow::Result;
use mlx4_card::{Config, Profile};
use mlx4_fabric::Fabric;
use mlx4sim::{Machine, Network, lock};

use crate::{
    facts::{self, Comparison},
    figures,
    linux::{self, Image},
    ours,
};
use bridge::{Bridge, is_connected};
use manager::Manager;
use station::{OURS, PEER, PRO};
use trace::Trace;
use wait::wait_for;

/// For one MAD, with an emulated guest on a busy machine.
const MAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the differences between our UD contexts and WQEs and Linux's.
pub fn run(image: &Image, driver: &Path) -> Result<Comparison> {
    let machine = Machine::builder()
        .image(&mlx4_kernel::Image::open(driver)?)
        .card(|ours| *ours = card(Profile::Cx3Pro, OURS.host))
        .ipoib()
        .real_time()
        .build()?;
    let comparison = judge(image, &machine).map_err(|error| ours::explain(&machine, error))?;
    machine.finish()?;
    Ok(comparison)
}

/// No interrupt comes early: only our driver is quick enough to pay for that with a second one.
fn card(profile: Profile, number: u8) -> Config {
    let mut card = Config::new(profile).with_guid(0x0002_c903_00b0_0000 + 0x10 * u64::from(number));
    card.ports.truncate(1);
    card.early_interrupt_every = 0;
    card
}

fn judge(image: &Image, machine: &Machine) -> Result<Comparison> {
    let fabric = Fabric::parse(include_bytes!("fabric.net"))?;
    let network = Network::connect(machine, &fabric, &[OURS.name])?.mad_timeout(Some(MAD_TIMEOUT));
    let adapter = machine.adapter(0);
    let journal = ours::record(adapter);
    adapter.enable()?;
    let (bridge, socket) = Bridge::start(adapter.nic(1))?;
    let nic = &bridge.nic;
    let trace = Trace::start(&network)?;

    let cards = vec![
        card(Profile::Cx3, PEER.host),
        card(Profile::Cx3Pro, PRO.host),
    ];
    linux::boot_with(image, cards, Some(socket), |guest, slots| {
        let (peer, pro) = (&slots[0], &slots[1]);
        peer.connect(&fabric, PEER.name)?;
        pro.connect(&fabric, PRO.name)?;
        peers::load(guest)?;
        let manager = Manager::start(&network, &[])?;
        peers::judge(guest, slots)?;

        wait_for("the miniport to report its link", || is_connected(nic))?;
        bridge.create_station(guest)?;
        traffic::judge(
            guest,
            &bridge,
            adapter.with_card(|card, _| card.config().ports[0].guid),
        )?;
        let comparison =
            facts::compare_datagrams(&pro.lock().board.journal.entries, &lock(&journal).entries)?;
        figures::write(
            "datagrams",
            &burst::judge(guest, [peer, pro], adapter, &bridge)?,
        )?;
        recovery::judge(guest, adapter, nic, peer, &network, manager)?;

        trace.judge(|| {
            let counts = adapter.with_card(|card, _| card.statistics());
            counts.sends + counts.receives - counts.datagrams_sent - counts.datagrams_received
        })?;
        Ok(comparison)
    })
}
