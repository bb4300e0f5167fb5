//! Whole transitions, as the PnP and power managers drive them.

use std::pin::Pin;
use std::time::Duration;

use super::callbacks::{PowerState, QUERY_REMOVE, QUERY_STOP, SURPRISE_REMOVAL};
use crate::error::Step;
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{DeviceState, Error, PnpEvent, PowerEvent, Result, Status};

/// KMDF restarts a failed device at most this often in this time.
const MOST_RESTARTS: u32 = 5;
const RESTART_PERIOD: Duration = Duration::from_secs(60);

fn refuse_unless(status: Status, operation: &'static str) -> Result<()> {
    if status.is_success() {
        Ok(())
    } else {
        Err(Error::Refused { operation, status })
    }
}

/// Lets only a stopped machine through: nobody is waiting to hear of a refusal.
pub(super) fn ignore_refusal(result: Result<()>) -> Step<()> {
    match result {
        Err(Error::Stopped(violation)) => Err(violation),
        _ => Ok(()),
    }
}

impl State {
    /// `WdfDeviceSetFailed`: a surprise removal follows, and perhaps a new device object.
    pub fn report_failure(&mut self, slot: usize, device: u64, restart: bool) {
        if self.slots[slot]
            .node
            .failed_action
            .replace(restart)
            .is_some()
        {
            return;
        }
        self.spawn(async move |host| {
            let handle = async |_| {
                if host.node(slot, |node| {
                    node.fdo == Some(device) && !node.surprise_removed
                }) {
                    let restart = restart && host.state().may_restart(slot);
                    host.state().slots[slot].history.failure = Some(Status::DEVICE_HARDWARE_ERROR);
                    host.surprise_remove(slot, restart).await?;
                }
                Ok(())
            };
            ignore_refusal(host.exclusively(slot, handle).await)
        });
    }

    /// The framework has a device that failed to power up enumerated again, unless its driver said
    /// otherwise.
    fn restarts_after_failure(&mut self, slot: usize) -> bool {
        let node = &self.slots[slot].node;
        node.failed_action.unwrap_or(node.power_up_failed) && self.may_restart(slot)
    }

    fn may_restart(&mut self, slot: usize) -> bool {
        let now = self.clock.now();
        let restarts = &mut self.slots[slot].history.restarts;
        let (began, count) = restarts
            .filter(|&(began, _)| now - began <= RESTART_PERIOD)
            .unwrap_or((now, 0));
        *restarts = Some((began, count + 1));
        count < MOST_RESTARTS
    }
}

impl Host {
    /// Runs one transition of a device at a time, and tells it the state that it begins in.
    pub async fn exclusively(
        &self,
        slot: usize,
        work: impl AsyncFnOnce(DeviceState) -> Result<()>,
    ) -> Result<()> {
        self.wait_unbounded(Signal::Slot(slot), |state| !state.slots[slot].history.busy)
            .await;
        let before = self.state().slots[slot].state();
        self.state().slots[slot].history.busy = true;
        let result = work(before).await;
        let mut state = self.state();
        state.slots[slot].history.busy = false;
        state.scheduler.wake(Signal::Slot(slot));
        result
    }

    pub async fn pnp(&self, slot: usize, event: PnpEvent) -> Result<()> {
        self.exclusively(slot, async |before| {
            self.transition(slot, before, event).await
        })
        .await
    }

