//! The firmware's subnet management agent: attributes, M_Key protection and traps.

use std::time::Duration;

use super::{
    Change, PKEYS, Port,
    info::offset,
    mad::{Answer, BAD_VALUE, DIRECTED, PERFORMANCE, Request, SL_TO_VL, SUBNET, UNSUPPORTED},
};
use crate::{
    Card, PortState,
    be::{get16, get64, put16, put32, put64},
    rule::Checked,
    wire::MAD,
};

const NOTICE: u16 = 0x0002;
const NODE_DESCRIPTION: u16 = 0x0010;
const NODE_INFO: u16 = 0x0011;
const GUID_INFO: u16 = 0x0014;
const PORT_INFO: u16 = 0x0015;
const PKEY_TABLE: u16 = 0x0016;
const VL_ARBITRATION: u16 = 0x0018;
/// Mellanox's own, which managers ask a ConnectX-3 for.
const EXTENDED_PORT_INFO: u16 = 0xff90;

const TRAP: u8 = 0x05;
const SECURITY: u8 = 2;
const INFORMATIONAL: u8 = 4;
/// In trap 144's change flags.
const DESCRIPTION_CHANGED: u16 = 1;

impl Card {
    pub(super) fn subnet_agent(
        &mut self,
        request: &Request,
        data: &mut [u8],
        shows_mkey: bool,
        now: Duration,
    ) -> Answer {
        let Request {
            is_set, modifier, ..
        } = *request;
        let port = &mut self.ports[request.port];
        match request.attribute {
            NODE_DESCRIPTION if !is_set => {
                let text = self
                    .chip
                    .description
                    .as_deref()
                    .unwrap_or(self.config.description.as_bytes());
                data.fill(0);
                data.iter_mut()
                    .zip(text)
                    .for_each(|(cell, &byte)| *cell = byte);
            }
            NODE_INFO if !is_set => self.node_info(request.port, data),
            PORT_INFO => {
                let index = self.named_port(request)?;
                let port = &mut self.ports[index];
                let reregister = if is_set {
                    data[offset::REREGISTER_AND_TIMEOUT] & 0x80
                } else {
                    0
                };
                let answer = if is_set {
                    port.set_info(data, now)
                } else {
                    Ok(())
                };
                port.get_info(request.port as u8 + 1, data);
                data[offset::REREGISTER_AND_TIMEOUT] |= reregister;
                if !shows_mkey {
                    put64(data, offset::MKEY, 0);
                }
                return answer;
            }
            GUID_INFO => {
                if is_set && modifier == 0 {
                    put64(data, 0, port.config.guid);
                }
                if exchange(block(&mut port.guids, modifier)?, data, is_set) {
                    port.changes.push(Change::Guids { block: modifier });
                }
            }
            PKEY_TABLE => {
                if exchange(block(&mut port.pkeys, modifier & 0xffff)?, data, is_set) {
                    port.changes.push(Change::PKeys {
                        block: modifier & 0xffff,
                    });
                }
            }
            SL_TO_VL => {
                if exchange(&mut port.sl_to_vl, data, is_set) {
                    port.changes.push(Change::Lanes(port.sl_to_vl));
                }
            }
            VL_ARBITRATION => match modifier >> 16 {
                1 => drop(exchange(&mut port.arbitration[0], data, is_set)),
                3 => drop(exchange(&mut port.arbitration[1], data, is_set)),
                _ => return Err(BAD_VALUE),
            },
            EXTENDED_PORT_INFO if self.config.profile.is_connectx3() => {
                let index = self.named_port(request)?;
                self.ports[index].extended_info(data, is_set);
            }
            _ => return Err(UNSUPPORTED),
        }
        Ok(())
    }

    /// The port that an attribute's modifier names; 0 is the one that the SMP came in by.
    fn named_port(&self, request: &Request) -> Result<usize, u16> {
        match request.modifier & 0x7fff_ffff {
            0 => Ok(request.port),
            number => self.any_port(number).map_err(|_| BAD_VALUE),
        }
    }

    /// Takes a new NodeDescription, and tells the managers of the active ports.
    pub(crate) fn set_node(&mut self, modifier: u32, description: &[u8]) -> Checked {
        require!(modifier == 1, CommandParameter, "modifier {modifier:#x}");
        self.chip.description = Some(description.to_vec());
        for port in self
            .ports
            .iter_mut()
            .filter(|port| port.state == PortState::Active)
        {
            port.trap_local_change(DESCRIPTION_CHANGED, 0);
        }
        Ok(())
    }

