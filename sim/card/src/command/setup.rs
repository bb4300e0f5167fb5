//! Commands that lend memory to the firmware, open the HCA, and undo both.

use std::time::Duration;

use super::{Outcome, Output, Refusal, Stage, limits, status};
use crate::{
    Card, Host,
    be::{get32, get64},
    dma::{self, PAGE, span},
    icm::{Area, FIRMWARE_PAGES, Icm, Kind, Layout, entry},
    profile::flag,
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

    /// The slope is that of a line through two sizes that real cards were given, and what they
    /// asked for in return.
    fn auxiliary_pages(&self, size: u64) -> u64 {
        self.config.profile.traits().auxiliary_pages
            + size.saturating_sub(4 << 30).div_ceil(1_856_000)
    }

    fn require_auxiliary_area(&self) -> Checked {
        self.require_area(Area::Auxiliary, self.auxiliary_pages(self.icm_size()?))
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

    pub(super) fn run_firmware(&mut self, now: Duration) -> Checked {
        self.require_area(Area::Firmware, FIRMWARE_PAGES)?;
        self.chip.started = now;
        self.chip.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, size: u64) -> Outcome {
        require!(
            size <= 1 << self.config.profile.traits().log_icm_bytes,
            CommandParameter,
            "an ICM of {size:#x} bytes"
        );
        self.require_unmapped(Area::Auxiliary)?;
        self.chip.icm.size = Some(size);
        Ok(Output::Immediate(self.auxiliary_pages(size)))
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
            get32(mailbox, 0x14) & 1 << 6 == 0 && mailbox[0x5b] == 0,
            NotModelled,
            "device-managed flow steering, or a stride for EQEs and CQEs"
        );
        require!(
            mailbox[0x12b] == 0,
            NotModelled,
            "UAR pages larger than 4096 bytes"
        );
        self.require_auxiliary_area()?;
        let layout = Layout::parse(mailbox);
        let steering = flag::UNICAST_STEERING | flag::MULTICAST_STEERING;
        for (wanted, flag, feature) in [
            (layout.large_eqes, flag::LARGE_EQES, "64-byte EQEs"),
            (layout.large_cqes, flag::LARGE_CQES, "64-byte CQEs"),
            (mailbox[0xd8] & 8 != 0, steering, "B0 steering"),
        ] {
            require!(
                !wanted || self.has(flag),
                CommandParameter,
                "the card does not offer {feature}"
            );
        }
        let (table, buckets) = (layout.multicast, layout.multicast_buckets);
        require!(
            (64..=PAGE).contains(&table.entry_size)
                && u64::from(buckets) <= table.entries.min(1 << 16),
            CommandParameter,
            "a multicast table of {} entries of {} bytes, with a hash over {buckets}",
            table.entries,
            table.entry_size
        );
        let offered = self.config.system_eqs.then_some(limits::SYSTEM_EQS);
        require!(
            layout.system_eqs.is_none() || layout.system_eqs == offered,
            CommandParameter,
            "system EQs {:?}, with {offered:?} offered",
            layout.system_eqs
        );
        require!(
            u64::from(layout.uar_pages) * PAGE <= self.config.profile.traits().uar_bytes,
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
        let queues = &self.chip.queues;
        queues
            .buffers()
            .chain(queues.region_buffers())
            .try_for_each(|buffer| icm.require_translations(buffer))?;
        queues.objects().try_for_each(|(kind, number)| {
            // A QP's number has a tag above its index.
            icm.require_entries(kind, span(u64::from(number) % icm.layout.entries(kind), 1))
        })
    }

    pub(super) fn close(&mut self, now: Duration) {
        self.chip.stage = Stage::Running;
        self.chip.queues = Queues::default();
        self.chip.bmc = Default::default();
        self.chip.demux_configured = false;
        self.ports
            .iter_mut()
            .for_each(|port| port.set_enabled(false, now));
    }

    pub(super) fn unmap_tables(
        &mut self,
        host: &mut dyn Host,
        address: u64,
        pages: u32,
    ) -> Outcome {
        let icm = &mut self.chip.icm;
        if let Err(violation) = icm.require_backed("UNMAP_ICM", span(address, 1)) {
            host.violation(violation);
            // What firmware 2.42.5000 answers.
            return Err(Refusal::Status(status::INTERNAL_ERROR));
        }
        icm.unmap(span(address, u64::from(pages) * PAGE));
        if self.chip.stage == Stage::Open {
            self.require_backing()?;
        }
        Ok(Output::None)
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
