//! Debian's own mlx4 modules, unmodified, driving the card model from inside QEMU.

mod boot;
mod guest;
mod image;
mod proxy;
mod slot;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mlx4_card::{Card, Event, Host, PortState, Speed};
use mlx4_fabric::{DEFAULT_TOPOLOGY, DUT, Fabric};

pub use boot::{boot, boot_with};
pub use guest::Guest;
pub use image::Image;
pub use slot::Slot;

use crate::{
    journal::{Entry, Journal},
    script::{self, Recording, Request, Subject},
    setup::Setup,
};

/// For one MAD, on a busy machine.
const MAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Shows that Linux works on the model, then loads it afresh and records it through the script.
pub fn run(image: &Image, setup: Setup) -> Result<Recording> {
    boot(image, setup.card(), |guest, slot| {
        let mut linux = Linux { guest, slot, setup };
        if !setup.card().secure_host {
            linux.manage_fabric()?;
        }
        script::record(&mut linux)
    })
}

struct Linux<'a> {
    guest: &'a mut Guest,
    slot: &'a Slot,
    setup: Setup,
}

impl Linux<'_> {
    /// Linux must see port 1 as Active, at its speed, and must know a secure host for one.
    fn check_link(&mut self) -> Result<()> {
        let port = self.slot.lock().card.port(1).context("port 1")?;
        let speed = format!("(4X {:?})", port.speed).to_uppercase();
        let link = self
            .guest
            .run("cd /sys/class/infiniband/mlx4_0/ports/1 && cat link_layer state rate")?;
        ensure!(
            ["InfiniBand", "ACTIVE", &speed]
                .iter()
                .all(|word| link.contains(word)),
            "port 1 should be Active at {speed}:\n{link}"
        );
        let warned = self
            .guest
            .run("dmesg | grep secure-host; true")?
            .contains(boot::SECURE_HOST);
        ensure!(
            warned == self.setup.card().secure_host,
            "Linux is wrong about secure-host mode"
        );
        Ok(())
    }

    fn manage_fabric(&mut self) -> Result<()> {
        self.slot
            .connect(&Fabric::parse(DEFAULT_TOPOLOGY.as_bytes())?, DUT)?;
        self.start()?;

        let ports = self.guest.run("ibstat")?;
        for port in self.setup.card().ports {
            ensure!(
                ports.contains(&format!("Port GUID: {:#018x}", port.guid)),
                "ibstat lacks a port:\n{ports}"
            );
        }
        let log = self
            .guest
            .run("opensm --once --timeout 20000 --log_file /tmp/log; cat /tmp/log")?;
        ensure!(
            log.contains("SUBNET UP") && !log.contains("ERR "),
            "OpenSM did not bring the subnet up cleanly:\n{log}"
        );
        let port = self.slot.lock().card.port(1).context("port 1")?;
        ensure!(
            port.state == PortState::Active,
            "OpenSM left the port in {:?}",
            port.state
        );

        // A count that no packet of this run changes, asked for through QP1 and the card's loopback.
        let event = Event::Count {
            port: 1,
            counter: mlx4_card::Counter::SymbolErrors,
            amount: 4660,
        };
        self.slot.with_card(|card, host| card.inject(host, event));
        let counters = self
            .guest
            .run(&format!("perfquery -t 20000 {} 1", port.lid))?;
        let counted = counters
            .lines()
            .any(|line| line.starts_with("SymbolErrorCounter") && line.ends_with(".4660"));
        ensure!(
            counted,
            "perfquery does not show 4660 symbol errors:\n{counters}"
        );

        self.stop()?;
        self.slot.disconnect();
        // The script needs both links, as the setup has them.
        self.slot.with_card(|card, host| {
            for port in [1, 2] {
                card.inject(
                    host,
                    Event::Partner {
                        port,
                        lanes: 4,
                        speed: Speed::Fdr,
                    },
                );
                card.inject(host, Event::LinkUp { port });
            }
        });
        Ok(())
    }
}

impl Subject for Linux<'_> {
    fn start(&mut self) -> Result<()> {
        self.slot.lock().board.journal = Journal::default();
        let msix = u8::from(!self.setup.intx);
        self.guest.run(&format!("insmod /mlx4_core.ko msi_x={msix} && insmod /mlx4_ib.ko && test -e /dev/infiniband/umad1"))?;
        self.guest
            .run("echo judge >/sys/class/infiniband/mlx4_0/node_desc")?;
        let interrupts = self.guest.run("grep mlx4 /proc/interrupts")?;
        ensure!(
            interrupts.contains("MSI") != self.setup.intx,
            "Linux uses the wrong kind of interrupt:\n{interrupts}"
        );
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.check_link()?;
        self.guest.run("rmmod mlx4_ib mlx4_core")?;
        let card = &self.slot.lock().card;
        ensure!(
            card.dma_use().total() == 0 && !card.is_owned(),
            "the unloaded driver left the card owned, or with memory"
        );
        Ok(())
    }

    fn with_card<R>(&mut self, action: impl FnOnce(&mut Card, &mut dyn Host) -> R) -> R {
        self.slot.with_card(action)
    }

    fn journal<R>(&mut self, read: impl FnOnce(&[Entry]) -> R) -> R {
        read(&self.slot.lock().board.journal.entries)
    }

    fn wait_until(&mut self, done: impl Fn(&[Entry]) -> bool) -> Result<bool> {
        Ok(self
            .slot
            .wait_until(MAD_TIMEOUT, |board| done(&board.journal.entries)))
    }

    /// The guest has one processor, so whatever work its kernel has runs while a program sleeps.
    /// Some of it is long: after a change, Linux reads each of 128 P_Keys with a command of its own.
    fn settle(&mut self) -> Result<()> {
        loop {
            let before = self.journal(<[Entry]>::len);
            self.guest.run("usleep 20000; usleep 20000")?;
            if self.journal(<[Entry]>::len) == before {
                return Ok(());
            }
        }
    }

    /// Nothing answers, so the program fails; only what it sent matters.
    fn request(&mut self, request: &Request) -> Result<()> {
        self.guest
            .run(&format!("{} -t 1; true", request.program))
            .map(drop)
    }
}
