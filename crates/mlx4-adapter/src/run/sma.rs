//! The driver's own questions to a port's management agents, which run in the firmware.

use connectx::command::{MadIfc, MadReply, Opcode};
use connectx::mailbox::Arrival;
use connectx::number::PortNumber;
use connectx::query::BadAnswer;
use ib_mad::{Mad, attribute, class, status};
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault, Hca, Priority};

use super::port_type::is_connectx3;
use crate::monitor::Monitor;
use crate::port::SharedPort;

/// One port of running firmware.
pub struct Sma<P: Platform> {
    pub hca: Arc<Hca<P>>,
    pub monitor: Arc<Monitor<P>>,
    pub port: SharedPort<P>,
    pub number: PortNumber,
}

impl<P: Platform> Sma<P> {
    /// Replaces `mad` with the firmware's reply, which `then` sees before any later command runs.
    #[inline(never)]
    pub fn forward(
        &self,
        priority: Priority,
        arrival: Option<&Arrival>,
        mad: &mut Mad,
        then: &dyn Fn(&mut Mad),
    ) -> Result<(), Fault> {
        let command = MadIfc {
            port: self.number,
            mad: &mad.0,
            arrival,
        };
        *mad = self
            .hca
            .commands()
            .run_then(priority, &command, |MadReply(reply)| {
                let mut reply = Mad(reply);
                then(&mut reply);
                reply
            })?;
        Ok(())
    }

    /// Asks on the driver's own behalf, for which an error status is a fault.
    pub fn exchange(&self, priority: Priority, mad: &mut Mad) -> Result<(), Fault> {
        self.forward(priority, None, mad, &|_| {})
            .and_then(|()| check_status(mad))
    }

    /// Reads a subnet management attribute, and updates the host's copy of the port from it.
    pub fn read(&self, attribute: u16, modifier: u32, further: PortEvents) -> Result<Mad, Fault> {
        let mut mad = Mad::get(class::SUBN_LID_ROUTED, attribute, modifier, 0);
        self.forward(Priority::Ordinary, None, &mut mad, &|reply| {
            self.absorb(reply, further)
        })?;
        check_status(&mad).map(|()| mad)
    }

    pub fn absorb(&self, reply: &Mad, further: PortEvents) {
        if reply.status() == status::SUCCESS {
            self.port.with(|port| port.absorb(reply, further));
        }
    }

    /// Reads PortInfo. Clients hear of `further` together with its changes.
    #[inline(never)]
    pub fn read_port_info(&self, further: PortEvents) -> Result<(), Fault> {
        const QDR: u8 = 4;
        self.read(attribute::PORT_INFO, self.number.get().into(), further)?;
        let may_be_fdr10 = self.port.with(|port| {
            let link = &mut port.link;
            let is_qdr =
                !link.is_down() && (link.status.speed, link.status.extended_speed) == (QDR, 0);
            is_qdr && !core::mem::replace(&mut link.knows_fdr10, true)
        });
        if may_be_fdr10 && is_connectx3(self.hca.description()) {
            self.read_fdr10()?;
        }
        Ok(())
    }

    /// Reads the tables that packet headers are built from.
    #[inline(never)]
    pub fn read_tables(&self) -> Result<(), Fault> {
        let read = |attribute, modifier| {
            self.read(attribute, modifier, PortEvents::empty())
                .map(drop)
        };
        read(attribute::GUID_INFO, 0)?;
        (0..self.port.with(|port| port.link.pkey_blocks()))
            .try_for_each(|block| read(attribute::PKEY_TABLE, block))?;
        // A port with one data lane need not have the table.
        self.optional(read(attribute::SL_TO_VL_TABLE, 0)).map(drop)
    }

    /// PortInfo shows FDR10 as QDR. Only Mellanox's own attribute tells them apart.
    #[inline(never)]
    fn read_fdr10(&self) -> Result<(), Fault> {
        let reply = self.read(
            attribute::MLNX_EXT_PORT_INFO,
            self.number.get().into(),
            PortEvents::empty(),
        );
        let is_fdr10 = self
            .optional(reply)?
            .map_or(0, |reply| reply.smp_data()[15] & 1);
        self.port.with(|port| port.link.status.is_fdr10 = is_fdr10);
        Ok(())
    }

    /// For an attribute that healthy firmware may lack.
    fn optional<T>(&self, result: Result<T, Fault>) -> Result<Option<T>, Fault> {
        match result {
            Err(Fault::BadAnswer(_)) => Ok(None),
            result => self.monitor.tolerate(result),
        }
    }
}

fn check_status(reply: &Mad) -> Result<(), Fault> {
    BadAnswer::check(Opcode::MAD_IFC, "the MAD's status", reply.status(), 0..=0)?;
    Ok(())
}
