//! MSI-X messages and the INTx line.

use crate::{Card, Host, pci::VECTORS, rule::Checked};

impl Card {
    pub(crate) fn interrupt(&mut self, host: &mut dyn Host, vector: u16) -> Checked {
        if self.drops_interrupts {
            return Ok(());
        }
        self.statistics.interrupts += 1;
        if self.pci.msix_enabled() {
            self.pci.vectors[usize::from(vector)].pending = true;
            return self.send_if_unmasked(host, vector);
        }
        self.set_line(host, true);
        Ok(())
    }

    /// Sends what was held back by a mask that has since been lifted.
    pub(crate) fn send_pending_messages(&mut self, host: &mut dyn Host) -> Checked {
        (0..VECTORS as u16).try_for_each(|vector| self.send_if_unmasked(host, vector))
    }

    fn send_if_unmasked(&mut self, host: &mut dyn Host, vector: u16) -> Checked {
        let index = usize::from(vector);
        if !self.pci.vectors[index].pending || !self.pci.msix_enabled() || self.pci.is_masked(index)
        {
            return Ok(());
        }
        self.pci.vectors[index].pending = false;
        let message = self.pci.vectors[index].message();
        require!(
            message.address != 0,
            Interrupt,
            "MSI-X vector {vector} is unmasked but has no address"
        );
        host.message_interrupt(vector, message);
        Ok(())
    }

    /// Takes a write of the clear register, as a big-endian 64-bit value.
    pub(crate) fn clear_interrupt(&mut self, host: &mut dyn Host, bits: u64) -> Checked {
        let bit = self.config.profile.traits().clear_bit;
        require!(
            bits == 1 << bit,
            Interrupt,
            "the clear register got {bits:#018x}, not bit {bit}"
        );
        self.set_line(host, false);
        Ok(())
    }

    pub(crate) fn set_line(&mut self, host: &mut dyn Host, pending: bool) {
        self.intx_pending = pending;
        let asserted = pending && !(self.config.masks_intx && self.pci.intx_disabled());
        if std::mem::replace(&mut self.line_asserted, asserted) != asserted {
            host.line_interrupt(asserted);
        }
    }
}
