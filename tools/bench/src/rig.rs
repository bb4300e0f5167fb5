//! A started adapter with a client that posts one MAD over and over.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ib_mad::{MAD_SIZE, Mad, attribute, class};
use ib_wire::{GlobalRoute, Lid, UdHeader};
use mlx4_adapter::{
    Adapter, Address, ClientId, InterruptKind, Options, Qp, Segment, SendOptions, SendRequest,
};
use mlx4_card::Host as _;
use mlx4_trace::{Kind, Record, Settings, StatFlags, Tracer, Wqe};

use crate::host::Host;
use crate::original;

/// Posts between two turns of the card. The send queue has room for them.
pub const BATCH: u32 = 64;

pub struct Rig<const HOOK: bool> {
    pub adapter: Arc<Adapter<Host<HOOK>>>,
    client: ClientId,
    request: SendRequest,
}

impl<const HOOK: bool> Rig<HOOK> {
    pub fn start() -> Result<Self> {
        let tracer = Tracer::new(Settings::DEFAULT.trace_records)?;
        let adapter = Arc::new(Adapter::new(Host::new(), tracer, Options::default())?);
        let machine = &adapter.platform().machine;
        machine.adapter.get_or_init(|| Arc::downgrade(&adapter));
        adapter.start(InterruptKind::Message)?;
        adapter.enable_events()?;

        let client = adapter.open_client(1)?;
        let buffer = adapter.allocate_buffer(client, MAD_SIZE)?;
        let mad = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 1);
        let staged = machine
            .slot
            .lock()
            .bus
            .dma_write(buffer.bus_address, &mad.0);
        staged
            .ok()
            .context("the client's buffer is not DMA memory")?;
        let mut request = SendRequest {
            options: SendOptions::SIGNALED,
            address: Address::gsi(Lid(5)),
            segment_count: 1,
            ..SendRequest::default()
        };
        request.segments[0] = Segment {
            address: buffer.bus_address,
            length: MAD_SIZE as u32,
            lkey: buffer.lkey,
        };
        Ok(Self {
            adapter,
            client,
            request,
        })
    }

    pub fn set_flags(&self, flags: StatFlags) {
        self.adapter.platform().flags.store(flags.bits(), Relaxed);
    }

    pub fn set_grh(&mut self, present: bool) {
        self.request.address.route = present.then(GlobalRoute::default);
    }

    /// Posts one MAD, with a doorbell of its own. Callgrind counts inside this function.
    #[inline(never)]
    pub fn measured_post(&self) -> bool {
        let chain = black_box(std::slice::from_ref(&self.request))
            .iter()
            .copied();
        self.adapter.post(self.client, Qp::Gsi, chain).is_ok()
    }

    /// Posts a batch, calling `after_each` for each MAD, and returns nanoseconds for one.
    pub fn time_batch(&self, mut after_each: impl FnMut()) -> Result<f64> {
        let allocations = || {
            let stats = crate::ALLOCATOR.stats();
            stats.allocations + stats.reallocations
        };
        let (allocated, start) = (allocations(), Instant::now());
        for _ in 0..BATCH {
            ensure!(self.measured_post(), "a post was refused");
            after_each();
        }
        let elapsed = start.elapsed();
        ensure!(allocations() == allocated, "a post allocated memory");
        self.complete(BATCH)?;
        Ok(elapsed.as_nanos() as f64 / f64::from(BATCH))
    }

    /// Lets the card send, and fetches the completions.
    fn complete(&self, posted: u32) -> Result<()> {
        let machine = &self.adapter.platform().machine;
        let mut completed = 0;
        for _ in 0..posted {
            machine.run_until(Duration::from_millis(1), || false);
            self.adapter.service();
            while self.adapter.next_completion(self.client)?.is_some() {
                completed += 1;
            }
            if let Some(violation) = &machine.slot.lock().bus.violation {
                bail!("the card model objects: {violation}");
            }
            if completed == posted {
                return Ok(());
            }
        }
        bail!("{completed} of {posted} sends completed")
    }
}

impl Rig<true> {
    /// Posts one MAD with `flags`, and returns its record.
    pub fn record_one(&self, flags: StatFlags) -> Result<Record> {
        let tracer = self.adapter.tracer();
        let (mut cursor, mut record) = (tracer.cursor_at_end(), Record::default());
        self.set_flags(flags);
        ensure!(self.measured_post(), "a post was refused");
        self.complete(1)?;
        ensure!(
            tracer.read(&mut cursor, &mut record),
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
        let (request, wqe) = (self.request, wqe.0.to_vec());
        Ok(move |sink: &mut _| original::trace(sink, &request, &header, Wqe(&wqe)))
    }
}
