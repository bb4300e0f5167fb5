//! A simulated node's subnet and performance management agents.

use mlx4_card::be::{get32, get64, put16, put64};

use crate::{
    counters,
    mad::{self, BAD_VALUE, DATA, Mad, SMP_DATA_SIZE, Status, UNSUPPORTED},
    node::Node,
    port::{Block, PKEY_TABLE, PKEYS_IN_BLOCK, Port},
    switch::EXTERNAL_PKEYS,
};

const NODE_DESCRIPTION: u16 = 0x0010;
const NODE_INFO: u16 = 0x0011;
const SWITCH_INFO: u16 = 0x0012;
const GUID_INFO: u16 = 0x0014;
const PORT_INFO: u16 = 0x0015;
const SL_TO_VL: u16 = 0x0017;
const VL_ARBITRATION: u16 = 0x0018;
const LINEAR_TABLE: u16 = 0x0019;
const MULTICAST_TABLE: u16 = 0x001b;
const SM_INFO: u16 = 0x0020;
const EXTENDED_PORT_INFO: u16 = 0xff90;

const CLASS_PORT_INFO: u16 = 0x0001;
const ALL_PORTS: u8 = 0xff;
const HAS_ALL_PORT_SELECT: u16 = 1 << 8;
const HAS_EXTENDED_COUNTERS: u16 = 1 << 9;
const HAS_XMIT_WAIT: u16 = 1 << 12;

/// What the agents made of a MAD.
pub enum Outcome {
    /// It is now the response. After that has left, the link of this port trains again.
    Answered { retrain: Option<u8> },
    /// It gets no response.
    Consumed,
    /// It is for a program.
    Passed,
}

struct Request {
    /// The port that it came in by.
    port: u8,
    is_set: bool,
    attribute: u16,
    modifier: u32,
    shows_mkey: bool,
}

impl Node {
    /// Offers a MAD that came in by `port` to the agents.
    pub fn ask_agents(&mut self, port: u8, mad: &mut Mad) -> Outcome {
        let (is_smp, attribute) = (mad::is_smp(mad), mad::attribute(mad));
        let is_set = match mad[mad::METHOD] {
            _ if mad[mad::BASE_VERSION] != 1 => return Outcome::Consumed,
            _ if !is_smp && mad[mad::CLASS] != mad::PERFORMANCE => return Outcome::Passed,
            mad::TRAP_REPRESS if is_smp => return Outcome::Consumed,
            _ if is_smp && attribute == SM_INFO => return Outcome::Passed,
            mad::GET => false,
            mad::SET => true,
            _ => return Outcome::Passed,
        };
        let end_port = usize::from(self.end_port(port));
        let shows_mkey = match is_smp {
            true => self.ports[end_port].check_mkey(get64(mad, mad::MKEY), is_set),
            false => Some(false),
        };
        let Some(shows_mkey) = shows_mkey else {
            return Outcome::Consumed;
        };
        let request = Request {
            port,
            is_set,
            attribute,
            modifier: get32(mad, mad::MODIFIER),
            shows_mkey,
        };
        let mut retrain = None;
        let status = if mad[mad::CLASS_VERSION] != 1 {
            Err(mad::BAD_VERSION)
        } else if is_smp {
            self.subnet_agent(&request, &mut mad[DATA..][..SMP_DATA_SIZE], &mut retrain)
        } else {
            self.performance_agent(&request, &mut mad[DATA..])
        };
        mad::respond(mad, status);
        Outcome::Answered { retrain }
    }

    fn subnet_agent(
        &mut self,
        request: &Request,
        data: &mut [u8],
        retrain: &mut Option<u8>,
    ) -> Status {
        let Request {
            is_set, modifier, ..
        } = *request;
        match (request.attribute, &mut self.switch) {
            (NODE_DESCRIPTION, _) if !is_set => {
                let text = self.description.bytes().chain(std::iter::repeat(0));
                data.iter_mut().zip(text).for_each(|(to, from)| *to = from);
            }
            (NODE_INFO, _) if !is_set => self.get_info(request.port, data),
            (SWITCH_INFO, Some(switch)) => switch.exchange_info(is_set, data),
            (LINEAR_TABLE, Some(switch)) => switch.exchange_unicast(modifier, is_set, data)?,
            (MULTICAST_TABLE, Some(switch)) => switch.exchange_multicast(modifier, is_set, data)?,
            (PORT_INFO, _) => {
                // The top bit says that the manager knows of extended speeds.
                let number = self.selected_port(request, modifier & 0x7fff_ffff)?;
                let port = &mut self.ports[usize::from(number)];
                let outcome = match is_set {
                    true => port.set_info(data, number != 0),
                    false => Ok(false),
                };
                port.get_info(request.port, request.shows_mkey, data);
                *retrain = outcome?.then_some(number);
            }
            (EXTENDED_PORT_INFO, _) => {
                let number = self.selected_port(request, modifier)?;
                self.ports[usize::from(number)].exchange_extended_info(is_set, data);
            }
            _ => self.exchange_port_table(request, data)?,
        }
        Ok(())
    }

