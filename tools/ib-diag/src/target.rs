//! Where an SMP goes.

use std::fmt;

use anyhow::{Result, ensure};
use ib_mad::MAX_HOPS;

const LAST_UNICAST_LID: u16 = 0xbfff;

/// `lid`, if a port can have it.
pub fn unicast_lid(lid: u16) -> Option<u16> {
    (1..=LAST_UNICAST_LID).contains(&lid).then_some(lid)
}

/// A LID, a directed route, or a directed route that starts at a LID.
/// It displays as `7`, `0,1,3` or `7,0,3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    lid: Option<u16>,
    hops: Vec<u8>,
}

impl Target {
    /// The port that sends.
    pub const LOCAL: Self = Self {
        lid: None,
        hops: Vec::new(),
    };

    /// The port that has this LID.
    pub fn lid(lid: u16) -> Self {
        Self {
            lid: Some(lid),
            hops: Vec::new(),
        }
    }

    /// From the numbers between the commas of its text.
    pub fn from_numbers(numbers: &[u16]) -> Result<Self> {
        let (mut target, hops) = match numbers {
            [0, hops @ ..] => (Self::LOCAL, hops),
            [lid] => (Self::lid(*lid), &[][..]),
            [lid, 0, hops @ ..] => (Self::lid(*lid), hops),
            _ => anyhow::bail!("a directed route starts with 0, or with a LID and then 0"),
        };
        ensure!(
            target.lid.is_none_or(|lid| unicast_lid(lid).is_some()),
            "the last unicast LID is {LAST_UNICAST_LID:#x}"
        );
        ensure!(
            hops.len() <= MAX_HOPS,
            "a route has at most {MAX_HOPS} hops"
        );
        for &port in hops {
            ensure!(
                (1..255).contains(&port),
                "a hop leaves by a port from 1 to 254"
            );
            target.hops.push(port as u8);
        }
        Ok(target)
    }

    /// The LID to which the SMP goes first.
    pub fn start(&self) -> Option<u16> {
        self.lid
    }

    /// The port by which each directed hop leaves.
    pub fn hops(&self) -> &[u8] {
        &self.hops
    }

    /// One hop further, unless an SMP cannot go so far.
    pub fn through(&self, port: u8) -> Option<Self> {
        (self.hops.len() < MAX_HOPS).then(|| Self {
            lid: self.lid,
            hops: [&self.hops[..], &[port]].concat(),
        })
    }

    /// Each node on the directed part, from its start to the target.
    pub fn prefixes(&self) -> impl Iterator<Item = Self> {
        (0..=self.hops.len()).map(|count| Self {
            lid: self.lid,
            hops: self.hops[..count].into(),
        })
    }

    /// `LID 7` or `route 0,1,3`, for a sentence.
    pub fn in_words(&self) -> String {
        match (self.lid, self.hops.len()) {
            (Some(lid), 0) => format!("LID {lid}"),
            _ => format!("route {self}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lid, self.hops.len()) {
            (Some(lid), 0) => write!(f, "{lid}")?,
            (Some(lid), _) => write!(f, "{lid},0")?,
            (None, _) => f.write_str("0")?,
        }
        self.hops.iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_unicast_lid_or_a_route_of_up_to_63_hops_or_both() {
        let text = |numbers: &[u16]| Target::from_numbers(numbers).unwrap().in_words();
        assert_eq!(text(&[16]), "LID 16");
        assert_eq!(text(&[0]), "route 0");
        assert_eq!(text(&[0, 1, 10, 19]), "route 0,1,10,19");
        assert_eq!(text(&[7, 0, 3]), "route 7,0,3");
        let route = |hops| [vec![0], vec![1; hops]].concat();
        let longest = Target::from_numbers(&route(63)).unwrap();
        assert_eq!(longest.through(1), None);
        for bad in [&[][..], &[0xc000], &[1, 2], &[0, 256], &[0, 0], &route(64)] {
            assert!(Target::from_numbers(bad).is_err(), "{bad:?}");
        }
    }
}
