//! OID requests, which NDIS makes one at a time, at `PASSIVE_LEVEL`.

use super::handler;
use super::numbers::{header, ndis};
use crate::Status;
use crate::error::{Step, ensure};
use crate::host::{Host, State};
use crate::memory::{self, Purpose};
use crate::scheduler::Signal;

/// How a miniport answered an OID request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OidReply {
    /// The `NDIS_STATUS`.
    pub status: Status,
    /// The bytes that it wrote or read.
    pub data: Vec<u8>,
    /// `BytesNeeded`.
    pub needed: u32,
}

impl Host {
    /// A request of the protocol's. `None` if the adapter is halted or asleep.
    pub async fn oid_request(
        &self,
        slot: usize,
        kind: u64,
        oid: u64,
        data: &[u8],
    ) -> Step<Option<OidReply>> {
        self.wait_for_turn(slot).await;
        if !self.state().is_open(slot) {
            return Ok(None);
        }
        self.request(slot, kind, oid, data).await.map(Some)
    }

    async fn wait_for_turn(&self, slot: usize) {
        let is_free = |state: &mut State| {
            !state
                .miniport(slot)
                .is_ok_and(|miniport| miniport.is_in_request)
        };
        self.wait_unbounded(Signal::Slot(slot), is_free).await;
    }

    async fn request(&self, slot: usize, kind: u64, oid: u64, data: &[u8]) -> Step<OidReply> {
        let size = ndis!(NDIS_OID_REQUEST);
        let (request, buffer) = {
            let mut state = self.state();
            state.miniport(slot)?.is_in_request = true;
            (
                state.heap.allocate(Purpose::Kernel, size as usize),
                state.heap.store(data),
            )
        };
        // A set has the same fields as a query, with BytesRead for BytesWritten.
        let field = |name: &str| {
            request
                + super::ndis_number(&format!("NDIS_OID_REQUEST::DATA.QUERY_INFORMATION.{name}"))
        };
        memory::write(
            request,
            &header(ndis!(NDIS_OBJECT_TYPE_OID_REQUEST), 1, size),
        )?;
        memory::write_u32(request + ndis!(NDIS_OID_REQUEST::RequestType), kind as u32)?;
        memory::write_u32(field("Oid"), oid as u32)?;
        memory::write_u64(
            field("InformationBuffer"),
            if data.is_empty() { 0 } else { buffer },
        )?;
        memory::write_u32(field("InformationBufferLength"), data.len() as u32)?;

        let handler = handler!("MiniportOidRequest", OidRequestHandler);
        let status = Status(self.call_handler(slot, handler, &[request]).await?);
        let done = memory::read_u32(field("BytesWritten"))? as usize;
        let needed = memory::read_u32(field("BytesNeeded"))?;
        let length = data.len();
        ensure!(
            status != Status::PENDING,
            Unimplemented,
            "the host lacks pending OID requests"
        );
        ensure!(
            done <= length,
            Ndis,
            "OID {oid:#x} used {done} bytes of {length}"
        );
        ensure!(
            u64::from(status.0) != ndis!(NDIS_STATUS_BUFFER_TOO_SHORT) || needed as usize > length,
            Ndis,
            "OID {oid:#x} finds {length} bytes too few, and BytesNeeded is {needed}"
        );
        let data = memory::read_vec(buffer, done)?;
        let mut state = self.state();
        state.heap.free(Purpose::Kernel, buffer)?;
        state.heap.free(Purpose::Kernel, request)?;
        state.miniport(slot)?.is_in_request = false;
        Ok(OidReply {
            status,
            data,
            needed,
        })
    }

    /// Gives the adapter the protocol's multicast list and packet filter, and returns the first failure.
    pub async fn apply_filters(&self, slot: usize) -> Step<Status> {
        let (list, filter) = {
            let binding = &self.state().slots[slot].binding;
            let usual = ndis!(NDIS_PACKET_TYPE_DIRECTED)
                | ndis!(NDIS_PACKET_TYPE_MULTICAST)
                | ndis!(NDIS_PACKET_TYPE_BROADCAST);
            (
                binding.multicast_list.concat(),
                binding.packet_filter.unwrap_or(usual as u32),
            )
        };
        let mut failure = None;
        for (oid, data) in [
            (ndis!(OID_802_3_MULTICAST_LIST), &list[..]),
            (ndis!(OID_GEN_CURRENT_PACKET_FILTER), &filter.to_le_bytes()),
        ] {
            let reply = self
                .oid_request(slot, ndis!(NdisRequestSetInformation), oid, data)
                .await?;
            failure = failure.or(reply
                .map(|reply| reply.status)
                .filter(|status| !status.is_success()));
        }
        Ok(failure.unwrap_or(Status::SUCCESS))
    }

    /// Neither request may fail.
    pub(super) async fn set_power(&self, slot: usize, power: u64) -> Step<()> {
        for (kind, oid) in [
            (
                ndis!(NdisRequestQueryInformation),
                ndis!(OID_PNP_QUERY_POWER),
            ),
            (ndis!(NdisRequestSetInformation), ndis!(OID_PNP_SET_POWER)),
        ] {
            self.wait_for_turn(slot).await;
            let status = self
                .request(slot, kind, oid, &(power as u32).to_le_bytes())
                .await?
                .status;
            ensure!(
                status == Status::SUCCESS,
                Ndis,
                "the power OID {oid:#x} failed with {status}"
            );
        }
        Ok(())
    }
}
