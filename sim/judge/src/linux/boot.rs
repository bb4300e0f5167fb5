//! Boots a guest around a card, and checks both when the session ends.

use std::{io, thread};

use anyhow::{Result, bail};
use mlx4_card::{Card, Config};

use super::{
    guest::{Guest, Sockets},
    image::Image,
    proxy,
    slot::Slot,
};

/// What Linux logs when, near its end, the script sends an SMP with the wrong M_Key.
const REFUSED_MAD: &str = "command 0x24 failed: fw status = 0x30";

pub const SECURE_HOST: &str = "HCA operating in secure-host mode";

/// Runs `session` in a guest that has loaded the InfiniBand core. It must load `mlx4_core` itself.
///
/// Fails also if Linux breaks one of the card's rules, or logs an error.
pub fn boot<T>(
    image: &Image,
    card: Config,
    session: impl FnOnce(&mut Guest, &Slot) -> Result<T>,
) -> Result<T> {
    let (guest, Sockets { proxy, mut qtest }) = Guest::start(image)?;
    let slot = Slot::new(Card::new(card), qtest.try_clone()?);
    let outcome = thread::scope(|scope| {
        // Each qtest line is answered "OK". Both threads end with QEMU.
        scope.spawn(move || io::copy(&mut qtest, &mut io::sink()));
        let served = scope.spawn(|| proxy::serve(&{ proxy }, &slot));
        let outcome = with_clean_log(guest, |guest| session(guest, &slot));
        match (outcome, served.join()) {
            (Err(error), Ok(Err(cause))) => Err(error.context(format!("serving QEMU: {cause}"))),
            (outcome, _) => outcome,
        }
    });
    slot.disconnect();
    match (slot.lock().board.violations.first(), outcome) {
        (None, outcome) => outcome,
        (Some(violation), Ok(_)) => bail!("Linux broke a rule, so the rule is wrong: {violation}"),
        (Some(violation), Err(error)) => {
            bail!("Linux broke a rule, so the rule is wrong: {violation}\nThen: {error:#}")
        }
    }
}

fn with_clean_log<T>(mut guest: Guest, session: impl FnOnce(&mut Guest) -> Result<T>) -> Result<T> {
    guest.wait_for_boot()?;
    guest.run("insmod /ib_core.ko && insmod /ib_uverbs.ko && insmod /ib_umad.ko")?;
    let outcome = session(&mut guest);
    let log = guest.run("dmesg -r").unwrap_or_default();
    let mut errors: Vec<_> = log.lines().filter(|line| is_error(line)).collect();
    errors.pop_if(|last| last.ends_with(REFUSED_MAD));
    match outcome {
        Ok(_) if !errors.is_empty() => bail!("the kernel log has errors:\n{}", errors.join("\n")),
        Ok(_) if !log.contains("mlx4_core: Initializing") => {
            bail!("the kernel log is missing:\n{log}")
        }
        Err(error) if !errors.is_empty() => Err(error.context(errors.join("\n"))),
        outcome => outcome,
    }
}

/// Whether a line of `dmesg -r` is a warning or worse from the driver or the InfiniBand core, or
/// is part of a kernel oops.
fn is_error(line: &str) -> bool {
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
    relevant && !line.contains(SECURE_HOST) && level.is_some_and(|level| level % 8 <= 4)
}
