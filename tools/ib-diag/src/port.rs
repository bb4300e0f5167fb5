//! Enabling, disabling and resetting a port of any node.

use anyhow::{Context, Result, bail, ensure};
use ib_mad::{PhysicalState, PortInfo, PortState, attribute, method};

use crate::identity::has_link;
use crate::route::{Hop, Tracer};
use crate::{Failure, Request, Target};

/// What to do to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Lets a disabled port look for its neighbour again.
    Enable,
    /// Takes the link down, and keeps it down.
    Disable,
    /// Takes the link down, so that it trains again.
    Reset,
}

/// A port before and after an [`Action`].
pub struct Change {
    /// Its node.
    pub node: Hop,
    /// The port as it was.
    pub before: PortInfo,
    /// The port in the reply; `None` if that could not come back over the link that was cut.
    pub after: Option<PortInfo>,
    /// False if the port already was as the action would leave it, and nothing was sent.
    pub was_sent: bool,
}

/// Does `action`. Unless `force` is set, it refuses to cut a link that its own requests use.
pub fn change(
    tracer: &mut Tracer<'_, '_>,
    target: &Target,
    port: u8,
    action: Action,
    force: bool,
) -> Result<Change> {
    let node = tracer.visit(target.clone())?;
    let (name, count) = (node.name().to_string(), node.identity.port_count);
    ensure!(
        (1..=count).contains(&port),
        "{name} has no port {port}; its last is {count}"
    );
    let before = tracer.port_info(target, &node.identity, port)?;
    let is_disabled = before.physical_state() == PhysicalState::DISABLED;
    let wanted = match (action, is_disabled) {
        // Polling would also take a working link down.
        (Action::Enable, false) | (Action::Disable, true) => {
            let after = Some(before.clone());
            return Ok(Change {
                node,
                before,
                after,
                was_sent: false,
            });
        }
        (Action::Reset, true) => bail!("{name} port {port} is disabled; `enable` brings it back"),
        (Action::Disable, false) => PhysicalState::DISABLED,
        (Action::Enable, true) | (Action::Reset, false) => PhysicalState::POLLING,
    };
    let is_in_use = match has_link(&before).then(|| ports_in_use(tracer, target)) {
        None => false,
        Some(Ok(ports)) => ports.contains(&(node.identity.guid, port)),
        Some(Err(_)) if force => false,
        Some(Err(error)) => {
            return Err(error.context(
                "cannot tell whether this command uses that link; --force goes on regardless",
            ));
        }
    };
    ensure!(
        force || !is_in_use,
        "{name} port {port} holds a link that this command itself uses, so it might not be able to undo the change; --force cuts it regardless"
    );

    let mut request = Request::smp(target, attribute::PORT_INFO, port.into(), tracer.m_key);
    request.mad.set_method(method::SET);
    *request.mad.port_info_mut() = with_only(wanted, before.clone());
    let after = match tracer.session.ask(request)? {
        Ok(reply) => Some(reply.port_info().clone()),
        // A wrong M_Key is met with silence too, but then the link is still there.
        Err(Failure::Silent) if is_in_use => match tracer.port_info(target, &node.identity, port) {
            Ok(now) if action == Action::Disable && has_link(&now) => bail!(ignored(&name)),
            now => now.ok(),
        },
        Err(Failure::Silent) => bail!(ignored(&name)),
        Err(failure) => return Err(failure).context(format!("{name} refused the change")),
    };
    Ok(Change {
        node,
        before,
        after,
        was_sent: true,
    })
}

fn ignored(name: &str) -> String {
    format!("{name} answers a Get but not the Set, so it probably wants an M_Key (--m-key)")
}

/// A Set writes the whole attribute. The fields that have a code for "no change" get it, and the
/// others go back as they were read.
fn with_only(physical_state: PhysicalState, mut info: PortInfo) -> PortInfo {
    info.set_state(PortState::NO_CHANGE);
    info.set_physical_state(physical_state);
    info.set_link_width_enabled(0);
    info.set_link_speed_enabled(0);
    info.set_link_speed_ext_enabled(0);
    info.set_client_reregister(false);
    info
}

/// The ports, each with its node's GUID, that a request to `target` or its reply passes.
fn ports_in_use(tracer: &mut Tracer<'_, '_>, target: &Target) -> Result<Vec<(u64, u8)>> {
    let mut ports = Vec::new();
    if let Some(lid) = target.start() {
        let local = tracer.visit(Target::LOCAL)?;
        let own = local.lids.context("this port has no LID")?.base;
        // The tables may send the reply by other links than the request.
        for (source, destination) in [(own, lid), (lid, own)] {
            let mut hops = Vec::new();
            tracer.trace(source, destination, &mut hops)?;
            for hop in hops {
                let passed = hop.in_port.into_iter().chain(hop.out_port);
                ports.extend(passed.map(|port| (hop.identity.guid, port)));
            }
        }
    }
    for (index, prefix) in target.prefixes().enumerate() {
        let node = tracer.identity(&prefix)?;
        let passed = [node.port]
            .into_iter()
            .chain(target.hops().get(index).copied());
        ports.extend(passed.map(|port| (node.guid, port)));
    }
    Ok(ports)
}
