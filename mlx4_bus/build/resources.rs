//! The image's resources: its version, and the text of its event-log entries.

use winresource::{VersionInfo, WindowsResource};

/// A message table (resource type 11), as the message compiler would write it. The driver logs
/// whole sentences, so each of its three events shows just the inserted string.
const MESSAGES: &str = r#"
1 11 {
    3L,
    0x40070003L, 0x40070003L, 40L,
    0x80070002L, 0x80070002L, 40L,
    0xC0070001L, 0xC0070001L, 40L,
    16, 1, L"%2\r\n", 0, 0
}
"#;

/// Compiles the resources and has them linked in.
pub fn link() -> std::io::Result<()> {
    const FILE: &str = concat!(env!("CARGO_PKG_NAME"), ".sys");
    const ENGLISH: u16 = 0x0409;
    const VFT_DRV: u64 = 3;
    const VFT2_DRV_SYSTEM: u64 = 7;
    WindowsResource::new()
        .set_language(ENGLISH)
        .set_version_info(VersionInfo::FILETYPE, VFT_DRV)
        .set_version_info(VersionInfo::FILESUBTYPE, VFT2_DRV_SYSTEM)
        .set("FileDescription", env!("CARGO_PKG_DESCRIPTION"))
        .set("CompanyName", "The mlx4_bus project")
        .set("InternalName", FILE)
        .set("OriginalFilename", FILE)
        .append_rc_content(MESSAGES)
        .compile()
}
