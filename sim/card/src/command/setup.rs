//! Commands that lend memory to the firmware, open the HCA, and undo both.

use std::time::Duration;

use super::{Outcome, Output, Stage, limits};
use crate::{
    BAR2_SIZE, Card, Host,
    be::{get32, get64},
    dma::{self, PAGE, span},
    icm::{Area, FIRMWARE_PAGES, Icm, Kind, Layout, entry},
    queue::Queues,
    rule::Checked,
};

const KINDS: [Kind; 5] = [Kind::Qp, Kind::Srq, Kind::Cq, Kind::Eq, Kind::Mpt];

impl Card {
    pub(super) fn map_pages(&mut self, host: &mut dyn Host, area: Area, list: &[u8]) -> Checked {
        require!(!list.is_empty(), CommandParameter, "the page list is empty");
        match area {
            Area::Firmware => {}
            Area::Auxiliary => drop(self.icm_size()?),
            Area::Tables => self.require_auxiliary_area()?,
        }
        self.chip.icm.map(host, area, list)
    }

    fn icm_size(&self) -> Checked<u64> {
        self.chip
            .icm
            .size
            .ok_or_else(|| violation!(CommandOrder, "SET_ICM_SIZE has not come"))
    }

    fn require_area(&self, area: Area, needed: u64) -> Checked {
        let given = self.chip.icm.pages(area);
        require!(
            given >= needed,
            AreaSize,
            "{} has {given} of {needed} pages",
            area.name()
        );
        Ok(())
    }

    fn require_auxiliary_area(&self) -> Checked {
        self.require_area(Area::Auxiliary, Icm::auxiliary_pages(self.icm_size()?))
    }

    fn require_unmapped(&self, area: Area) -> Checked {
        let pages = self.chip.icm.pages(area);
        require!(
            pages == 0,
            CommandOrder,
            "{} still has {pages} pages",
            area.name()
        );
        Ok(())
    }

    pub(super) fn run_firmware(&mut self) -> Checked {
        self.require_area(Area::Firmware, FIRMWARE_PAGES)?;
        self.chip.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, size: u64) -> Outcome {
        require!(
            size <= limits::ICM_BYTES,
            CommandParameter,
            "an ICM of {size:#x} bytes"
        );
        self.require_unmapped(Area::Auxiliary)?;
        self.chip.icm.size = Some(size);
        Ok(Output::Immediate(Icm::auxiliary_pages(size)))
    }

    pub(super) fn open(&mut self, mailbox: &[u8]) -> Checked {
        require!(
            mailbox[0] == 2,
            CommandParameter,
            "mailbox version {}",
            mailbox[0]
        );
        require!(
            get32(mailbox, 0x14) & 2 == 0,
            NotModelled,
            "a big-endian host"
        );
        require!(
            get32(mailbox, 0x58) >> 29 & 3 == 0,
            CommandParameter,
            "64-byte EQEs or CQEs were not offered"
        );
        require!(
            mailbox[0x12b] == 0,
            NotModelled,
            "UAR pages larger than 4096 bytes"
        );
        self.require_auxiliary_area()?;
        let layout = Layout::parse(mailbox);
        let offered = self.config.system_eqs.then_some(limits::SYSTEM_EQS);
        require!(
            layout.system_eqs.is_none() || layout.system_eqs == offered,
            CommandParameter,
            "system EQs {:?}, with {offered:?} offered",
            layout.system_eqs
        );
        require!(
            u64::from(layout.uar_pages) * PAGE <= BAR2_SIZE,
            CommandParameter,
            "{} UAR pages",
            layout.uar_pages
        );
        for kind in KINDS {
            let (entries, allowed) = (
                layout.entries(kind),
                self.reserved(kind)..=1 << self.log_maximum(kind),
            );
            require!(
                allowed.contains(&entries),
                CommandParameter,
                "{entries} entries for {kind:?}, outside {allowed:?}"
            );
        }
        layout.check(self.icm_size()?, self.reserved_mtts())?;
        self.chip.icm.layout = layout;
        self.require_backing()?;
        self.chip.stage = Stage::Open;
        Ok(())
    }

    /// Checks the entries of the firmware's own objects and of the driver's.
    fn require_backing(&self) -> Checked {
        let icm = &self.chip.icm;
        for kind in KINDS {
            let always = if kind == Kind::Eq {
                icm.layout.entries(kind)
            } else {
                self.reserved(kind)
            };
            icm.require_entries(kind, 0..always)?;
        }
        icm.require_backed("the multicast table", icm.layout.multicast.whole())?;
        icm.require_backed(
            "the reserved MTTs",
            span(icm.layout.mtt_base, self.reserved_mtts() * entry::MTT),
        )?;
        self.chip
            .queues
            .objects()
            .try_for_each(|(kind, number)| icm.require_entries(kind, span(number.into(), 1)))
    }

    pub(super) fn close(&mut self, now: Duration) {
        self.chip.stage = Stage::Running;
        self.chip.queues = Queues::default();
        self.ports
            .iter_mut()
            .for_each(|port| port.set_enabled(false, now));
    }

    pub(super) fn unmap_tables(&mut self, address: u64, pages: u32) -> Checked {
        self.chip
            .icm
            .unmap(span(address, u64::from(pages) * PAGE))?;
        if self.chip.stage == Stage::Open {
            self.require_backing()
        } else {
            Ok(())
        }
    }

    pub(super) fn unmap_auxiliary(&mut self) -> Checked {
        self.require_unmapped(Area::Tables)?;
        self.chip.icm.unmap_area(Area::Auxiliary);
        Ok(())
    }

    pub(super) fn unmap_firmware(&mut self) -> Checked {
        self.require_unmapped(Area::Auxiliary)?;
        self.chip.icm = Icm::default();
        self.chip.stage = Stage::Boot;
        Ok(())
    }

    pub(super) fn write_mtt(&mut self, host: &mut dyn Host, mailbox: &[u8]) -> Checked {
        let first = get64(mailbox, 0);
        require!(
            first >= self.reserved_mtts() * entry::MTT,
            IndexRange,
            "MTT offset {first:#x} is reserved"
        );
        (0..)
            .zip(mailbox[16..].chunks_exact(8))
            .try_for_each(|(index, value)| {
                let address = self
                    .chip
                    .icm
                    .mtt_address(first.saturating_add(index * entry::MTT))?;
                dma::write(host, "an MTT entry", address, value)
            })
    }

    pub(super) fn read_mtt(&mut self, host: &mut dyn Host, first: u64, count: u32) -> Outcome {
        require!(
            u64::from(count) * entry::MTT <= PAGE,
            CommandParameter,
            "{count} entries do not fit in a mailbox"
        );
        let mut out = vec![0; count as usize * 8];
        for (index, value) in (0..).zip(out.chunks_exact_mut(8)) {
            let address = self
                .chip
                .icm
                .mtt_address(first.saturating_add(index * entry::MTT))?;
            dma::read(host, "an MTT entry", address, value)?;
        }
        Ok(Output::Mailbox(out))
    }
}
