//! A map of the fabric in SVG: switches in tiers, healthy hosts folded into their switch, and a
//! number at the place of each finding.

mod label;
mod layout;
mod shapes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::finding::count;
use crate::{Fabric, Finding, Severity};
use label::{is_switch, label, manager_on, shortened};
use layout::{CHARACTER, COUNT_HEIGHT, Frame, Item, Layout, MARGIN};
use shapes::{Colours, Curve, Point, Xml, rectangle};

/// Findings beyond these are marked by their colour, but not numbered or listed.
const MAX_LISTED: usize = 99;
const LINE: f32 = 17.0;
const BADGE: f32 = 9.0;

const SWITCH: Colours = ("#e8edf3", "#52657a");
const HOSTS: Colours = ("#dff2e1", "#4c9a5a");
const LANDMARK: Colours = ("#dcebff", "#2b6cc4");
const CABLE: &str = "#8ea2b8";

fn colours(severity: Severity) -> Colours {
    match severity {
        Severity::Problem => ("#fde0de", "#c9251c"),
        Severity::Warning => ("#ffefcc", "#b86e00"),
        Severity::Note => ("#eee6f7", "#7452a3"),
    }
}

/// The map, as a whole SVG file. `findings` are listed under it in their order.
pub fn svg<'a>(fabric: &'a Fabric, findings: &'a [Finding]) -> impl Display + 'a {
    Map::new(fabric, findings)
}

struct Map<'a> {
    fabric: &'a Fabric,
    findings: &'a [Finding],
    layout: Layout,
    /// The findings, by index, that mark each box and each cable.
    marked_boxes: BTreeMap<Item, BTreeSet<usize>>,
    marked_cables: BTreeMap<[Item; 2], BTreeSet<usize>>,
}

