//! `--tap`: joins the Ethernet side of each miniport to a TAP device.

use std::{
    io::ErrorKind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use linux_tap::Tap;
use mlx4_kernel::Nic;
use mlx4sim::{Machine, note};

/// Linux sends no event when a multicast list changes, so it is read this often.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The most frames in one send, as a protocol would chain them.
const BATCH: usize = 32;
const LONGEST_FRAME: usize = 1 << 16;

/// A device for each adapter, with its name.
pub struct Taps {
    devices: Vec<(String, Arc<Tap>)>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Taps {
    /// Without a prefix there are none.
    pub fn open(prefix: Option<&str>, adapters: usize) -> Result<Self> {
        let names = (0..adapters).filter_map(|number| Some(format!("{}{number}", prefix?)));
        let open = |name: String| {
            let tap = Tap::open(&name).map_err(|error| {
                let advice = match error.kind() {
                    ErrorKind::InvalidInput => "",
                    _ => "; it takes /dev/net/tun and CAP_NET_ADMIN, as under `unshare -rn`",
                };
                anyhow!("--tap: cannot make {name:?}: {error}{advice}")
            })?;
            Ok((name, Arc::new(tap)))
        };
        Ok(Self {
            devices: names.map(open).collect::<Result<_>>()?,
            stopping: Arc::default(),
            threads: Vec::new(),
        })
    }

    /// Carries frames until this is dropped. Call it once the adapters have started.
    pub fn connect(&mut self, machine: &Machine) -> Result<()> {
        for ((name, tap), adapter) in self.devices.iter().zip(machine.adapters()) {
            let nic = adapter.nic(1);
            let (for_frames, for_link) = (Arc::downgrade(tap), Arc::downgrade(tap));
            // An interface that is down refuses frames, and a wire would lose them too.
            nic.on_receive(move |frame| drop(for_frames.upgrade().map(|tap| tap.write(frame))));
            let mut mac = None;
            nic.on_link(move |link| {
                let Some(tap) = for_link.upgrade() else {
                    return;
                };
                // These fail only if the user has deleted the interface, which `carry` reports.
                if let Some(link) = link.filter(|link| mac.replace(link.mac) != Some(link.mac)) {
                    let _ = tap.set_mac(link.mac);
                }
                let _ = tap.set_carrier(link.is_some_and(|link| link.connected));
            });
            let mut bridge = Bridge {
                name: name.clone(),
                tap: tap.clone(),
                nic,
                mtu: None,
                groups: Vec::new(),
            };
            bridge.update().with_context(|| format!("--tap: {name}"))?;
            let stopping = self.stopping.clone();
            self.threads.push(thread::spawn(move || {
                if let Err(error) = bridge.carry(&stopping) {
                    note(format_args!(
                        "{} carries no more frames: {error:#}",
                        bridge.name
                    ));
                }
            }));
        }
        Ok(())
    }
}

impl Drop for Taps {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Bridge {
    name: String,
    tap: Arc<Tap>,
    nic: Nic,
    /// What the device and the miniport were last given.
    mtu: Option<u16>,
    groups: Vec<[u8; 6]>,
}

impl Bridge {
    fn carry(&mut self, stopping: &AtomicBool) -> Result<()> {
        let (mut buffer, mut updated) = (vec![0; LONGEST_FRAME], Instant::now());
        while !stopping.load(Ordering::Relaxed) {
            let (mut frames, mut timeout) = (Vec::new(), POLL_INTERVAL);
            while frames.len() < BATCH
                && let Some(frame) = self.tap.read(&mut buffer, std::mem::take(&mut timeout))?
            {
                frames.push(frame.to_vec());
            }
            if updated.elapsed() >= POLL_INTERVAL {
                self.update()?;
                updated = Instant::now();
            }
            if !frames.is_empty() {
                self.nic.send_all(&frames)?;
            }
        }
        Ok(())
    }

    /// Gives the miniport the IP stack's multicast list, and the device the miniport's MTU.
    fn update(&mut self) -> Result<()> {
        let groups = self
            .tap
            .multicast_list()
            .context("reading the multicast list")?;
        if groups != self.groups {
            if let Err(error) = self.nic.set_multicast_list(&groups) {
                note(format_args!(
                    "{}: {} multicast groups: {error}",
                    self.name,
                    groups.len()
                ));
            }
            self.groups = groups;
        }
        if let Some(link) = self.nic.link() {
            let mtu = link.mtu.try_into()?;
            if self.mtu.replace(mtu) != Some(mtu) {
                self.tap
                    .bring_up(mtu)
                    .with_context(|| format!("bringing it up with MTU {mtu}"))?;
            }
        }
        Ok(())
    }
}
