//! Keeps ibsim's own node `dut` in step with the card, so that its links and routes follow.

use std::io;

use crate::{
    DUT, Datagram, Fabric,
    client::{Client, GIVE_UP_AFTER},
    mad::{self, MAD_SIZE, PERMISSIVE_LID},
    protocol::{ControlData, kind},
};

const PORT_INFO: u16 = 0x0015;
const LID: usize = 16;
const SM_LID: usize = 18;
const WIDTH_ENABLED: usize = 29;
const STATE: usize = 32;
const PHYSICAL_STATE: usize = 33;
const LMC: usize = 34;
const SPEED_ENABLED: usize = 35;

/// The logical state of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkState {
    /// No link.
    #[default]
    Down = 1,
    /// Only subnet management passes.
    Init,
    /// Configured, and about to be active.
    Armed,
    /// All traffic passes.
    Active,
}

impl LinkState {
    /// From the PortState field of PortInfo.
    pub fn from_code(code: u8) -> Self {
        match code {
            2 => Self::Init,
            3 => Self::Armed,
            4 => Self::Active,
            _ => Self::Down,
        }
    }
}

/// What the rest of the fabric must know of the card's port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortStatus {
    /// The logical state.
    pub state: LinkState,
    /// The base LID; 0 until a manager assigns one.
    pub lid: u16,
    /// How many low bits of a LID choose a path to this port.
    pub lmc: u8,
    /// The manager's LID.
    pub sm_lid: u16,
}

impl PortStatus {
    pub(crate) fn has_lid(&self, lid: u16) -> bool {
        let lmc = self.lmc & 7;
        self.lid != 0 && lid >> lmc == self.lid >> lmc
    }

    fn from_port_info(info: &ControlData) -> Self {
        Self {
            state: LinkState::from_code(info[STATE] & 0xf),
            lid: mad::word(info, LID),
            lmc: info[LMC] & 7,
            sm_lid: mad::word(info, SM_LID),
        }
    }
}

pub struct Placeholder {
    client: Client,
    fabric: Fabric,
    /// The placeholder's status when it was last read.
    known: PortStatus,
}

impl Placeholder {
    pub fn attach(fabric: &Fabric) -> io::Result<Self> {
        let client = fabric.attach(DUT, false)?;
        client.set_receive_timeout(GIVE_UP_AFTER)?;
        let known = PortStatus::from_port_info(&client.control(kind::PORT_INFO, &[])?);
        Ok(Self {
            client,
            fabric: fabric.clone(),
            known,
        })
    }

    /// Moves as far towards `card` as the port at the other end of the cable allows.
    pub fn follow(&mut self, card: PortStatus) -> io::Result<()> {
        let both_down = self.known.state == LinkState::Down && card.state == LinkState::Down;
        if self.known == card || both_down {
            return Ok(());
        }
        self.read()?;
        // A port only falls back through Down, of which the switch tells the manager.
        if card.state < self.known.state {
            self.recable("Unlink")?;
        }
        if card.state == LinkState::Down {
            return Ok(());
        }
        if self.known.state == LinkState::Down {
            self.recable("ReLink")?;
        }
        self.set(card, None)?;
        for step in [LinkState::Armed, LinkState::Active] {
            if self.known.state < step && step <= card.state {
                self.set(card, Some(step))?;
            }
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<ControlData> {
        let info = self.client.control(kind::PORT_INFO, &[])?;
        self.known = PortStatus::from_port_info(&info);
        Ok(info)
    }

    fn recable(&mut self, command: &str) -> io::Result<()> {
        self.fabric.console(&format!("{command} \"{DUT}\"[1]"))?;
        self.read().map(drop)
    }

    /// Sends the placeholder a Set(PortInfo) by the empty directed route.
    fn set(&mut self, card: PortStatus, state: Option<LinkState>) -> io::Result<()> {
        let mut info = self.read()?;
        mad::put(&mut info, LID, &card.lid.to_be_bytes());
        mad::put(&mut info, SM_LID, &card.sm_lid.to_be_bytes());
        info[LMC] = card.lmc;
        // In these fields, zero means "no change".
        info[STATE] = state.map_or(0, |state| state as u8);
        info[PHYSICAL_STATE] = 0;
        info[WIDTH_ENABLED] = 0;
        info[SPEED_ENABLED] = 0;

        let mut smp = [0; MAD_SIZE];
        smp[mad::BASE_VERSION] = 1;
        smp[mad::CLASS] = mad::DIRECTED_ROUTE;
        smp[mad::CLASS_VERSION] = 1;
        smp[mad::METHOD] = mad::SET;
        mad::put(&mut smp, mad::ATTRIBUTE, &PORT_INFO.to_be_bytes());
        mad::put(&mut smp, mad::DIRECTED_LIDS, &[0xff; 4]);
        mad::put(&mut smp, mad::SMP_DATA, &info);
        self.client.send(&Datagram {
            dlid: PERMISSIVE_LID,
            slid: PERMISSIVE_LID,
            dest_qp: 0,
            source_qp: 0,
            timed_out: false,
            mad: smp,
        })?;
        self.client.receive()?;
        self.read().map(drop)
    }
}
