//! Protection domains and memory regions.

use core::sync::atomic::Ordering::Relaxed;

use connectx::command::{Hw2SwMpt, QueryMpt, Sw2HwMpt};
use connectx::context::{Coverage, Mpt};
use connectx::number::{Lkey, MptIndex, Pdn};
use triomphe::Arc;

use crate::dma::Access;
use crate::fault::Fault;
use crate::hca::{Hca, Mapped};
use crate::icm::Kind;
use crate::platform::{DmaBuffer, Platform};

/// A protection domain. The card lets a QP use only the regions of its own.
pub struct Pd<P: Platform> {
    pub(crate) hca: Arc<Hca<P>>,
    number: Pdn,
}

impl<P: Platform> Pd<P> {
    /// A domain is only a number, so this sends no command.
    pub fn create(hca: &Arc<Hca<P>>) -> Result<Arc<Self>, Fault> {
        hca.create(Kind::Pd, None, |index, _| {
            let number = Pdn::new(index).ok_or(Fault::Exhausted("protection domains"))?;
            Arc::try_new(Self {
                hca: hca.clone(),
                number,
            })
            .map_err(|_| Fault::NoMemory("a protection domain"))
        })
    }

    /// Its number.
    #[inline]
    pub fn number(&self) -> Pdn {
        self.number
    }

    /// Gives the number back, or the domain itself if a region or a QP still refers to it.
    pub fn destroy(this: Arc<Self>) -> Result<(), Arc<Self>> {
        let Self { hca, number } = Arc::try_unwrap(this)?;
        hca.give_back(Kind::Pd, number.get()..number.get() + 1);
        Ok(())
    }
}

/// A memory region, for local access only.
pub struct Mr<P: Platform> {
    pd: Arc<Pd<P>>,
    index: MptIndex,
    lkey: Lkey,
    mapped: Option<Mapped<P>>,
}

impl<P: Platform> Mr<P> {
    /// All of memory, by bus address. Whoever posts with its key must check the addresses.
    pub fn all_memory(pd: &Arc<Pd<P>>) -> Result<Self, Fault> {
        Self::register(pd, None)
    }

    /// One buffer, by its bus addresses. The card checks every access, and the buffer is not freed
    /// before the region is destroyed.
    pub fn over(pd: &Arc<Pd<P>>, buffer: &Arc<P::Buffer>) -> Result<Self, Fault> {
        pd.hca.device_owned.hand_over(buffer)?;
        Self::register(pd, Some(pd.hca.map(buffer.clone(), buffer.length())?))
    }

    fn register(pd: &Arc<Pd<P>>, mapped: Option<Mapped<P>>) -> Result<Self, Fault> {
        let hca = &pd.hca;
        let coverage = mapped
            .as_ref()
            .map_or(Coverage::AllMemory, |Mapped { memory, pages }| {
                Coverage::Pages {
                    first: pages.first,
                    start: memory.bus_address(),
                    length: memory.length() as u64,
                }
            });
        let (index, lkey) = hca.create(Kind::Mpt, mapped.as_ref(), |index, key| {
            let index = MptIndex::new(index).ok_or(Fault::Exhausted("regions"))?;
            hca.commands.run(&Sw2HwMpt {
                index,
                entry: Mpt::region(key, pd.number, coverage),
            })?;
            Ok((index, Lkey::of_entry(key)))
        })?;
        hca.objects.fetch_add(1, Relaxed);
        Ok(Self {
            pd: pd.clone(),
            index,
            lkey,
            mapped,
        })
    }

    /// The key for data segments.
    #[inline]
    pub fn lkey(&self) -> Lkey {
        self.lkey
    }

    /// Its protection domain.
    pub fn pd(&self) -> Pdn {
        self.pd.number
    }

    /// The buffer that it covers, unless it covers all memory.
    pub fn buffer(&self) -> Option<&P::Buffer> {
        self.mapped.as_ref().map(|mapped| &*mapped.memory)
    }

    /// The card's copy of its entry, and that entry's ICM address.
    pub fn query(&self) -> Result<(Mpt, u64), Fault> {
        let hca = &self.pd.hca;
        let address = hca.description().plan.mpt.address_of(self.index.get());
        Ok((hca.commands.run(&QueryMpt { index: self.index })?, address))
    }

    /// Takes the region from the card. A work request that still names it fails.
    pub fn destroy(self) -> Result<(), Fault> {
        let hca = &self.pd.hca;
        hca.commands.run(&Hw2SwMpt { index: self.index })?;
        hca.objects.fetch_sub(1, Relaxed);
        hca.give_back(Kind::Mpt, self.index.get()..self.index.get() + 1);
        self.mapped.iter().for_each(|mapped| hca.unmap(mapped));
        Ok(())
    }
}
