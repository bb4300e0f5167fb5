//! Generates the C headers. `UPDATE_HEADER=1 cargo test -p mlx4-abi` rewrites them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};
use mlx4_abi::bus::{HARDWARE_ID, INTERFACE_GUID};
use mlx4_abi::counters::{AdapterCounter, ClassGroup, LinkCounter, MadCounter, QueueCounter};
use mlx4_abi::ioctl::{DEVICE_INTERFACE, Request, counters, dump, mad, status, trace};

/// The Windows kit has no `stdint.h` for kernel code, so the headers use C's own types.
const C_TYPES: [(&str, &str); 5] = [
    ("uint8_t", "unsigned char"),
    ("uint16_t", "unsigned short"),
    ("uint32_t", "unsigned int"),
    ("uint64_t", "unsigned long long"),
    ("int32_t", "int"),
];

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Source files with `layouts!` expanded, which cbindgen cannot do, and without rustdoc's links.
fn source(files: &[&str]) -> String {
    let (mut text, mut in_layouts) = (String::new(), false);
    for file in files {
        for line in fs::read_to_string(path(file)).unwrap().lines() {
            match line {
                "layouts! {" => in_layouts = true,
                "}" if in_layouts => in_layouts = false,
                // C has no empty structure: such a request is only a header.
                _ if in_layouts && line.ends_with("{}") => text += "struct Empty;\n",
                _ if line.starts_with("//!") => {}
                _ if in_layouts => {
                    text += &(line.replace("pub struct", "#[repr(C)] pub struct") + "\n")
                }
                _ => text += &(line.to_owned() + "\n"),
            }
        }
    }
    text.replace("[`", "`").replace("`]", "`")
}

fn guid(name: &str, data1: u32, data2: u16, data3: u16, data4: &[u8]) -> String {
    let bytes: Vec<_> = data4.iter().map(|byte| format!("{byte:#04x}")).collect();
    format!(
        "\n/* An initialiser for a GUID. */\n#define MLX4_{name} \\\n    \
         {{{data1:#010x}, {data2:#06x}, {data3:#06x}, {{{}}}}}\n",
        bytes.join(", ")
    )
}

/// Checks `include/{name}.h` against the structures of `source`, after `definitions`.
fn check(name: &str, title: &str, source: &str, definitions: &str, renames: &[(&str, &str)]) {
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        cpp_compat: true,
        pragma_once: true,
        no_includes: true,
        documentation_style: DocumentationStyle::C99,
        tab_width: 4,
        header: Some(format!(
            "/* {title} Generated from the crate mlx4-abi: do not edit. */"
        )),
        after_includes: Some(definitions.trim_end().into()),
        ..Config::default()
    };
    config.export.prefix = Some("MLX4_".into());
    config.export.rename = renames
        .iter()
        .map(|&(from, to)| (from.into(), to.into()))
        .collect();
    let structures = source.split("pub struct ").skip(1);
    let names = structures.filter_map(|rest| rest.split_once(" {"));
    config.export.include = names.map(|(name, _)| name.into()).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    let mut header = Vec::new();
    let bindings = Builder::new()
        .with_config(config)
        .with_src(&file)
        .generate();
    bindings.unwrap().write(&mut header);
    let header = String::from_utf8(header).unwrap();
    let header = (C_TYPES.iter()).fold(header, |text, (from, to)| text.replace(from, to));

    let path = path(&format!("include/{name}.h"));
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read_to_string(&path)
            .unwrap()
            .lines()
            .eq(header.lines()),
        "{name}.h is stale: run again with UPDATE_HEADER=1"
    );
}

#[test]
fn the_shared_header_is_current() {
    let mut text = String::new();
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
    indices(
        "ADAPTER_",
        &AdapterCounter::ALL.map(|it| (it.name(), it.help())),
    );
    let title = "What the IOCTLs and the child interface of mlx4_bus share.";
    check("mlx4_types", title, &source(&["src/mad.rs"]), &text, &[]);
}

