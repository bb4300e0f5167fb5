//! Linux alone, on two modelled cards: this judges the model's data path and the fabric.

use anyhow::{Result, ensure};

use super::station::{PEER, PRO};
use crate::linux::{Guest, Slot};

/// The options of each run of `ibv_ud_pingpong`. On the Pro, the smallest goes inline through
/// BlueFlame. The last adds a GRH and a service level.
const PINGPONGS: [&str; 3] = ["--size 32", "--size 2048", "--size 1001 --gid-idx 0 --sl 3"];
/// Enough for the send ring to go round.
const ITERATIONS: u64 = 100;

pub fn load(guest: &mut Guest) -> Result<()> {
    guest.run("for module in mlx4_core mlx4_ib ib_cm ib_ipoib; do insmod /$module.ko || exit; done; ifconfig lo up")?;
    Ok(())
}

pub fn judge(guest: &mut Guest, slots: &[Slot]) -> Result<()> {
    guest.run("for try in $(seq 600); do [ $(cat /sys/class/infiniband/*/ports/1/state | grep -c ACTIVE) = 2 ] && exit; usleep 200000; done; exit 1")?;
    for options in PINGPONGS {
        let received = || {
            slots
                .iter()
                .map(|slot| slot.statistics().datagrams_received)
        };
        let expected: Vec<_> = received().map(|before| before + ITERATIONS).collect();
        let program =
            format!("timeout 120 ibv_ud_pingpong --events --chk --iters {ITERATIONS} {options}");
        let output = guest.run(&format!(
            "{program} -d mlx4_0 & until netstat -ltn | grep -q :18515; do kill -0 $! || exit; usleep 20000; done; \
             {program} -d mlx4_1 127.0.0.1 && wait $!"
        ))?;
        ensure!(
            received().eq(expected) && !output.contains("invalid data"),
            "ibv_ud_pingpong {options}:\n{output}"
        );
    }
    println!("ipoib: ibv_ud_pingpong passes between two cards, with every rule on");

    for station in [PEER, PRO] {
        station.create(guest)?;
        station.add_address(guest, &format!("{}/24", station.ipv4()))?;
    }
    PEER.join_ipv4_group(guest)?;
    PRO.exchange_pings(guest, PEER)?;
    PRO.ping_groups(guest, PEER)?;
    println!("ipoib: Linux's ib_ipoib carries ping and multicast between them");
    Ok(())
}
