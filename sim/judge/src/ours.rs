//! The built `mlx4_bus.sys`, driving the card model in the simulator.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use mlx4_abi::mad::Address;
use mlx4_card::{Card, Host};
use mlx4_kernel::{Image, RegistryKey, RegistryValue};
use mlx4sim::{Adapter, Machine, lock};

use crate::{
    journal::{Entry, Journal, Send},
    packet::class,
    script::{self, Recording, Request, Subject},
    setup::Setup,
};

/// In simulated time.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Records the driver through the script. Its programs send the MADs that Linux's did.
pub fn run(driver: &Path, setup: Setup, linux: &Recording) -> Result<Recording> {
    let image = Image::open(driver).with_context(|| format!("opening {}", driver.display()))?;
    let machine = Machine::builder()
        .image(&image)
        .intx(setup.intx)
        .card(|card| *card = setup.card())
        .build()?;
    // Linux is given a node description too.
    let name = Some(RegistryValue::string("judge"));
    (machine.kernel()).set_registry(RegistryKey::ComputerName, "ComputerName", name);
    let journal = record(machine.adapter(0));
    let mut ours = Ours {
        machine,
        journal,
        linux,
    };
    script::record(&mut ours).map_err(|error| explain(&ours.machine, error))
}

/// Keeps a journal of what the driver does to a card.
pub fn record(adapter: &Adapter) -> Arc<Mutex<Journal>> {
    let journal = Arc::new(Mutex::new(Journal::default()));
    let (for_activity, for_packets) = (journal.clone(), journal.clone());
    adapter.observe(move |time, activity| lock(&for_activity).observe(time, activity));
    adapter.on_send(move |_, packet| lock(&for_packets).transmit(packet));
    journal
}

/// Adds the driver's own account to an error.
pub fn explain(machine: &Machine, error: anyhow::Error) -> anyhow::Error {
    match machine.kernel().violation() {
        // Whatever else went wrong followed from it.
        Some(violation) => anyhow::anyhow!("{violation}"),
        None => error.context(machine.take_debug_text()),
    }
}

struct Ours<'a> {
    machine: Machine,
    journal: Arc<Mutex<Journal>>,
    linux: &'a Recording,
}

impl Ours<'_> {
    fn adapter(&self) -> &Adapter {
        self.machine.adapter(0)
    }
}

impl Subject for Ours<'_> {
    fn start(&mut self) -> Result<()> {
        self.adapter().enable()?;
        Ok(self.adapter().settle()?)
    }

    fn stop(&mut self) -> Result<()> {
        Ok(self.machine.finish()?)
    }

    fn with_card<R>(&mut self, action: impl FnOnce(&mut Card, &mut dyn Host) -> R) -> R {
        self.adapter().with_card(action)
    }

    fn journal<R>(&mut self, read: impl FnOnce(&[Entry]) -> R) -> R {
        read(&lock(&self.journal).entries)
    }

    fn wait_until(&mut self, done: impl Fn(&[Entry]) -> bool) -> Result<bool> {
        Ok(self
            .machine
            .kernel()
            .run_until(TIMEOUT, || done(&lock(&self.journal).entries))?)
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.machine.kernel().advance(Duration::from_millis(20))?)
    }

    fn request(&mut self, request: &Request) -> Result<()> {
        let exchange = self
            .linux
            .exchanges
            .iter()
            .find(|exchange| exchange.name == request.name);
        let mad = match exchange {
            Some(exchange) => exchange.sends().find_map(Send::mad).map(|mad| mad.0),
            None => script::zero_hop_command(&self.linux.zero_hop)
                .and_then(|(_, mailbox)| mailbox.first_chunk().copied()),
        };
        let mut mad = mad.context(request.name)?;
        if mad[1] == class::DIRECTED {
            // As the program gave it, before Linux advanced the hop pointer.
            mad[6] = 0;
        }
        let Request { lid, qp, sl, .. } = *request;
        let address = Address {
            lid,
            qpn: qp,
            service_level: sl,
            qkey: if qp == 0 { 0 } else { 0x8001_0000 },
            ..Address::default()
        };
        let program = self.adapter().open_port(1)?;
        program.send_to((&address).try_into()?, &ib_mad::Mad(mad))?;
        Ok(())
    }
}
