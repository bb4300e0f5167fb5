//! `mlx4ctl fabric` beside infiniband-diags, all through the built driver.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ib_topology::{End, Node, NodeType, Port, Topology};
use serde_json::Value;
use wait4::Wait4;

use crate::programs::{built, checkout, output_of};
use crate::table::{Row, mebibytes, median, times};

const ROUNDS: usize = 5;
const THEIR_TOOLS: [&str; 3] = ["ibnetdiscover", "iblinkinfo", "ibqueryerrors"];
const RADIX: u8 = 36;

/// Brings the subnet up, prints the environment that reaches the driver, and waits for the end of
/// its input. Without periodic sweeps the manager adds no packets.
const SERVE: &str = r#"
SIM_HOST=peer opensm -d2 -s 0 -f sm.log >/dev/null & manager=$!
until grep -qs 'SUBNET UP' sm.log; do kill -0 $manager; sleep 0.2; done
env -0; printf '\0'; cat
"#;

#[derive(Clone, Copy, Default)]
struct Cost {
    seconds: f64,
    mads: u64,
    peak_mebibytes: f64,
}

/// The environment of a running simulator.
struct Simulator(BTreeMap<String, String>);

impl Simulator {
    fn with<T>(
        topology: &Path,
        scratch: &Path,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let directory = tempfile::tempdir_in(scratch)?;
        let mut child = built("mlx4sim")?
            .current_dir(&directory)
            .args(["run", "--debug-log", "debug.log", "--fabric"])
            .arg(topology)
            .args(["--", "sh", "-ec", SERVE])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let entries = BufReader::new(child.stdout.take().context("no pipe")?).split(0);
        let variables = entries.map_while(|entry| {
            let entry = String::from_utf8_lossy(&entry.ok()?).into_owned();
            let (name, value) = entry.split_once('=')?;
            Some((name.into(), value.into()))
        });
        let simulator = Self(variables.collect());
        ensure!(!simulator.0.is_empty(), "the subnet did not come up");
        let result = work(&simulator);
        child.wait()?;
        result
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(&self.0);
        command
    }

    /// As the card counts them.
    fn packets_sent(&self) -> Result<u64> {
        let counters = output_of(self.command("mlx4ctl").args(["counters", "--json"]))?;
        let counters: Value = serde_json::from_str(&counters)?;
        let sent = counters["ports"][0]["xmit_packets"].as_u64();
        sent.context("no count of packets")
    }

    /// Runs `commands` in turn. The first one's output must hold `expected`.
    fn cost(&self, commands: &[&str], expected: &str) -> Result<Cost> {
        let (sent, mut cost) = (self.packets_sent()?, Cost::default());
        for (index, line) in commands.iter().enumerate() {
            let (program, argument) = line
                .split_once(' ')
                .map_or((*line, None), |(a, b)| (a, Some(b)));
            let (start, mut text) = (Instant::now(), String::new());
            let mut child = self
                .command(program)
                .args(argument)
                .stdout(Stdio::piped())
                .spawn()?;
            child
                .stdout
                .take()
                .context("no pipe")?
                .read_to_string(&mut text)?;
            let ended = child.wait4()?;
            cost.seconds += start.elapsed().as_secs_f64();
            cost.peak_mebibytes = cost.peak_mebibytes.max(mebibytes(ended.rusage.maxrss));
            ensure!(
                ended.status.success() && (index > 0 || text.contains(expected)),
                "{line}: {}\n{text:.2000}",
                ended.status
            );
        }
        cost.mads = self.packets_sent()? - sent;
        Ok(cost)
    }

    fn walk(&self, census: &str) -> Result<Cost> {
        self.cost(&["mlx4ctl fabric"], census)
    }
}

fn typical(costs: Vec<Cost>) -> Cost {
    Cost {
        seconds: median(costs.iter().map(|cost| cost.seconds).collect()),
        mads: costs[0].mads,
        peak_mebibytes: costs
            .iter()
            .map(|cost| cost.peak_mebibytes)
            .fold(0.0, f64::max),
    }
}

