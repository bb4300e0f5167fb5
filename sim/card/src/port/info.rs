//! PortInfo, as a manager and SET_PORT change it.

use std::time::Duration;

use super::{
    Change, GUIDS, Port, PortState,
    mad::{Answer, BAD_VALUE},
};
use crate::{
    Card, Speed,
    be::{bits, get16, get32, put16, put32, put64},
    command::{Outcome, Output, Refusal, status},
};

pub mod offset {
    pub const MKEY: usize = 0;
    pub const GID_PREFIX: usize = 8;
    pub const LID: usize = 16;
    pub const SM_LID: usize = 18;
    pub const CAPABILITIES: usize = 20;
    pub const MKEY_LEASE: usize = 26;
    pub const LOCAL_PORT: usize = 28;
    pub const WIDTHS: usize = 29;
    pub const SPEEDS_AND_STATE: usize = 32;
    pub const PHYSICAL_STATE: usize = 33;
    pub const PROTECTION_AND_LMC: usize = 34;
    pub const SPEED: usize = 35;
    pub const MTU_AND_SM_SL: usize = 36;
    pub const VL_CAP: usize = 37;
    pub const VL_HIGH_LIMIT: usize = 38;
    pub const ARBITRATION_CAPS: usize = 39;
    pub const MTU_CAP: usize = 41;
    pub const OPERATIONAL_VLS: usize = 43;
    pub const MKEY_VIOLATIONS: usize = 44;
    pub const PKEY_VIOLATIONS: usize = 46;
    pub const QKEY_VIOLATIONS: usize = 48;
    pub const GUID_CAP: usize = 50;
    pub const REREGISTER_AND_TIMEOUT: usize = 51;
    pub const RESPONSE_TIME: usize = 52;
    pub const ERROR_THRESHOLDS: usize = 53;
    pub const EXTENDED_SPEEDS: usize = 62;
    pub const EXTENDED_SPEEDS_ENABLED: usize = 63;
}

/// What a port-management event says has changed.
pub mod changed {
    pub const SM_LID: u32 = 1 << 0;
    pub const GID_PREFIX: u32 = 1 << 1;
    pub const LID: u32 = 1 << 2;
    pub const REREGISTER: u32 = 1 << 3;
    pub const SM_SL: u32 = 1 << 4;
}

/// What `ibstat` shows on these cards before a subnet manager runs on them.
const CAPABILITIES: u32 = 0x0251_0868;
const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;
pub const LINK_LOCAL: u64 = 0xfe80 << 48;
/// How long a link that is told to go down stays up.
const REPLY_TIME: Duration = Duration::from_millis(50);
const POLLING: u8 = 2;
const DISABLED: u8 = 3;
const LINK_UP: u8 = 5;

/// PortInfo's first field for speeds ends at QDR.
fn speed_code(speed: Speed) -> u8 {
    1 << speed.min(Speed::Qdr) as u8
}

pub fn initial(fastest: Speed) -> [u8; 64] {
    let supported = 2 * speed_code(fastest) - 1;
    let mut info = [0; 64];
    put64(&mut info, offset::GID_PREFIX, LINK_LOCAL);
    put32(&mut info, offset::CAPABILITIES, CAPABILITIES);
    if fastest == Speed::Fdr {
        put32(
            &mut info,
            offset::CAPABILITIES,
            CAPABILITIES | HAS_EXTENDED_SPEEDS,
        );
        info[offset::EXTENDED_SPEEDS] = 1;
        info[offset::EXTENDED_SPEEDS_ENABLED] = 1;
    }
    // 1x and 4x are enabled and supported.
    info[offset::WIDTHS..][..2].copy_from_slice(&[3, 3]);
    info[offset::SPEEDS_AND_STATE] = supported << 4;
    info[offset::PHYSICAL_STATE] = POLLING;
    info[offset::SPEED] = supported;
    info[offset::MTU_AND_SM_SL] = 0x40;
    info[offset::VL_CAP] = 0x40;
    info[offset::ARBITRATION_CAPS..][..2].fill(8);
    info[offset::MTU_CAP] = 4;
    info[offset::OPERATIONAL_VLS] = 0x40;
    info[offset::GUID_CAP] = GUIDS as u8;
    info[offset::RESPONSE_TIME] = 16;
    info
}

