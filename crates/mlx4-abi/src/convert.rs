//! Between the layouts in [`crate::mad`], which hold any bytes, and the MAD service's checked types.

use ib_mad::service::{self, AgentId, Error, Event, Outcome, SendOptions};
use ib_wire::{Lid, PkeyIndex, QKey, Qpn, ServiceLevel};

use crate::mad::*;

const RESERVED: Error = Error::Invalid("a reserved field or bit is set");

impl TryFrom<&Address> for service::Address {
    type Error = Error;

    #[inline(always)]
    fn try_from(address: &Address) -> Result<Self, Error> {
        let route = &address.route;
        if address.reserved != 0
            || address.has_route > 1
            || address.has_route == 1 && route.reserved != 0
        {
            return Err(RESERVED);
        }
        Ok(Self {
            lid: Lid(address.lid),
            qpn: Qpn::new(address.qpn).ok_or(Error::Invalid("a QP number has 24 bits"))?,
            qkey: QKey(address.qkey),
            service_level: ServiceLevel::new(address.service_level)
                .ok_or(Error::Invalid("a service level has 4 bits"))?,
            path_bits: address.path_bits,
            pkey_index: PkeyIndex(address.pkey_index),
            route: (address.has_route != 0).then_some(ib_wire::GlobalRoute {
                traffic_class: route.traffic_class,
                flow_label: route.flow_label,
                hop_limit: route.hop_limit,
                source_gid: route.source_gid,
                destination_gid: route.destination_gid,
            }),
        })
    }
}

impl From<&service::Address> for Address {
    fn from(address: &service::Address) -> Self {
        let route = address.route.unwrap_or_default();
        Self {
            qpn: address.qpn.get(),
            qkey: address.qkey.0,
            lid: address.lid.0,
            pkey_index: address.pkey_index.0,
            service_level: address.service_level.get(),
            path_bits: address.path_bits,
            has_route: address.route.is_some().into(),
            reserved: 0,
            route: GlobalRoute {
                source_gid: route.source_gid,
                destination_gid: route.destination_gid,
                flow_label: route.flow_label,
                traffic_class: route.traffic_class,
                hop_limit: route.hop_limit,
                reserved: 0,
            },
        }
    }
}

impl TryFrom<&Registration> for service::Registration {
    type Error = Error;

    fn try_from(wanted: &Registration) -> Result<Self, Error> {
        if wanted.flags & !(AGENT_RMPP | AGENT_ALL_RESPONSES) != 0 {
            return Err(RESERVED);
        }
        Ok(Self {
            class: wanted.management_class,
            class_version: wanted.class_version,
            oui: wanted.oui,
            methods: u128::from_le_bytes(wanted.methods),
            rmpp: wanted.flags & AGENT_RMPP != 0,
            all_responses: wanted.flags & AGENT_ALL_RESPONSES != 0,
        })
    }
}

impl From<&service::Registration> for Registration {
    fn from(wanted: &service::Registration) -> Self {
        Self {
            methods: wanted.methods.to_le_bytes(),
            oui: wanted.oui,
            management_class: wanted.class,
            class_version: wanted.class_version,
            flags: (u16::from(wanted.rmpp) * AGENT_RMPP)
                | (u16::from(wanted.all_responses) * AGENT_ALL_RESPONSES),
        }
    }
}

impl MadSend {
    /// The layout of these arguments of [`service::Service::send`].
    pub fn new(agent: AgentId, to: &service::Address, options: SendOptions) -> Self {
        Self {
            id: options.id,
            agent: agent.0,
            timeout_ms: options.timeout_ms,
            retries: options.retries,
            flags: u32::from(options.report_sent) * MAD_REPORT_SENT,
            to: to.into(),
        }
    }

    /// The arguments for [`service::Service::send`].
    pub fn checked(&self) -> Result<(AgentId, service::Address, SendOptions), Error> {
        if self.flags & !MAD_REPORT_SENT != 0 {
            return Err(RESERVED);
        }
        let options = SendOptions {
            id: self.id,
            timeout_ms: self.timeout_ms,
            retries: self.retries,
            report_sent: self.flags != 0,
        };
        Ok((AgentId(self.agent), (&self.to).try_into()?, options))
    }
}

impl From<&Event> for Received {
    fn from(event: &Event) -> Self {
        let (kind, detail) = match event.outcome {
            Outcome::Received => (RECEIVED_MAD, 0),
            Outcome::Response => (RECEIVED_RESPONSE, 0),
            Outcome::Sent => (RECEIVED_SENT, 0),
            Outcome::TimedOut => (RECEIVED_TIMED_OUT, 0),
            Outcome::Aborted(status) => (RECEIVED_ABORTED, status),
            Outcome::Failed(syndrome) => (RECEIVED_SEND_FAILED, syndrome),
            Outcome::Stopped => (RECEIVED_SEND_FAILED, 0),
        };
        Self {
            id: event.id,
            kind,
            detail: detail.into(),
            agent: event.agent.0,
            length: event.message.len() as u32,
            address: (&event.address).into(),
        }
    }
}

impl From<PortEvents> for Received {
    fn from(events: PortEvents) -> Self {
        Self {
            kind: RECEIVED_PORT_EVENT,
            detail: events.bits(),
            ..Self::default()
        }
    }
}

impl Received {
    /// What happened; `None` for port events, and for a kind of a later version.
    pub fn outcome(&self) -> Option<Outcome> {
        Some(match (self.kind, u8::try_from(self.detail).ok()?) {
            (RECEIVED_MAD, _) => Outcome::Received,
            (RECEIVED_RESPONSE, _) => Outcome::Response,
            (RECEIVED_SENT, _) => Outcome::Sent,
            (RECEIVED_TIMED_OUT, _) => Outcome::TimedOut,
            (RECEIVED_ABORTED, status) => Outcome::Aborted(status),
            (RECEIVED_SEND_FAILED, 0) => Outcome::Stopped,
            (RECEIVED_SEND_FAILED, syndrome) => Outcome::Failed(syndrome),
            _ => return None,
        })
    }
}

impl From<Error> for crate::ioctl::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::BAD_PARAMETER,
            Error::InUse(_) => Self::IN_USE,
            Error::Limit(_) => Self::TOO_MANY,
            Error::Busy => Self::BUSY,
            Error::NoMemory => Self::NO_MEMORY,
        }
    }
}
