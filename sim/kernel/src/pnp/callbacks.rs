//! The order in which KMDF calls a function driver, for each piece of a transition. For a miniport
//! the pieces go to NDIS instead.
//!
//! It follows `pnpstatemachine.cpp` and `powerstatemachine.cpp` of Microsoft's framework.

use std::time::Duration;

use super::Node;
use crate::error::{Step, broken, ensure};
use crate::host::{Host, State};
use crate::scheduler::LONGEST_WAIT;
use crate::wdf::device::Device;
use crate::wdf::driver::Driver;
use crate::{PnpEvent, Status};

/// A member of `WDF_PNPPOWER_EVENT_CALLBACKS`: its name and its offset.
#[derive(Clone, Copy)]
pub struct Callback(&'static str, usize);

const D0_ENTRY: Callback = Callback("EvtDeviceD0Entry", 8);
const POST_INTERRUPTS_ENABLED: Callback = Callback("EvtDeviceD0EntryPostInterruptsEnabled", 16);
const D0_EXIT: Callback = Callback("EvtDeviceD0Exit", 24);
const PRE_INTERRUPTS_DISABLED: Callback = Callback("EvtDeviceD0ExitPreInterruptsDisabled", 32);
const PREPARE_HARDWARE: Callback = Callback("EvtDevicePrepareHardware", 40);
const RELEASE_HARDWARE: Callback = Callback("EvtDeviceReleaseHardware", 48);
const IO_CLEANUP: Callback = Callback("EvtDeviceSelfManagedIoCleanup", 56);
const IO_FLUSH: Callback = Callback("EvtDeviceSelfManagedIoFlush", 64);
const IO_INIT: Callback = Callback("EvtDeviceSelfManagedIoInit", 72);
const IO_SUSPEND: Callback = Callback("EvtDeviceSelfManagedIoSuspend", 80);
const IO_RESTART: Callback = Callback("EvtDeviceSelfManagedIoRestart", 88);
pub const SURPRISE_REMOVAL: Callback = Callback("EvtDeviceSurpriseRemoval", 96);
pub const QUERY_REMOVE: Callback = Callback("EvtDeviceQueryRemove", 104);
pub const QUERY_STOP: Callback = Callback("EvtDeviceQueryStop", 112);

const REMEMBERED_CALLBACKS: usize = 256;
/// How long a stopped device remains a bus master, in case it still uses what was freed.
const BUS_MASTER_GRACE: Duration = Duration::from_millis(1);

/// `WDF_POWER_DEVICE_STATE`
#[derive(Clone, Copy, Default)]
pub enum PowerState {
    D3 = 4,
    #[default]
    D3Final = 5,
}

impl State {
    fn remember(&mut self, slot: usize, callback: &'static str) {
        let callbacks = &mut self.slots[slot].history.callbacks;
        if callbacks.len() == REMEMBERED_CALLBACKS {
            callbacks.pop_front();
        }
        callbacks.push_back(callback);
    }
}

impl Host {
    /// Reads or changes a device's node.
    pub(super) fn node<R>(&self, slot: usize, action: impl FnOnce(&mut Node) -> R) -> R {
        action(&mut self.state().slots[slot].node)
    }

    /// Calls one callback, if the driver has it, with the device and then `arguments`.
    pub(super) async fn notify(
        &self,
        slot: usize,
        callback: Callback,
        arguments: &[u64],
    ) -> Step<Status> {
        let Callback(name, offset) = callback;
        if self.is_miniport(slot) {
            if offset == SURPRISE_REMOVAL.1 {
                self.tell_miniport_of_surprise_removal(slot).await?;
            }
            return Ok(Status::SUCCESS);
        }
        let device = self.node(slot, |node| node.fdo.unwrap_or_default());
        let function = self
            .state()
            .wdf
            .get::<Device>(device)?
            .callbacks
            .pointer(offset);
        if function != 0 {
            self.state().remember(slot, name);
        }
        let began = self.state().clock.now();
        let status = self
            .call_optional(name, function, &[&[device], arguments].concat())
            .await?;
        let took = self.state().clock.now() - began;
        ensure!(
            took <= LONGEST_WAIT,
            Hang,
            "{name} took {took:?}, and may take {LONGEST_WAIT:?}"
        );
        Ok(status)
    }

    pub(super) async fn add(&self, slot: usize) -> Step<Status> {
        // A function driver owns its stack's power policy, and in the framework so does a raw child.
        // At the next sleep one of them gets a power request that it did not make.
        ensure!(
            !self.state().is_raw_child(slot),
            BugCheck,
            "WDF_POWER_MULTIPLE_PPO: a raw child and its function driver both own the power policy"
        );
        if self.is_miniport(slot) {
            let handle = self.state().wdf.new_handle();
            self.node(slot, |node| node.fdo = Some(handle));
            return Ok(Status::SUCCESS);
        }
        let (driver, function, init) = {
            let mut state = self.state();
            state.slots[slot].node.adding = true;
            state.slots[slot].statistics.isr_processors = 0;
            state.remember(slot, "EvtDriverDeviceAdd");
            let driver = state.driver_of_slot(slot)?.handle.unwrap_or_default();
            let function = state.wdf.get::<Driver>(driver)?.device_add;
            (
                driver,
                function,
                state.new_device_init(Device::in_slot(slot))?,
            )
        };
        let status = self
            .call_optional("EvtDriverDeviceAdd", function, &[driver, init])
            .await?;
        self.delete_object(init).await?;
        let created = self.node(slot, |node| {
            node.adding = false;
            node.fdo.is_some()
        });
        ensure!(
            created || !status.is_success(),
            Sequence,
            "EvtDriverDeviceAdd made no device"
        );
        Ok(status)
    }

    /// Gives the device resources and takes it to D0. After a failure it has neither.
    pub(super) async fn start(&self, slot: usize) -> Step<Status> {
        if self.is_miniport(slot) {
            let status = self.initialize_miniport(slot).await?;
            self.node(slot, |node| node.in_d0 = status.is_success());
            return Ok(status);
        }
        let lists = {
            let mut state = self.state();
            if state.slots[slot].attachment.is_none() {
                state.assign_resources(slot)?;
            }
            state.enable_hardware(slot)?;
            [
                state.create_resource_list(slot, false)?,
                state.create_resource_list(slot, true)?,
            ]
        };
        self.node(slot, |node| node.resource_lists = Some(lists));
        let mut status = self.notify(slot, PREPARE_HARDWARE, &lists).await?;
        if status.is_success() {
            status = self.enter_d0(slot).await?;
        }
        if !status.is_success() {
            self.stop(slot).await?;
        }
        Ok(status)
    }

    /// Whichever step fails, Plug and Play hears only of a power failure.
    pub(super) async fn enter_d0(&self, slot: usize) -> Step<Status> {
        if self.is_miniport(slot) {
            self.resume_miniport(slot).await?;
            self.node(slot, |node| node.in_d0 = true);
        } else if !self.power_up(slot).await?.is_success() {
            self.node(slot, |node| node.power_up_failed = true);
            return Ok(Status::DEVICE_POWER_FAILURE);
        }
        Ok(Status::SUCCESS)
    }

    /// A failed `EvtDeviceD0Entry` gets no `EvtDeviceD0Exit`; a later failure unwinds what came before.
    async fn power_up(&self, slot: usize) -> Step<Status> {
        let previous = [self.node(slot, |node| node.left_for) as u64];
        let mut status = self.notify(slot, D0_ENTRY, &previous).await?;
        if !status.is_success() {
            return Ok(status);
        }
        self.state().connect_interrupt(slot);
        status = self
            .notify(slot, POST_INTERRUPTS_ENABLED, &previous)
            .await?;
        if status.is_success() {
            let again = self.node(slot, |node| {
                std::mem::replace(&mut node.self_managed_io_begun, true)
            });
            status = self
                .notify(slot, if again { IO_RESTART } else { IO_INIT }, &[])
                .await?;
        }
        match status.is_success() {
            true => self.node(slot, |node| node.in_d0 = true),
            false => self.disconnect_and_exit(slot, PowerState::D3Final).await?,
        }
        Ok(status)
    }

    pub(super) async fn leave_d0(&self, slot: usize, target: PowerState) -> Step<()> {
        if !self.node(slot, |node| std::mem::take(&mut node.in_d0)) {
            return Ok(());
        }
        match (self.is_miniport(slot), target) {
            (true, PowerState::D3) => self.suspend_miniport(slot).await,
            (true, PowerState::D3Final) => self.shut_down_miniport(slot).await,
            (false, _) => {
                self.notify(slot, IO_SUSPEND, &[]).await?;
                self.disconnect_and_exit(slot, target).await
            }
        }
    }

    async fn disconnect_and_exit(&self, slot: usize, target: PowerState) -> Step<()> {
        self.notify(slot, PRE_INTERRUPTS_DISABLED, &[target as u64])
            .await?;
        self.disconnect_interrupt(slot).await?;
        self.notify(slot, D0_EXIT, &[target as u64]).await?;
        self.node(slot, |node| node.left_for = target);
        Ok(())
    }

    /// Leaves D0 and gives up the resources, as far as the device has them.
    pub(super) async fn stop(&self, slot: usize) -> Step<()> {
        if self.is_miniport(slot) {
            let by_surprise = self.node(slot, |node| {
                node.in_d0 = false;
                node.surprise_removed
            });
            return self.halt_miniport(slot, by_surprise).await;
        }
        self.leave_d0(slot, PowerState::D3Final).await?;
        let Some([raw, translated]) = self.node(slot, |node| node.resource_lists.take()) else {
            return Ok(());
        };
        self.notify(slot, RELEASE_HARDWARE, &[translated]).await?;
        self.delete_object(raw).await?;
        self.delete_object(translated).await?;
        self.state().check_mapping_leaks(slot)?;
        self.sleep(BUS_MASTER_GRACE).await;
        self.state().disable_hardware(slot)
    }

    /// The first half of any removal: the hardware goes, and the device object stays.
    pub(super) async fn retire(&self, slot: usize) -> Step<()> {
        self.node(slot, |node| node.openable = false);
        self.stop(slot).await?;
        if self.node(slot, |node| node.self_managed_io_begun) {
            self.notify(slot, IO_FLUSH, &[]).await?;
        }
        Ok(())
    }

    /// The second half: the children go, then the device object, and perhaps the driver.
    pub(super) async fn remove(&self, slot: usize) -> Step<()> {
        // One that sleeps, or has vetoed at the last moment, is still there.
        self.pass_to_children(slot, PnpEvent::SurpriseRemove)
            .await?;
        self.wait_for_children(slot).await;
        let service = self.state().slots[slot].service;
        let children = self.node(slot, |node| std::mem::take(&mut node.children));
        for child in &children {
            self.remove_child(child.handle).await?;
        }
        if self.node(slot, |node| node.self_managed_io_begun) {
            self.notify(slot, IO_CLEANUP, &[]).await?;
        }
        match self.node(slot, |node| node.fdo) {
            Some(device) if children.is_empty() => self.delete_object(device).await?,
            Some(device) => self.delete_parent_device(service, device).await?,
            None => {}
        }
        if self.node(slot, std::mem::take).bus_interface_references > 0 {
            return Err(broken!(
                Leak,
                "device {slot} was removed and still references its bus interface"
            ));
        }
        self.dereference_driver(service).await
    }
}
