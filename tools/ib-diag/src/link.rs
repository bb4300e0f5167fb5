//! Whether one link is healthy: its rate, and its error counters.

use std::fmt;

use ib_mad::counters::LinkCounter;
use ib_mad::{Mad, PortInfo, capability};
pub use ib_topology::{Rate, Speed};

/// What to do about a link that runs below its rate.
pub const DEGRADED_ADVICE: &str =
    "Reseat both plugs. If that does not help, the cable is damaged or not made for that speed.";
/// What to do about [`LinkErrors`] that keep growing.
pub const ERRORS_ADVICE: &str = "If the counts grow, reseat or replace the cable.";

/// What the bits of PortInfo's masks stand for, from the lowest.
const LANES: [u8; 5] = [1, 4, 8, 12, 2];
const SPEEDS: [Speed; 3] = [Speed::Sdr, Speed::Ddr, Speed::Qdr];
const EXTENDED_SPEEDS: [Speed; 4] = [Speed::Fdr, Speed::Edr, Speed::Hdr, Speed::Ndr];

/// One end of a link.
#[derive(Clone, Copy)]
pub struct LinkEnd<'a> {
    /// The port.
    pub info: &'a PortInfo,
    /// The port's own or, on a switch, that of port 0.
    pub capability_mask: u32,
    /// Whether the link runs at FDR10, which PortInfo shows as QDR.
    pub is_fdr10: bool,
}

impl<'a> LinkEnd<'a> {
    /// A channel adapter's port.
    pub fn adapter(info: &'a PortInfo, is_fdr10: bool) -> Self {
        Self {
            info,
            capability_mask: info.capability_mask(),
            is_fdr10,
        }
    }

    /// What the link runs at, if the port's codes are known ones.
    pub fn rate(self) -> Option<Rate> {
        let speed = match self.extended(self.info.link_speed_ext_active()) {
            0 if self.is_fdr10 => Speed::Fdr10,
            0 => best(&SPEEDS, self.info.link_speed_active())?,
            extended => best(&EXTENDED_SPEEDS, extended)?,
        };
        let lanes = self.info.lanes()?;
        Some(Rate { lanes, speed })
    }

    /// The best rate that both ends have enabled. A link that falls short of it is degraded.
    pub fn best_enabled_with(self, other: Self) -> Option<Rate> {
        let both = |mask: fn(Self) -> u8| mask(self) & mask(other);
        let extended = both(|end| end.extended(end.info.link_speed_ext_enabled()));
        Some(Rate {
            lanes: best(&LANES, both(|end| end.info.link_width_enabled()))?,
            speed: best(&EXTENDED_SPEEDS, extended)
                .or(best(&SPEEDS, both(|end| end.info.link_speed_enabled())))?,
        })
    }

    /// The most lanes that both ends could be set to.
    pub fn widest_supported_with(self, other: Self) -> Option<u8> {
        let both = self.info.link_width_supported() & other.info.link_width_supported();
        best(&LANES, both)
    }

    /// The extended speeds' fields are reserved on a port that lacks the capability.
    fn extended(self, mask: u8) -> u8 {
        match self.capability_mask & capability::EXTENDED_SPEEDS {
            0 => 0,
            _ => mask,
        }
    }
}

fn best<T: Copy + Ord>(meanings: &[T], mask: u8) -> Option<T> {
    let set = (0..).zip(meanings).filter(|(bit, _)| mask >> bit & 1 != 0);
    set.map(|(_, &meaning)| meaning).max()
}

/// Whether a reply of Mellanox's ExtendedPortInfo says that the link runs at FDR10.
pub fn is_fdr10(reply: &Mad) -> bool {
    const LINK_SPEED_ACTIVE: usize = 15;
    reply.status() == 0 && reply.smp_data()[LINK_SPEED_ACTIVE] & 1 != 0
}

/// A counter that accuses the link itself. Discards and remote errors arise elsewhere.
struct Symptom {
    counter: LinkCounter,
    /// Lower counts are left out: every restart of a host takes its link down once.
    shown_from: u64,
    /// Lower counts are harmless: training a healthy link can cost a few symbols.
    serious_from: u64,
}

