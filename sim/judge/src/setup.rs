//! The cards that Linux is given. A boot is costly, so each has several variants at once.

use std::fmt;

use mlx4_card::{Config, Profile, Speed, Vpi};

/// A card and its kind of interrupt.
#[derive(Clone, Copy)]
pub struct Setup {
    pub name: &'static str,
    profile: Profile,
    pub intx: bool,
    adjust: fn(&mut Config),
}

const fn setup(name: &'static str, profile: Profile, intx: bool, adjust: fn(&mut Config)) -> Setup {
    Setup {
        name,
        profile,
        intx,
        adjust,
    }
}

fn vpi(card: &mut Config) {
    for port in &mut card.ports {
        port.vpi = Some(Vpi::default());
    }
}

impl Setup {
    /// The one that the benchmark's figures and the planted faults use. Emulated Linux is too slow
    /// ever to find the queue empty after an early interrupt, so only our driver would pay for those.
    pub const USUAL: Self = setup("cx3", Profile::Cx3, false, |card| {
        card.early_interrupt_every = 0
    });

    pub const DEFAULT: [Self; 5] = [
        setup("cx1", Profile::Cx1, false, |_| ()),
        setup("cx2bar2-intx", Profile::Cx2Bar2, true, vpi),
        Self::USUAL,
        setup("cx3pro", Profile::Cx3Pro, false, vpi),
        setup("cx3pro-secure", Profile::Cx3Pro, true, |card| {
            card.secure_host = true;
            card.ports[0].speed = Speed::Fdr10;
        }),
    ];

    /// Other combinations of what the default ones have.
    pub const FURTHER: [Self; 3] = [
        setup("cx2", Profile::Cx2, false, |_| ()),
        setup("cx3-intx", Profile::Cx3, true, vpi),
        setup("cx3-system-eqs", Profile::Cx3, false, |card| {
            card.system_eqs = true
        }),
    ];

    pub fn card(self) -> Config {
        let mut card = Config::new(self.profile);
        card.ports[1].cabled = true;
        (self.adjust)(&mut card);
        card
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
