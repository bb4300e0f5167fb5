//! Why a port does not work.

use std::time::Duration;

use anyhow::{Result, ensure};
use ib_mad::{Mad, PhysicalState, PortInfo, PortState, attribute, class, status};
use mlx4_abi::ioctl::mad::LocalMad;
use mlx4_abi::ioctl::status::Port;

use super::Severity::{Problem, Warning};
use super::{Finding, Severity};
use crate::device::{self, Device};
use crate::query::{Patience, Requester};

const PATIENCE: Patience = Patience {
    timeout: Duration::from_millis(500),
    tries: 2,
};

/// The partition of subnet administration, without the membership bit.
const DEFAULT_PARTITION: u16 = 0x7fff;
const PKEYS_IN_BLOCK: u16 = 32;
/// From this level on, a port also drops a Get that has the wrong M_Key.
const PROTECTS_GETS: u8 = 2;

/// `if_unused` is how much it matters if this port carries no InfiniBand at all.
pub(super) fn examine(
    device: &mut Device,
    port: &Port,
    if_unused: Severity,
) -> Result<Vec<Finding>> {
    if port.link_layer == Port::ETHERNET {
        let finding = Finding::new(
            if_unused,
            "ethernet_port",
            "This is an Ethernet port, which the driver leaves alone.",
        );
        return Ok(vec![finding.advise(
            "To use it, set its link type to InfiniBand in the firmware (mlxconfig).",
        )]);
    }
    let response = local_get(device, port.port, attribute::PORT_INFO, port.port.into())?;
    let info = response.port_info();
    if info.state() <= PortState::DOWN {
        return Ok(vec![link_down(info.physical_state(), if_unused)]);
    }
    let mut findings = violations(info);
    match info.state() {
        // A manager is there, and is being refused.
        PortState::INIT if info.m_key_violations() != 0 => {}
        PortState::INIT => findings.push(
            Finding::new(Problem, "no_subnet_manager", "The link is up but stays in Init: no subnet manager has configured the port.")
                .advise("Start one, such as OpenSM. If one is running, `mlx4ctl trace` shows whether its SMPs arrive."),
        ),
        PortState::ARMED => findings.push(
            Finding::new(Problem, "armed", "The subnet manager armed the port but has not made it Active.")
                .advise("Its log says why. The port at the other end must be armed too."),
        ),
        _ => {
            findings.push(Finding::new(Severity::Ok, "active", format!("Active, with LID {}.", info.lid())));
            findings.push(examine_manager(device, port.port, info)?);
        }
    }
    Ok(findings)
}

fn link_down(physical: PhysicalState, severity: Severity) -> Finding {
    Finding::new(
        severity,
        "link_down",
        format!("The link is down ({physical})."),
    )
    .advise(match physical {
        PhysicalState::DISABLED => {
            "Management has disabled the port; restarting the adapter enables it."
        }
        PhysicalState::TRAINING => "The other end is there, but training fails: try another cable.",
        _ => {
            "Nothing answers on the cable: check it, and that the other end is powered and enabled."
        }
    })
}

/// On a port that is Active these counts may be old, so they are only warnings.
fn violations(info: &PortInfo) -> Vec<Finding> {
    let severity = if info.state() == PortState::ACTIVE {
        Warning
    } else {
        Problem
    };
    let kinds = [
        (
            info.m_key_violations(),
            "m_key_mismatch",
            "M_Key",
            "Give the subnet manager the port's M_Key, or restart the adapter, which forgets it.",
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
    let describe = |(count, code, key, advice)| {
        Finding::new(
            severity,
            code,
            format!("{key} mismatch: packets refused for their {key}: {count}."),
        )
        .advise(advice)
    };
    seen.map(describe).collect()
}

/// Asks the manager on QP1, where the P_Key matters, and then on QP0, where it does not.
fn examine_manager(device: &mut Device, port: u8, info: &PortInfo) -> Result<Finding> {
    const PARTITION_ADVICE: &str = "In the subnet manager's partitions, make every port a member of 0x7fff, and its own a full member.";
    let Some(pkey_index) = default_partition_index(device, port)? else {
        let message = "P_Key mismatch: the port is not in the default partition, so it cannot reach the subnet administrator.";
        return Ok(Finding::new(Problem, "p_key_mismatch", message).advise(PARTITION_ADVICE));
    };
    let lid = info.sm_lid();
    ensure!(lid != 0, "it is Active but knows no subnet manager");
    let mut requester = Requester::bind(device::open_one(Some(device.number))?, port)?;
    let mut answers = |class, attribute| -> Result<bool> {
        let response =
            requester.ask(Mad::get(class, attribute, 0, 0), lid, pkey_index, PATIENCE)?;
        // A host whose manager has exited still answers, to say that nobody serves the request.
        Ok(response.is_some_and(|mad| mad.status() & status::CODE_MASK == 0))
    };
    Ok(if answers(class::SUBN_ADM, attribute::CLASS_PORT_INFO)? {
        Finding::new(
            Severity::Ok,
            "subnet_manager",
            format!("The subnet manager at LID {lid} answers."),
        )
    } else if info.m_key_protect_bits() >= PROTECTS_GETS {
        // An SMP without the key would be dropped, and raise a trap.
        Finding::new(
            Warning,
            "sa_silent",
            format!("The subnet administrator at LID {lid} does not answer."),
        )
    } else if answers(class::SUBN_LID_ROUTED, attribute::SM_INFO)? {
        let message = format!(
            "The subnet manager at LID {lid} answers on QP0 but not on QP1, which suggests a P_Key mismatch."
        );
        Finding::new(Warning, "sa_silent", message).advise(PARTITION_ADVICE)
    } else {
        Finding::new(
            Warning,
            "no_subnet_manager",
            format!("No subnet manager answers at LID {lid} any more."),
        )
        .advise("The link works, but path queries fail and a link that drops will stay in Init.")
    })
}

fn default_partition_index(device: &mut Device, port: u8) -> Result<Option<u16>> {
    let entries = local_get(device, port, attribute::NODE_INFO, 0)?
        .node_info()
        .partition_cap();
    for block in 0..entries.div_ceil(PKEYS_IN_BLOCK) {
        let table = local_get(device, port, attribute::PKEY_TABLE, block.into())?;
        let mut keys = table
            .smp_data()
            .as_chunks()
            .0
            .iter()
            .map(|&key| u16::from_be_bytes(key));
        if let Some(index) = keys.position(|key| key & DEFAULT_PARTITION == DEFAULT_PARTITION) {
            return Ok(Some(block * PKEYS_IN_BLOCK + index as u16));
        }
    }
    Ok(None)
}

fn local_get(device: &mut Device, port: u8, attribute: u16, modifier: u32) -> Result<Mad> {
    let mad = Mad::get(class::SUBN_LID_ROUTED, attribute, modifier, 0).0;
    let response = Mad(device
        .call(&LocalMad {
            port,
            mad,
            ..LocalMad::default()
        })?
        .mad);
    ensure!(
        response.status() == 0,
        "the firmware answered {}",
        response.summary()
    );
    Ok(response)
}
