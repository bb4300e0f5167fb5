//! Connects Wine to the driver in `mlx4sim`, by a forwarding driver and a `cfgmgr32.dll` of our own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Object;
use object::read::pe::PeFile64;
use tempfile::TempDir;

use super::prefix::{Wine, windows_path};
use crate::simulator::System;
use crate::support::{Succeed, built, limited, packaged, source, tool, unpacked};

/// What WinOFED 3.2's x64 library exports, and what Windows builds of rdma-core's programs add.
const EXPORTS: &str = "init done debug alloc free size status dump addr_dump get_cas_names \
    get_ca_portguids get_ca release_ca get_port release_port get_issm_path open_port close_port \
    register register_oui unregister send recv poll get_mad get_mad_addr set_addr set_addr_net \
    set_grh set_grh_net set_pkey get_pkey \
    get_ca_device_list sort_ca_device_list free_ca_device_list";

/// In a script, `client` and `mlx4ctl.exe` are Windows programs.
pub struct Connected<'a> {
    wine: &'a Wine,
    /// The programs, and a link to the current run's socket, whose path must be short.
    folder: TempDir,
}

impl<'a> Connected<'a> {
    pub fn new(wine: &'a Wine) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let it = Self { wine, folder };
        for name in ["mlx4ctl.exe", "libibumad.dll"] {
            fs::copy(packaged(name), it.path(name)).unwrap();
        }
        it.build(
            "wine/cfgmgr32.c",
            "cfgmgr32.dll",
            "--shared --Xlink=/noentry -lkernel32",
        );
        it.build(
            "wine/forwarder.c",
            "forwarder.sys",
            "--subsystem native --entry DriverEntry -lntoskrnl",
        );
        it.build_client();

        let image = windows_path(&it.path("forwarder.sys"));
        let create = ["create", "forwarder", "type=", "kernel", "binPath=", &image];
        wine.command("sc").args(create).succeed();
        wine.run_detached(wine.command("sc").args(["start", "forwarder"]));
        it
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Links the client as WinOFED's programs are: with `msvcrt.dll`, and by the exports' names.
    fn build_client(&self) {
        let names: BTreeSet<_> = EXPORTS
            .split(' ')
            .map(|name| format!("umad_{name}"))
            .collect();
        let listing = names
            .iter()
            .map(|name| format!("{name}\n"))
            .collect::<String>();
        fs::write(
            self.path("umad.def"),
            format!("LIBRARY libibumad.dll\nEXPORTS\n{listing}"),
        )
        .unwrap();
        let mut dlltool = tool("llvm-dlltool");
        dlltool.args(["-m", "i386:x86-64", "-d", "umad.def", "-l", "umad.lib"]);
        dlltool.current_dir(&self.folder).succeed();
        fs::copy(
            built("windows-runtime/runtime.lib"),
            self.path("runtime.lib"),
        )
        .unwrap();
        fs::copy(mingw_libraries().join("crt2.o"), self.path("crt2.o")).unwrap();
        let libraries = "crt2.o umad.lib runtime.lib -lmingw32 -lmingwex -lmsvcrt -lkernel32";
        self.build("umad/client.c", "client.exe", libraries);

        let (client, dll) = (
            fs::read(self.path("client.exe")).unwrap(),
            fs::read(packaged("libibumad.dll")).unwrap(),
        );
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let imports = PeFile64::parse(&*client).unwrap().imports().unwrap();
        let used = imports
            .iter()
            .filter(|import| import.library() == b"libibumad.dll");
        assert_eq!(
            used.map(|import| text(import.name()))
                .collect::<BTreeSet<_>>(),
            names
        );
        let exports = PeFile64::parse(&*dll).unwrap().exports().unwrap();
        assert_eq!(
            exports
                .iter()
                .map(|export| text(export.name()))
                .collect::<BTreeSet<_>>(),
            names
        );
    }

    fn build(&self, code: &str, output: &str, linker_options: &str) {
        let mut clang = tool("clang");
        clang.args([
            "--target=x86_64-w64-mingw32",
            "-c",
            "-O1",
            "-Wall",
            "-Werror",
            // mingw-w64's intrin.h includes a header that clang 19 calls deprecated.
            "-Wno-#warnings",
        ]);
        clang.args(["-D_AMD64_", "-D__USE_MINGW_ANSI_STDIO=0", "-o", "object.o"]);
        for headers in [
            "usr/share/mingw-w64/include",
            "usr/share/mingw-w64/include/ddk",
        ] {
            clang.arg("-isystem").arg(unpacked(headers));
        }
        clang.arg("-I").arg(source("xtask/tests/umad/winofed"));
        clang.arg(format!("-DSOCKET_PATH={:?}", self.path("socket")));
        clang.arg(source("xtask/tests").join(code));
        clang.current_dir(&self.folder).succeed();

        let mut rustc = limited("rustc".as_ref());
        let libraries = rustc.args(["--print", "target-libdir"]).succeed();
        let mut linker = limited(&Path::new(libraries.trim()).with_file_name("bin/rust-lld"));
        linker.args(["-flavor", "gnu", "-m", "i386pep", "-o", output, "object.o"]);
        linker.arg("-L").arg(mingw_libraries());
        linker.args(linker_options.split(' '));
        linker.current_dir(&self.folder).succeed();
    }
}

fn mingw_libraries() -> PathBuf {
    unpacked("usr/x86_64-w64-mingw32/lib/crt2.o").with_file_name("")
}

impl System for Connected<'_> {
    fn prepare(&self, run: &mut Command) -> String {
        self.wine.configure(run);
        run.env("WINE", built("tools/bin/wine"));
        run.env("PROGRAMS", self.folder.path());
        r#"ln -sf "$MLX4SIM_SOCKET" "$PROGRAMS/socket"
           client() { "$WINE" "$PROGRAMS/client.exe" "$@"; }
           mkdir bin; PATH=$PWD/bin:$PATH
           printf '#!/bin/sh\nexec "$WINE" "$PROGRAMS/mlx4ctl.exe" "$@"\n' >bin/mlx4ctl.exe
           chmod +x bin/mlx4ctl.exe"#
            .into()
    }
}