pub fn rows(scratch: &Path) -> Result<Vec<Row>> {
    let large_file = scratch.join("large.net");
    fs::write(&large_file, tenfold_tree().to_string())?;
    let (mut small, mut theirs, mut large) = (Vec::new(), Vec::new(), Vec::new());
    // The rounds alternate, so that a change in the machine's load falls on all three.
    Simulator::with(
        &checkout("tests/data/fat-tree-648.net"),
        scratch,
        |small_tree| {
            Simulator::with(&large_file, scratch, |large_tree| {
                for _ in 0..ROUNDS {
                    small.push(small_tree.walk("54 switches, 648 hosts and 1296 links")?);
                    theirs.push(small_tree.cost(&THEIR_TOOLS, "\"peer\"")?);
                    large.push(large_tree.walk("540 switches, 6480 hosts and 12960 links")?);
                }
                Ok(())
            })
        },
    )?;
    let [small, theirs, large] = [small, theirs, large].map(typical);
    let (speedup, growth) = (
        theirs.seconds / small.seconds,
        large.seconds / small.seconds,
    );
    let describe = |cost: Cost| format!("{:.2} s, {} MADs", cost.seconds, cost.mads);
    Ok(vec![
        Row {
            measure: "`mlx4ctl fabric`, 648 hosts".into(),
            result: describe(small),
            baseline: format!("`{}`: {}", THEIR_TOOLS.join("`, `"), describe(theirs)),
            ratio: format!("{} faster", times(speedup)),
            target: "At least 2x; fewer MADs",
            met: speedup >= 2.0 && small.mads < theirs.mads,
        },
        Row {
            measure: "`mlx4ctl fabric`, 6,480 hosts on 540 switches".into(),
            result: format!("{}, {:.0} MiB", describe(large), large.peak_mebibytes),
            baseline: format!("648 hosts on 54: {:.2} s", small.seconds),
            ratio: times(growth),
            target: "At most 12x; under 100 MiB",
            met: growth <= 12.0 && large.peak_mebibytes < 100.0,
        },
    ])
}

/// Ten times the hosts, switches and cables of the 648-host tree: three tiers of 36-port switches.
/// Each of 15 pods has 18 leaves with 24 hosts each, and 12 spines, which share 90 core switches.
fn tenfold_tree() -> Topology {
    const PODS: usize = 15;
    const CORES: usize = 90;
    fn add(tree: &mut Topology, name: String, node_type: NodeType, peers: &[usize]) -> usize {
        let node = tree.nodes.len();
        let port_count = if node_type == NodeType::Switch {
            RADIX
        } else {
            1
        };
        tree.nodes.push(Node {
            name,
            node_type,
            port_count,
            ..Node::default()
        });
        for &peer in peers {
            let free = |node: usize| End {
                node,
                port: tree.nodes[node].ports.len() as u8 + 1,
            };
            let (a, b) = (free(node), free(peer));
            tree.nodes[node].ports.insert(a.port, Port::to(b));
            tree.nodes[peer].ports.insert(b.port, Port::to(a));
        }
        node
    }
    let mut tree = Topology::default();
    for core in 0..CORES {
        add(&mut tree, format!("core{core}"), NodeType::Switch, &[]);
    }
    let mut cores = (0..CORES).cycle();
    let mut hosts = ["peer", "dut"]
        .map(String::from)
        .into_iter()
        .chain((2..).map(|host| format!("host{host}")));
    for pod in 0..PODS {
        let spines = (0..12).map(|spine| {
            let uplinks: Vec<_> = cores.by_ref().take(18).collect();
            add(
                &mut tree,
                format!("spine{pod}-{spine}"),
                NodeType::Switch,
                &uplinks,
            )
        });
        let spines: Vec<_> = spines.collect();
        for leaf in 0..18 {
            let leaf = add(
                &mut tree,
                format!("leaf{pod}-{leaf}"),
                NodeType::Switch,
                &spines,
            );
            for host in hosts.by_ref().take(24) {
                add(&mut tree, host, NodeType::Ca, &[leaf]);
            }
        }
    }
    tree
}
