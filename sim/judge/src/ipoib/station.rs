//! The guest's IP stacks. Each has a network namespace, or Linux would short-cut the traffic.

use anyhow::{Context, Result};

use crate::linux::Guest;

/// The MTU of the broadcast group, less IPoIB's own header.
pub const MTU: usize = 2044;

/// Our driver's peer. Its card offers no checksum or segmentation offload, which the model lacks.
pub const PEER: Station = Station {
    name: "peer",
    interface: "ib0",
    host: 1,
};
/// On the same kind of card as our driver, so that the two can be compared. It sends only ICMP.
pub const PRO: Station = Station {
    name: "pro",
    interface: "ib1",
    host: 2,
};
/// On top of our two drivers.
pub const OURS: Station = Station {
    name: "dut",
    interface: "eth0",
    host: 3,
};

/// A network namespace with one interface.
#[derive(Clone, Copy)]
pub struct Station {
    /// Also that of its node in the fabric.
    pub name: &'static str,
    pub interface: &'static str,
    /// The last part of its addresses.
    pub host: u8,
}

impl Station {
    pub fn ipv4(self) -> String {
        format!("10.0.0.{}", self.host)
    }

    pub fn ipv6(self) -> String {
        format!("fd00::{}", self.host)
    }

    /// Moves the interface into a new namespace, and brings it up without an IPv4 address.
    pub fn create(self, guest: &mut Guest) -> Result<()> {
        let Self {
            name, interface, ..
        } = self;
        guest.run(&format!(
            "touch /tmp/{name} && unshare --net=/tmp/{name} true && /iproute2/ip link set {interface} netns /tmp/{name}"
        ))?;
        self.run(guest, &format!(
            "sysctl -w net.ipv4.icmp_echo_ignore_broadcasts=0 && ifconfig lo up && ifconfig {interface} mtu {MTU} up"
        ))?;
        self.add_address(guest, &format!("{}/64", self.ipv6()))
    }

    pub fn add_address(self, guest: &mut Guest, address: &str) -> Result<()> {
        self.run(
            guest,
            &format!("/iproute2/ip address add dev {} {address}", self.interface),
        )
        .map(drop)
    }

    /// Groups of which it is the only member: an IPv4 one with bits that its Ethernet address cannot
    /// hold, and its IPv6 solicited-node group.
    fn groups(self) -> [String; 2] {
        [
            format!("239.129.2.{}", self.host),
            format!("ff02::1:ff00:{}", self.host),
        ]
    }

    pub fn join_ipv4_group(self, guest: &mut Guest) -> Result<()> {
        self.add_address(guest, &format!("{}/32 autojoin", self.groups()[0]))
    }

    /// A command line that runs `command`, which has no single quotes, in the namespace.
    pub fn command(self, command: &str) -> String {
        format!("nsenter --net=/tmp/{} sh -c '{command}'", self.name)
    }

    pub fn run(self, guest: &mut Guest, command: &str) -> Result<String> {
        guest.run(&self.command(command))
    }

    /// Pings until there is a reply, for up to three minutes.
    fn reach(self, guest: &mut Guest, address: &str) -> Result<()> {
        let ping = format!("ping -c 1 -W 1 -I {} {address} >/dev/null", self.interface);
        self.run(
            guest,
            &format!("for try in $(seq 150); do {ping} && exit; usleep 200000; done; exit 1"),
        )
        .map(drop)
        .with_context(|| format!("{} cannot reach {address}", self.name))
    }

    /// Pings both ways, by IPv4 and IPv6: a small packet, one of the full MTU, and one in three
    /// fragments. Once the neighbours know each other, none may be lost.
    pub fn exchange_pings(self, guest: &mut Guest, other: Self) -> Result<()> {
        for (from, to) in [(self, other), (other, self)] {
            for (address, headers) in [(to.ipv4(), 28), (to.ipv6(), 48)] {
                from.reach(guest, &address)?;
                let full = MTU - headers;
                from.run(guest, &format!("for size in 56 {full} 5000; do ping -c 1 -W 30 -s $size {address} || exit; done"))?;
            }
        }
        Ok(())
    }

    pub fn ping_groups(self, guest: &mut Guest, other: Self) -> Result<()> {
        other
            .groups()
            .iter()
            .try_for_each(|group| self.reach(guest, group))
    }
}