impl Port {
    /// The width and the speed that the link would train to now.
    pub(super) fn negotiate(&self) -> (u8, Speed) {
        let (lanes, limit) = self.partner;
        let is_wide = lanes >= 4 && self.info[offset::WIDTHS] & 2 != 0;
        let is_enabled = |&speed: &Speed| {
            speed <= limit.min(self.config.speed)
                && self.info[offset::SPEED] & speed_code(speed) != 0
                && (speed != Speed::Fdr10 || self.fdr10_enabled)
        };
        let speeds = [Speed::Fdr, Speed::Fdr10, Speed::Qdr, Speed::Ddr];
        let speed = speeds.into_iter().find(is_enabled).unwrap_or(Speed::Sdr);
        (if is_wide { 4 } else { 1 }, speed)
    }

    pub(super) fn get_info(&self, local_port: u8, data: &mut [u8]) {
        data.copy_from_slice(&self.info);
        data[offset::LOCAL_PORT] = local_port;
        let (lanes, speed) = self.trained;
        data[offset::WIDTHS + 2] = if lanes == 4 { 2 } else { 1 };
        data[offset::SPEED] |= speed_code(speed) << 4;
        data[offset::EXTENDED_SPEEDS] |= u8::from(speed == Speed::Fdr) << 4;
        data[offset::SPEEDS_AND_STATE] |= self.state as u8;
        let physical = match self.state {
            PortState::Down if self.enabled && !self.disabled => POLLING,
            PortState::Down => DISABLED,
            _ => LINK_UP,
        };
        data[offset::PHYSICAL_STATE] |= physical << 4;
    }

    /// Mellanox's extended PortInfo, whose one speed is FDR10.
    pub(super) fn extended_info(&mut self, data: &mut [u8], is_set: bool) {
        const SUPPORTED: usize = 7;
        const ENABLED: usize = 11;
        const ACTIVE: usize = 15;
        if is_set {
            self.fdr10_enabled = data[ENABLED] & 1 != 0;
        }
        let supported = self.config.speed >= Speed::Fdr10;
        data.fill(0);
        data[SUPPORTED] = supported.into();
        data[ENABLED] = (supported && self.fdr10_enabled).into();
        data[ACTIVE] = (self.trained.1 == Speed::Fdr10 && self.state != PortState::Down).into();
    }

    pub(super) fn set_info(&mut self, data: &[u8], now: Duration) -> Answer {
        let (state, physical) = (
            data[offset::SPEEDS_AND_STATE] & 0xf,
            data[offset::PHYSICAL_STATE] >> 4,
        );
        let state_allowed = match state {
            0 | 1 => true,
            3 => matches!(self.state, PortState::Init | PortState::Armed),
            4 => self.state >= PortState::Armed,
            _ => false,
        };
        let unicast = |offset| get16(data, offset) < 0xc000;
        if !(state_allowed
            && physical <= DISABLED
            && unicast(offset::LID)
            && unicast(offset::SM_LID))
        {
            return Err(BAD_VALUE);
        }
        self.store(data);
        match state {
            3 => self.state = PortState::Armed,
            4 if self.state != PortState::Active => {
                self.state = PortState::Active;
                self.changes.push(Change::Active);
            }
            _ => {}
        }
        if physical != 0 {
            self.disabled = physical == DISABLED;
        }
        if state == 1 || physical != 0 {
            self.drops_at = Some(now + REPLY_TIME);
        }
        Ok(())
    }

