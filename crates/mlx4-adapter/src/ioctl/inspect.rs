//! Requests that only look: status, counters and dumps.

use connectx::dump::{self, Kind};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::counters::{Counters, GetCounters, PortCounters};
use mlx4_abi::ioctl::dump::{Dump, Dumped};
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::status::{GetStatus, Port, Status};
use mlx4_adapter::{LinkLayer, Platform, PortStatus, State};

use crate::failure::Failure;
use crate::{Call, Handled, done};

const _: () = assert!(dump::MAX_BYTES <= Dump::MAX_BYTES);

const DRIVER_VERSION: [u16; 3] = [
    version_part(env!("CARGO_PKG_VERSION_MAJOR")),
    version_part(env!("CARGO_PKG_VERSION_MINOR")),
    version_part(env!("CARGO_PKG_VERSION_PATCH")),
];

const fn version_part(digits: &str) -> u16 {
    match u16::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => u16::MAX,
    }
}

impl<P: Platform> Call<'_, P> {
    pub(crate) fn status(&self, request: &GetStatus, mut reply: Writer<'_, GetStatus>) -> Handled {
        let identity = self.adapter.identity();
        for port in 1..=identity.port_count {
            if request.refresh != 0 {
                // Status matters most when the card does not answer: it then gives the last known.
                let _ = self.adapter.refresh_port(port);
            }
            if let Ok(status) = self.adapter.port_status(port) {
                reply.push(&describe_port(port, &status))?;
            }
        }
        let (tracer, firmware) = (self.adapter.tracer(), identity.firmware);
        let status = Status {
            driver_version: DRIVER_VERSION,
            firmware: [firmware.major, firmware.minor, firmware.subminor],
            device_id: identity.device_id,
            state: match self.adapter.state() {
                State::Stopped => Status::STOPPED,
                State::Running => Status::RUNNING,
                State::Failed => Status::FAILED,
            },
            slot: self.host.slot().unwrap_or(Status::NO_SLOT),
            node_guid: identity.node_guid,
            system_guid: identity.system_guid,
            revision: identity.revision,
            board_id: identity.board_id,
            stat_flags: self.host.flags(),
            registry_flags: self.host.registry_flags(),
            filter: tracer.filter().into(),
            readers: tracer.readers(),
            ring_capacity: tracer.capacity(),
            recorded: tracer.recorded(),
            message_interrupt: identity.message_interrupt.into(),
            lkey: identity.lkey,
            eqn: identity.eqn,
            mtt_count: identity.mtt_count,
            mtt_offset: identity.mtt_offset,
            ..Status::default()
        };
        done(reply, &status)
    }

    pub(crate) fn counters(&self, mut reply: Writer<'_, GetCounters>) -> Handled {
        let read_status = match self.adapter.refresh_counters() {
            Ok(()) => 0,
            Err(error) => self.session.note(error.into()).0,
        };
        self.write_totals(read_status, &mut reply)
            .and_then(|body| done(reply, &body))
    }

    // Not inlined, so that the snapshots are not on the stack while the card is being read.
    #[inline(never)]
    fn write_totals(
        &self,
        read_status: u32,
        reply: &mut Writer<'_, GetCounters>,
    ) -> Result<Counters, Failure> {
        let statistics = self.adapter.statistics();
        for port in 1..=self.adapter.identity().port_count {
            let status = self.adapter.port_status(port);
            if status.is_ok_and(|status| status.link_layer == LinkLayer::InfiniBand) {
                reply.push(&PortCounters {
                    port,
                    reserved: [0; 7],
                    totals: statistics.snapshot_port(port),
                })?;
            }
        }
        Ok(Counters {
            uptime_ns: self.uptime_ns(),
            read_status,
            reserved: 0,
            totals: statistics.snapshot_adapter(),
        })
    }

    pub(crate) fn dump(&self, request: &Dump, mut reply: Writer<'_, Dump>) -> Handled {
        reply.require(Dump::MAX_BYTES)?;
        let kind = Kind::from_number(request.kind.into());
        let kind = kind.ok_or(Failure::because(
            Error::BAD_PARAMETER,
            "there is no such kind of dump",
        ))?;
        let wanted = dump::Request {
            kind,
            port: request.port,
            qp: request.qp,
            id: request.id,
            count: request.count,
        };
        let mut address = 0;
        let bytes = reply.extend_with(|room| {
            let extent = self.adapter.dump(&wanted, room)?;
            address = extent.address;
            Ok::<_, Failure>(extent.length)
        })?;
        if request.to_debugger != 0 {
            self.adapter.print_dump(kind, address, bytes);
        }
        done(reply, &Dumped { address })
    }

    pub(crate) fn uptime_ns(&self) -> u64 {
        self.adapter.platform().uptime().as_nanos() as u64
    }
}

fn describe_port(port: u8, status: &PortStatus) -> Port {
    Port {
        port,
        link_layer: match status.link_layer {
            LinkLayer::InfiniBand => Port::INFINIBAND,
            LinkLayer::Ethernet => Port::ETHERNET,
            LinkLayer::Absent => 0,
        },
        state: status.state,
        physical_state: status.physical_state,
        lid: status.lid,
        sm_lid: status.sm_lid,
        lmc: status.lmc,
        sm_sl: status.sm_sl,
        width: status.width,
        speed: status.speed,
        extended_speed: status.extended_speed,
        mtu: status.mtu,
        capability_mask: status.capability_mask,
        cqn: status.cqn,
        qpns: status.qpns,
        gid_prefix: status.gid_prefix,
        guid: status.guid,
        ..Port::default()
    }
}
