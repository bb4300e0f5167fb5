//! The device stacks of children that have a driver. Each has a slot of its own, without hardware.
//!
//! Children start after their parent, and stop, sleep and are removed before it.

use std::time::Duration;

use super::Slot;
use super::manager::ignore_refusal;
use crate::error::Step;
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{Bus, Child, DeviceState, PciDevice, PnpEvent, Result, SlotConfig};

/// Where a child's slot hangs. The slot outlasts the child's device objects.
#[derive(Clone, PartialEq, Eq)]
pub struct Attachment {
    pub parent: usize,
    pub hardware_id: String,
    pub instance_id: String,
}

struct NoHardware;

impl PciDevice for NoHardware {
    fn config_read(&mut self, _: &mut dyn Bus, _: u16, data: &mut [u8]) {
        data.fill(0);
    }
    fn config_write(&mut self, _: &mut dyn Bus, _: u16, _: &[u8]) {}
    fn bar_read(&mut self, _: &mut dyn Bus, _: u8, _: u64, _: &mut [u8]) {}
    fn bar_write(&mut self, _: &mut dyn Bus, _: u8, _: u64, _: &[u8]) {}
    fn deadline(&self) -> Option<Duration> {
        None
    }
    fn run(&mut self, _: &mut dyn Bus) {}
    fn power_cycle(&mut self, _: &mut dyn Bus) {}
}

impl State {
    /// The slot of such a child, which need not exist yet, unless no driver is installed for it.
    pub fn child_slot(&mut self, attachment: Attachment) -> Option<usize> {
        let service = self.services.iter().position(|service| {
            let id = service.hardware_id.as_ref();
            id.is_some_and(|id| id.eq_ignore_ascii_case(&attachment.hardware_id))
        })?;
        let attachment = Some(attachment);
        let known = (self.slots.iter()).position(|slot| slot.attachment == attachment);
        known.or_else(|| {
            let index = self.slots.len();
            let mut slot = Slot::new(index, Box::new(NoHardware), SlotConfig::default());
            (slot.service, slot.attachment) = (service, attachment);
            self.slots.push(slot);
            Some(index)
        })
    }

    /// The WDFDEVICE that the bus driver has reported for a child's slot.
    pub fn physical_device(&self, slot: usize) -> Option<u64> {
        self.reported(slot).map(|child| child.handle)
    }

    pub(super) fn is_raw_child(&self, slot: usize) -> bool {
        self.reported(slot).is_some_and(|child| child.raw)
    }

    fn reported(&self, slot: usize) -> Option<&Child> {
        let at = self.slots[slot].attachment.as_ref()?;
        let mut children = self.slots[at.parent].node.children.iter();
        children.find(|child| {
            child.instance_id == at.instance_id && child.hardware_ids.contains(&at.hardware_id)
        })
    }

    /// Whether the device is a PCI device, or else is reported by a parent that is working.
    pub(super) fn may_power_up(&self, slot: usize) -> bool {
        self.slots[slot].attachment.as_ref().is_none_or(|at| {
            self.slots[at.parent].node.serves_children && self.physical_device(slot).is_some()
        })
    }

    fn child_slots(&mut self, parent: usize) -> Vec<usize> {
        let mut slots = Vec::new();
        for child in self.slots[parent].node.children.clone() {
            slots.extend(child.hardware_ids.into_iter().find_map(|hardware_id| {
                self.child_slot(Attachment {
                    parent,
                    hardware_id,
                    instance_id: child.instance_id.clone(),
                })
            }));
        }
        slots
    }
}

impl Host {
    /// Runs `work` as a transition of each child that has a driver, and returns the first refusal.
    pub(super) async fn each_child(
        &self,
        parent: usize,
        work: impl AsyncFn(usize, DeviceState) -> Result<()>,
    ) -> Step<Result<()>> {
        let mut first_refusal = Ok(());
        let children = self.state().child_slots(parent);
        for child in children {
            let result = self
                .exclusively(child, async |before| work(child, before).await)
                .await;
            ignore_refusal(result.clone())?;
            first_refusal = first_refusal.and(result);
        }
        Ok(first_refusal)
    }

    /// Waits until no child has a device object, which a handle that is still open can delay.
    pub(super) async fn wait_for_children(&self, parent: usize) {
        let children = self.state().child_slots(parent);
        for child in children {
            let is_gone = |state: &mut State| state.slots[child].node.fdo.is_none();
            self.wait_unbounded(Signal::Slot(child), is_gone).await;
        }
    }

    /// Takes the children through `event`. One that fails does not fail its parent.
    pub(super) async fn pass_to_children(&self, parent: usize, event: PnpEvent) -> Step<()> {
        let is_up = matches!(event, PnpEvent::Enable | PnpEvent::Wake);
        self.node(parent, |node| node.serves_children = is_up);
        let pass = async |child, before| self.boxed_transition(child, before, event).await;
        self.each_child(parent, pass).await.map(drop)
    }
}
