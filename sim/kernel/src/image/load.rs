//! Maps an image as the Windows loader does.

use super::Image;
use crate::cpu::{self, FlowGuard};
use crate::error::{Step, ensure};
use crate::functions;
use crate::mapping::{Mapping, Protection};
use crate::memory;

/// An image in memory.
pub struct Loaded {
    pub(super) image: Image,
    mapping: Mapping,
}

impl Loaded {
    pub fn new(image: &Image, cookie: u64) -> Step<Self> {
        let pe = &image.0;
        let mapping = Mapping::reserve(pe.bytes.len());
        let base = mapping.base();
        let at = |offset: usize| base + offset as u64;
        mapping.protect(0..pe.bytes.len(), Protection::READ_WRITE);
        memory::write(base, &pe.bytes)?;
        for &offset in &pe.relocations {
            let linked = memory::read_u64(at(offset))?;
            memory::write_u64(
                at(offset),
                linked.wrapping_sub(pe.preferred_base).wrapping_add(base),
            )?;
        }
        for (index, import) in pe.imports.iter().enumerate() {
            let address = functions::resolve_import(&import.module, &import.name, index);
            memory::write_u64(at(import.slot), address)?;
        }
        if let Some(offset) = pe.security_cookie {
            // On x64 the top 16 bits of a cookie are zero.
            memory::write_u64(at(offset), cookie >> 16)?;
        }
        if let Some(offset) = pe.guard_dispatch_pointer {
            memory::write_u64(at(offset), cpu::guard_dispatcher())?;
        }
        mapping.protect(0..pe.bytes.len(), Protection::NONE);
        for (range, protection) in &pe.sections {
            mapping.protect(range.clone(), *protection);
        }
        Ok(Self {
            image: image.clone(),
            mapping,
        })
    }

    pub fn base(&self) -> u64 {
        self.mapping.base()
    }

    pub fn size(&self) -> usize {
        self.mapping.length()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.mapping.contains(address)
    }

    /// Whether `address` can be code of this driver.
    pub fn owns_code(&self, address: u64) -> bool {
        self.contains(address) || self.image.0.native_entry.is_some()
    }

    pub fn entry(&self) -> u64 {
        self.image
            .0
            .native_entry
            .unwrap_or(self.base() + self.image.0.entry as u64)
    }

    pub fn flow_guard(&self) -> FlowGuard {
        let targets = &self.image.0.call_targets;
        FlowGuard {
            image_base: self.base(),
            image_size: targets.len() as u64,
            call_targets: targets.as_ptr() as u64,
        }
    }

    /// The kernel's own indirect calls are guarded too.
    pub fn check_call_target(&self, address: u64) -> Step<()> {
        let targets = &self.image.0.call_targets;
        let target = targets.get(address.wrapping_sub(self.base()) as usize);
        ensure!(
            target != Some(&0),
            ControlFlow,
            "{address:#x} is not a valid call target"
        );
        Ok(())
    }

    /// Takes the image away but keeps its addresses, so that a stale pointer faults.
    pub fn unload(self) -> Mapping {
        self.mapping
            .protect(0..self.mapping.length(), Protection::NONE);
        self.mapping.discard();
        self.mapping
    }
}