    /// For a transition within another.
    pub(super) fn boxed_transition(
        &self,
        slot: usize,
        before: DeviceState,
        event: PnpEvent,
    ) -> Pin<Box<dyn Future<Output = Result<()>> + '_>> {
        Box::pin(self.transition(slot, before, event))
    }

    async fn transition(&self, slot: usize, before: DeviceState, event: PnpEvent) -> Result<()> {
        use DeviceState::{Asleep, AwaitingHandles, Disabled, Failed, Started};
        use PnpEvent::*;
        match (before, event) {
            (Disabled | Failed(_) | Asleep, Enable | Wake) if !self.state().may_power_up(slot) => {
                refuse_unless(Status::DEVICE_NOT_READY, "a start without the parent")
            }
            (Disabled | Failed(_), Enable) => self.enable(slot).await,
            (Disabled | Failed(_), Disable) => {
                self.state().slots[slot].history.failure = None;
                Ok(())
            }
            (Started | Asleep, Enable) | (Started, Wake) | (Asleep, Sleep) => Ok(()),
            (AwaitingHandles, _) => {
                refuse_unless(Status::DELETE_PENDING, "a change during a removal")
            }
            (Started, Sleep) => Ok(self.power_down(slot, PowerState::D3).await?),
            (Started | Asleep, SurpriseRemove) => self.surprise_remove(slot, false).await,
            (Started | Asleep, Unplug) => {
                self.state().slots[slot].present = false;
                self.state().cut_power(slot)?;
                self.surprise_remove(slot, false).await
            }
            (Asleep, Wake) => self.wake(slot).await,
            // The framework powers a device up before it asks the driver anything.
            (Asleep, _) => {
                self.boxed_transition(slot, Asleep, Wake).await?;
                self.boxed_transition(slot, Started, event).await
            }
            (Started, Disable) => {
                self.query_remove(slot).await?;
                self.pass_to_children(slot, Disable).await?;
                self.retire(slot).await?;
                Ok(self.remove(slot).await?)
            }
            (Started, CancelledRemove) => {
                self.query_remove(slot).await?;
                self.node(slot, |node| node.openable = true);
                Ok(())
            }
            (Started, CancelledStop) => self.query_stop(slot).await,
            (Started, Rebalance | FailedRestart) => {
                self.rebalance(slot, event == FailedRestart).await
            }
            _ => refuse_unless(
                Status::NO_SUCH_DEVICE,
                "a change to a device that is not started",
            ),
        }
    }

    async fn enable(&self, slot: usize) -> Result<()> {
        // A device that no longer answers has to be plugged in again before Windows finds it.
        if !self.state().answers(slot)? {
            self.state().slots[slot].present = true;
            self.state().cut_power(slot)?;
        }
        let service = self.state().slots[slot].service;
        let (mut operation, mut status) = ("DriverEntry", self.reference_driver(service).await?);
        if status.is_success() {
            (operation, status) = ("EvtDriverDeviceAdd", self.add(slot).await?);
            if status.is_success() {
                (operation, status) = ("the device's start", self.start(slot).await?);
            }
            if status.is_success() {
                self.node(slot, |node| node.openable = true);
                self.pass_to_children(slot, PnpEvent::Enable).await?;
            } else {
                if self.state().restarts_after_failure(slot) {
                    self.enumerate_again(slot);
                }
                self.retire(slot).await?;
                self.remove(slot).await?;
            }
        }
        self.state().slots[slot].history.failure =
            Some(status).filter(|status| !status.is_success());
        refuse_unless(status, operation)
    }

    /// Starts a failed device anew, once the transition that is under way has ended.
    fn enumerate_again(&self, slot: usize) {
        self.state().spawn(async move |host| {
            let restart = async |before| match before {
                DeviceState::Failed(_) => Box::pin(host.restart(slot)).await,
                _ => Ok(()),
            };
            ignore_refusal(host.exclusively(slot, restart).await)
        });
    }

    /// Programs are asked first, then the driver. A handle that is still open after that vetoes.
    async fn query_remove(&self, slot: usize) -> Result<()> {
        let ask = async |child, before| match before {
            DeviceState::Started => {
                self.boxed_transition(child, before, PnpEvent::CancelledRemove)
                    .await
            }
            _ => Ok(()),
        };
        self.each_child(slot, ask).await??;
        self.close_files(slot, false).await?;
        refuse_unless(self.notify(slot, QUERY_REMOVE, &[]).await?, "query-remove")?;
        let in_use = self.node(slot, |node| {
            node.openable = node.handles > 0;
            node.openable
        });
        refuse_unless(
            if in_use {
                Status::DEVICE_BUSY
            } else {
                Status::SUCCESS
            },
            "query-remove with a handle open",
        )
    }

    async fn query_stop(&self, slot: usize) -> Result<()> {
        refuse_unless(self.notify(slot, QUERY_STOP, &[]).await?, "query-stop")
    }

    async fn rebalance(&self, slot: usize, bus_fails: bool) -> Result<()> {
        self.query_stop(slot).await?;
        self.node(slot, |node| node.serves_children = false);
        let stop = async |child, before| match before {
            DeviceState::Started | DeviceState::Asleep => Ok(self.stop(child).await?),
            _ => Ok(()),
        };
        self.each_child(slot, stop).await??;
        self.stop(slot).await?;
        self.state().slots[slot].rebalances += 1;
        if bus_fails {
            self.state().slots[slot].history.failure = Some(Status::UNSUCCESSFUL);
            return self.surprise_remove(slot, false).await;
        }
        self.start_again(slot).await?;
        self.node(slot, |node| node.serves_children = true);
        let start = async |child, before| match before {
            DeviceState::Asleep => self.start_again(child).await,
            _ => Ok(()),
        };
        Ok(self.each_child(slot, start).await.map(drop)?)
    }

    async fn start_again(&self, slot: usize) -> Result<()> {
        let status = self.start(slot).await?;
        self.give_up_unless(slot, status, "the device's restart")
            .await
    }

    async fn power_down(&self, slot: usize, target: PowerState) -> Step<()> {
        self.node(slot, |node| node.serves_children = false);
        let child_first = async |child, before| match before {
            DeviceState::Started => Ok(Box::pin(self.power_down(child, target)).await?),
            _ => Ok(()),
        };
        let _ = self.each_child(slot, child_first).await?;
        self.leave_d0(slot, target).await?;
        self.state().slots[slot].powered = false;
        self.state().cut_power(slot)
    }

    async fn wake(&self, slot: usize) -> Result<()> {
        self.state().enable_hardware(slot)?;
        let status = self.enter_d0(slot).await?;
        self.give_up_unless(slot, status, "the device's return to D0")
            .await?;
        Ok(self.pass_to_children(slot, PnpEvent::Wake).await?)
    }

    /// After a failure to come back, the hardware is released first and the surprise removal follows.
    async fn give_up_unless(
        &self,
        slot: usize,
        status: Status,
        operation: &'static str,
    ) -> Result<()> {
        if !status.is_success() {
            self.state().slots[slot].history.failure = Some(status);
            self.stop(slot).await?;
            let restart = self.state().restarts_after_failure(slot);
            ignore_refusal(self.surprise_remove(slot, restart).await)?;
        }
        refuse_unless(status, operation)
    }

    async fn surprise_remove(&self, slot: usize, restart: bool) -> Result<()> {
        self.node(slot, |node| {
            (node.surprise_removed, node.openable) = (true, false)
        });
        self.pass_to_children(slot, PnpEvent::SurpriseRemove)
            .await?;
        self.notify(slot, SURPRISE_REMOVAL, &[]).await?;
        self.retire(slot).await?;
        self.close_files(slot, false).await?;
        if self.node(slot, |node| node.handles == 0) {
            return self.remove_and_restart(slot, restart).await;
        }
        self.state().spawn(async move |host| {
            host.wait_unbounded(Signal::Slot(slot), |state| {
                state.slots[slot].node.handles == 0
            })
            .await;
            ignore_refusal(
                host.exclusively(slot, async |_| host.remove_and_restart(slot, restart).await)
                    .await,
            )
        });
        Ok(())
    }

    async fn remove_and_restart(&self, slot: usize, restart: bool) -> Result<()> {
        self.remove(slot).await?;
        if restart {
            self.restart(slot).await?;
        }
        Ok(())
    }

    async fn restart(&self, slot: usize) -> Result<()> {
        // Enumeration does not find a device that has stopped answering.
        if self.state().answers(slot)? && self.state().may_power_up(slot) {
            self.state().slots[slot].statistics.restarts += 1;
            self.enable(slot).await?;
        }
        Ok(())
    }

    /// Takes every started device through a change of the machine's power state.
    pub async fn power(&self, event: PowerEvent) -> Result<()> {
        let mut first_refusal = Ok(());
        let slots = self.state().slots.len();
        for slot in (0..slots).filter(|&slot| self.state().slots[slot].attachment.is_none()) {
            let change = async |before| match (before, event) {
                (DeviceState::Asleep, PowerEvent::Wake) => self.wake(slot).await,
                (DeviceState::Started, PowerEvent::Sleep | PowerEvent::Hibernate) => {
                    Ok(self.power_down(slot, PowerState::D3).await?)
                }
                (DeviceState::Started, PowerEvent::Shutdown) => {
                    Ok(self.power_down(slot, PowerState::D3Final).await?)
                }
                _ => Ok(()),
            };
            let result = self.exclusively(slot, change).await;
            ignore_refusal(result.clone())?;
            first_refusal = first_refusal.and(result);
        }
        first_refusal
    }

    /// Closes every handle and removes every device.
    pub async fn remove_everything(&self) -> Step<()> {
        let slots = self.state().slots.len();
        for slot in 0..slots {
            // A pending restart, or a handle that is being closed, takes another round.
            while !matches!(self.state().slots[slot].state(), DeviceState::Disabled) {
                self.close_files(slot, true).await?;
                self.wait_until(Signal::Slot(slot), "handles to close", |state| {
                    Ok(state.slots[slot].node.handles == 0)
                })
                .await?;
                self.yield_now().await;
                if let Err(Error::Refused {
                    operation: "query-remove",
                    ..
                }) = self.disable_once(slot).await?
                {
                    ignore_refusal(self.pnp(slot, PnpEvent::SurpriseRemove).await)?;
                }
            }
        }
        Ok(())
    }

    async fn disable_once(&self, slot: usize) -> Step<Result<()>> {
        let result = self.pnp(slot, PnpEvent::Disable).await;
        ignore_refusal(result.clone()).and(Ok(result))
    }
}
