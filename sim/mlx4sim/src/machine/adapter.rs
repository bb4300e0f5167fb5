//! One card in a machine, from the outside and from the inside.

use std::time::Duration;

use ib_mad::Mad;
use mlx4_abi::bus::IPOIB_HARDWARE_ID;
use mlx4_card::{Activity, Card, CommandFault, Event, Host, Packet, PortStatus};
use mlx4_fabric::{Cables, Fabric};
use mlx4_kernel::{DeviceId, DeviceState, Kernel, Nic, PnpEvent, Result};

use super::{
    CallError, ChildDriver, Program, Sent,
    slot::{Slot, Taps},
};
use crate::packet;

/// Where [`Adapter::activate`] says that the subnet manager is.
pub const SM_LID: u16 = 1;

/// Long enough for a link to train, and for the driver to notice without an event.
const LINK_SETTLES: Duration = Duration::from_secs(5);

/// A slot with a card in it. Clones share it, and any thread may use it.
///
/// Every call that acts on the card returns after the driver has reacted.
#[derive(Clone)]
pub struct Adapter {
    kernel: Kernel,
    id: DeviceId,
}

impl Adapter {
    pub(super) fn new(kernel: Kernel, id: DeviceId) -> Self {
        Self { kernel, id }
    }

    /// The kernel host of its machine.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// What the kernel host calls this device.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Where it stands with Plug and Play.
    pub fn state(&self) -> DeviceState {
        self.kernel.device_state(self.id)
    }

    /// Runs a Plug and Play transition.
    pub fn pnp(&self, event: PnpEvent) -> Result<()> {
        self.kernel.pnp(self.id, event)
    }

    /// Adds and starts the device.
    pub fn enable(&self) -> Result<()> {
        self.pnp(PnpEvent::Enable)
    }

    /// `pnputil /restart-device`.
    pub fn restart(&self) -> Result<()> {
        self.pnp(PnpEvent::Disable)?;
        self.enable()
    }

    /// Opens the device interface, as a program would.
    pub fn open(&self) -> Result<Program> {
        self.kernel
            .open(self.id)
            .map(|handle| Program::new(self.id.0, handle))
    }

    /// Opens the device interface and binds it to `port`, taking every response that arrives there.
    pub fn open_port(&self, port: u8) -> Result<Program, CallError> {
        let program = self.open()?;
        program.bind(port)?;
        Ok(program)
    }

    /// Queries the bus interface of a port's child device, as its driver would.
    pub fn child_driver(&self, port: u8) -> Result<ChildDriver> {
        ChildDriver::attach(self, port)
    }

    /// A port's IPoIB network adapter. Panics unless the machine was built with the miniport.
    pub fn nic(&self, port: u8) -> Nic {
        let child = (self.kernel).child_device(self.id, IPOIB_HARDWARE_ID, &port.to_string());
        self.kernel.nic(child.expect("mlx4_ipoib.sys is installed"))
    }

    /// Calls the card model directly. `action` must not call the machine.
    pub fn with_card<R>(&self, action: impl FnOnce(&mut Card, &mut dyn Host) -> R) -> R {
        self.kernel
            .with_device(self.id, |slot: &mut Slot, bus| slot.with_card(bus, action))
    }

    /// Makes something happen to the card.
    pub fn inject(&self, event: Event) {
        self.with_card(|card, host| card.inject(host, event));
    }

    /// Makes firmware commands go wrong.
    pub fn add_fault(&self, fault: CommandFault) {
        self.with_card(|card, _| card.add_fault(fault));
    }

    /// Lets firmware commands work again.
    pub fn clear_faults(&self) {
        self.with_card(|card, _| card.clear_faults());
    }

    /// A port's true state and addresses, if the card has that port.
    pub fn port(&self, port: u8) -> Option<PortStatus> {
        self.with_card(|card, _| card.port(port))
    }

    /// Moves the clock until the links have trained and the driver knows it.
    pub fn settle(&self) -> Result<()> {
        self.kernel.advance(LINK_SETTLES)
    }

    /// Stands in for a cable and a subnet manager at [`SM_LID`]: the port becomes Active with `lid`.
    pub fn activate(&self, port: u8, lid: u16) -> Result<()> {
        self.inject(Event::LinkUp { port });
        self.settle()?;
        let sm_lid = SM_LID;
        self.inject(Event::Activate { port, lid, sm_lid });
        self.kernel.advance(Duration::from_millis(100))
    }

    /// A packet arrives, from its LRH through its ICRC. [`packet`] builds them.
    pub fn receive(&self, port: u8, packet: &[u8]) {
        self.with_card(|card, host| {
            card.receive(host, port, packet);
        });
    }

    /// A MAD arrives for the port's LID, from `source_lid`, in the headers of [`packet::address`].
    pub fn receive_mad(&self, port: u8, source_lid: u16, mad: &Mad) {
        let lid = self.port(port).map_or(0, |status| status.lid);
        let address = packet::address(mad, source_lid, lid);
        self.receive(port, &packet::build(&address, &mad.0));
    }

    /// The packets that the card has taken from its send queues since the last call.
    pub fn take_sent(&self) -> Vec<Sent> {
        self.with_taps(|taps| std::mem::take(&mut taps.kept).into())
    }

    /// Gives those packets to `sink`, which must not call the machine, instead of keeping them.
    pub fn on_send(&self, sink: impl FnMut(Duration, &Packet<'_>) + Send + 'static) {
        self.with_taps(|taps| taps.sink = Some(Box::new(sink)));
    }

    /// Shows `observer`, which must not call the machine, every access, command and WQE.
    pub fn observe(&self, observer: impl FnMut(Duration, &Activity<'_>) + Send + 'static) {
        self.with_taps(|taps| taps.observer = Some(Box::new(observer)));
    }

    /// The adapter and its cables hold each other until [`disconnect`](Self::disconnect).
    pub(crate) fn connect(&self, fabric: &Fabric, node: &str) -> Result<(), mlx4_fabric::Error> {
        let adapter = self.clone();
        let cables = Cables::connect(fabric, node, move || adapter.take_arrivals())?;
        self.with_slot(|slot| slot.cables = Some(cables));
        self.take_arrivals();
        Ok(())
    }

    /// Lets the card take what the fabric has for it, without waiting to be woken.
    pub fn take_arrivals(&self) {
        // Any call into the card looks for arrivals.
        self.with_card(|_, _| ());
    }

    pub(crate) fn disconnect(&self) {
        drop(self.with_slot(|slot| slot.cables.take()));
    }

    /// The index in the topology of the node that it stands for.
    pub fn node(&self) -> Option<usize> {
        self.with_slot(|slot| slot.cables.as_ref().map(Cables::node))
    }

    fn with_taps<R>(&self, action: impl FnOnce(&mut Taps) -> R) -> R {
        self.with_slot(|slot| action(&mut slot.taps))
    }

    fn with_slot<R>(&self, action: impl FnOnce(&mut Slot) -> R) -> R {
        (self.kernel).with_device(self.id, |slot: &mut Slot, _| action(slot))
    }
}
