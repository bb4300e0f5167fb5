//! `mlx4ctl flags`.

use anyhow::{Context, Result};
use mlx4_abi::ioctl::trace::SetFlags;
use mlx4_trace::StatFlags;
use serde_json::json;

use crate::options::Global;
use crate::table::{Cell, Table};
use crate::{device, output};

#[derive(clap::Args)]
#[command(after_help = "\
Flags:
  lrh bth deth grh udh  0x1 0x2 0x4 0x8 0x20  The packet's headers, and their summary
  wqe wr raw            0x10 0x40 0x80        The MLX segment, the work request, the WQE in hex
  mad data              0x100 0x200           One line for the MAD, and its decoded attribute
  pair                  0x800                 Failed sends, round-trip times, unanswered requests
  recv                  0x400                 Modifier: received packets too
  sync                  0x1000                Modifier: print before the card may send
  quiet                 0x2000                Modifier: record, but print nothing

Examples:
  mlx4ctl flags                      Show each adapter's flags
  mlx4ctl flags mad,recv,pair        Follow the conversation in the debugger
  mlx4ctl -a 1 flags 0x7f            Every header, on adapter 1 only
  mlx4ctl flags quiet,recv --save    Keep a flight recorder, also after a restart
  mlx4ctl flags none                 Turn the debugger's trace off")]
pub struct Args {
    /// The new flags: names or numbers, joined by commas
    value: Option<StatFlags>,
    /// Also store them in the registry, for every adapter's next start
    #[arg(long)]
    save: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let mut devices = device::open(global.adapter)?;
    if let Some(flags) = args.value {
        for device in &mut devices {
            device.call(&SetFlags {
                flags: flags.bits(),
            })?;
        }
        if !flags.is_empty() && (StatFlags::MODIFIERS - StatFlags::QUIET).contains(flags) {
            output::warn(format_args!(
                "`{flags}` holds only modifiers, so nothing will be printed; add `mad`"
            ));
        }
    }
    if args.save {
        let live = devices[0].last_status()?.0.stat_flags;
        mlx4_client::Driver::new()?
            .save_parameter("StatFlags", live)
            .context("the flags are in force, but cannot be saved")?;
    }

    let mut table = Table::new(&[">ADAPTER", "FLAGS", "REGISTRY", "NAMES"]);
    let mut adapters = Vec::new();
    for device in &mut devices {
        let (status, _) = device.last_status()?;
        let flags = StatFlags::from_bits_retain(status.stat_flags);
        table.row([
            Cell::plain(device.number),
            Cell::plain(format!("{:#06x}", status.stat_flags)),
            Cell::plain(format!("{:#06x}", status.registry_flags)),
            Cell::plain(flags),
        ]);
        adapters.push(json!({
            "adapter": device.number,
            "stat_flags": status.stat_flags,
            "registry_stat_flags": status.registry_flags,
            "names": flags.names().collect::<Vec<_>>(),
        }));
    }
    if global.json {
        return output::print_json(&json!({ "adapters": adapters }));
    }
    Ok(table.write(&mut anstream::stdout())?)
}
