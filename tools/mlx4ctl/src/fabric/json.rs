//! The fabric as JSON. Structures take a tenth of the memory of `serde_json::Value`.

use ib_diag::{End, Fabric, Finding, Severity};
use serde::Serialize;

use crate::remote::guid;

#[derive(Serialize)]
pub struct Report<'a> {
    healthy: bool,
    nodes: Vec<Node<'a>>,
    links: Vec<Link>,
    managers: Vec<Manager>,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    guid: String,
    r#type: &'static str,
    description: &'a str,
    port_count: u8,
    lid: Option<u16>,
    route: Option<String>,
}

#[derive(Serialize)]
struct Port {
    guid: String,
    port: u8,
    lid: Option<u16>,
}

#[derive(Serialize)]
struct Link {
    a: Port,
    b: Port,
    width: Option<u8>,
    speed: Option<&'static str>,
    state: Option<&'static str>,
}

#[derive(Serialize)]
struct Manager {
    #[serde(flatten)]
    port: Port,
    state: Option<&'static str>,
    priority: Option<u8>,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    severity: &'static str,
    code: &'static str,
    message: &'a str,
    advice: &'a str,
    route: Option<String>,
    ports: Vec<Port>,
}

pub fn report<'a>(fabric: &'a Fabric, findings: &'a [Finding]) -> Report<'a> {
    let lid = |end| fabric.lids(end).map(|lids| lids.base);
    let port = |end: End| Port {
        guid: guid(fabric.nodes[end.node].identity.guid),
        port: end.port,
        lid: lid(end),
    };
    let nodes = fabric.nodes.iter().enumerate().map(|(index, node)| Node {
        guid: guid(node.identity.guid),
        r#type: node.identity.type_name(),
        description: &node.description,
        port_count: node.identity.port_count,
        lid: lid(fabric.first_port(index)),
        route: fabric
            .route(fabric.first_port(index))
            .map(ToString::to_string),
    });
    let links = fabric.links().map(|link| Link {
        a: port(link.a),
        b: port(link.b),
        width: link.rate.map(|rate| rate.lanes),
        speed: link.rate.map(|rate| rate.speed.name()),
        state: link.state.map(|state| state.name()),
    });
    let managers = fabric.managers.iter().map(|(&end, manager)| Manager {
        port: port(end),
        state: manager.ok().map(|manager| manager.state_name()),
        priority: manager.ok().map(|manager| manager.priority),
    });
    let described = findings.iter().map(|finding| FindingJson {
        severity: finding.severity.name(),
        code: finding.code,
        message: &finding.message,
        advice: &finding.advice,
        route: finding.route.as_ref().map(ToString::to_string),
        ports: finding.places.iter().copied().map(port).collect(),
    });
    Report {
        healthy: findings
            .iter()
            .all(|finding| finding.severity != Severity::Problem),
        nodes: nodes.collect(),
        links: links.collect(),
        managers: managers.collect(),
        findings: described.collect(),
    }
}