const SYMPTOMS: [Symptom; 6] = {
    const fn symptom(counter: LinkCounter, shown_from: u64, serious_from: u64) -> Symptom {
        Symptom {
            counter,
            shown_from,
            serious_from,
        }
    }
    [
        symptom(LinkCounter::SymbolErrors, 1, 10),
        symptom(LinkCounter::LinkErrorRecoveries, 1, 1),
        symptom(LinkCounter::LinkDowned, 3, 3),
        symptom(LinkCounter::RcvErrors, 1, 1),
        symptom(LinkCounter::LocalLinkIntegrityErrors, 1, 1),
        symptom(LinkCounter::ExcessiveBufferOverruns, 1, 1),
    ]
};

/// A port's counts of physical errors. It displays as `symbol_errors 812, rcv_errors 3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkErrors([u64; SYMPTOMS.len()]);

impl LinkErrors {
    /// `None` if there is nothing to show.
    pub fn of(count: impl Fn(LinkCounter) -> u64) -> Option<Self> {
        let errors = Self(SYMPTOMS.map(|symptom| count(symptom.counter)));
        errors.shown().next().map(|_| errors)
    }

    /// Whether there are more than a healthy link counts.
    pub fn are_serious(self) -> bool {
        (self.shown()).any(|(symptom, count)| count >= symptom.serious_from)
    }

    /// Whether the link has gone down again and again.
    pub fn show_flapping(self) -> bool {
        (self.shown()).any(|(symptom, _)| symptom.counter == LinkCounter::LinkDowned)
    }

    fn shown(self) -> impl Iterator<Item = (Symptom, u64)> {
        let all = SYMPTOMS.into_iter().zip(self.0);
        all.filter(|(symptom, count)| *count >= symptom.shown_from)
    }
}

impl fmt::Display for LinkErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (symptom, count)) in self.shown().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{} {count}", symptom.counter.name())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bytes 29 to 31, 35, 62 and 63 of PortInfo, as the specification numbers them.
    fn port(widths: [u8; 3], speeds: u8, extended: [u8; 2]) -> PortInfo {
        let mut bytes = [0; 64];
        bytes[29..32].copy_from_slice(&widths);
        bytes[35] = speeds;
        bytes[62..].copy_from_slice(&extended);
        PortInfo(bytes)
    }

    fn end(info: &PortInfo, capability_mask: u32) -> LinkEnd<'_> {
        LinkEnd {
            capability_mask,
            ..LinkEnd::adapter(info, false)
        }
    }

    fn text(rate: Option<Rate>) -> String {
        rate.unwrap().to_string()
    }

    #[test]
    fn an_extended_speed_counts_only_with_the_capability() {
        let info = port([3, 3, 2], 0x47, [0x11, 0x01]);
        assert_eq!(text(end(&info, 1 << 14).rate()), "4x FDR");
        assert_eq!(text(end(&info, 0).rate()), "4x QDR");
        assert_eq!(text(LinkEnd::adapter(&info, true).rate()), "4x FDR10");
    }

    #[test]
    fn the_best_rate_is_one_that_both_ends_have_enabled() {
        let new = port([0x13, 0x13, 1], 0x17, [0, 0x03]);
        let old = port([0x11, 0x0b, 1], 0x13, [0, 0]);
        let (new, old) = (end(&new, 1 << 14), end(&old, 0));
        // The bit of 2x lies above that of 4x.
        assert_eq!(text(new.best_enabled_with(new)), "4x EDR");
        assert_eq!(text(new.best_enabled_with(old)), "2x DDR");
        assert_eq!(new.widest_supported_with(old), Some(4));
    }

    #[test]
    fn a_restart_and_a_few_symbols_are_no_serious_errors() {
        let errors = |symbols, downs| {
            LinkErrors::of(|counter| match counter {
                LinkCounter::SymbolErrors => symbols,
                LinkCounter::LinkDowned => downs,
                LinkCounter::XmitDiscards => 500,
                _ => 0,
            })
        };
        assert_eq!(errors(0, 2), None);
        assert!(!errors(9, 2).unwrap().are_serious());
        let bad = errors(10, 3).unwrap();
        assert!(bad.are_serious() && bad.show_flapping());
        assert_eq!(bad.to_string(), "symbol_errors 10, link_downed 3");
    }
}
