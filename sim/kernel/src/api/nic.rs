//! A miniport's adapter, as the protocol above it sees it.

use super::Kernel;
use super::runner::Pending;
use crate::host::Host;
use crate::ndis::Binding;
use crate::ndis::numbers::ndis;
use crate::{DeviceId, Error, Irql, NicCounts, NicLink, OidReply, Result, Status};

/// A network adapter. It outlasts the adapter's halts. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Nic {
    kernel: Kernel,
    slot: usize,
}

impl Kernel {
    /// The adapter of a [`child_device`](Self::child_device) whose driver is a miniport.
    pub fn nic(&self, id: DeviceId) -> Nic {
        Nic {
            kernel: self.clone(),
            slot: id.0,
        }
    }
}

impl Nic {
    /// Its name for Plug and Play.
    pub fn id(&self) -> DeviceId {
        DeviceId(self.slot)
    }

    /// Sends a frame. While the adapter is halted or asleep, it is dropped and counted.
    pub fn send(&self, frame: &[u8]) -> Result<()> {
        self.send_all(&[frame.to_vec()])
    }

    /// Sends frames as one chain of lists.
    pub fn send_all(&self, frames: &[Vec<u8>]) -> Result<()> {
        self.begin_send(frames).wait()
    }

    /// Queues such a send, so that it races with whatever else is queued.
    pub fn begin_send(&self, frames: &[Vec<u8>]) -> Pending<()> {
        let (slot, frames) = (self.slot, frames.to_vec());
        let irql = self.kernel.runner.with(|machine| {
            machine.host.state().clock.catch_up_with_wall();
            machine.host.state().passive_or_dispatch()
        });
        self.kernel.begin(irql, async move |host| {
            Ok(host.send_frames(slot, &frames).await?)
        })
    }

    /// Cancels every send that the miniport has queued.
    pub fn cancel_sends(&self) -> Result<()> {
        self.run(async |host, slot| Ok(host.cancel_sends(slot).await?))
    }

    /// Gives received frames to `sink`, which must not call the kernel, instead of keeping them.
    pub fn on_receive(&self, sink: impl FnMut(&[u8]) + Send + 'static) {
        self.binding(|binding| binding.frame_sink = Some(Box::new(sink)));
    }

    /// The frames kept since the last call.
    pub fn take_received(&self) -> Vec<Vec<u8>> {
        self.binding(|binding| std::mem::take(&mut binding.kept).into())
    }

    /// With `true`, received lists are returned only after a pause has begun, or after `false`.
    pub fn hold_receives(&self, hold: bool) {
        self.binding(|binding| binding.holds_receives = hold);
        if !hold {
            self.kernel.state(|state| state.return_held(self.slot));
        }
    }

    /// What the miniport says about the adapter, while that is initialized.
    pub fn link(&self) -> Option<NicLink> {
        self.binding(|binding| binding.link())
    }

    /// Tells `sink`, which must not call the kernel, the link now and whenever it may have changed.
    pub fn on_link(&self, mut sink: impl FnMut(Option<NicLink>) + Send + 'static) {
        self.binding(|binding| {
            sink(binding.link());
            binding.link_sink = Some(Box::new(sink));
        });
    }

    /// Counts of frames.
    pub fn counts(&self) -> NicCounts {
        self.binding(|binding| binding.counts.clone())
    }

    /// Sets the multicast addresses to receive, now and after each halt or sleep.
    pub fn set_multicast_list(&self, list: &[[u8; 6]]) -> Result<()> {
        self.set_filters(list.to_vec(), |binding| &mut binding.multicast_list)
    }

    /// Likewise sets the `NDIS_PACKET_TYPE_` bits, which start as directed, multicast and broadcast.
    pub fn set_packet_filter(&self, filter: u32) -> Result<()> {
        self.set_filters(Some(filter), |binding| &mut binding.packet_filter)
    }

    /// A value that the miniport refuses is not kept.
    fn set_filters<T>(&self, value: T, place: fn(&mut Binding) -> &mut T) -> Result<()> {
        let earlier = self.binding(|binding| std::mem::replace(place(binding), value));
        match self.run(async |host, slot| Ok(host.apply_filters(slot).await?))? {
            Status::SUCCESS => Ok(()),
            status => {
                self.binding(|binding| *place(binding) = earlier);
                Err(Error::Refused {
                    operation: "setting the receive filter",
                    status,
                })
            }
        }
    }

    /// Queries an OID, with a buffer of `length` bytes.
    pub fn query(&self, oid: u32, length: usize) -> Result<OidReply> {
        self.request(ndis!(NdisRequestQueryInformation), oid, vec![0xA5; length])
    }

    /// Sets an OID.
    pub fn set(&self, oid: u32, data: &[u8]) -> Result<OidReply> {
        self.request(ndis!(NdisRequestSetInformation), oid, data.to_vec())
    }

    fn request(&self, kind: u64, oid: u32, data: Vec<u8>) -> Result<OidReply> {
        self.run(async move |host, slot| {
            let reply = host.oid_request(slot, kind, oid.into(), &data).await?;
            reply.ok_or(Error::Refused {
                operation: "an OID request",
                status: Status::DEVICE_NOT_READY,
            })
        })
    }

    /// Queues a pause, as when a filter is attached. The adapter stays paused until [`Self::restart`].
    pub fn begin_pause(&self) -> Pending<()> {
        let slot = self.slot;
        self.kernel.begin(Irql::PASSIVE, async move |host| {
            host.exclusively(slot, async |_| Ok(host.pause_miniport(slot).await?))
                .await
        })
    }

    /// Restarts a paused adapter.
    pub fn restart(&self) -> Result<()> {
        self.run(async |host, slot| {
            host.exclusively(slot, async |_| Ok(host.restart_miniport(slot).await?))
                .await
        })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Host, usize) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.slot;
        self.kernel
            .begin(Irql::PASSIVE, async move |host| work(host, slot).await)
            .wait()
    }

    fn binding<R>(&self, action: impl FnOnce(&mut Binding) -> R) -> R {
        self.kernel
            .state(|state| action(&mut state.slots[self.slot].binding))
    }
}
