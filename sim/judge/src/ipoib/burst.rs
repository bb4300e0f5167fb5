//! What a burst of packets costs in doorbells and interrupts, under Linux and under our drivers.

use anyhow::{Context, Result, ensure};
use mlx4_card::{Card, Host, Statistics};
use mlx4sim::Adapter;
use serde_json::{Value, json};

use super::{
    bridge::Bridge,
    station::{MTU, OURS, PEER, PRO, Station},
    wait::wait_for,
};
use crate::{
    journal,
    linux::{Guest, Slot},
};

/// The fragments of one large ping, which an IP stack sends back to back.
const PACKETS: usize = 30;
/// The least of this many counts is taken: a driver's timers and MADs can only add to one.
const TRIES: usize = 4;

/// Runs an action on a station's card, while its driver stands still.
type CardAccess<'a> = &'a dyn Fn(&mut dyn FnMut(&mut Card, &mut dyn Host));

/// Gives the figures for `cargo xtask bench`.
pub fn judge(
    guest: &mut Guest,
    [peer, pro]: [&Slot; 2],
    adapter: &Adapter,
    bridge: &Bridge,
) -> Result<Value> {
    let linux = measure(guest, peer, PRO, &|action| pro.with_card(action), || ())?;
    let ours = measure(
        guest,
        peer,
        OURS,
        &|action| adapter.with_card(action),
        || bridge.chain_next(PACKETS),
    )?;

    let mut figures = json!({ "version": 1 });
    for ((direction, linux), ours) in ["received", "sent"].into_iter().zip(linux).zip(ours) {
        for ((kind, linux), ours) in ["doorbells", "interrupts"].into_iter().zip(linux).zip(ours) {
            println!(
                "ipoib: {kind} for a burst of {PACKETS} packets {direction}: {ours}, and {linux} under Linux"
            );
            ensure!(ours <= linux, "our drivers need more {kind} than Linux");
            let [linux, ours] = [linux, ours].map(|count| count as f64 / PACKETS as f64);
            figures[format!("{kind}_per_packet_{direction}")] =
                json!({ "linux": linux, "ours": ours });
        }
    }
    Ok(figures)
}

/// The doorbells and the interrupts of a burst that arrives, and of one that leaves.
fn measure(
    guest: &mut Guest,
    peer: &Slot,
    station: Station,
    card: CardAccess<'_>,
    before_sending: impl Fn(),
) -> Result<[[u64; 2]; 2]> {
    // An IP stack drops the copies of a reply, and sends nothing for them.
    station.run(
        guest,
        &format!("ping -c 1 -W 30 -s {} {}", MTU - 28, PEER.ipv4()),
    )?;
    let reply = journal::datagrams(&peer.lock().board.journal.entries)
        .map(|(_, send)| &send.packet)
        .filter(|packet| packet.len() > MTU)
        .last()
        .cloned();
    let reply = reply.context("the peer's reply")?;
    let received = least_cost(
        guest,
        card,
        |counts| counts.datagrams_received,
        |_| {
            card(&mut |card, host| (0..PACKETS).for_each(|_| card.receive(host, 1, &reply)));
            Ok(())
        },
    )?;

    PEER.run(guest, "sysctl -w net.ipv4.icmp_echo_ignore_all=1")?;
    let size = PACKETS * (MTU - 20) - 8;
    let sent = least_cost(
        guest,
        card,
        |counts| counts.datagrams_sent,
        |guest| {
            before_sending();
            station
                .run(
                    guest,
                    &format!("ping -c 1 -W 1 -s {size} {} >/dev/null 2>&1 &", PEER.ipv4()),
                )
                .map(drop)
        },
    )?;
    PEER.run(guest, "sysctl -w net.ipv4.icmp_echo_ignore_all=0")?;
    Ok([received, sent])
}

fn least_cost(
    guest: &mut Guest,
    card: CardAccess<'_>,
    packets: fn(&Statistics) -> u64,
    burst: impl Fn(&mut Guest) -> Result<()>,
) -> Result<[u64; 2]> {
    let counts = || {
        let mut counts = Statistics::default();
        card(&mut |card, _| counts = card.statistics());
        counts
    };
    let (mut doorbells, mut interrupts) = (u64::MAX, u64::MAX);
    for _ in 0..TRIES {
        let before = counts();
        burst(guest)?;
        wait_for("a whole burst", || {
            packets(&counts()) >= packets(&before) + PACKETS as u64
        })?;
        // Both drivers finish while the guest sleeps.
        guest.run("usleep 50000; usleep 50000")?;
        let after = counts();
        doorbells = doorbells.min(after.doorbells - before.doorbells);
        interrupts = interrupts.min(after.interrupts - before.interrupts);
    }
    Ok([doorbells, interrupts])
}
