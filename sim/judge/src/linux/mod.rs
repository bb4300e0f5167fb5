//! Debian's own mlx4 modules, unmodified, driving the card model from inside QEMU.

mod guest;
mod image;
mod proxy;
mod slot;

use std::{io, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use mlx4_card::{Card, Host, PortState};
use mlx4_fabric::{DEFAULT_TOPOLOGY, Fabric, Link, Tools};

use guest::{Guest, Sockets};
pub use image::Image;
use slot::Slot;

use crate::{
    Setup,
    journal::{Entry, Journal},
    script::{self, Recording, Request, Subject},
};

/// For one MAD, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// What Linux logs when, near its end, the script sends an SMP with the wrong M_Key.
const REFUSED_MAD: &str = "command 0x24 failed: fw status = 0x30";

/// Shows that Linux works on the model, then loads it afresh and records it through the script.
pub fn run(image: &Image, setup: Setup) -> Result<Recording> {
    let (guest, Sockets { proxy, mut qtest }) = Guest::start(image)?;
    let slot = Slot::new(Card::new(setup.card()), qtest.try_clone()?);
    let outcome = thread::scope(|scope| {
        // Each qtest line is answered "OK". Both threads end with QEMU.
        scope.spawn(move || io::copy(&mut qtest, &mut io::sink()));
        let served = scope.spawn(|| proxy::serve(&{ proxy }, &slot));
        let outcome = Linux {
            guest,
            slot: &slot,
            setup,
        }
        .run();
        match (outcome, served.join()) {
            (Err(error), Ok(Err(cause))) => Err(error.context(format!("serving QEMU: {cause}"))),
            (outcome, _) => outcome,
        }
    });
    // The link's threads take the lock, so it is dropped outside it.
    let link = slot.lock().board.link.take();
    drop(link);
    match (slot.lock().board.violations.first(), outcome) {
        (None, outcome) => outcome,
        (Some(violation), Ok(_)) => bail!("Linux broke a rule, so the rule is wrong: {violation}"),
        (Some(violation), Err(error)) => {
            bail!("Linux broke a rule, so the rule is wrong: {violation}\nThen: {error:#}")
        }
    }
}

struct Linux<'a> {
    guest: Guest,
    slot: &'a Slot,
    setup: Setup,
}

impl Linux<'_> {
    fn run(mut self) -> Result<Recording> {
        self.guest.wait_for_boot()?;
        self.guest
            .run("insmod /ib_core.ko && insmod /ib_uverbs.ko && insmod /ib_umad.ko")?;
        let outcome = self
            .manage_fabric()
            .and_then(|()| script::record(&mut self));
        let log = self.guest.run("dmesg -r").unwrap_or_default();
        let mut complaints: Vec<_> = log.lines().filter(|line| is_complaint(line)).collect();
        complaints.pop_if(|last| last.ends_with(REFUSED_MAD));
        match outcome {
            Ok(_) if !complaints.is_empty() => {
                bail!("the kernel log has errors:\n{}", complaints.join("\n"))
            }
            Ok(_) if !log.contains("mlx4_core: Initializing") => {
                bail!("the kernel log is missing:\n{log}")
            }
            Err(error) if !complaints.is_empty() => Err(error.context(complaints.join("\n"))),
            outcome => outcome,
        }
    }

    fn manage_fabric(&mut self) -> Result<()> {
        let fabric = Fabric::start(&Tools::find(), DEFAULT_TOPOLOGY)?;
        let link = Link::connect(&fabric, self.slot.clone())?;
        self.slot.lock().board.link = Some(link);
        self.start()?;

        let interrupts = self.guest.run("grep mlx4 /proc/interrupts")?;
        ensure!(
            interrupts.contains("MSI") != self.setup.intx,
            "Linux uses the wrong kind of interrupt:\n{interrupts}"
        );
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
        let event = mlx4_card::Event::Count {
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
        let link = self.slot.lock().board.link.take();
        drop(link);
        Ok(())
    }
}

/// Whether a line of `dmesg -r` is a warning or worse from the driver or the InfiniBand core, or
/// is part of a kernel oops.
fn is_complaint(line: &str) -> bool {
    let level = line
        .strip_prefix('<')
        .and_then(|rest| rest.split_once('>')?.0.parse::<u8>().ok());
    let relevant = [
        "mlx4",
        "infiniband",
        "ib_",
        "WARNING",
        "BUG",
        "nobody cared",
    ]
    .iter()
    .any(|word| line.contains(word));
    relevant && level.is_some_and(|level| level % 8 <= 4)
}

impl Subject for Linux<'_> {
    fn start(&mut self) -> Result<()> {
        self.slot.lock().board.journal = Journal::default();
        let msix = u8::from(!self.setup.intx);
        self.guest.run(&format!("insmod /mlx4_core.ko msi_x={msix} && insmod /mlx4_ib.ko && test -e /dev/infiniband/umad1")).map(drop)
    }

    fn stop(&mut self) -> Result<()> {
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
            .wait_until(PATIENCE, |board| done(&board.journal.entries)))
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
