//! A started adapter with an owner that posts one MAD, or one datagram, over and over.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use connectx::number::SpecialQp;
use ib_mad::service::Address;
use ib_mad::{MAD_SIZE, Mad, attribute, class};
use ib_wire::{Lid, UdHeader};
use kmdf::sync::Rundown;
use mlx4_abi::bus::{DatagramSend, Handle, QpRequest, SEND_SIGNALED, Segment};
use mlx4_adapter::RawSend;
use mlx4_bare::Owner;
use mlx4_card::{Config, Host as _};
use mlx4_hca::InterruptKind;
use mlx4_trace::{Kind, Record, StatFlags, Tracer, WorkRequest, Wqe};
use rustix::time::{ClockId, clock_gettime};

use crate::original;

/// Posts between two turns of the card. The send queue has room for them.
pub const BATCH: u32 = 64;

/// Stands for the word in `g_stat`.
static FLAGS: AtomicU32 = AtomicU32::new(0);

pub struct Rig {
    bare: mlx4_bare::Rig,
    owner: kmdf::Arc<Owner>,
    /// The driver holds this around every call from a child.
    rundown: Rundown,
    request: WorkRequest,
    to: mlx4_abi::mad::Address,
    /// Each has a transaction ID of its own, as a sweep's requests have.
    mads: [Segment; BATCH as usize],
    batches: AtomicU32,
    cq: Handle,
    qp: Handle,
    datagram: DatagramSend,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let read_clock = || _ = black_box(clock_gettime(ClockId::Monotonic));
        let bare =
            mlx4_bare::Rig::with_clock(Config::default(), InterruptKind::Message, read_clock);
        bare.adapter.monitor().set_slot(Some((0, &FLAGS)));
        bare.start()?;
        bare.run(Duration::from_secs(2));

