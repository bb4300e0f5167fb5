//! Generates the C header. `UPDATE_HEADER=1 cargo test -p mlx4-abi` rewrites it.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};
use mlx4_abi::bus::{HARDWARE_ID, INTERFACE_GUID};
use mlx4_stats::{ClassGroup, LinkCounter, MadCounter, QueueCounter};

/// The definitions that cbindgen cannot derive: the GUID, the ID and the counters' indices.
fn definitions() -> String {
    let bytes = INTERFACE_GUID.to_be_bytes();
    let last_bytes: Vec<_> = bytes[8..]
        .iter()
        .map(|byte| format!("{byte:#04x}"))
        .collect();
    let mut text = format!(
        "\n/* An initialiser for a GUID. */\n\
         #define MLX4_INTERFACE_GUID \\\n    {{{:#010x}, {:#06x}, {:#06x}, {{{}}}}}\n\n\
         /* The device ID and hardware ID of a port's child. */\n\
         #define MLX4_HARDWARE_ID L{HARDWARE_ID:?}\n",
        INTERFACE_GUID >> 96,
        (INTERFACE_GUID >> 80) as u16,
        (INTERFACE_GUID >> 64) as u16,
        last_bytes.join(", "),
    );
    let mut indices = |prefix: &str, counters: &[(&str, &str)]| {
        text.push('\n');
        for (index, (name, help)) in counters.iter().enumerate() {
            let name = name.to_uppercase();
            writeln!(text, "#define MLX4_{prefix}{name} {index} /* {help} */").unwrap();
        }
    };
    indices("LINK_", &LinkCounter::ALL.map(|it| (it.name(), it.help())));
    indices(
        "QUEUE_",
        &QueueCounter::ALL.map(|it| (it.name(), it.help())),
    );
    indices("CLASS_", &ClassGroup::ALL.map(|it| (it.name(), it.help())));
    indices("", &MadCounter::ALL.map(|it| (it.name(), it.help())));
    text.trim_end().into()
}

fn generate(root: &Path) -> String {
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        cpp_compat: true,
        pragma_once: true,
        no_includes: true,
        sys_includes: vec!["stdint.h".into()],
        documentation_style: DocumentationStyle::C99,
        tab_width: 4,
        header: Some(
            "/* The child interface of mlx4_bus. Generated from its Rust crate: do not edit. */"
                .into(),
        ),
        after_includes: Some(definitions()),
        ..Config::default()
    };
    config.export.prefix = Some("MLX4_".into());
    config.export.include = vec!["PortInterface".into()];
    let bindings = Builder::new()
        .with_config(config)
        .with_src(root.join("src/bus/mod.rs"))
        .generate();
    let mut header = Vec::new();
    bindings.unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, generated) = (root.join("include/mlx4_bus_interface.h"), generate(root));
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap();
    assert!(
        committed.lines().eq(generated.lines()),
        "the header is stale: run again with UPDATE_HEADER=1"
    );
}
