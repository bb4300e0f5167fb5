//! The host's ends of a port's QP0, QP1 and their shared completion queue.

use connectx::entry::{Cqe, Syndrome};
use connectx::number::{Lkey, PerQp, RingSize};
use connectx::wqe::{DataSegment, GRH_BYTES};
use ib_mad::service::Origin;
use ib_mad::{MAD_SIZE, Mad};
use ib_wire::Lid;
use mlx4_hca::dma::Access;
use mlx4_hca::platform::{DmaBuffer, Platform};
use mlx4_hca::{Arc, CompletionRing, Fault, MLX_WORDS, WorkQueues};

use super::clients::ClientId;

/// With the entries that the card reads ahead, this fills a ring of 128.
pub const SENDS: u32 = 119;
pub const RECEIVES: u32 = 256;
/// Room for all the work of both QPs, so that it cannot overflow.
pub const CQ_SIZE: RingSize = RingSize::of::<1024>();

const RECEIVE_BYTES: usize = GRH_BYTES + MAD_SIZE;
const RECEIVE_STRIDE: usize = RECEIVE_BYTES.next_multiple_of(64);
/// A QP's staging memory has a buffer for each receive entry, then one for each send entry.
const FIRST_SEND: usize = RECEIVES as usize * RECEIVE_STRIDE;
pub const STAGING_BYTES: usize = FIRST_SEND + SENDS.next_power_of_two() as usize * MAD_SIZE;

#[derive(Clone, Copy, Default)]
pub enum Sender {
    /// Nobody wants to hear how it ends.
    #[default]
    Driver,
    Service(Origin),
    Client {
        id: ClientId,
        signaled: bool,
    },
}

/// A send that the card has not finished.
#[derive(Clone, Copy, Default)]
pub struct PendingSend {
    pub id: u64,
    pub sender: Sender,
    /// The MAD's bus address and destination, kept until the table of exchanges has seen it.
    pub mad: Option<(u64, Lid)>,
}

/// The first error completion since the QP last worked.
#[derive(Clone, Copy)]
pub struct FirstError {
    pub entry: Cqe,
    pub syndrome: Syndrome,
    /// The entry's count in the completion queue.
    pub count: u32,
}

/// Packets sent and received, and error completions.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
    pub errors: u64,
}

/// QP0 or QP1.
pub struct MadQueue<P: Platform> {
    /// A receive keeps the offset of its buffer.
    pub rings: WorkQueues<P, PendingSend, usize, MLX_WORDS>,
    pub(super) staging: Arc<P::Buffer>,
    pub(super) lkey: Lkey,
    /// Sends are taken. Not so from an error until the recovery.
    pub is_ready: bool,
    pub failure: Option<FirstError>,
    /// An event has said that the QP is in the error state.
    pub is_in_error: bool,
    pub(super) traffic: Traffic,
    /// The count of the first send that the table of exchanges has not seen.
    tracked: u32,
}

impl<P: Platform> MadQueue<P> {
    pub fn new(
        rings: WorkQueues<P, PendingSend, usize, MLX_WORDS>,
        staging: Arc<P::Buffer>,
        lkey: Lkey,
    ) -> Self {
        Self {
            rings,
            staging,
            lkey,
            is_ready: false,
            failure: None,
            is_in_error: false,
            traffic: Traffic::default(),
            tracked: 0,
        }
    }

    /// Starts traffic, unless an error has come since the recovery began.
    pub fn start(&mut self) -> Result<(), Fault> {
        self.is_ready = self.failure.is_none();
        self.post_receives()
    }

    /// Copies out the oldest receive, which completes first, and posts its buffer again.
    pub(super) fn take_receive(&mut self, grh: &mut [u8], payload: &mut [u8]) -> Result<(), Fault> {
        let offset =
            (self.rings.receives.retire()).ok_or(Fault::Invalid("no receive was posted"))?;
        self.staging.read(offset, grh)?;
        self.staging.read(offset + GRH_BYTES, payload)?;
        self.post_receives()
    }

    /// The oldest send that has been posted since the last call.
    pub(super) fn next_untracked(&mut self) -> Option<PendingSend> {
        let (_, send) = self.rings.sends.named_by(self.tracked as u16)?;
        self.tracked = self.tracked.wrapping_add(1);
        Some(send)
    }

    /// Copies `mad` to the buffer of the next send, and returns that buffer's offset.
    pub(super) fn stage(&self, mad: &Mad) -> Result<usize, Fault> {
        let offset = FIRST_SEND + self.rings.sends.next_index() * MAD_SIZE;
        self.staging.write(offset, &mad.0).map(|()| offset)
    }

    pub(super) fn segment(&self, offset: usize, bytes: usize) -> Result<DataSegment, Fault> {
        DataSegment::new(
            self.staging.bus_address() + offset as u64,
            bytes as u32,
            self.lkey,
        )
        .ok_or(Fault::Invalid("a segment is empty"))
    }

    fn post_receives(&mut self) -> Result<(), Fault> {
        while self.rings.receives.has_room() {
            let offset = self.rings.receives.next_index() * RECEIVE_STRIDE;
            let segment = self.segment(offset, RECEIVE_BYTES)?;
            self.rings.receives.post(&segment, offset)?;
        }
        Ok(())
    }
}

pub struct Queues<P: Platform> {
    pub completions: CompletionRing<P>,
    pub qps: PerQp<MadQueue<P>>,
    /// A poll has left the rest of the entries, and the arming, to the agent's thread.
    pub has_backlog: bool,
    /// The card has given up on the completion queue.
    pub has_failed: bool,
}
