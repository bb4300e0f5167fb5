//! Chooses what a [`Machine`] is made of.

use ib_topology::Node;
use mlx4_abi::bus::IPOIB_HARDWARE_ID;
use mlx4_card::Profile;
use mlx4_kernel::{Clock, Image, Kernel, RegistryValue, Result, SlotConfig};

use super::{Adapter, Machine, slot::Slot};
use crate::{built_driver, built_ipoib};

/// The distance between the node GUIDs of neighbouring adapters.
const GUID_STEP: u64 = 0x10;

/// A machine that has not been put together yet.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    image: Option<Image>,
    ipoib: Option<Result<Image>>,
    kernel: mlx4_kernel::Config,
    card: mlx4_card::Config,
    slot: SlotConfig,
    adapters: usize,
    nodes: Vec<Node>,
    parameters: Vec<(String, RegistryValue)>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            image: None,
            ipoib: None,
            kernel: mlx4_kernel::Config::default(),
            card: mlx4_card::Config::default(),
            slot: SlotConfig::default(),
            adapters: 1,
            nodes: Vec::new(),
            parameters: Vec::new(),
        }
    }
}

impl Builder {
    /// Loads this driver instead of the built one.
    pub fn image(mut self, image: &Image) -> Self {
        self.image = Some(image.clone());
        self
    }

    /// Also installs the built `mlx4_ipoib.sys`. See [`Adapter::nic`].
    pub fn ipoib(mut self) -> Self {
        self.ipoib = Some(built_ipoib());
        self
    }

    /// Also installs this build of `mlx4_ipoib.sys`.
    pub fn ipoib_image(mut self, image: &Image) -> Self {
        self.ipoib = Some(Ok(image.clone()));
        self
    }

    /// How many cards there are. They are alike but for their GUIDs.
    pub fn adapters(mut self, count: usize) -> Self {
        self.adapters = count;
        self
    }

    /// Gives the first cards what a topology says of these nodes: GUIDs and descriptions.
    pub fn nodes(mut self, nodes: impl IntoIterator<Item = Node>) -> Self {
        self.nodes = nodes.into_iter().collect();
        self
    }

    /// The generation of the cards.
    pub fn profile(self, profile: Profile) -> Self {
        self.card(|card| card.profile = profile)
    }

    /// Gives the cards one port, not two.
    pub fn single_port(self) -> Self {
        self.card(|card| card.ports.truncate(1))
    }

    /// With `true`, grants a line interrupt instead of MSI-X.
    pub fn intx(self, intx: bool) -> Self {
        self.slot(|slot| slot.msix = !intx)
    }

    /// Seeds the scheduler.
    pub fn seed(self, seed: u64) -> Self {
        self.kernel(|kernel| kernel.seed = seed)
    }

    /// Lets the clock follow the wall clock, as real programs need.
    pub fn real_time(self) -> Self {
        self.kernel(|kernel| kernel.clock = Clock::RealTime)
    }

    /// Changes anything else about the cards.
    pub fn card(mut self, change: impl FnOnce(&mut mlx4_card::Config)) -> Self {
        change(&mut self.card);
        self
    }

    /// Changes anything else about their slots.
    pub fn slot(mut self, change: impl FnOnce(&mut SlotConfig)) -> Self {
        change(&mut self.slot);
        self
    }

    /// Changes anything else about the kernel.
    pub fn kernel(mut self, change: impl FnOnce(&mut mlx4_kernel::Config)) -> Self {
        change(&mut self.kernel);
        self
    }

    /// Stores a DWORD under `Parameters`.
    pub fn set(self, name: &str, value: u32) -> Self {
        self.parameter(name, RegistryValue::dword(value))
    }

    /// Stores a value of any type under `Parameters`.
    pub fn parameter(mut self, name: &str, value: RegistryValue) -> Self {
        self.parameters.push((name.into(), value));
        self
    }

    /// Boots the machine with every adapter disabled, so that faults can be armed first.
    pub fn build(self) -> Result<Machine> {
        let image = self.image.map_or_else(built_driver, Ok)?;
        let kernel = Kernel::new(&image, self.kernel)?;
        if let Some(ipoib) = self.ipoib {
            kernel.install("mlx4_ipoib", IPOIB_HARDWARE_ID, &ipoib?)?;
        }
        let plug_in = |number| {
            let guid = self.card.node_guid + GUID_STEP * number as u64;
            let card = self.card.clone().with_guid(guid);
            let slot = Slot::new(match self.nodes.get(number) {
                Some(node) => as_node(card, node),
                None => card,
            });
            let id = kernel.add_device(Box::new(slot), self.slot.clone());
            Adapter::new(kernel.clone(), id)
        };
        let adapters = (0..self.adapters).map(plug_in).collect();
        let machine = Machine { kernel, adapters };
        for (name, value) in self.parameters {
            machine.set_parameter(&name, value);
        }
        Ok(machine)
    }

    /// Boots the machine and starts every adapter. It is an error if one fails to start.
    pub fn start(self) -> Result<Machine> {
        let machine = self.build()?;
        for adapter in machine.adapters() {
            adapter.enable().inspect_err(|_| {
                // The driver's own account says far more than the status does.
                eprint!("{}", machine.take_debug_text());
            })?;
        }
        Ok(machine)
    }
}

fn as_node(mut card: mlx4_card::Config, node: &Node) -> mlx4_card::Config {
    if let Some(guid) = node.guid {
        card = card.with_guid(guid);
        // Only a dump of a real node is taken at its word about ports that have no cable.
        card.ports.truncate(node.port_count.into());
    }
    for (number, port) in (1..).zip(&mut card.ports) {
        let stated = node.ports.get(&number).and_then(|cabled| cabled.guid);
        port.guid = stated.unwrap_or(port.guid);
    }
    card.description = node.description.clone().unwrap_or(card.description);
    card
}
