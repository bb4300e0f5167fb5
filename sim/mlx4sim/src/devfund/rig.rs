//! A machine under load, and the checks that every scenario shares.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use mlx4_abi::ioctl::status::GetStatus;
use mlx4_card::PortState;
use mlx4_kernel::{DeviceState, Kernel, Pending, PnpEvent, PowerEvent};

use super::clients::{Poster, Reader, probe};
use super::{Drivers, Options};
use crate::ipoib_peer::Peer;
use crate::{Adapter, Machine, SM_LID, g_stat, lock};

/// Every StatFlags bit that prints, but for `sync`.
const ALL_TRACING: u32 = 0x0fff;
const FIRST_LID: u16 = 3;
/// Ample time for a MAD to go through the driver, and for its trace to be printed.
const RESPONSE_TIME: Duration = Duration::from_secs(2);
const REMEMBERED_MESSAGES: usize = 8;

/// What the driver has printed.
#[derive(Default)]
struct Output {
    /// The latest lines that are not trace.
    messages: VecDeque<String>,
    /// The slots whose sends have been traced.
    tracing_slots: BTreeSet<u8>,
}

impl Output {
    fn note(&mut self, text: &str) {
        for line in text.lines().filter(|line| !line.starts_with('\t')) {
            let heading = line
                .strip_prefix("mlx4_bus[")
                .and_then(|rest| rest.split_once("] port "));
            match heading {
                Some((slot, rest)) if rest.contains(" send #") => {
                    self.tracing_slots.extend(slot.parse::<u8>())
                }
                Some((_, rest)) if rest.contains(" recv #") => {}
                _ => {
                    self.messages.truncate(REMEMBERED_MESSAGES - 1);
                    self.messages.push_front(line.to_owned());
                }
            }
        }
    }
}

#[derive(Default)]
struct Clients {
    reader: Option<Reader>,
    poster: Option<Poster>,
    /// The other end of the miniport's traffic.
    peer: Option<Peer>,
}

/// A machine whose adapters each have a program with pending reads, a child driver that holds
/// the bus interface, the IPoIB miniport, and MADs and IP packets flowing in both directions.
pub struct Rig {
    clients: Vec<Clients>,
    machine: Machine,
    output: Arc<Mutex<Output>>,
    pub(super) random: fastrand::Rng,
    last_tid: u64,
}

