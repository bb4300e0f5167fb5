//! The path of packets between two LIDs, as the switches' tables have it.
//!
//! Every request is directed, so that the trace can reach the switch whose table is wrong.

use anyhow::{Context, Result, bail, ensure};
use ib_mad::{Mad, PortInfo, attribute};
use ib_topology::Lids;

use crate::identity::{self, description, has_link};
use crate::{Identity, Name, Request, Session, Target};

const LIDS_IN_BLOCK: u16 = 64;

/// A node on the path.
#[derive(Clone, Debug)]
pub struct Hop {
    /// Who it is.
    pub identity: Identity,
    /// Its NodeDescription as it came.
    pub description: String,
    /// Its LIDs.
    pub lids: Option<Lids>,
    /// The port by which packets come in; none at the source.
    pub in_port: Option<u8>,
    /// The port by which they leave; none at the destination.
    pub out_port: Option<u8>,
    route: Target,
}

impl Hop {
    /// What sentences call it.
    pub fn name(&self) -> Name<'_> {
        Name {
            description: &self.description,
            guid: self.identity.guid,
        }
    }

    fn has_lid(&self, lid: u16) -> bool {
        self.lids
            .is_some_and(|lids| lid >> lids.lmc == lids.base >> lids.lmc)
    }
}

/// Reads single nodes, with one M_Key.
pub struct Tracer<'a, 'b> {
    /// Where the requests go.
    pub session: &'a mut Session<'b>,
    /// The key in each of them.
    pub m_key: u64,
}

impl Tracer<'_, '_> {
    /// Fills `hops` with the path from `source` to `destination`. If the path breaks off, `hops`
    /// has it up to there, and the error says why.
    pub fn trace(&mut self, source: u16, destination: u16, hops: &mut Vec<Hop>) -> Result<()> {
        let mut approach = vec![self.visit(Target::LOCAL)?];
        (self.extend(&mut approach, source))
            .with_context(|| format!("cannot reach the source, LID {source}"))?;
        let mut first = approach.pop().context("a path has a start")?;
        first.in_port = None;
        // An SMP cannot pass through a host, so its neighbour is reached as it was on the way there.
        let neighbour = approach.pop().filter(|_| !first.identity.is_switch());
        match neighbour.filter(|_| !first.has_lid(destination)) {
            Some(mut neighbour) => {
                first.out_port = Some(first.identity.port);
                neighbour.in_port = neighbour.out_port.take();
                hops.extend([first, neighbour]);
            }
            None => hops.push(first),
        }
        self.extend(hops, destination)
    }

    /// Follows the tables from the last of `hops` to `lid`.
    pub(crate) fn extend(&mut self, hops: &mut Vec<Hop>, lid: u16) -> Result<()> {
        while let Some((here, earlier)) =
            hops.split_last_mut().filter(|(here, _)| !here.has_lid(lid))
        {
            let name = here.name().to_string();
            let is_here = |hop: &Hop| hop.identity.guid == here.identity.guid;
            let port = if here.identity.is_switch() {
                ensure!(
                    !earlier.iter().any(is_here),
                    "the tables send LID {lid} in a loop, back to {name}"
                );
                self.look_up(here, lid)?
            } else {
                ensure!(
                    earlier.is_empty(),
                    "the path ends at {name}, which does not have LID {lid}"
                );
                here.identity.port
            };
            here.out_port = Some(port);
            let info = self.port_info(&here.route, &here.identity, port)?;
            ensure!(
                has_link(&info),
                "{name} sends LID {lid} to port {port}, which has no link"
            );
            let route =
                (here.route.through(port)).context("a directed route has at most 63 hops")?;
            let mut next =
                (self.visit(route)).with_context(|| format!("behind {name} port {port}"))?;
            next.in_port = Some(next.identity.port);
            hops.push(next);
        }
        Ok(())
    }

    /// The port to which a switch forwards `lid`.
    fn look_up(&mut self, switch: &Hop, lid: u16) -> Result<u8> {
        const LINEAR_FDB_TOP: usize = 6;
        let info = self.get(&switch.route, attribute::SWITCH_INFO, 0)?;
        let top = [LINEAR_FDB_TOP, LINEAR_FDB_TOP + 1].map(|index| info.smp_data()[index]);
        // A switch ignores the entries above the top, whatever they hold.
        if lid <= u16::from_be_bytes(top) {
            let block = (lid / LIDS_IN_BLOCK).into();
            let table = self.get(&switch.route, attribute::LINEAR_FORWARDING_TABLE, block)?;
            let port = table.smp_data()[usize::from(lid % LIDS_IN_BLOCK)];
            if (1..=switch.identity.port_count).contains(&port) {
                return Ok(port);
            }
        }
        bail!("{} has no route to LID {lid}", switch.name())
    }

    /// Reads who is at `route`.
    pub fn visit(&mut self, route: Target) -> Result<Hop> {
        let identity = self.identity(&route)?;
        let name = self.get(&route, attribute::NODE_DESCRIPTION, 0)?;
        let info = self.port_info(&route, &identity, identity.end_port(identity.port))?;
        Ok(Hop {
            identity,
            description: description(name.smp_data()),
            lids: identity::lids(&info),
            in_port: None,
            out_port: None,
            route,
        })
    }

    /// Reads the NodeInfo at `route`.
    pub fn identity(&mut self, route: &Target) -> Result<Identity> {
        let reply = self.get(route, attribute::NODE_INFO, 0)?;
        Identity::of(reply).with_context(|| asking(route, attribute::NODE_INFO))
    }

    pub(crate) fn port_info(
        &mut self,
        route: &Target,
        node: &Identity,
        port: u8,
    ) -> Result<PortInfo> {
        let reply = self.get(route, attribute::PORT_INFO, port.into())?;
        (node.port_info(reply, port, node.port))
            .with_context(|| asking(route, attribute::PORT_INFO))
    }

    fn get(&mut self, route: &Target, attribute: u16, modifier: u32) -> Result<Mad> {
        let answer = self
            .session
            .ask(Request::smp(route, attribute, modifier, self.m_key))?;
        answer.with_context(|| asking(route, attribute))
    }
}

fn asking(route: &Target, attribute: u16) -> String {
    format!(
        "cannot read {} at {}",
        identity::attribute_name(attribute),
        route.in_words()
    )
}
