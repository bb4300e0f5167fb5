//! `mlx4ctl fabric`.

mod json;
mod text;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ib_diag::{End, Session, Severity};
use ib_topology::Topology;

use crate::options::{Global, Usage};
use crate::output::Destination;
use crate::remote::{self, Connection, Timing};
use crate::{number, output};

/// Far above the dump of a full subnet.
const MAX_TOPOLOGY_SIZE: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
It only reads, and needs no subnet manager. Exits with 1 if it finds a problem.

Examples:
  mlx4ctl fabric
  mlx4ctl fabric --topology good.net  While all is well
  mlx4ctl fabric --compare good.net   What has come, gone or moved since
  mlx4ctl fabric --svg map.svg
  mlx4ctl fabric --m-key 0x1234")]
pub struct Args {
    /// List every link
    #[arg(long, short)]
    links: bool,
    /// Save the topology in ibnetdiscover's format; - is standard output
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Name what differs from a saved topology; - is standard input
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Draw a map; - is standard output
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// An M_Key to try; repeat it if the nodes have several
    #[arg(long, value_name = "KEY", value_parser = number::parse::<u64>)]
    m_key: Vec<u64>,
    /// How many SMPs may be in flight; lower it if switches drop them
    #[arg(long, short, value_name = "N", default_value_t = remote::WINDOW, value_parser = clap::value_parser!(u8).range(1..=64))]
    outstanding: u8,
    #[command(flatten)]
    timing: Timing,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let to_stdout =
        [&args.topology, &args.svg].map(|path| path.as_deref().is_some_and(output::is_stdout));
    if global.json && to_stdout.contains(&true) {
        bail!(Usage(
            "--json already takes standard output; name a file".into()
        ));
    }
    let resolved = |path: &Option<PathBuf>| {
        let path = path.as_deref().filter(|path| !output::is_stdout(path))?;
        path.canonicalize()
            .or_else(|_| std::path::absolute(path))
            .ok()
    };
    let svg = resolved(&args.svg);
    let shares_file = svg.is_some() && [&args.topology, &args.compare].map(resolved).contains(&svg);
    if shares_file || to_stdout == [true; 2] {
        bail!(Usage("--svg needs a file of its own".into()));
    }
    // A bad file should be known before a long walk.
    let saved = args.compare.as_deref().map(load).transpose()?;
    let topology_file = args
        .topology
        .as_deref()
        .map(Destination::create)
        .transpose()?;
    let svg_file = args.svg.as_deref().map(Destination::create).transpose()?;

    let mut connection = Connection::for_reading(global, args.timing)?.with_progress_bar();
    let mut session = Session::new(&mut connection, args.outstanding.into());
    let mut fabric = ib_diag::walk(&mut session, &args.m_key)?;
    let other_ports = std::mem::take(&mut connection.other_linked_ports);
    drop(connection);
    for port in other_ports.into_iter().filter(|_| global.port.is_none()) {
        if !fabric
            .links()
            .any(|link| [link.a, link.b].contains(&End { node: 0, port }))
        {
            output::inform(format_args!(
                "Port {port} has a link that this walk did not reach; --port {port} starts there."
            ));
        }
    }
    let has_links = fabric.links().next().is_some();
    if let Some(saved) = &saved {
        ib_diag::name_silent_nodes(saved, &mut fabric);
    }
    let mut findings = ib_diag::diagnose(&fabric);
    if let Some(saved) = saved.filter(|_| has_links) {
        findings.extend(ib_diag::compare(&saved, &fabric));
        findings.sort_by_key(|finding| finding.severity);
    }

    // The files come first: a reader of the report may leave early.
    if let Some(file) = svg_file {
        file.write(|out| write!(out, "{}", ib_diag::map::svg(&fabric, &findings)))?;
    }
    match topology_file {
        Some(file) if has_links => file.write(|out| write!(out, "{}", fabric.topology()))?,
        Some(_) => output::warn("no other node was reached, so the topology is not saved"),
        None => {}
    }
    let mut report = Vec::new();
    if global.json {
        output::json_line(&mut report, &json::report(&fabric, &findings))?;
    } else {
        text::write(&mut report, &fabric, &findings, args.links)?;
    }
    match to_stdout.contains(&true) {
        true => anstream::stderr().write_all(&report)?,
        false => anstream::stdout().write_all(&report)?,
    }
    let problems = findings
        .iter()
        .filter(|each| each.severity == Severity::Problem);
    crate::finding::fail_on(problems.count())
}

fn load(path: &Path) -> Result<Topology> {
    let read = || {
        let source: Box<dyn Read> = match output::is_stdout(path) {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        let size = source.take(MAX_TOPOLOGY_SIZE).read_to_end(&mut bytes)?;
        ensure!(
            (size as u64) < MAX_TOPOLOGY_SIZE,
            "a topology must be under {} MiB",
            MAX_TOPOLOGY_SIZE >> 20
        );
        Ok(Topology::parse(&bytes)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
