//! The guest's kernel and initial RAM disk, from Debian's unpacked packages.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const MODULES: &[&str] = &[
    "net/ethernet/mellanox/mlx4/mlx4_core.ko",
    "infiniband/core/ib_core.ko",
    "infiniband/core/ib_uverbs.ko",
    "infiniband/core/ib_umad.ko",
    "infiniband/hw/mlx4/mlx4_ib.ko",
    "infiniband/core/ib_cm.ko",
    "infiniband/ulp/ipoib/ib_ipoib.ko",
    "virtio/virtio.ko",
    "virtio/virtio_ring.ko",
    "virtio/virtio_pci_modern_dev.ko",
    "virtio/virtio_pci_legacy_dev.ko",
    "virtio/virtio_pci.ko",
    "../net/core/failover.ko",
    "net/net_failover.ko",
    "net/virtio_net.ko",
];
const PROGRAMS: &[&str] = &[
    "opensm",
    "osmtest",
    "ibstat",
    "perfquery",
    "smpquery",
    "saquery",
    "ibv_ud_pingpong",
    "dnsmasq",
];
/// libibverbs loads it by name, so `ldd` does not list it.
const PROVIDER: &str = "usr/lib/x86_64-linux-gnu/libibverbs/libmlx4-rdmav34.so";
/// Loaded when a thread is cancelled, so `ldd` does not list it.
const UNWINDER: &str = "/lib/x86_64-linux-gnu/libgcc_s.so.1";

pub struct Image {
    pub qemu: PathBuf,
    pub kernel: PathBuf,
    pub release: String,
    directory: TempDir,
}

impl Image {
    /// `tools` is the directory that `cargo xtask` unpacks into.
    pub fn build(tools: &Path) -> Result<Self> {
        let root = tools.join("root");
        let release = newest_release(&root).with_context(|| {
            format!(
                "no Linux kernel under {}; run `cargo xtask judge`",
                root.display()
            )
        })?;
        let image = Self {
            qemu: tools.join("bin/qemu-system-x86_64"),
            kernel: root.join(format!("boot/vmlinuz-{release}")),
            release,
            directory: tempfile::tempdir()?,
        };
        let tree = image.directory.path().join("tree");
        let add = |from: &Path, to: &str| -> Result<()> {
            let to = tree.join(to).join(from.file_name().unwrap_or_default());
            fs::create_dir_all(to.parent().unwrap_or(&tree))?;
            fs::copy(from, to).with_context(|| format!("copying {}", from.display()))?;
            Ok(())
        };
        let busybox = root.join("bin/busybox");
        add(&busybox, "bin")?;
        add(Path::new("/lib64/ld-linux-x86-64.so.2"), "lib64")?;
        add(Path::new(UNWINDER), "lib")?;
        for module in MODULES {
            add(
                &root
                    .join("lib/modules")
                    .join(&image.release)
                    .join("kernel/drivers")
                    .join(module),
                "",
            )?;
        }
        add(
            &root.join("etc/libibverbs.d/mlx4.driver"),
            "etc/libibverbs.d",
        )?;
        let find = |name: &str| {
            let places = ["usr/sbin", "usr/bin", "bin"].map(|folder| root.join(folder).join(name));
            let found = places.into_iter().find(|place| place.is_file());
            found.with_context(|| format!("{name} is missing; run `cargo xtask judge`"))
        };
        // BusyBox has an `ip` of its own, which cannot join a multicast group.
        let mut programs = vec![(root.join(PROVIDER), "lib"), (find("ip")?, "iproute2")];
        for name in PROGRAMS {
            programs.push((find(name)?, "bin"));
        }
        for (program, folder) in programs {
            add(&program, folder)?;
            libraries(&root, &program)?
                .iter()
                .try_for_each(|library| add(library, "lib"))?;
        }
        fs::write(tree.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
        let archived = Command::new("sh")
            .args(["-c", r#"find . | "$0" cpio -o -H newc"#])
            .arg(busybox)
            .current_dir(&tree)
            .stdout(File::create(image.ram_disk())?)
            .output()?;
        ensure!(
            archived.status.success(),
            "cpio failed: {}",
            String::from_utf8_lossy(&archived.stderr)
        );
        Ok(image)
    }

    pub fn ram_disk(&self) -> PathBuf {
        self.directory.path().join("initrd.cpio")
    }
}

fn newest_release(root: &Path) -> Option<String> {
    let releases = fs::read_dir(root.join("lib/modules")).ok()?.flatten();
    releases
        .filter_map(|entry| entry.file_name().into_string().ok())
        .max()
}

fn libraries(root: &Path, program: &Path) -> Result<Vec<PathBuf>> {
    let search = std::env::join_paths(
        ["usr/lib", "lib"].map(|base| root.join(base).join("x86_64-linux-gnu")),
    )?;
    let output = Command::new("ldd")
        .arg(program)
        .env("LD_LIBRARY_PATH", search)
        .output()
        .context("running ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && !listing.contains("not found"),
        "{} cannot be loaded:\n{listing}",
        program.display()
    );
    let paths = listing
        .lines()
        .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
    Ok(paths.map(PathBuf::from).collect())
}
