//! `--svg`, as an XML parser sees it.

use std::collections::BTreeMap;

use ib_topology::Topology;
use mlx4_tests::data;
use roxmltree::{Document, Node};

use super::fabrics::{self, small_tree};
use super::rig::{Rig, findings};

fn map(topology: &Topology, commands: &[&str]) -> String {
    let fabric = Rig::new(topology, commands).walk();
    ib_diag::map::svg(&fabric, &findings(&fabric)).to_string()
}

/// A rectangle with a text in it.
#[derive(Debug)]
struct Labelled<'a> {
    text: &'a str,
    fill: &'a str,
    x: [f32; 2],
    y: [f32; 2],
}

fn number(node: Node<'_, '_>, attribute: &str) -> f32 {
    node.attribute(attribute).unwrap().parse().unwrap()
}

/// Also asserts that they lie within the picture, and that no two overlap.
fn boxes<'a>(document: &'a Document<'_>) -> Vec<Labelled<'a>> {
    let boxes = document
        .descendants()
        .filter(|node| node.has_tag_name("g"))
        .filter_map(|group| {
            let child = |name| group.children().find(|child| child.has_tag_name(name));
            let rect = child("rect")?;
            let span = |start, size| {
                [
                    number(rect, start),
                    number(rect, start) + number(rect, size),
                ]
            };
            Some(Labelled {
                text: child("text")?.text()?,
                fill: rect.attribute("fill")?,
                x: span("x", "width"),
                y: span("y", "height"),
            })
        });
    let (boxes, root) = (Vec::from_iter(boxes), document.root_element());
    let meet = |a: [f32; 2], b: [f32; 2]| a[0] + 0.2 < b[1] && b[0] + 0.2 < a[1];
    for (index, one) in boxes.iter().enumerate() {
        assert!(
            one.x[0] >= 0.0
                && one.x[1] <= number(root, "width")
                && one.y[1] <= number(root, "height"),
            "{one:?}"
        );
        for other in &boxes[..index] {
            assert!(
                !(meet(one.x, other.x) && meet(one.y, other.y)),
                "{one:?} {other:?}"
            );
        }
    }
    boxes
}

#[test]
fn a_large_tree_has_two_tiers_folded_hosts_and_marked_faults() {
    let topology = Topology::parse(&std::fs::read(data("fat-tree-648.net")).unwrap()).unwrap();
    let svg = map(
        &topology,
        &[r#"Error "leaf20"[5] 100"#, r#"Cable "leaf7"[3] 1xSDR"#],
    );
    let document = Document::parse(&svg).unwrap();
    assert!(number(document.root_element(), "width") <= 1280.0);
    let boxes = boxes(&document);
    let mut rows = BTreeMap::<u32, Vec<&Labelled>>::new();
    for each in &boxes {
        rows.entry(each.y[0] as u32).or_default().push(each);
    }
    let rows: Vec<Vec<&Labelled>> = rows.into_values().collect();
    let texts = |row: usize| {
        let mut row = rows[row].clone();
        row.sort_by(|a, b| a.x[0].total_cmp(&b.x[0]));
        row.iter()
            .map(|each| each.text.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        texts(0),
        Vec::from_iter((0..18).map(|index| format!("spine{index}")))
    );
    assert_eq!(
        texts(1),
        Vec::from_iter((0..36).map(|index| format!("leaf{index}")))
    );
    let folded: u32 = texts(2)
        .iter()
        .map(|count| count.parse::<u32>().unwrap())
        .sum();
    assert_eq!((folded, rows[3].len()), (645, 3));
    let faults = rows[3].iter().filter(|each| each.fill == "#fde0de");
    assert_eq!(faults.count(), 2);
}

#[test]
fn no_boxes_overlap_on_any_fabric() {
    for seed in 0..40 {
        let topology = fabrics::random(seed);
        let svg = map(&topology, &["Error host0 100", "Cable switch1 1xSDR"]);
        let document = Document::parse(&svg).unwrap();
        let switches = |name: &&str| name.starts_with("switch");
        let drawn = boxes(&document)
            .iter()
            .map(|each| each.text)
            .filter(switches)
            .count();
        assert_eq!(
            drawn,
            topology
                .nodes
                .iter()
                .map(|node| node.label())
                .filter(switches)
                .count(),
            "seed {seed}"
        );
    }
}

#[test]
fn descriptions_stay_text() {
    let mut topology = small_tree();
    let markup = "</text><script>&amp;]]>";
    for (name, description) in [("leaf1", markup), ("host7", "\x1b[2J\u{202e}\u{fffe}\n\"é")] {
        let node = topology.nodes.iter_mut().find(|node| node.name == name);
        node.unwrap().description = Some(description.into());
    }
    let commands = ["Cable host7 1xSDR", "Cable host4 1xSDR"];
    let svg = map(&topology, &commands);
    let document = Document::parse(&svg).unwrap();
    assert!(
        !document
            .descendants()
            .any(|node| node.has_tag_name("script"))
    );
    assert!(boxes(&document).iter().any(|each| each.text == markup));
    let fabric = Rig::new(&topology, &commands).walk();
    let message = &findings(&fabric)[1].message;
    assert!(
        message.contains(r#""\u{1b}[2J\u{202e}\u{fffe}\n\"é" port 1"#),
        "{message}"
    );
}
