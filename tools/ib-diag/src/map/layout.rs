//! Where each node goes on the map.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ib_topology::End;

use crate::Fabric;

/// From so many columns on, names run upwards, so that the columns can be narrow.
const NARROW_FROM: usize = 9;
pub(super) const MARGIN: f32 = 24.0;
/// Room for the title and the legend.
const TOP: f32 = 96.0;
const MIN_WIDTH: f32 = 760.0;
/// The width of a character of the map's monospaced font.
pub(super) const CHARACTER: f32 = 7.3;
/// Longer names are cut. Each box has the whole one as its tooltip.
pub(super) const MAX_NAME: usize = 28;
const THICKNESS: f32 = 24.0;
const GAP: f32 = 8.0;
/// The height of the count of hosts under a switch.
pub(super) const COUNT_HEIGHT: f32 = 18.0;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

impl Frame {
    pub fn centre(self) -> f32 {
        self.x + self.width / 2.0
    }

    pub fn bottom(self) -> f32 {
        self.y + self.height
    }
}

/// What has a box of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    Node(usize),
    /// Whatever is, or should be, behind a port whose neighbour is unknown.
    Behind(End),
}

pub(super) struct Layout {
    pub frames: BTreeMap<Item, Frame>,
    /// For each switch, the hosts that have no box of their own.
    pub folded: BTreeMap<usize, Vec<usize>>,
    /// Whether names run upwards.
    pub is_narrow: bool,
    pub width: f32,
    pub height: f32,
}

impl Layout {
    /// Places every switch, and under them `others`. `length` is that of an item's name.
    pub fn new(fabric: &Fabric, others: &BTreeSet<Item>, length: impl Fn(Item) -> usize) -> Self {
        let neighbours = |node| {
            fabric
                .ends_of(node)
                .filter_map(|end| Some(fabric.peer(end)?.node))
        };
        let mut folded = BTreeMap::<usize, Vec<usize>>::new();
        for switch in (0..fabric.nodes.len()).filter(|&node| fabric.is_switch(node)) {
            let is_folded =
                |&node: &usize| !fabric.is_switch(node) && !others.contains(&Item::Node(node));
            let hosts: BTreeSet<usize> = neighbours(switch).filter(is_folded).collect();
            folded.insert(switch, hosts.into_iter().collect());
        }
        let tiers = tiers(fabric);
        let columns = tiers
            .iter()
            .map(Vec::len)
            .max()
            .unwrap_or(0)
            .max(others.len());
        let is_narrow = columns >= NARROW_FROM;
        let size = |items: &[Item]| {
            let longest = items.iter().map(|&item| length(item)).max().unwrap_or(0);
            let long = longest.min(MAX_NAME) as f32 * CHARACTER + 16.0;
            if is_narrow {
                (THICKNESS, long)
            } else {
                (long.max(72.0), THICKNESS)
            }
        };
        let mut hosts: Vec<Item> = others.iter().copied().collect();
        let rows = tiers.iter().chain([&hosts]);
        let widest = rows
            .map(|row| row.len() as f32 * (size(row).0 + GAP))
            .fold(0.0, f32::max);
        let inner = widest.max(MIN_WIDTH);
        let tier_gap = (inner / 6.0).clamp(90.0, 400.0);

        let mut frames = BTreeMap::new();
        let mut y = TOP;
        for (index, tier) in tiers.iter().rev().enumerate() {
            y += if index == 0 { 0.0 } else { tier_gap };
            let (width, height) = size(tier);
            let pitch = inner / tier.len() as f32;
            for (column, &item) in tier.iter().enumerate() {
                let x = MARGIN + (column as f32 + 0.5) * pitch - width / 2.0;
                frames.insert(
                    item,
                    Frame {
                        x,
                        y,
                        width,
                        height,
                    },
                );
            }
            y += height;
        }

        // Each host goes as near to below its switch as the hosts beside it allow.
        y += COUNT_HEIGHT + 44.0;
        let above = |item: Item| {
            let node = match item {
                Item::Node(host) => neighbours(host).next(),
                Item::Behind(end) => Some(end.node),
            };
            let frame = node.and_then(|node| frames.get(&Item::Node(node)));
            frame.map_or(MARGIN + inner / 2.0, |frame: &Frame| frame.centre())
        };
        hosts.sort_by(|&a, &b| above(a).total_cmp(&above(b)));
        let (width, height) = size(&hosts);
        let wishes: Vec<f32> = hosts
            .iter()
            .map(|&host| above(host) - width / 2.0)
            .collect();
        let mut free = MARGIN;
        for (index, (&host, &wish)) in hosts.iter().zip(&wishes).enumerate() {
            let siblings = wishes[index + 1..]
                .iter()
                .take_while(|&&next| next == wish)
                .count();
            let last_possible = MARGIN + inner + GAP - (hosts.len() - index) as f32 * (width + GAP);
            let x = (wish - siblings as f32 * (width + GAP) / 2.0)
                .min(last_possible)
                .max(free);
            frames.insert(
                host,
                Frame {
                    x,
                    y,
                    width,
                    height,
                },
            );
            free = x + width + GAP;
        }
        Self {
            frames,
            folded,
            is_narrow,
            width: inner + 2.0 * MARGIN,
            height: y + height,
        }
    }
}

/// The switches by their distance from the leaves, each tier in the order of its names.
fn tiers(fabric: &Fabric) -> Vec<Vec<Item>> {
    let neighbours = |node| {
        fabric
            .ends_of(node)
            .filter_map(|end| Some(fabric.peer(end)?.node))
    };
    let switches = (0..fabric.nodes.len()).filter(|&node| fabric.is_switch(node));
    let hosts = |switch| {
        neighbours(switch)
            .filter(|&node| !fabric.is_switch(node))
            .count()
    };
    // A manager or a gateway on a spine does not make it a leaf.
    let most = switches.clone().map(hosts).max().unwrap_or(0);
    let leaves = switches.filter(|&switch| 4 * hosts(switch) > most);
    let mut queue: VecDeque<(usize, usize)> = leaves.map(|leaf| (leaf, 0)).collect();
    let mut seen: BTreeSet<usize> = queue.iter().map(|&(leaf, _)| leaf).collect();
    let mut tiers: Vec<Vec<usize>> = Vec::new();
    while let Some((switch, tier)) = queue.pop_front() {
        tiers.resize_with(tier + 1, Vec::new);
        tiers[tier].push(switch);
        let above = neighbours(switch).filter(|&node| fabric.is_switch(node) && seen.insert(node));
        queue.extend(above.map(|node| (node, tier + 1)));
    }
    let sorted = |mut tier: Vec<usize>| {
        tier.sort_by_cached_key(|&node| natural(&fabric.nodes[node].description));
        tier.into_iter().map(Item::Node).collect()
    };
    tiers.into_iter().map(sorted).collect()
}

/// A key by which `leaf2` comes before `leaf10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                0
            },
            run.into(),
        )
    })
    .collect()
}