impl<'a> Map<'a> {
    fn new(fabric: &'a Fabric, findings: &'a [Finding]) -> Self {
        let mut marked_boxes = BTreeMap::<_, BTreeSet<_>>::new();
        let mut marked_cables = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, finding) in findings.iter().enumerate() {
            for &end in &finding.places {
                let near = Item::Node(end.node);
                let peer = fabric.peer(end);
                let far = peer.map_or(Item::Behind(end), |peer| Item::Node(peer.node));
                let is_cable = end.port != 0
                    && (fabric.is_switch(end.node)
                        || peer.is_none_or(|peer| finding.places.contains(&peer)));
                if is_cable {
                    marked_cables
                        .entry([near.min(far), near.max(far)])
                        .or_default()
                        .insert(index);
                }
                // A number is easier to find on a host's box than on its short cable.
                for item in [near, far].into_iter().take(1 + usize::from(is_cable)) {
                    if !is_cable || !is_switch(fabric, item) {
                        marked_boxes.entry(item).or_default().insert(index);
                    }
                }
            }
        }
        let landmarks = fabric.managers.keys().map(|end| end.node).chain([0]);
        let without_switch = (fabric.links().map(|link| [link.a.node, link.b.node]))
            .filter(|nodes| nodes.iter().all(|&node| !fabric.is_switch(node)));
        let others = (landmarks.chain(without_switch.flatten()).map(Item::Node))
            .chain(marked_boxes.keys().copied())
            .filter(|&item| !is_switch(fabric, item));
        Self {
            layout: Layout::new(fabric, &others.collect(), |item| {
                label(fabric, item).chars().count()
            }),
            fabric,
            findings,
            marked_boxes,
            marked_cables,
        }
    }

    fn worst(&self, marks: Option<&BTreeSet<usize>>) -> Option<Severity> {
        marks?
            .iter()
            .map(|&index| self.findings[index].severity)
            .min()
    }

    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let title = format!(
            "{}, seen from {}",
            self.fabric.census(),
            self.fabric.nodes[0].name()
        );
        writeln!(
            f,
            r#"<text x="{MARGIN}" y="30" font-size="15" font-weight="bold">{}</text>"#,
            Xml(&title)
        )?;
        let severities = [Severity::Problem, Severity::Warning, Severity::Note];
        let legend = [
            ("switch", SWITCH),
            ("count of healthy hosts", HOSTS),
            ("this computer, managers", LANDMARK),
        ];
        let mut x = MARGIN;
        for (text, colours) in legend
            .into_iter()
            .chain(severities.map(|each| (each.name(), self::colours(each))))
        {
            rectangle(
                f,
                Frame {
                    x,
                    y: 44.0,
                    width: 14.0,
                    height: 14.0,
                },
                colours,
            )?;
            writeln!(f, r#"<text x="{:.1}" y="55">{text}</text>"#, x + 19.0)?;
            x += text.len() as f32 * CHARACTER + 36.0;
        }
        Ok(())
    }

    /// Parallel cables are one line, which is thicker. Marked ones go on top.
    fn cables(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut bundles = BTreeMap::<[Item; 2], usize>::new();
        for link in self.fabric.links() {
            let [a, b] = [link.a.node, link.b.node].map(Item::Node);
            *bundles.entry([a.min(b), a.max(b)]).or_default() += 1;
        }
        let drawn = bundles
            .iter()
            .filter_map(|(&items, &cables)| Some((self.curve(items)?, items, cables)));
        let drawn: Vec<_> = drawn.collect();
        // Many lines must be paler, or they would be one grey field.
        let opacity = (8.0 / (drawn.len() as f32).sqrt()).clamp(0.12, 1.0);
        writeln!(
            f,
            r#"<g fill="none" stroke="{CABLE}" stroke-opacity="{opacity:.2}">"#
        )?;
        for (curve, items, cables) in drawn {
            match (
                cables,
                items.iter().all(|&item| is_switch(self.fabric, item)),
            ) {
                (1, true) => writeln!(f, r#"<path d="{curve}"/>"#)?,
                (_, true) => {
                    writeln!(f, r#"<path d="{curve}" stroke-width="{}"/>"#, cables.min(4))?
                }
                _ => writeln!(f, r#"<path d="{curve}" stroke-opacity="1"/>"#)?,
            }
        }
        writeln!(f, "</g>")?;
        for (&items, marks) in &self.marked_cables {
            if let (Some(curve), Some(severity)) = (self.curve(items), self.worst(Some(marks))) {
                let stroke = colours(severity).1;
                writeln!(
                    f,
                    r#"<path d="{curve}" fill="none" stroke="{stroke}" stroke-width="2.5"/>"#
                )?;
            }
        }
        Ok(())
    }

    fn curve(&self, items: [Item; 2]) -> Option<Curve> {
        let [a, b] = items.map(|item| self.layout.frames.get(&item).copied());
        let (a, b) = (a?, b?);
        let (upper, lower) = if a.y <= b.y { (a, b) } else { (b, a) };
        Some(if upper.y == lower.y {
            let rise = ((a.centre() - b.centre()).abs() / 5.0).clamp(24.0, 56.0);
            let bend = ((a.centre() + b.centre()) / 2.0, a.y - rise);
            Curve((a.centre() - 3.0, a.y), Some(bend), (b.centre() + 3.0, b.y))
        } else {
            Curve(
                (upper.centre(), upper.bottom()),
                None,
                (lower.centre(), lower.y),
            )
        })
    }

    fn boxes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fabric = self.fabric;
        for (&item, &frame) in &self.layout.frames {
            let (name, is_switch) = (label(fabric, item), is_switch(fabric, item));
            let tooltip = match item {
                Item::Node(node) => format!("{name} {:#018x}", fabric.nodes[node].identity.guid),
                Item::Behind(end) => format!("Behind {}", fabric.port_name(end)),
            };
            writeln!(f, "<g><title>{}</title>", Xml(&tooltip))?;
            let is_landmark =
                matches!(item, Item::Node(node) if node == 0 || manager_on(fabric, node).is_some());
            let plain = if is_landmark {
                LANDMARK
            } else if is_switch {
                SWITCH
            } else {
                HOSTS
            };
            rectangle(
                f,
                frame,
                self.worst(self.marked_boxes.get(&item))
                    .map_or(plain, colours),
            )?;
            let (x, y) = (frame.centre(), frame.y + frame.height / 2.0);
            let turn = if self.layout.is_narrow {
                " rotate(-90)"
            } else {
                ""
            };
            let name = shortened(&name);
            writeln!(
                f,
                r#"<text transform="translate({x:.1} {y:.1}){turn}" y="4" text-anchor="middle">{}</text></g>"#,
                Xml(&name)
            )?;
        }
        for (&switch, hosts) in self
            .layout
            .folded
            .iter()
            .filter(|(_, hosts)| !hosts.is_empty())
        {
            let Some(&above) = self.layout.frames.get(&Item::Node(switch)) else {
                continue;
            };
            let names: Vec<String> = hosts
                .iter()
                .map(|&host| label(fabric, Item::Node(host)))
                .collect();
            writeln!(f, "<g><title>{}</title>", Xml(&names.join(", ")))?;
            rectangle(
                f,
                Frame {
                    y: above.bottom(),
                    height: COUNT_HEIGHT,
                    ..above
                },
                HOSTS,
            )?;
            let text = match self.layout.is_narrow {
                true => hosts.len().to_string(),
                false => count(hosts.len(), "host"),
            };
            let (x, y) = (above.centre(), above.bottom() + 13.0);
            writeln!(
                f,
                r#"<text x="{x:.1}" y="{y:.1}" text-anchor="middle">{text}</text></g>"#
            )?;
        }
        Ok(())
    }

    fn badge(&self, f: &mut Formatter<'_>, index: usize, (x, y): Point) -> fmt::Result {
        let (fill, number) = (colours(self.findings[index].severity).1, index + 1);
        writeln!(
            f,
            r##"<circle cx="{x:.1}" cy="{y:.1}" r="{BADGE}" fill="{fill}" stroke="#fff"/>"##
        )?;
        let y = y + 4.0;
        writeln!(
            f,
            r##"<text x="{x:.1}" y="{y:.1}" text-anchor="middle" font-size="11" font-weight="bold" fill="#fff">{number}</text>"##
        )
    }

    fn badges(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const STEP: f32 = 2.0 * BADGE + 1.0;
        let on_boxes = self.marked_boxes.iter().filter_map(|(&item, marks)| {
            let frame = self.layout.frames.get(&item)?;
            Some(match is_switch(self.fabric, item) {
                true => (marks, (frame.centre(), frame.y - BADGE), -STEP),
                false => (marks, (frame.centre(), frame.bottom() + BADGE), STEP),
            })
        });
        let on_cables = (self.marked_cables.iter())
            .filter(|(items, _)| items.iter().all(|&item| is_switch(self.fabric, item)))
            .filter_map(|(&items, marks)| Some((marks, self.curve(items)?.middle(), STEP)));
        for (marks, (x, y), step) in on_boxes.chain(on_cables) {
            for (place, &index) in marks.range(..MAX_LISTED).take(3).enumerate() {
                self.badge(f, index, (x, y + step * place as f32))?;
            }
        }
        Ok(())
    }

    /// The lines under the map, each with the index of the finding that it starts.
    fn list(&self) -> Vec<(Option<usize>, String)> {
        let columns = ((self.layout.width - 2.0 * MARGIN - 28.0) / CHARACTER) as usize;
        let mut lines = Vec::new();
        for (index, finding) in self.findings.iter().enumerate().take(MAX_LISTED) {
            lines.push((Some(index), String::new()));
            for word in finding.message.split(' ') {
                match lines.last_mut() {
                    Some((_, line)) if line.chars().count() + word.chars().count() < columns => {
                        line.extend([word, " "])
                    }
                    _ => lines.push((None, format!("{word} "))),
                }
            }
        }
        match self.findings.len() {
            0 => lines.push((None, "Nothing is wrong.".into())),
            1..=MAX_LISTED => {}
            all => lines.push((None, format!("And {} more.", all - MAX_LISTED))),
        }
        lines
    }
}

impl Display for Map<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut y = self.layout.height + 60.0;
        let advance = |index: Option<usize>| LINE + if index.is_some() { 6.0 } else { 0.0 };
        let lines = self.list();
        let height = y + lines.iter().map(|(index, _)| advance(*index)).sum::<f32>() + MARGIN;
        let (width, height) = (self.layout.width.ceil(), height.ceil());
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Consolas, DejaVu Sans Mono, monospace" font-size="12" fill="#1c2530">"##
        )?;
        writeln!(
            f,
            r##"<rect width="{width}" height="{height}" fill="#fff"/>"##
        )?;
        self.heading(f)?;
        self.cables(f)?;
        self.boxes(f)?;
        self.badges(f)?;
        for (index, line) in lines {
            y += advance(index);
            if let Some(index) = index {
                self.badge(f, index, (MARGIN + BADGE, y - 4.0))?;
            }
            writeln!(
                f,
                r#"<text x="{}" y="{y:.1}">{}</text>"#,
                MARGIN + 28.0,
                Xml(line.trim_end())
            )?;
        }
        writeln!(f, "</svg>")
    }
}
