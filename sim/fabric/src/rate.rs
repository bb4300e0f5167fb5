//! The widths and speeds at which a port can run, and what two ports agree on.

use ib_topology::{Rate, Speed};

/// Lane counts, widest first, with their bits in PortInfo.
const WIDTHS: [(u8, u8); 5] = [(12, 8), (8, 4), (4, 2), (2, 16), (1, 1)];
/// In the order of their bits in [`Rates::speeds`].
const SPEEDS: [Speed; 8] = {
    use Speed::*;
    [Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr]
};

/// What a link runs at unless the topology or a card says otherwise.
pub const DEFAULT_RATE: Rate = Rate {
    lanes: 4,
    speed: Speed::Qdr,
};

/// A set of widths and a set of speeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rates {
    /// As in PortInfo.
    pub widths: u8,
    speeds: u8,
}

/// One of the three fields over which the attributes spread the speeds.
#[derive(Clone, Copy)]
pub struct SpeedField {
    shift: u8,
    mask: u8,
}

impl SpeedField {
    /// PortInfo's LinkSpeed: SDR, DDR and QDR.
    pub const BASIC: Self = Self { shift: 0, mask: 7 };
    /// Mellanox's ExtendedPortInfo.
    pub const FDR10: Self = Self { shift: 3, mask: 1 };
    /// PortInfo's LinkSpeedExt: FDR and above.
    pub const EXTENDED: Self = Self { shift: 4, mask: 15 };
}

impl Rates {
    pub const ALL: Self = Self {
        widths: 31,
        speeds: u8::MAX,
    };

    /// Only `rate`. A speed above QDR shows as QDR in the basic field.
    pub fn active(rate: Rate) -> Self {
        let width = WIDTHS.iter().find(|(lanes, _)| *lanes == rate.lanes);
        Self {
            widths: width.map_or(0, |(_, bit)| *bit),
            speeds: 1 << rate.speed as u8 | 1 << rate.speed.min(Speed::Qdr) as u8,
        }
    }

    /// `rate`, and all that is no wider and no faster.
    pub fn up_to(rate: Rate) -> Self {
        let widths = WIDTHS.iter().filter(|(lanes, _)| *lanes <= rate.lanes);
        Self {
            widths: widths.map(|(_, bit)| bit).sum(),
            speeds: u8::MAX >> (Speed::Ndr as u8 - rate.speed as u8),
        }
    }

    /// What a port supports that was seen to run at `rate`. No product is only one lane wide.
    pub fn of_port(rate: Rate) -> Self {
        let lanes = if rate.lanes == 1 { 4 } else { rate.lanes };
        Self {
            widths: 1 | Self::active(Rate { lanes, ..rate }).widths,
            ..Self::up_to(rate)
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            widths: self.widths & other.widths,
            speeds: self.speeds & other.speeds,
        }
    }

    /// The widest and fastest, unless either set is empty.
    pub fn best(self) -> Option<Rate> {
        Some(Rate {
            lanes: WIDTHS.iter().find(|(_, bit)| self.widths & bit != 0)?.0,
            speed: SPEEDS[self.speeds.checked_ilog2()? as usize],
        })
    }

    pub fn speeds(self, field: SpeedField) -> u8 {
        self.speeds >> field.shift & field.mask
    }

    pub fn set_speeds(&mut self, field: SpeedField, value: u8) {
        self.speeds &= !(field.mask << field.shift);
        self.speeds |= (value & field.mask) << field.shift;
    }

    /// Applies one of ibsim's settings: `width=1` before a node, or `w=1` on a port's line.
    pub fn apply(&mut self, setting: &str) -> Result<(), String> {
        let value = setting.split_once('=').map_or("", |(_, value)| value);
        match (setting.chars().next(), ib_topology::parse_number(value)) {
            (Some('w'), Ok(widths @ 1..=31)) => self.widths = widths,
            // Some versions of ibnetdiscover write 0 beside an extended speed.
            (Some('s'), Ok(0)) => {}
            (Some('s'), Ok(speeds @ 1..=7)) => self.set_speeds(SpeedField::BASIC, speeds),
            (Some('e'), Ok(speeds @ 0..=15)) => self.set_speeds(SpeedField::EXTENDED, speeds),
            _ => {
                return Err("a width is 1 to 31, a speed 1 to 7, an extended speed 0 to 15".into());
            }
        }
        Ok(())
    }
}
