//! Dumps and descriptions of the card's objects. Rings are read from host memory and contexts are
//! asked of the firmware, so no register is ever read for a dump.

use connectx::context::Transport;
use connectx::dump::{Extent, Kind};
use connectx::number::MttIndex;
use mlx4_abi::ioctl::objects::Object;
use mlx4_hca::dma::Access;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Cq, Hca, Mr, Pd, Qp};

use crate::error::{Error, require};

pub const NOT_OURS: Error = Error::Invalid("the driver owns no object of that number");

/// The objects of one owner.
pub struct Objects<'a, P: Platform> {
    pub pds: &'a [Arc<Pd<P>>],
    pub regions: &'a [Mr<P>],
    pub cqs: &'a [Arc<Cq<P>>],
    pub qps: &'a [Qp<P>],
}

/// The first of some entries, and how many.
pub type Entries = (u32, u32);

impl<P: Platform> Objects<'_, P> {
    pub const NONE: Self = Self {
        pds: &[],
        regions: &[],
        cqs: &[],
        qps: &[],
    };

    /// Copies the object of this number, or entries of its ring, if it is among these.
    pub fn dump(
        &self,
        kind: Kind,
        number: u32,
        entries: Entries,
        out: &mut [u8],
    ) -> Option<Result<Extent, Error>> {
        Some(match kind {
            Kind::Mpt => {
                let region = self
                    .regions
                    .iter()
                    .find(|region| region.lkey().0 == number)?;
                region
                    .query()
                    .map_err(Error::from)
                    .and_then(|(entry, address)| copy(&entry.0, address, out))
            }
            Kind::Cq | Kind::Cqe => dump_cq(
                self.cqs.iter().find(|cq| cq.number().get() == number)?,
                kind,
                entries.0,
                out,
            ),
            Kind::Qp | Kind::Wqe | Kind::Rq => dump_qp(
                self.qps.iter().find(|qp| qp.setup().qpn.get() == number)?,
                kind,
                entries,
                out,
            ),
            Kind::Mtt | Kind::Eq => return None,
        })
    }

    /// Each object, with what the card's side knows of it.
    pub fn describe(&self) -> impl Iterator<Item = Object> {
        let object = |kind, number| Object {
            kind,
            number,
            ..Object::default()
        };
        let pds = self
            .pds
            .iter()
            .map(move |pd| object(Object::PD, pd.number().get()));
        let regions = self.regions.iter().map(move |region| Object {
            pd: region.pd().get(),
            size: region.buffer().map_or(0, |memory| memory.length() as u32),
            ..object(Object::REGION, region.lkey().0)
        });
        let cqs = self.cqs.iter().map(move |cq| Object {
            size: cq.size().entries(),
            ..object(Object::CQ, cq.number().get())
        });
        let qps = self.qps.iter().map(move |qp| {
            let setup = qp.setup();
            Object {
                pd: setup.pd.get(),
                cqns: [setup.send_cq.get(), setup.receive_cq.get()],
                size: setup.send_size.entries(),
                receive_size: setup.receive_size.entries(),
                groups: qp.groups().len() as u32,
                qkey: match setup.transport {
                    Transport::Mlx(qp) => qp.qkey().0,
                    Transport::Datagram { qkey, .. } => qkey.0,
                },
                ..object(Object::QP, setup.qpn.get())
            }
        });
        pds.chain(regions).chain(cqs).chain(qps)
    }
}

pub fn dump_qp<P: Platform>(
    qp: &Qp<P>,
    kind: Kind,
    (first, count): Entries,
    out: &mut [u8],
) -> Result<Extent, Error> {
    let setup = qp.setup();
    let (address, length) = match kind {
        Kind::Wqe => qp.read_send(check((first, 1), 0..setup.send_size.entries())?, out)?,
        Kind::Rq => qp.read_receives(
            check((first, count), 0..setup.receive_size.entries())?,
            count,
            out,
        )?,
        _ => {
            return qp
                .query()
                .map_err(Error::from)
                .and_then(|(context, address)| copy(&context.0, address, out));
        }
    };
    Ok(Extent { address, length })
}

fn dump_cq<P: Platform>(
    cq: &Cq<P>,
    kind: Kind,
    index: u32,
    out: &mut [u8],
) -> Result<Extent, Error> {
    if kind == Kind::Cqe {
        let (entry, address) = cq.entry(check((index, 1), 0..cq.size().entries())?)?;
        return copy(&entry.0, address, out);
    }
    let (context, address) = cq.query()?;
    copy(&context.0, address, out)
}

pub fn dump_event_queue<P: Platform>(
    hca: &Hca<P>,
    number: u64,
    out: &mut [u8],
) -> Result<Extent, Error> {
    let (eqn, [contexts, _]) = (hca.events().number(), &hca.description().plan.eq);
    if number != eqn.get().into() {
        return Err(NOT_OURS);
    }
    let context = hca.commands().run(&connectx::command::QueryEq { eqn })?;
    copy(&context.0, contexts.address_of(eqn.get()), out)
}

/// `offset` is that of the first entry in the table.
pub fn dump_translations<P: Platform>(
    hca: &Hca<P>,
    offset: u64,
    count: u32,
    out: &mut [u8],
) -> Result<Extent, Error> {
    let size = u64::from(MttIndex::ENTRY_BYTES);
    require(
        offset.is_multiple_of(size),
        "the offset of a translation entry is a multiple of 8",
    )?;
    let first = check(
        (u32::try_from(offset / size).map_err(|_| NOT_OURS)?, count),
        hca.translations()?,
    )?;
    let length = count as usize * size as usize;
    hca.read_translations(first, room(out, length)?)?;
    Ok(Extent {
        address: hca.description().plan.mtt.address_of(first),
        length,
    })
}

/// Returns the first entry, if they are all among `existing`.
fn check((first, count): Entries, existing: core::ops::Range<u32>) -> Result<u32, Error> {
    existing.contains(&first).then_some(()).ok_or(NOT_OURS)?;
    require(count != 0, "the count is 0")?;
    require(
        count <= existing.end - first,
        "the length goes past the end of the object",
    )
    .map(|()| first)
}

fn room(out: &mut [u8], length: usize) -> Result<&mut [u8], Error> {
    out.get_mut(..length)
        .ok_or(Error::Invalid("the buffer is too small for the dump"))
}

fn copy(bytes: &[u8], address: u64, out: &mut [u8]) -> Result<Extent, Error> {
    room(out, bytes.len())?.copy_from_slice(bytes);
    Ok(Extent {
        address,
        length: bytes.len(),
    })
}
