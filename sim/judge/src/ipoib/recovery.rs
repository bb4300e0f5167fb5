//! Traffic must resume with no help from the IP stacks' side.

use anyhow::{Context, Result, ensure};
use mlx4_card::Event;
use mlx4_kernel::{Nic, PowerEvent};
use mlx4sim::{Adapter, Network};

use super::{
    bridge::is_connected,
    manager::Manager,
    station::{OURS, PEER},
    traffic,
    wait::wait_for,
};
use crate::linux::{Guest, Slot};

/// What the second manager gives our port and the peer's, so that every known path is wrong.
const NEW_LIDS: [u16; 2] = [0x21, 0x22];

pub fn judge(
    guest: &mut Guest,
    adapter: &Adapter,
    nic: &Nic,
    peer: &Slot,
    network: &Network,
    manager: Manager,
) -> Result<()> {
    let ports = || {
        [adapter.port(1), peer.lock().card.port(1)]
            .into_iter()
            .flatten()
    };
    drop(manager);
    let lids: Vec<_> = ports().map(|port| port.guid).zip(NEW_LIDS).collect();
    let _manager = Manager::start(network, &lids)?;
    wait_for("the new LIDs", || ports().map(|port| port.lid).eq(NEW_LIDS))?;
    resume(guest, nic, "a manager's restart, with new LIDs")?;

    network
        .fabric()
        .command(&format!("Unlink {:?}", OURS.name))?;
    wait_for("the miniport to report the lost link", || {
        !is_connected(nic)
    })?;
    require_outage(guest)?;
    network
        .fabric()
        .command(&format!("ReLink {:?}", OURS.name))?;
    resume(guest, nic, "a pulled cable")?;

    adapter.kernel().power(PowerEvent::Sleep)?;
    require_outage(guest)?;
    adapter.kernel().power(PowerEvent::Wake)?;
    resume(guest, nic, "sleep")?;

    let resets = || adapter.with_card(|card, _| card.statistics().resets);
    let before = resets();
    adapter.inject(Event::Fatal);
    wait_for("the driver to reset the dead card", || resets() > before)?;
    resume(guest, nic, "the firmware's death")
}

/// It also makes our stack send while the miniport cannot.
fn require_outage(guest: &mut Guest) -> Result<()> {
    let output = OURS.run(guest, &format!("ping -c 1 -W 1 {}; true", PEER.ipv4()))?;
    ensure!(
        output.contains(" 0 packets received"),
        "a ping crossed a link that is down:\n{output}"
    );
    Ok(())
}

fn resume(guest: &mut Guest, nic: &Nic, cause: &str) -> Result<()> {
    wait_for("the miniport to report its link", || is_connected(nic))
        // The peer goes first: a packet of ours would tell it our address again.
        .and_then(|()| PEER.exchange_pings(guest, OURS))
        .and_then(|()| traffic::exchange_multicast(guest))
        .with_context(|| format!("after {cause}"))?;
    println!("ipoib: traffic resumes after {cause}");
    Ok(())
}
