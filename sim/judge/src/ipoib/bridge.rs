//! Joins the miniport's Ethernet side to the guest's virtio adapter, so that Linux's own Ethernet
//! and IP stack runs on top of our drivers.

use std::{
    io::{self, BufReader, Read, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use anyhow::{Context, Result, ensure};
use mlx4_kernel::Nic;

use super::station::{MTU, OURS, Station};
use crate::linux::Guest;

/// Its threads end with QEMU and with the machine.
pub struct Bridge {
    pub nic: Nic,
    /// How many frames the next send is to have.
    chain_length: Arc<AtomicUsize>,
}

impl Bridge {
    /// Also gives QEMU's end of the connection.
    pub fn start(nic: Nic) -> Result<(Self, UnixStream)> {
        let (mut to_guest, guests_end) = UnixStream::pair()?;
        let mut from_guest = BufReader::new(to_guest.try_clone()?);

        // The sink runs inside the machine, which must not wait for the guest.
        let (sender, indicated) = mpsc::channel();
        nic.on_receive(move |frame| {
            let _ = sender.send([&(frame.len() as u32).to_be_bytes(), frame].concat());
        });
        thread::spawn(move || {
            indicated
                .iter()
                .try_for_each(|frame| to_guest.write_all(&frame))
        });

        let chain_length = Arc::new(AtomicUsize::new(1));
        let (miniport, wanted) = (nic.clone(), chain_length.clone());
        thread::spawn(move || -> Result<()> {
            loop {
                let mut chain = vec![read_frame(&mut from_guest)?];
                for _ in 1..wanted.swap(1, Ordering::SeqCst) {
                    chain.push(read_frame(&mut from_guest)?);
                }
                // This fails only once the machine has stopped, which its `finish` reports.
                miniport.send_all(&chain)?;
            }
        });
        Ok((Self { nic, chain_length }, guests_end))
    }

    /// Gives the virtio adapter the miniport's address, and brings it up.
    pub fn create_station(&self, guest: &mut Guest) -> Result<()> {
        let link = self.nic.link().context("the miniport has halted")?;
        ensure!(
            link.mtu as usize == MTU,
            "the miniport's MTU is {}",
            link.mtu
        );
        let mac = link.mac.map(|byte| format!("{byte:02x}")).join(":");
        guest.run(&format!(
            "for module in virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover virtio_net; \
             do insmod /$module.ko || exit; done; ifconfig {} hw ether {mac}",
            OURS.interface
        ))?;
        OURS.create(guest)?;
        self.copy_multicast_list(guest)
    }

    /// Does what NDIS does when the stack's groups have changed.
    pub fn copy_multicast_list(&self, guest: &mut Guest) -> Result<()> {
        let Station { interface, .. } = OURS;
        let listing = OURS.run(guest, &format!("grep {interface} /proc/net/dev_mcast"))?;
        let parse = |line: &str| {
            let number = u64::from_str_radix(line.split_whitespace().last()?, 16).ok()?;
            number.to_be_bytes().last_chunk().copied()
        };
        let list: Option<Vec<[u8; 6]>> = listing.trim().lines().map(parse).collect();
        Ok(self.nic.set_multicast_list(&list.context(listing)?)?)
    }

    /// Hands the guest's next frames over together. QEMU's socket has lost that they were a burst.
    pub fn chain_next(&self, frames: usize) {
        self.chain_length.store(frames, Ordering::SeqCst);
    }
}

pub fn is_connected(nic: &Nic) -> bool {
    nic.link().is_some_and(|link| link.connected)
}

fn read_frame(socket: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    Ok(frame)
}
