//! Who receives what.

use alloc::vec::Vec;

use super::{AgentId, Error, Owner, Registration, limits};
use crate::{Mad, Segmentation, bits, class};

/// Firmware with virtual functions takes the top byte of a transaction ID for itself.
const LAST_ID: u32 = 0x00ff_ffff;

#[derive(Clone, Copy)]
pub struct Agent {
    pub id: AgentId,
    pub owner: Owner,
    pub wants: Registration,
}

#[derive(Default)]
pub struct Agents {
    all: Vec<Agent>,
    /// Numbers go round, so that a late response does not reach a newer agent.
    last_id: u32,
}

fn has_oui(class: u8) -> bool {
    (class::VENDOR_OUI_FIRST..=class::VENDOR_OUI_LAST).contains(&class)
}

fn check(wanted: &Registration) -> Result<(), Error> {
    let problem = if wanted.class > class::VENDOR_OUI_LAST && wanted.class != class::SUBN_DIRECTED {
        "an agent's class is below 0x50, or 0x81"
    } else if wanted.class == 0 && wanted.methods != 0 {
        "an agent without a class receives no method"
    } else if wanted.class_version >= 0x83 {
        "an agent's class version is below 0x83"
    } else if has_oui(wanted.class) && !(1..1 << 24).contains(&wanted.oui) {
        "classes 0x30 to 0x4f need an OUI of 24 bits that is not 0"
    } else if wanted.rmpp && wanted.class != 0 && Segmentation::of(wanted.class).is_none() {
        "this class has no RMPP"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem))
}

impl Agents {
    pub fn add(&mut self, owner: Owner, wanted: &Registration) -> Result<AgentId, Error> {
        check(wanted)?;
        let mut wants = *wanted;
        if !has_oui(wants.class) {
            wants.oui = 0;
        }
        if self.all.iter().filter(|agent| agent.owner == owner).count() >= limits::AGENTS {
            return Err(Error::Limit("agents; the limit is 32"));
        }
        let others = self.all.iter().map(|agent| &agent.wants);
        // 0 marks a free place, as it is no OUI.
        let mut ouis = [0; limits::OUIS];
        for other in others.filter(|other| {
            (other.class, other.class_version) == (wants.class, wants.class_version)
        }) {
            if other.oui == wants.oui && other.methods & wants.methods != 0 {
                return Err(Error::InUse("another agent receives one of these methods"));
            }
            if let Some(place) = ouis.iter_mut().find(|oui| [0, other.oui].contains(oui)) {
                *place = other.oui;
            }
        }
        if !ouis.contains(&0) && !ouis.contains(&wants.oui) {
            return Err(Error::Limit("OUIs in this class; the limit is 8"));
        }
        self.all.try_reserve(1)?;
        let id = loop {
            self.last_id = self.last_id % LAST_ID + 1;
            if self.get(AgentId(self.last_id)).is_none() {
                break AgentId(self.last_id);
            }
        };
        self.all.push(Agent { id, owner, wants });
        Ok(id)
    }

    pub fn remove(&mut self, owner: Owner, id: AgentId) -> Result<(), Error> {
        self.owned(owner, id)?;
        self.all.retain(|agent| agent.id != id);
        if self.all.is_empty() {
            self.all = Vec::new();
        }
        Ok(())
    }

    pub fn get(&self, id: AgentId) -> Option<&Agent> {
        self.all.iter().find(|agent| agent.id == id)
    }

    pub fn owned(&self, owner: Owner, id: AgentId) -> Result<&Agent, Error> {
        self.get(id)
            .filter(|agent| agent.owner == owner)
            .ok_or(Error::Invalid("no such agent"))
    }

    pub fn first_of(&self, owner: Owner) -> Option<AgentId> {
        let agent = self.all.iter().find(|agent| agent.owner == owner);
        agent.map(|agent| agent.id)
    }

    /// A response goes by its transaction ID, and anything else by its method.
    pub fn addressee(&self, mad: &Mad) -> Option<&Agent> {
        if mad.is_response() {
            return self.get(AgentId((mad.tid() >> 32) as u32));
        }
        let oui = match has_oui(mad.class()) {
            true => bits::read(&mad.0, 296, 24) as u32,
            false => 0,
        };
        let method = 1_u128.checked_shl(mad.method().into())?;
        self.all.iter().find(|Agent { wants, .. }| {
            (wants.class, wants.class_version, wants.oui) == (mad.class(), mad.class_version(), oui)
                && wants.methods & method != 0
        })
    }
}
