//! Boots a guest around its cards, and checks all of them when the session ends.

use std::{io, os::unix::net::UnixStream, thread};

use anyhow::{Result, bail};
use mlx4_card::{Card, Config};

use super::{
    guest::{FIRST_SLOT, Guest, Sockets},
    image::Image,
    proxy,
    slot::Slot,
};

/// What Linux logs when, near its end, the script sends an SMP with the wrong M_Key.
const REFUSED_MAD: &str = "command 0x24 failed: fw status = 0x30";

/// IPoIB tries again by itself, as it must while there is no subnet manager.
const JOIN_RETRIED: &str = "multicast join failed";
/// The first ConnectX lacks the command. On any other card, the comparison shows its status.
const NO_SET_NODE: &str = "command 0x5a failed: fw status = 0x2";
pub const SECURE_HOST: &str = "HCA operating in secure-host mode";

/// Runs `session` in a guest that has loaded the InfiniBand core. It must load `mlx4_core` itself.
///
/// Fails also if Linux breaks one of the card's rules, or logs an error.
pub fn boot<T>(
    image: &Image,
    card: Config,
    session: impl FnOnce(&mut Guest, &Slot) -> Result<T>,
) -> Result<T> {
    boot_with(image, vec![card], None, |guest, slots| {
        session(guest, &slots[0])
    })
}

/// The same with several cards, and perhaps an Ethernet adapter (see [`Guest::start`]).
pub fn boot_with<T>(
    image: &Image,
    cards: Vec<Config>,
    ethernet: Option<UnixStream>,
    session: impl FnOnce(&mut Guest, &[Slot]) -> Result<T>,
) -> Result<T> {
    let (guest, Sockets { proxies, mut qtest }) = Guest::start(image, cards.len(), ethernet)?;
    let slots = (FIRST_SLOT..)
        .zip(cards)
        .map(|(number, card)| Ok(Slot::new(number, Card::new(card), qtest.try_clone()?)))
        .collect::<Result<Vec<_>>>()?;
    let outcome = thread::scope(|scope| {
        // Each qtest line is answered "OK". Every thread ends with QEMU.
        scope.spawn(move || io::copy(&mut qtest, &mut io::sink()));
        let served: Vec<_> = proxies
            .into_iter()
            .zip(&slots)
            .map(|(proxy, slot)| scope.spawn(move || proxy::serve(&proxy, slot)))
            .collect();
        let outcome = with_clean_log(guest, |guest| session(guest, &slots));
        let cause = served
            .into_iter()
            .find_map(|thread| thread.join().ok()?.err());
        match (outcome, cause) {
            (Err(error), Some(cause)) => Err(error.context(format!("serving QEMU: {cause}"))),
            (outcome, _) => outcome,
        }
    });
    slots.iter().for_each(Slot::disconnect);
    let violation = slots
        .iter()
        .find_map(|slot| slot.lock().board.violations.first().cloned());
    match (violation, outcome) {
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
        "ib0",
        "ib1",
        "WARNING",
        "BUG",
        "nobody cared",
    ]
    .iter()
    .any(|word| line.contains(word));
    relevant
        && ![SECURE_HOST, JOIN_RETRIED, NO_SET_NODE]
            .iter()
            .any(|text| line.contains(text))
        && level.is_some_and(|level| level % 8 <= 4)
}