#[test]
fn the_bus_interface_header_is_current() {
    let digits = INTERFACE_GUID;
    let (data1, data2, data3) = (
        (digits >> 96) as u32,
        (digits >> 80) as u16,
        (digits >> 64) as u16,
    );
    let definitions = format!(
        "#include \"mlx4_types.h\"\n{}\n/* The device ID and hardware ID of a port's child. */\n\
         #define MLX4_HARDWARE_ID L{HARDWARE_ID:?}\n",
        guid(
            "INTERFACE_GUID",
            data1,
            data2,
            data3,
            &digits.to_be_bytes()[8..]
        )
    );
    let mut files: Vec<_> = fs::read_dir(path("src/bus"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    files.retain(|file| !file.ends_with("mod.rs"));
    files.sort();
    let source = source(
        &files
            .iter()
            .map(|file| file.to_str().unwrap())
            .collect::<Vec<_>>(),
    );
    check(
        "mlx4_bus_interface",
        "The child interface of mlx4_bus.",
        &source,
        &definitions,
        &[],
    );
}

#[test]
fn the_ioctl_header_is_current() {
    fn code<R: Request>() -> String {
        let name = std::any::type_name::<R>().rsplit("::").next().unwrap();
        let (code, version) = (R::CODE, R::VERSION);
        format!(
            "#define MLX4_IOCTL_{name} {code:#x}\n#define MLX4_IOCTL_{name}_VERSION {version}\n"
        )
    }
    let id = DEVICE_INTERFACE;
    let definitions = [
        "#include \"mlx4_types.h\"\n".into(),
        guid(
            "DEVICE_INTERFACE_GUID",
            id.data1,
            id.data2,
            id.data3,
            &id.data4,
        ),
        "\n/* Each request's code, and the version for its MLX4_Header. */\n".into(),
        code::<status::GetStatus>(),
        code::<status::Explain>(),
        code::<mad::Bind>(),
        code::<mad::SendMad>(),
        code::<mad::Receive>(),
        code::<mad::LocalMad>(),
        code::<mad::Register>(),
        code::<mad::Unregister>(),
        code::<mad::GetPkeys>(),
        code::<trace::SetFlags>(),
        code::<trace::Filter>(),
        code::<trace::Attach>(),
        code::<trace::Read>(),
        code::<counters::GetCounters>(),
        code::<dump::Dump>(),
        code::<mlx4_abi::ioctl::objects::GetObjects>(),
    ];
    let files = [
        "message", "status", "mad", "trace", "counters", "dump", "objects",
    ]
    .map(|name| format!("src/ioctl/{name}.rs"));
    let mut text = source(&files.each_ref().map(String::as_str))
        .replace("; MAD_SIZE]", "; 256]")
        .replace("pub struct Writer", "struct Writer")
        .replace("pub struct Reply", "struct Reply");
    let totals = source(&["src/counters.rs"]);
    for name in ["PortSnapshot", "AdapterSnapshot"] {
        let start = totals.find(&format!("pub struct {name} ")).unwrap();
        let (body, _) = totals[start..].split_once("\n}").unwrap();
        writeln!(text, "#[repr(C)] {body}}}").unwrap();
    }
    let record = size_of::<trace::Record>();
    writeln!(
        text,
        "/// A trace record.\n#[repr(C)] pub struct Record {{ pub bytes: [u8; {record}] }}"
    )
    .unwrap();
    let renames = [
        ("Status", "AdapterStatus"),
        ("Counters", "AdapterCounters"),
        ("PORT", "FILTER_PORT"),
        ("QP", "FILTER_QP"),
        ("CLASS", "FILTER_CLASS"),
        ("METHOD", "FILTER_METHOD"),
        ("ATTRIBUTE", "FILTER_ATTRIBUTE"),
        ("LID", "FILTER_LID"),
        ("ERRORS_ONLY", "FILTER_ERRORS_ONLY"),
    ];
    check(
        "mlx4_ioctl",
        "The IOCTLs of mlx4_bus.",
        &text,
        &definitions.concat(),
        &renames,
    );
}
