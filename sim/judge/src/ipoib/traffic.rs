//! What users run over IPoIB, between our drivers and Linux's `ib_ipoib`.

use anyhow::{Result, ensure};

use super::{
    bridge::Bridge,
    station::{OURS, PEER},
};
use crate::linux::Guest;

const TCP_BYTES: usize = 16 << 20;

pub fn judge(guest: &mut Guest, bridge: &Bridge, port_guid: u64) -> Result<()> {
    lease_address(guest, port_guid)?;
    println!("ipoib: dnsmasq leases an address to our port");

    OURS.exchange_pings(guest, PEER)?;
    println!("ipoib: ping passes both ways, by IPv4 and IPv6, at the full MTU and in fragments");

    OURS.join_ipv4_group(guest)?;
    bridge.copy_multicast_list(guest)?;
    exchange_multicast(guest)?;
    println!("ipoib: multicast passes both ways, by IPv4 and IPv6");

    copy_by_tcp(guest)?;
    println!(
        "ipoib: {} MiB cross by TCP each way, with equal checksums",
        TCP_BYTES >> 20
    );
    Ok(())
}

pub fn exchange_multicast(guest: &mut Guest) -> Result<()> {
    PEER.ping_groups(guest, OURS)?;
    OURS.ping_groups(guest, PEER)
}

/// Our station has no other way to its IPv4 address.
fn lease_address(guest: &mut Guest, port_guid: u64) -> Result<()> {
    let address = OURS.ipv4();
    PEER.run(
        guest,
        &format!(
            "dnsmasq --port=0 --no-ping --user= --group= --pid-file= --log-facility=/tmp/dnsmasq \
         --dhcp-leasefile=/tmp/leases --dhcp-range={address},{address}"
        ),
    )?;
    guest.run(r#"printf '#!/bin/sh\n[ $1 != bound ] || ifconfig $interface $ip netmask $subnet\n' >/tmp/bound && chmod +x /tmp/bound"#)?;
    OURS.run(
        guest,
        &format!(
            "udhcpc -i {} -s /tmp/bound -C -f -n -q -t 60 -T 2 || ! cat /tmp/dnsmasq",
            OURS.interface
        ),
    )?;

    // RFC 4390: with no hardware address in the request, the client identifier names the port.
    let lease = guest.run("cat /tmp/leases")?;
    let guid = port_guid
        .to_be_bytes()
        .map(|byte| format!("{byte:02x}"))
        .join(":");
    ensure!(
        lease.contains(&address) && lease.trim().ends_with(&guid),
        "the lease is not for port {guid}: {lease}"
    );
    Ok(())
}

fn copy_by_tcp(guest: &mut Guest) -> Result<()> {
    let sent = guest.run(&format!(
        "head -c {TCP_BYTES} /dev/urandom | tee /tmp/data | md5sum"
    ))?;
    for (from, to, address) in [(OURS, PEER, PEER.ipv4()), (PEER, OURS, OURS.ipv6())] {
        let server = to.command("timeout 400 nc -l -p 5001 -e sh -c \"md5sum >/tmp/sum\"");
        let listens = to.command("netstat -ltn | grep -q :5001");
        let client = from.command(&format!("timeout 400 nc {address} 5001 -e cat /tmp/data"));
        let received = guest.run(&format!(
            "rm -f /tmp/sum; {server} & until {listens}; do kill -0 $! || exit; usleep 20000; done; {client} && wait $! && cat /tmp/sum"
        ))?;
        ensure!(
            received == sent,
            "{} sent data with the sum {}, and {} got {}",
            from.name,
            sent.trim(),
            to.name,
            received.trim()
        );
    }
    Ok(())
}