    fn store(&mut self, data: &[u8]) {
        let view = |port: &Self| (port.status(), port.gid_prefix(), port.sm_sl());
        let (before, prefix, sm_sl) = view(self);
        // The keys, the prefix, the LIDs, the lease and the violation counts.
        for whole in [
            offset::MKEY..offset::CAPABILITIES,
            offset::MKEY_LEASE..offset::LOCAL_PORT,
            offset::MKEY_VIOLATIONS..offset::GUID_CAP,
        ] {
            self.info[whole.clone()].copy_from_slice(&data[whole]);
        }
        // Offset, bits, and whether zero there means "no change".
        let fields = [
            (offset::WIDTHS, 0x03, true),
            (offset::PHYSICAL_STATE, 0x0f, true),
            (offset::PROTECTION_AND_LMC, 0xc7, false),
            (
                offset::SPEED,
                self.info[offset::SPEEDS_AND_STATE] >> 4,
                true,
            ),
            (offset::MTU_AND_SM_SL, 0xf0, true),
            (offset::MTU_AND_SM_SL, 0x0f, false),
            (offset::VL_HIGH_LIMIT, 0xff, false),
            (offset::OPERATIONAL_VLS, 0xf0, true),
            (offset::REREGISTER_AND_TIMEOUT, 0x1f, false),
            (offset::ERROR_THRESHOLDS, 0xff, false),
        ];
        for (offset, mask, zero_keeps) in fields {
            if data[offset] & mask != 0 || !zero_keeps {
                self.info[offset] = self.info[offset] & !mask | data[offset] & mask;
            }
        }
        let after = view(self);
        let attributes = [
            (changed::SM_LID, before.sm_lid != after.0.sm_lid),
            (changed::GID_PREFIX, prefix != after.1),
            (
                changed::LID,
                (before.lid, before.lmc) != (after.0.lid, after.0.lmc),
            ),
            (
                changed::REREGISTER,
                data[offset::REREGISTER_AND_TIMEOUT] & 0x80 != 0,
            ),
            (changed::SM_SL, sm_sl != after.2),
        ];
        let attributes = attributes
            .into_iter()
            .filter_map(|(bit, changed)| changed.then_some(bit))
            .sum();
        if attributes != 0 {
            self.changes.push(Change::Info { attributes });
        }
    }
}

impl Card {
    pub(crate) fn set_port(&mut self, number: u32, mailbox: &[u8]) -> Outcome {
        let index = self.infiniband_port(number)?;
        let port = &mut self.ports[index];
        let flags = get32(mailbox, 0);
        let mtu = (bits(flags, 22, 22) != 0).then(|| bits(flags, 15, 12) as u8);
        let vls = (bits(flags, 21, 21) != 0).then(|| bits(flags, 7, 4) as u8);
        require!(
            bits(flags, 20, 19) == 0,
            NotModelled,
            "resizing the GID or P_Key table"
        );
        require!(
            mtu.is_none_or(|code| (1..=5).contains(&code)),
            CommandParameter,
            "MTU code {mtu:?}"
        );
        require!(
            vls.is_none_or(|count| (1..=8).contains(&count)),
            CommandParameter,
            "a cap of {vls:?} VLs"
        );
        // The port's buffers do not hold the largest MTU on every VL.
        if mtu == Some(5) && vls.is_some_and(|count| count > port.profile.traits().vl_cap_at_4096) {
            return Err(Refusal::Status(status::BAD_SIZE));
        }
        if let Some(code) = mtu {
            port.info[offset::MTU_CAP] = code;
        }
        if let Some(count) = vls {
            port.info[offset::VL_CAP] = (count.ilog2() as u8 + 1) << 4;
            port.info[offset::OPERATIONAL_VLS] = port.info[offset::VL_CAP];
        }
        if flags & 1 != 0 {
            put16(&mut port.info, offset::QKEY_VIOLATIONS, 0);
        }
        let (before, capabilities) = (port.status(), get32(mailbox, 4));
        put32(&mut port.info, offset::CAPABILITIES, capabilities);
        if before.capabilities != capabilities && before.state == PortState::Active {
            port.trap_local_change(0, 0);
        }
        Ok(Output::None)
    }
}
