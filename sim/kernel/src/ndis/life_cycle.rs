//! Takes an adapter through its states, as Plug and Play and the power manager ask.

use std::time::Duration;

use super::numbers::{header, ndis};
use super::{MODULE, Miniport, Phase, handler};
use crate::error::{Step, ensure};
use crate::functions::{Function, SUCCESS};
use crate::host::{Host, State};
use crate::memory::{self, Purpose};
use crate::scheduler::Signal;
use crate::{Irql, Status};

/// Driver Verifier's limit, in its rule NdisTimedDataSend, for the end of a send. A pause waits for
/// nothing else.
pub(super) const LONGEST_SEND: Duration = Duration::from_secs(30);

pub const FUNCTIONS: &[Function] =
    &[
        Function::new("NdisMPauseComplete", Irql::DISPATCH, |state, call| {
            let slot = state.slot_of_miniport(call.arg(0))?;
            state.end_pause(slot).and(SUCCESS)
        })
        .exported_by(MODULE),
    ];

impl State {
    fn end_pause(&mut self, slot: usize) -> Step<()> {
        let miniport = self.miniport(slot)?;
        ensure!(
            miniport.phase == Phase::Pausing,
            Ndis,
            "no pause is under way"
        );
        let sends = miniport
            .sends
            .values()
            .filter(|send| send.is_pending)
            .count();
        let receives = miniport.indicated.len();
        ensure!(
            sends + receives == 0,
            Ndis,
            "the pause ended with {sends} sends not completed and {receives} receives not returned"
        );
        miniport.phase = Phase::Paused;
        self.scheduler.wake(Signal::Slot(slot));
        Ok(())
    }

    /// A zeroed structure with the header of its first revision.
    fn parameters(&mut self, kind: u64, size: u64) -> Step<u64> {
        let address = self.heap.allocate(Purpose::Kernel, size as usize);
        memory::write(address, &header(kind, 1, size)).and(Ok(address))
    }

    fn forget_miniport(&mut self, slot: usize) -> Step<()> {
        self.slots[slot].binding.miniport = None;
        self.slots[slot].binding.announce_link();
        self.check_ndis_leaks(slot)
    }
}

