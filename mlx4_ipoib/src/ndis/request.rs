//! OID requests.

use super::sys::*;

/// Why a request fails.
pub enum Refusal {
    /// With this `NDIS_STATUS`.
    Status(u32),
    /// The input has a wrong length, and this one would do.
    Length(usize),
    /// The answer needs this much room.
    Room(usize),
}

/// The room for the answer to a query.
pub struct Answer<'a> {
    buffer: &'a mut [u8],
    written: usize,
}

impl Answer<'_> {
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let place = self.buffer.get_mut(..bytes.len());
        place
            .ok_or(Refusal::Room(bytes.len()))?
            .copy_from_slice(bytes);
        self.written = bytes.len();
        Ok(())
    }

    pub fn number(&mut self, number: usize) -> Result<(), Refusal> {
        self.bytes(&(number as u32).to_le_bytes())
    }

    /// A counter has 64 bits, or 32 if that is all the room there is.
    pub fn counter(&mut self, count: u64) -> Result<(), Refusal> {
        match self.buffer.len() {
            4..8 => self.bytes(&(count as u32).to_le_bytes()),
            _ => self.bytes(&count.to_le_bytes()),
        }
    }
}

/// Runs a request through `query` or `set`, and returns its status.
///
/// # Safety
/// NDIS passed `request` to the running `MiniportOidRequest`.
pub(super) unsafe fn serve(
    request: *mut NDIS_OID_REQUEST,
    query: impl FnOnce(u32, &mut Answer<'_>) -> Result<(), Refusal>,
    set: impl FnOnce(u32, &[u8]) -> Result<usize, Refusal>,
) -> u32 {
    // SAFETY: the request is the miniport's until the handler returns.
    let request = unsafe { &mut *request };
    let kind = request.RequestType;
    if ![
        NdisRequestQueryInformation,
        NdisRequestQueryStatistics,
        NdisRequestSetInformation,
    ]
    .contains(&kind)
    {
        return NDIS_STATUS_NOT_SUPPORTED;
    }
    let buffer = match (
        request.InformationBuffer,
        request.InformationBufferLength as usize,
    ) {
        (start, _) if start.is_null() => &mut [],
        // SAFETY: so is its buffer.
        (start, length) => unsafe { core::slice::from_raw_parts_mut(start, length) },
    };
    let outcome = if kind == NdisRequestSetInformation {
        set(request.Oid, buffer)
    } else {
        let mut answer = Answer { buffer, written: 0 };
        query(request.Oid, &mut answer).map(|()| answer.written)
    };
    let (status, done, needed) = match outcome {
        Ok(done) => (NDIS_STATUS_SUCCESS, done, 0),
        Err(Refusal::Status(status)) => (status, 0, 0),
        Err(Refusal::Length(needed)) => (NDIS_STATUS_INVALID_LENGTH, 0, needed),
        Err(Refusal::Room(needed)) => (NDIS_STATUS_BUFFER_TOO_SHORT, 0, needed),
    };
    (request.BytesWritten, request.BytesNeeded) = (done as u32, needed as u32);
    // Every structure that this miniport takes or gives is in its first revision.
    request.SupportedRevision = 1;
    status
}