    fn node_info(&self, port: usize, data: &mut [u8]) {
        let traits = self.config.profile.traits();
        data.fill(0);
        // Base and class version, and the type of a channel adapter.
        data[..4].copy_from_slice(&[1, 1, 1, self.ports.len() as u8]);
        put64(data, 4, self.config.node_guid);
        put64(data, 12, self.config.node_guid);
        put64(data, 20, self.ports[port].config.guid);
        put16(data, 28, PKEYS as u16);
        put16(data, 30, traits.device_id);
        put32(data, 32, traits.revision.into());
        put32(data, 36, (port as u32 + 1) << 24 | 0x0002c9);
    }
}

fn block(table: &mut [u8], index: u32) -> Result<&mut [u8], u16> {
    table
        .chunks_exact_mut(64)
        .nth(index as usize)
        .ok_or(BAD_VALUE)
}

/// Gets or sets a table, and says whether that changed it.
fn exchange(table: &mut [u8], data: &mut [u8], is_set: bool) -> bool {
    let (used, rest) = data.split_at_mut(table.len());
    let changes = is_set && table != used;
    if is_set {
        table.copy_from_slice(used);
    }
    used.copy_from_slice(table);
    rest.fill(0);
    changes
}

impl Port {
    pub fn set_mkey(&mut self, key: u64, protection: u8) {
        put64(&mut self.info, offset::MKEY, key);
        let byte = &mut self.info[offset::PROTECTION_AND_LMC];
        *byte = *byte & 0x3f | protection << 6;
    }

    /// `None` if the SMP is refused; otherwise whether its sender may learn the key. A refusal is
    /// reported by a trap if the host said who the sender is.
    pub(super) fn check_mkey(
        &mut self,
        smp: &[u8],
        is_set: bool,
        sender: Option<u16>,
        now: Duration,
    ) -> Option<bool> {
        if self.lease_ends.take_if(|end| *end <= now).is_some() {
            self.info[offset::PROTECTION_AND_LMC] &= 0x3f;
        }
        let (key, protection) = (
            get64(&self.info, offset::MKEY),
            self.info[offset::PROTECTION_AND_LMC] >> 6,
        );
        if key == 0 || key == get64(smp, 24) {
            self.lease_ends = None;
            return Some(true);
        }
        if !is_set && protection < 2 {
            return Some(protection == 0);
        }
        self.count_violation(offset::MKEY_VIOLATIONS);
        if let lease @ 1.. = get16(&self.info, offset::MKEY_LEASE) {
            self.lease_ends
                .get_or_insert(now + Duration::from_secs(lease.into()));
        }
        if let Some(lid) = sender {
            self.trap(SUBNET, (SECURITY, 256), &bad_mkey_details(smp, lid), 0);
        }
        None
    }

    /// Trap 144. Without `flags`, it is the capability mask that has changed.
    pub(super) fn trap_local_change(&mut self, flags: u16, source_qp: u32) {
        let status = self.status();
        let mut details = [0; 12];
        put16(&mut details, 2, status.lid);
        details[5] = (flags != 0).into();
        put32(&mut details, 6, status.capabilities);
        put16(&mut details, 10, flags);
        self.trap(SUBNET, (INFORMATIONAL, 144), &details, source_qp);
    }

    pub fn inject_trap(&mut self, qp: u8, source_qp: u32) {
        if qp == 0 {
            self.trap_local_change(0, source_qp);
        } else {
            self.trap(PERFORMANCE, (INFORMATIONAL, 0), &[], source_qp);
        }
    }

    fn trap(&mut self, class: u8, (kind, number): (u8, u16), details: &[u8], source_qp: u32) {
        self.traps_sent += 1;
        let mut mad = [0; MAD];
        mad[..4].copy_from_slice(&[1, class, 1, TRAP]);
        put64(&mut mad, 8, self.traps_sent);
        put16(&mut mad, 16, NOTICE);
        // Generic, and from a channel adapter.
        mad[64..68].copy_from_slice(&[0x80 | kind, 0, 0, 1]);
        put16(&mut mad, 68, number);
        put16(&mut mad, 70, self.status().lid);
        mad[74..][..details.len()].copy_from_slice(details);
        self.changes.push(Change::Trap {
            mad: Box::new(mad),
            source_qp: source_qp & 0xff_ffff,
        });
    }
}

fn bad_mkey_details(smp: &[u8], sender: u16) -> [u8; 54] {
    const PATH_ROOM: u8 = 30;
    let mut details = [0; 54];
    put16(&mut details, 2, sender);
    details[6] = smp[3];
    details[8..10].copy_from_slice(&smp[16..18]);
    details[10..22].copy_from_slice(&smp[20..32]);
    if smp[1] == DIRECTED {
        let hops = smp[7] & 0x3f;
        details[4..6].copy_from_slice(&smp[32..34]);
        details[23] = 0x80 | u8::from(hops >= PATH_ROOM) << 6 | hops;
        details[24..].copy_from_slice(&smp[192..][..PATH_ROOM.into()]);
    }
    details
}
