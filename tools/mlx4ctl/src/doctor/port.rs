//! Why a port does not work.

use anyhow::{Result, ensure};
use ib_mad::{Mad, PhysicalState, PortInfo, PortState, attribute, class};
use mlx4_abi::ioctl::status::{Port, Status};

use super::{Finding, cable, manager};
use crate::device::Device;
use crate::finding::Severity::{self, Note, Problem, Warning};
use crate::remote::{Connection, Timing};

const TIMING: Timing = Timing {
    timeout: 500,
    tries: 2,
};
/// From this level on, a port also drops a Get that has the wrong M_Key.
const PROTECTS_GETS: u8 = 2;

/// `if_unused` is how much it matters if this port carries no InfiniBand at all. What was found
/// before an error stays in `findings`.
pub(super) fn examine(
    device: &Device,
    status: &Status,
    port: &Port,
    if_unused: Severity,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    if port.link_layer == Port::ETHERNET {
        findings.extend(ethernet(port, if_unused));
        return Ok(());
    }
    if port.registry_link_layer == Port::ETHERNET {
        let message = format!(
            "Port{}Type asks for Ethernet, but the firmware offers only InfiniBand here.",
            port.port
        );
        findings.push(Finding::new(Note, "port_type", message));
    }
    if port.open_failed != 0 {
        let advice = "The System event log has its answer. Restarting the adapter tries again.";
        findings.push(
            Finding::new(
                Problem,
                "port_not_opened",
                "The firmware refused to open the port.",
            )
            .advise(advice),
        );
        return Ok(());
    }
    findings.extend(cable::flapping(port, status.uptime_ns));
    let request = Mad::get(
        class::SUBN_LID_ROUTED,
        attribute::PORT_INFO,
        port.port.into(),
        0,
    );
    let response = device.local_mad(port.port, &request)?;
    ensure!(
        response.status() == 0,
        "the firmware answered {}",
        response.summary()
    );
    let info = response.port_info();
    if info.state() <= PortState::DOWN {
        findings.push(link_down(port.port, info.physical_state(), if_unused));
        return Ok(());
    }
    findings.extend(violations(info));
    findings.extend(progress(info));
    findings.extend(cable::errors(device, port.port)?);

    // On a protected subnet an SMP without the key would be dropped, and raise a trap.
    let sends_smps = status.secure_host == 0 && info.m_key_protect_bits() < PROTECTS_GETS;
    let mut connection = Connection::open(Some(device.number), Some(port.port), TIMING)?;
    let session = &mut connection.session();
    findings.extend(cable::rate(
        sends_smps.then_some(&mut *session),
        port,
        info,
    )?);
    if info.state() == PortState::ACTIVE {
        findings.push(manager::examine(
            session,
            info.sm_lid(),
            &device.pkeys(port.port)?,
            sends_smps,
        )?);
    }
    Ok(())
}

/// Says what made the port an Ethernet port, since that decides what would change it.
fn ethernet(port: &Port, severity: Severity) -> Vec<Finding> {
    const MLXCONFIG: &str =
        "To use it, set its link type to InfiniBand in the firmware (mlxconfig).";
    let value = format!("Port{}Type", port.port);
    let set_value =
        format!("To use it, set {value} to `ib` in the registry, and restart the adapter.");
    let (severity_of_cause, cause, advice) = match (port.link_layer_source, port.registry_link_layer) {
        (Port::BY_REGISTRY, _) => (Note, format!("{value} in the registry chose Ethernet."), set_value),
        (Port::BY_SENSING, _) => (
            Note,
            "The port can be either, and sensed Ethernet on its cable. An automatic port at the other end may have settled on that.".into(),
            set_value,
        ),
        (_, Port::INFINIBAND) => (
            Warning,
            format!("{value} asks for InfiniBand, but the firmware offers only Ethernet here."),
            MLXCONFIG.into(),
        ),
        _ => (
            Note,
            "Ethernet is configured in the firmware; it was not sensed.".into(),
            format!("{MLXCONFIG} A port that the firmware lets be either also obeys {value} in the registry."),
        ),
    };
    vec![
        Finding::new(
            severity,
            "ethernet_port",
            "This is an Ethernet port, which the driver leaves alone.",
        ),
        Finding::new(severity_of_cause, "port_type", cause).advise(advice),
    ]
}

fn link_down(port: u8, physical: PhysicalState, severity: Severity) -> Finding {
    let advice = match physical {
        PhysicalState::DISABLED => {
            format!("Management has disabled the port; `mlx4ctl port 0 {port} enable` enables it.")
        }
        PhysicalState::TRAINING => {
            "The other end is there. If the link stays in training, try another cable.".into()
        }
        _ => {
            "Nothing answers on the cable: check it, and that the other end is powered and enabled."
                .into()
        }
    };
    Finding::new(
        severity,
        "link_down",
        format!("The link is down ({physical})."),
    )
    .advise(advice)
}

/// How far the subnet manager has brought a port that has a link.
fn progress(info: &PortInfo) -> Option<Finding> {
    Some(match info.state() {
        // A manager is there, and is being refused.
        PortState::INIT if info.m_key_violations() != 0 => return None,
        PortState::INIT => {
            Finding::new(Problem, "no_subnet_manager", "The link is up but stays in Init: no subnet manager has configured the port.")
                .advise("Start one, such as OpenSM. If one is running, `mlx4ctl trace` shows whether its SMPs arrive.")
        }
        PortState::ARMED => Finding::new(Problem, "armed", "The subnet manager armed the port but has not made it Active.")
            .advise("Its log says why. The port at the other end must be armed too."),
        _ => Finding::new(Severity::Ok, "active", format!("Active, with LID {}.", info.lid())),
    })
}

/// On a port that is Active these counts may be old, so they are only warnings.
fn violations(info: &PortInfo) -> impl Iterator<Item = Finding> {
    let is_active = info.state() == PortState::ACTIVE;
    let severity = if is_active { Warning } else { Problem };
    let m_key_advice = if is_active {
        "The port is Active, so the sender may be another tool. `mlx4ctl trace` shows it if it tries again."
    } else {
        "Give the subnet manager the port's M_Key, or restart the adapter, which forgets it."
    };
    let kinds = [
        (
            info.m_key_violations(),
            "m_key_mismatch",
            "M_Key",
            m_key_advice,
        ),
        (
            info.p_key_violations(),
            "p_key_mismatch",
            "P_Key",
            "Compare `mlx4ctl smp pkeys 0` with the sender's table: they need a common partition, and one a full member.",
        ),
        (
            info.q_key_violations(),
            "q_key_mismatch",
            "Q_Key",
            "Packets for QP1 must carry Q_Key 0x80010000.",
        ),
    ];
    let seen = kinds.into_iter().filter(|&(count, ..)| count != 0);
    seen.map(move |(count, code, key, advice)| {
        let message = format!("{key} mismatch: packets refused for their {key}: {count}.");
        Finding::new(severity, code, message).advise(advice)
    })
}
