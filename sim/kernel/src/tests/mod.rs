//! The host's tests. Their driver is written here, as win64 functions, and runs as an image would.

mod device;
mod driver;
mod instructions;
mod ndis;
mod pnp;
mod rules;
mod services;

use device::TestDevice;
use driver::{Driver, Hook};

use crate::{Config, DeviceId, Irql, Kernel, PnpEvent, Result, SlotConfig};

const DEVICE: DeviceId = DeviceId(0);

/// A machine with the test driver and one device, which is not yet enabled.
fn boot_with(config: Config, slot: SlotConfig, hooks: &[(&'static str, Hook)]) -> Kernel {
    let kernel = driver::install(config, hooks);
    kernel.add_device(Box::<TestDevice>::default(), slot);
    kernel
}

fn boot(hooks: &[(&'static str, Hook)]) -> Kernel {
    boot_with(Config::default(), SlotConfig::default(), hooks)
}

fn started(hooks: &[(&'static str, Hook)]) -> Kernel {
    let kernel = boot(hooks);
    kernel.pnp(DEVICE, PnpEvent::Enable).unwrap();
    kernel
}

/// Queues `body` as driver code.
fn begin(kernel: &Kernel, irql: Irql, body: fn(&Driver) -> u64) -> crate::Pending<u64> {
    kernel.begin_call(
        irql,
        driver::run as *const () as u64,
        &[body as usize as u64],
    )
}

fn run(kernel: &Kernel, body: fn(&Driver) -> u64) -> Result<u64> {
    begin(kernel, Irql::PASSIVE, body).wait()
}