        let (owner, to) = (bare.owner(), (&Address::gsi(Lid(5))).into());
        let (verbs, buffer) = (
            owner.verbs(),
            owner.allocate_buffer(BATCH as usize * MAD_SIZE)?,
        );
        let segment = |index: usize, lkey| Segment {
            bus_address: buffer.bus_address + (index * MAD_SIZE) as u64,
            length: MAD_SIZE as u32,
            lkey,
        };
        let (pd, cq) = (owner.create_pd()?, owner.create_cq(2 * BATCH, None)?);
        let qp = verbs.create_qp(&QpRequest {
            pd,
            send_cq: cq,
            receive_cq: cq,
            sends: BATCH,
            receives: 1,
            ..QpRequest::default()
        })?;
        let payload = segment(0, verbs.create_region(pd, buffer.bus_address)?.lkey);
        Ok(Self {
            datagram: DatagramSend {
                id: 0,
                payload,
                to: verbs.make_destination(&to, 0)?,
            },
            mads: std::array::from_fn(|index| segment(index, buffer.lkey)),
            request: WorkRequest {
                wr_id: 0,
                wr_type: 0,
                send_opt: SEND_SIGNALED,
                immediate_data: 0,
            },
            rundown: Rundown::opened(),
            batches: AtomicU32::new(0),
            qp: qp.handle,
            bare,
            owner,
            to,
            cq,
        })
    }

    pub fn tracer(&self) -> &Tracer {
        &self.bare.adapter.monitor().tracer
    }

    pub fn set_flags(&self, flags: StatFlags) {
        FLAGS.store(flags.bits(), Relaxed);
    }

    pub fn set_grh(&mut self, present: bool) {
        self.to.has_route = present.into();
    }

    /// Posts one MAD, with a doorbell of its own. Callgrind counts inside this function.
    #[inline(never)]
    fn measured_post(&self, segment: &Segment) -> bool {
        let send = RawSend {
            request: self.request,
            to: &self.to,
            segments: black_box(std::slice::from_ref(segment)),
        };
        self.rundown.with(|| {
            self.owner
                .post(black_box(SpecialQp::Gsi), [Ok(send)].into_iter())
                .is_ok()
        }) == Some(true)
    }

    /// The same for one datagram.
    #[inline(never)]
    fn measured_datagram(&self, sends: &[DatagramSend]) -> bool {
        self.rundown
            .with(|| self.owner.verbs().post_sends(self.qp, sends).is_ok())
            == Some(true)
    }

    /// Posts a batch of MADs, calling `after_each` for each, and returns nanoseconds for one.
    pub fn time_batch(&self, mut after_each: impl FnMut()) -> Result<f64> {
        self.write_requests()?;
        let nanoseconds = time_without_allocating(|index| {
            let is_posted = self.measured_post(&self.mads[index]);
            after_each();
            is_posted
        })?;
        self.complete(BATCH).map(|()| nanoseconds)
    }

    /// Posts a batch of datagrams, and fetches their completions.
    pub fn datagram_batch(&self) -> Result<()> {
        time_without_allocating(|_| {
            self.measured_datagram(black_box(std::slice::from_ref(&self.datagram)))
        })?;
        self.bare.run(Duration::from_millis(5));
        let (mut room, before) = ([MaybeUninit::uninit(); BATCH as usize], allocations());
        let completed = self.owner.verbs().poll(self.cq, &mut room)?;
        ensure!(
            (completed, allocations()) == (room.len(), before),
            "{completed} datagrams completed, or the poll allocated"
        );
        Ok(())
    }

    /// Makes a batch of the tests by which a post finds tracing off.
    pub fn hook_batch(&self) {
        #[inline(never)]
        fn measured_hook(monitor: &mlx4_adapter::Monitor<mlx4_bare::Bare>) {
            if monitor.is_tracing() {
                record();
            }
        }
        #[cold]
        #[inline(never)]
        fn record() {
            black_box(());
        }
        // As after the first untraced packet, which notes a gap in the trace.
        self.tracer()
            .wants(StatFlags::empty(), ib_mad::Direction::Send);
        (0..BATCH).for_each(|_| measured_hook(black_box(self.bare.adapter.monitor())));
    }

    /// Posts one MAD with `flags`, and returns its record.
    pub fn record_one(&self, flags: StatFlags) -> Result<Record> {
        let (mut cursor, mut record) = (self.tracer().cursor_at_end(), Record::default());
        self.set_flags(flags);
        self.write_requests()?;
        ensure!(self.measured_post(&self.mads[0]), "a post was refused");
        self.complete(1)?;
        ensure!(
            self.tracer().read(&mut cursor, &mut record),
            "nothing was recorded"
        );
        Ok(record)
    }

    /// What the original printed from, for the MAD that this rig posts.
    pub fn original_trace(&self) -> Result<impl Fn(&mut original::Sink) + use<>> {
        let record = self.record_one(StatFlags::QUIET)?;
        let Kind::Send(_, wqe) = record.kind() else {
            bail!("the record is not of a send");
        };
        let header: UdHeader = wqe.header().context("the WQE has no headers")?;
        let (request, segment, wqe) = (self.request, self.mads[0], wqe.0.to_vec());
        Ok(move |sink: &mut _| original::trace(sink, &request, &segment, &header, Wqe(&wqe)))
    }

    fn write_requests(&self) -> Result<()> {
        let first_tid = u64::from(self.batches.fetch_add(1, Relaxed) * BATCH);
        for (tid, segment) in (first_tid..).zip(&self.mads) {
            let mad = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, tid);
            let written = self
                .bare
                .host
                .with(|_, board| board.dma_write(segment.bus_address, &mad.0));
            written
                .ok()
                .context("the owner's buffer is not DMA memory")?;
        }
        Ok(())
    }

    /// Lets the card send, and fetches the completions. The requests then time out, so that the
    /// next batch finds the table of exchanges as it is on a fabric that answers.
    fn complete(&self, posted: u32) -> Result<()> {
        self.bare.run(Duration::from_millis(600));
        self.bare.host.with(|_, board| board.sent.clear());
        let completed = std::iter::from_fn(|| self.owner.next_completion().ok()?).count();
        ensure!(
            completed == posted as usize,
            "{completed} of {posted} sends completed"
        );
        Ok(())
    }
}

fn allocations() -> usize {
    let stats = crate::ALLOCATOR.stats();
    stats.allocations + stats.reallocations
}

/// Nanoseconds for one of a batch of posts.
fn time_without_allocating(post: impl FnMut(usize) -> bool) -> Result<f64> {
    let (allocated, start) = (allocations(), Instant::now());
    let are_posted = (0..BATCH as usize).all(post);
    let elapsed = start.elapsed();
    ensure!(are_posted, "a post was refused");
    ensure!(allocations() == allocated, "a post allocated memory");
    Ok(elapsed.as_nanos() as f64 / f64::from(BATCH))
}