impl Host {
    /// Calls a handler whose one parameter is a structure that `fill` completes.
    async fn call_with_parameters(
        &self,
        slot: usize,
        handler: (&'static str, u64),
        size: u64,
        fill: impl FnOnce(u64) -> Step<()>,
    ) -> Step<Status> {
        let parameters = self
            .state()
            .parameters(ndis!(NDIS_OBJECT_TYPE_DEFAULT), size)?;
        fill(parameters)?;
        let status = self.call_handler(slot, handler, &[parameters]).await?;
        self.state().heap.free(Purpose::Kernel, parameters)?;
        Ok(Status(status))
    }

    /// Initializes an adapter, binds the protocol to it, and restarts it.
    pub async fn initialize_miniport(&self, slot: usize) -> Step<Status> {
        let (name, offset) = handler!("MiniportInitializeEx", InitializeHandlerEx);
        let (function, arguments) = {
            let mut state = self.state();
            let handlers = state
                .driver_of_slot(slot)?
                .miniport
                .clone()
                .unwrap_or_default();
            let function = handlers.pointer(offset as usize);
            state.slots[slot].binding.miniport = Some(Miniport {
                handlers,
                phase: Phase::Initializing,
                context: None,
                link: None,
                is_closed: true,
                calls: 0,
                is_in_request: false,
                sends: Default::default(),
                indicated: Default::default(),
                held: Vec::new(),
            });
            let kind = ndis!(NDIS_OBJECT_TYPE_MINIPORT_INIT_PARAMETERS);
            let parameters = state.parameters(kind, ndis!(NDIS_MINIPORT_INIT_PARAMETERS))?;
            (
                function,
                [
                    state.slots[slot].node.fdo.unwrap_or_default(),
                    0,
                    parameters,
                ],
            )
        };
        let status = self.call_optional(name, function, &arguments).await?;
        {
            let mut state = self.state();
            state.heap.free(Purpose::Kernel, arguments[2])?;
            if status != Status::SUCCESS {
                ensure!(status.is_error(), Ndis, "{name} returned {status}");
                return state.forget_miniport(slot).and(Ok(status));
            }
            let miniport = state.miniport(slot)?;
            ensure!(
                miniport.link.is_some(),
                Ndis,
                "{name} succeeded without its attributes"
            );
            miniport.phase = Phase::Paused;
            state.slots[slot].binding.announce_link();
        }
        self.open_miniport(slot).await.and(Ok(status))
    }

    async fn open_miniport(&self, slot: usize) -> Step<()> {
        self.state().miniport(slot)?.is_closed = false;
        self.apply_filters(slot).await?;
        self.restart_miniport(slot).await
    }

    /// Pauses an adapter, while sends still race with that, and then waits until it is idle.
    async fn close_miniport(&self, slot: usize) -> Step<()> {
        self.pause_miniport(slot).await?;
        self.state().miniport(slot)?.is_closed = true;
        let is_idle = |state: &mut State| Ok(state.miniport(slot)?.calls == 0);
        self.wait_until(Signal::Slot(slot), "a handler to return", is_idle)
            .await
    }

    /// Restarts an adapter, if it is paused.
    pub async fn restart_miniport(&self, slot: usize) -> Step<()> {
        if !self.advance_phase(slot, Phase::Paused, Phase::Restarting) {
            return Ok(());
        }
        let handler = handler!("MiniportRestart", RestartHandler);
        let size = ndis!(NDIS_MINIPORT_RESTART_PARAMETERS);
        let status = self
            .call_with_parameters(slot, handler, size, |_| Ok(()))
            .await?;
        ensure!(
            status == Status::SUCCESS,
            Unimplemented,
            "the host lacks a MiniportRestart that returns {status}"
        );
        self.advance_phase(slot, Phase::Restarting, Phase::Running);
        Ok(())
    }

    /// Pauses an adapter, if it is running.
    pub async fn pause_miniport(&self, slot: usize) -> Step<()> {
        if !self.advance_phase(slot, Phase::Running, Phase::Pausing) {
            return Ok(());
        }
        let handler = handler!("MiniportPause", PauseHandler);
        let size = ndis!(NDIS_MINIPORT_PAUSE_PARAMETERS);
        match self
            .call_with_parameters(slot, handler, size, |_| Ok(()))
            .await?
        {
            Status::SUCCESS => self.state().end_pause(slot)?,
            Status::PENDING => {}
            status => ensure!(
                false,
                Ndis,
                "MiniportPause cannot fail, and returned {status}"
            ),
        }
        self.state().return_held(slot);
        let is_paused = |state: &mut State| Ok(state.miniport(slot)?.phase == Phase::Paused);
        self.wait_until(Signal::Slot(slot), "NdisMPauseComplete", is_paused)
            .await
    }

    fn advance_phase(&self, slot: usize, from: Phase, to: Phase) -> bool {
        let mut state = self.state();
        let miniport = state.miniport(slot).ok();
        let miniport = miniport.filter(|miniport| miniport.phase == from && !miniport.is_closed);
        miniport.map(|miniport| miniport.phase = to).is_some()
    }

    pub async fn suspend_miniport(&self, slot: usize) -> Step<()> {
        self.close_miniport(slot).await?;
        self.set_power(slot, ndis!(NdisDeviceStateD3)).await
    }

    pub async fn resume_miniport(&self, slot: usize) -> Step<()> {
        self.set_power(slot, ndis!(NdisDeviceStateD0)).await?;
        self.open_miniport(slot).await
    }

    pub async fn shut_down_miniport(&self, slot: usize) -> Step<()> {
        self.close_miniport(slot).await?;
        let handler = handler!("MiniportShutdownEx", ShutdownHandlerEx);
        self.call_handler(slot, handler, &[ndis!(NdisShutdownPowerOff)])
            .await
            .map(drop)
    }

    pub async fn tell_miniport_of_surprise_removal(&self, slot: usize) -> Step<()> {
        if self.state().miniport(slot).is_err() {
            return Ok(());
        }
        let handler = handler!("MiniportDevicePnPEventNotify", DevicePnPEventNotifyHandler);
        let fill = |event| {
            let code = ndis!(NdisDevicePnPEventSurpriseRemoved) as u32;
            memory::write_u32(event + ndis!(NET_DEVICE_PNP_EVENT::DevicePnPEvent), code)
        };
        self.call_with_parameters(slot, handler, ndis!(NET_DEVICE_PNP_EVENT), fill)
            .await
            .map(drop)
    }

    /// Halts an adapter, if it has been initialized.
    pub async fn halt_miniport(&self, slot: usize, by_surprise: bool) -> Step<()> {
        if self.state().miniport(slot).is_err() {
            return Ok(());
        }
        self.close_miniport(slot).await?;
        self.state().miniport(slot)?.phase = Phase::Halting;
        let action = match by_surprise {
            true => ndis!(NdisHaltDeviceSurpriseRemoved),
            false => ndis!(NdisHaltDeviceDisabled),
        };
        self.call_handler(slot, handler!("MiniportHaltEx", HaltHandlerEx), &[action])
            .await?;
        let mut state = self.state();
        let sends = state.miniport(slot)?.sends.len();
        ensure!(sends == 0, Ndis, "{sends} sends were never completed");
        state.forget_miniport(slot)
    }
}