impl Rig {
    /// Boots the machine. [`revive`](Self::revive) starts its adapters.
    pub fn new(drivers: &Drivers, options: &Options, adapters: usize) -> Result<Self> {
        let builder = Machine::builder()
            .image(&drivers.bus)
            .adapters(adapters)
            .seed(options.seed);
        let builder = builder
            .profile(options.card)
            .intx(options.intx)
            .set("StatFlags", ALL_TRACING);
        let builder = match &drivers.ipoib {
            Some(image) => builder.ipoib_image(image),
            None => builder,
        };
        // With no time to settle, each call returns in the middle of whatever else is going on.
        let machine = builder
            .kernel(|kernel| kernel.settling_time = Duration::ZERO)
            .build()?;
        let output = Arc::<Mutex<Output>>::default();
        let sink = output.clone();
        machine
            .kernel()
            .on_debug_print(move |print| lock(&sink).note(&print.text));
        Ok(Self {
            clients: machine
                .adapters()
                .iter()
                .map(|adapter| Clients {
                    peer: drivers.ipoib.is_some().then(|| Peer::new(adapter)),
                    ..Clients::default()
                })
                .collect(),
            machine,
            output,
            random: fastrand::Rng::with_seed(options.seed),
            last_tid: 0,
        })
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub(super) fn kernel(&self) -> &Kernel {
        self.machine.kernel()
    }

    pub(super) fn adapter(&self, number: usize) -> Adapter {
        self.machine.adapter(number).clone()
    }

    fn next_tid(&mut self) -> u64 {
        self.last_tid += 1;
        self.last_tid
    }

    /// Gives every adapter one round of work, and lets go of the clients whose device has gone.
    pub(super) fn load(&mut self) -> Result<()> {
        for number in 0..self.clients.len() {
            let tid = self.next_tid();
            let Clients {
                reader,
                poster,
                peer,
            } = &mut self.clients[number];
            peer.as_mut().map_or(Ok(()), Peer::load)?;
            if let Some(gone) = reader.take_if(|reader| !reader.work(tid)) {
                gone.close()?;
            }
            self.machine
                .adapter(number)
                .receive_mad(1, SM_LID, &probe(tid));
            if let Some(child) = poster {
                child.completed()?;
                if child.post(tid)?.is_none() {
                    *poster = None;
                }
            }
        }
        Ok(())
    }

    /// Keeps up the load until `done`. The steps start short, where the races are, and grow.
    pub fn load_until(&mut self, mut done: impl FnMut(&Machine) -> bool) -> Result<()> {
        let deadline = self.kernel().now() + Duration::from_secs(600);
        let mut longest_step = 8;
        while !done(&self.machine) {
            ensure!(self.kernel().now() < deadline, "the transition never ended");
            self.load()?;
            let step = Duration::from_micros(self.random.u64(..longest_step));
            self.machine
                .kernel()
                .run_until(step, || done(&self.machine))?;
            longest_step = (2 * longest_step).min(1_000_000);
        }
        Ok(())
    }

    fn under_load(&mut self, transition: Pending<()>) -> Result<()> {
        self.load_until(|_| transition.is_done())?;
        Ok(transition.wait()?)
    }

    /// Runs a transition of one adapter under load.
    pub fn pnp(&mut self, number: usize, event: PnpEvent) -> Result<()> {
        self.load()?;
        let transition = self.kernel().begin_pnp(self.adapter(number).id(), event);
        self.under_load(transition)
            .with_context(|| format!("{event:?} of adapter {number}"))?;
        self.check_slots()
    }

    /// Changes the machine's power state under load.
    pub fn power(&mut self, event: PowerEvent) -> Result<()> {
        self.load()?;
        let transition = self.kernel().begin_power(event);
        self.under_load(transition)
            .with_context(|| format!("{event:?}"))?;
        self.check_slots()
    }

    /// Fails unless an adapter is in this state.
    pub fn expect(&self, number: usize, expected: DeviceState) -> Result<()> {
        let state = self.adapter(number).state();
        ensure!(
            state == expected,
            "adapter {number} is {state:?}, not {expected:?}"
        );
        Ok(())
    }

    /// Fails if a request is left waiting on an adapter that is out of D0.
    pub fn check_nothing_waits(&mut self, number: usize) -> Result<()> {
        // A read may end with what had already arrived. The ones after it must fail.
        for _ in 0..3 {
            self.load()?;
            self.kernel().advance(Duration::from_millis(1))?;
            let waiting = self.clients[number]
                .reader
                .as_ref()
                .is_some_and(Reader::is_waiting);
            ensure!(
                !waiting,
                "a request is pending on adapter {number}, which is powered down"
            );
        }
        Ok(())
    }

    /// Closes an adapter's handle, as a program that exits does.
    pub(super) fn close_reader(&mut self, number: usize) -> Result<()> {
        self.clients[number]
            .reader
            .take()
            .map_or(Ok(()), Reader::close)
    }

    /// The `g_stat` slot that a started adapter says it has.
    fn slot(&self, number: usize) -> Result<Option<u8>> {
        let adapter = self.adapter(number);
        if adapter.state() != DeviceState::Started {
            return Ok(None);
        }
        Ok(adapter.open()?.list(&GetStatus::default(), 2)?.0.slot())
    }

    /// Fails if two adapters share a slot of `g_stat`, or one is held and belongs to none.
    pub fn check_slots(&self) -> Result<()> {
        let states = || {
            self.machine
                .adapters()
                .iter()
                .map(Adapter::state)
                .collect::<Vec<_>>()
        };
        let before = states();
        if before.contains(&DeviceState::Changing) || self.kernel().symbol("g_stat").is_none() {
            return Ok(());
        }
        let slots = g_stat::slots(&self.machine);
        let held: Vec<u8> = (0..)
            .zip(slots)
            .filter(|(_, slot)| slot.valid != 0)
            .map(|(index, _)| index)
            .collect();
        let claims = (0..before.len()).filter_map(|number| self.slot(number).transpose());
        let claims: Result<Vec<u8>> = claims.collect();
        // Asking takes time, in which a failed adapter may have begun to restart.
        if states() == before {
            let mut claims = claims?;
            claims.sort_unstable();
            ensure!(
                claims == held,
                "the adapters claim slots {claims:?}, and g_stat holds {held:?}"
            );
        }
        Ok(())
    }

    /// Starts an adapter if need be, makes its port Active, and gives it the clients that it lacks.
    pub fn revive_adapter(&mut self, number: usize) -> Result<()> {
        let adapter = self.adapter(number);
        self.load_until(|_| {
            !matches!(
                adapter.state(),
                DeviceState::Changing | DeviceState::AwaitingHandles
            )
        })?;
        match adapter.state() {
            DeviceState::Started => {}
            DeviceState::Asleep => self.pnp(number, PnpEvent::Wake)?,
            _ => self.pnp(number, PnpEvent::Enable)?,
        }
        if adapter
            .port(1)
            .is_none_or(|port| port.state != PortState::Active)
        {
            adapter.activate(1, FIRST_LID + number as u16)?;
        }
        // Two rounds find the clients of an earlier device object.
        for _ in 0..2 {
            self.load()?;
            self.kernel().advance(Duration::from_millis(1))?;
        }
        let clients = &mut self.clients[number];
        if clients.reader.is_none() {
            clients.reader = Some(Reader::open(&adapter).context("opening the adapter")?);
        }
        if clients.poster.is_none() {
            clients.poster = Some(Poster::attach(&adapter).context("attaching to the child")?);
        }
        if let Some(peer) = &mut clients.peer {
            peer.connect()
                .with_context(|| format!("IPoIB on adapter {number}"))?;
        }
        Ok(())
    }

    /// Revives every adapter, and fails unless each then works.
    pub fn revive(&mut self) -> Result<()> {
        for number in 0..self.clients.len() {
            self.revive_adapter(number)?;
        }
        (0..self.clients.len()).try_for_each(|number| self.check_works(number))?;
        self.check_slots()
    }

    /// Fails unless the adapter's present clients can send, its agent answers, it traces, and
    /// it carries IP.
    pub fn check_works(&mut self, number: usize) -> Result<()> {
        let adapter = self.adapter(number);
        let [sent, asked, posted] = [(); 3].map(|()| self.next_tid());
        if let Some(peer) = &mut self.clients[number].peer {
            peer.check_echoes()
                .with_context(|| format!("IPoIB on adapter {number}"))?;
        }
        let clients = &self.clients[number];
        let (reader, poster) = clients
            .reader
            .as_ref()
            .zip(clients.poster.as_ref())
            .with_context(|| format!("adapter {number} has lost a client"))?;
        self.kernel().advance(RESPONSE_TIME)?;
        adapter.take_sent();
        poster.completed()?;
        lock(&self.output).tracing_slots.clear();

        let sent = reader
            .program
            .send(SM_LID, &probe(sent))
            .with_context(|| format!("a send on adapter {number}"))?;
        adapter.receive_mad(1, SM_LID, &probe(asked));
        ensure!(
            poster.post(posted)? == Some(true),
            "adapter {number} refuses its child's post"
        );
        self.kernel().advance(RESPONSE_TIME)?;

        let wire: Vec<_> = adapter
            .take_sent()
            .iter()
            .map(|packet| packet.mad())
            .collect();
        let saw = |tid, response| {
            wire.iter()
                .any(|mad| mad.tid() == tid && mad.is_response() == response)
        };
        ensure!(
            saw(sent, false),
            "a program's MAD did not leave adapter {number}"
        );
        ensure!(saw(asked, true), "adapter {number} did not answer NodeInfo");
        ensure!(
            poster.completed()? == [posted],
            "the child's post on adapter {number} did not complete once"
        );
        let traced = self
            .slot(number)?
            .is_none_or(|slot| lock(&self.output).tracing_slots.contains(&slot));
        ensure!(traced, "adapter {number} printed no trace");
        Ok(())
    }

    /// Checks that everything still works, then removes it all with the clients still attached.
    pub fn finish(&mut self) -> Result<()> {
        self.revive()?;
        self.load()?;
        self.machine.finish()?;
        ensure!(!self.kernel().is_loaded(), "the driver did not unload");
        (0..self.clients.len()).try_for_each(|number| self.close_reader(number))
    }

    /// Adds the driver's last words to an error. A broken rule is the cause of whatever followed.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let cause = self
            .kernel()
            .violation()
            .map_or(format!("{error:#}"), |violation| violation.to_string());
        let messages: String = lock(&self.output)
            .messages
            .iter()
            .rev()
            .map(|line| format!("\n  {line}"))
            .collect();
        anyhow!(
            "{cause}\nat {:.3?}; the driver's last messages:{messages}",
            self.kernel().now()
        )
    }
}