    /// On a host, port 0 means the one that the request came in by.
    fn selected_port(&self, request: &Request, number: u32) -> Result<u8, u16> {
        match u8::try_from(number) {
            Ok(0) => Ok(self.end_port(request.port)),
            Ok(number) if number <= self.port_count() => Ok(number),
            _ => Err(BAD_VALUE),
        }
    }

    fn exchange_port_table(&mut self, request: &Request, data: &mut [u8]) -> Status {
        let modifier = request.modifier;
        // The port, which only a switch looks at, and the block.
        let (number, block) = match request.attribute {
            GUID_INFO => (0, modifier),
            PKEY_TABLE => (modifier >> 16, modifier & 0xffff),
            SL_TO_VL if self.switch.is_some() => (modifier & 0xff, modifier >> 8 & 0xff),
            SL_TO_VL => (0, 0),
            VL_ARBITRATION => (modifier & 0xffff, modifier >> 16),
            _ => return Err(UNSUPPORTED),
        };
        let number = self.selected_port(request, self.switch.as_ref().map_or(0, |_| number))?;
        let pkeys = match self.end_ports().contains(&number) {
            true => self.pkey_count(),
            false => EXTERNAL_PKEYS,
        };
        let exists = match request.attribute {
            GUID_INFO => block == 0,
            PKEY_TABLE => block * PKEYS_IN_BLOCK < pkeys.into(),
            SL_TO_VL => block <= self.port_count().into(),
            // The low-priority and the high-priority table are each shorter than one block.
            _ => matches!(block, 1 | 3),
        };
        if !exists {
            return Err(BAD_VALUE);
        }
        let (port, place) = (
            &mut self.ports[usize::from(number)],
            (request.attribute, block),
        );
        if request.is_set {
            let stored = port.tables.entry(place).or_insert([0; _]);
            stored.copy_from_slice(data);
        }
        let stored = port.tables.get(&place).copied();
        data.copy_from_slice(&stored.unwrap_or_else(|| unwritten_block(port, place)));
        if request.attribute == GUID_INFO {
            put64(data, 0, port.guid);
        }
        Ok(())
    }

    fn performance_agent(&mut self, request: &Request, data: &mut [u8]) -> Status {
        let is_switch = self.switch.is_some();
        if request.attribute == CLASS_PORT_INFO && !request.is_set {
            const RESPONSE_TIME: u8 = 18;
            let all_ports = if is_switch { HAS_ALL_PORT_SELECT } else { 0 };
            data.fill(0);
            data[..2].fill(1);
            put16(data, 2, all_ports | HAS_EXTENDED_COUNTERS | HAS_XMIT_WAIT);
            data[7] = RESPONSE_TIME;
            return Ok(());
        }
        let numbers = match data[1] {
            ALL_PORTS if is_switch => 0..=self.port_count().into(),
            number => {
                let number = self.selected_port(request, number.into())?.into();
                number..=number
            }
        };
        let ports = self.ports[numbers].iter_mut();
        let mut selected: Vec<_> = ports.map(|port| &mut port.counters).collect();
        counters::answer(request.attribute, request.is_set, &mut selected, data)
    }
}

fn unwritten_block(port: &Port, (attribute, number): (u16, u32)) -> Block {
    const WEIGHT: u8 = 4;
    let mut block = [0; _];
    match attribute {
        PKEY_TABLE => block = port.pkey_block(number),
        SL_TO_VL => put64(&mut block, 0, 0x0123_4567_0123_4567),
        // VL 0 has high priority, and the others share the low.
        VL_ARBITRATION => {
            for (entry, lane) in block.as_chunks_mut().0.iter_mut().zip(0..8) {
                *entry = [lane, WEIGHT * u8::from((lane == 0) == (number == 3))];
            }
        }
        _ => {}
    }
    block
}
