//! QEMU, and a shell in the guest.

use std::{
    io::{BufRead, BufReader, Read, Seek, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use command_fds::{CommandFdExt, FdMapping};

use super::image::Image;

/// For the whole life of a guest, on a busy machine without hardware virtualization.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// Most of the RAM is above 4 GiB, and so is most DMA. With more than one processor, QEMU drops
/// doorbells. It exits, rather than reboots, after a panic.
const MACHINE: &str = "-accel tcg -smp 1 -m 768 -nodefaults -nic none -display none -no-reboot \
    -machine q35,memory-backend=ram,max-ram-below-4g=128M \
    -object memory-backend-memfd,id=ram,size=768M,share=on \
    -chardev socket,id=qtest,fd=4 -object qtest,id=injector,chardev=qtest,log=none \
    -chardev socket,id=console,fd=5 -serial chardev:console";
const KERNEL_OPTIONS: &str =
    "console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check cryptomgr.notests";

/// The PCI slot of the first card. The others follow it.
pub const FIRST_SLOT: usize = 4;
const ETHERNET: &str =
    "-netdev socket,id=ethernet,fd=3 -device virtio-net-pci,netdev=ethernet,addr=10,romfile=";

/// The devices' ends of their connections to QEMU.
pub struct Sockets {
    /// One for each card.
    pub proxies: Vec<UnixStream>,
    pub qtest: UnixStream,
}

/// Dropping it ends QEMU.
pub struct Guest {
    qemu: Child,
    errors: std::fs::File,
    console: BufReader<UnixStream>,
    deadline: Instant,
}

impl Guest {
    /// QEMU waits for the cards to answer before it boots. With `ethernet` the guest also has a
    /// virtio adapter, whose frames cross that socket, each behind its big-endian 32-bit length.
    pub fn start(
        image: &Image,
        cards: usize,
        ethernet: Option<UnixStream>,
    ) -> Result<(Self, Sockets)> {
        let mut mappings = Vec::new();
        let mut connect = |child_fd| -> Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            mappings.push(FdMapping {
                parent_fd: OwnedFd::from(theirs),
                child_fd,
            });
            Ok(ours)
        };
        let (qtest, console) = (connect(4)?, connect(5)?);
        let (mut devices, mut proxies) = (String::new(), Vec::new());
        for (slot, fd) in (FIRST_SLOT..).zip(6..).take(cards) {
            devices += &format!("-device x-pci-proxy-dev,addr={slot},fd={fd} ");
            proxies.push(connect(fd)?);
        }
        if let Some(socket) = ethernet {
            devices += ETHERNET;
            mappings.push(FdMapping {
                parent_fd: socket.into(),
                child_fd: 3,
            });
        }
        let errors = tempfile::tempfile()?;
        // QEMU ends with this thread, however that ends.
        let qemu = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(&image.qemu)
            .args(MACHINE.split_whitespace())
            .args(devices.split_whitespace())
            .args(["-append", KERNEL_OPTIONS, "-kernel"])
            .arg(&image.kernel)
            .arg("-initrd")
            .arg(image.ram_disk())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(errors.try_clone()?)
            .fd_mappings(mappings)?
            .spawn()
            .context("starting QEMU through setpriv")?;
        let guest = Self {
            qemu,
            errors,
            console: BufReader::new(console),
            deadline: Instant::now() + TIME_LIMIT,
        };
        Ok((guest, Sockets { proxies, qtest }))
    }

    pub fn wait_for_boot(&mut self) -> Result<()> {
        self.answer().map(drop).context("booting the guest")
    }

    /// Runs a shell command that must succeed, and gives its output.
    pub fn run(&mut self, command: &str) -> Result<String> {
        writeln!(self.console.get_mut(), "{command}")?;
        let (status, output) = self
            .answer()
            .with_context(|| format!("running `{command}` in the guest"))?;
        ensure!(
            status == "0",
            "`{command}` ended with status {status} in the guest:\n{output}"
        );
        Ok(output)
    }

    fn answer(&mut self) -> Result<(String, String)> {
        let mut output = String::new();
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            self.console
                .get_ref()
                .set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            let mut line = Vec::new();
            match self.console.read_until(b'\n', &mut line) {
                Ok(0) => bail!("QEMU ended: {}\n{output}", self.qemu_errors()?),
                Ok(_) => {}
                Err(error) => {
                    bail!("no answer within {TIME_LIMIT:?} of the start ({error}):\n{output}")
                }
            }
            let line = String::from_utf8_lossy(&line).replace('\r', "");
            match line.strip_prefix("@@ ") {
                Some(status) => return Ok((status.trim().into(), output)),
                None => output += &line,
            }
        }
    }

    fn qemu_errors(&mut self) -> Result<String> {
        let mut text = String::new();
        self.errors.rewind()?;
        self.errors.read_to_string(&mut text)?;
        Ok(text)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // Either fails only if QEMU has ended already.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
