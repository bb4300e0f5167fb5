//! Whether the subnet manager that an Active port names still serves it.

use anyhow::{Result, ensure};
use ib_diag::{Failure, Manager, Request, Session, Target};
use ib_mad::{Mad, attribute, class, status};

use super::Finding;
use crate::finding::Severity::{self, Problem, Warning};

const PARTITION_ADVICE: &str = "In the subnet manager's partitions, make every port a member of 0x7fff, and its own a full member.";
/// The partition of subnet administration, as a full and as a limited member has it.
const FULL_MEMBER: u16 = 0xffff;
const LIMITED_MEMBER: u16 = 0x7fff;
const PKEYS_IN_BLOCK: u16 = 32;

/// Asks the manager on QP0, where no P_Key matters, and its administrator on QP1.
pub(super) fn examine(
    session: &mut Session<'_>,
    lid: u16,
    own_pkeys: &[u16],
    sends_smps: bool,
) -> Result<Finding> {
    if !own_pkeys.contains(&FULL_MEMBER) && !own_pkeys.contains(&LIMITED_MEMBER) {
        let message = "P_Key mismatch: the port is not in the default partition, so it cannot reach the subnet administrator.";
        return Ok(Finding::new(Problem, "p_key_mismatch", message).advise(PARTITION_ADVICE));
    }
    ensure!(lid != 0, "it is Active but knows no subnet manager");
    let manager = match sends_smps {
        true => Some(
            session
                .ask(get(lid, attribute::SM_INFO, 0))?
                .map(|reply| Manager::of(&reply)),
        ),
        false => None,
    };
    if let Some(Ok(manager)) = manager
        && !manager.is_master()
    {
        let message = format!(
            "The subnet manager at LID {lid} is not the master: its state is {}.",
            manager.state_name()
        );
        let advice = "Only the master answers path queries, and its next sweep corrects the port. `mlx4ctl fabric` says whether there is one.";
        return Ok(Finding::new(Warning, "sm_not_master", message).advise(advice));
    }
    let mad = Mad::get(class::SUBN_ADM, attribute::CLASS_PORT_INFO, 0, 0);
    // A host whose manager has exited still answers, with a code that says that nobody serves the request.
    let is_served = match session.ask(Request { lid, mad })? {
        Err(Failure::Status(_, status)) => status & status::CODE_MASK == 0,
        answer => answer.is_ok(),
    };
    Ok(match manager {
        _ if is_served => Finding::new(Severity::Ok, "subnet_manager", format!("The subnet manager at LID {lid} answers.")),
        None => Finding::new(Warning, "sa_silent", format!("The subnet administrator at LID {lid} does not answer.")),
        Some(Ok(_)) if lacks_common_partition(session, lid, own_pkeys)? => {
            let message = format!("P_Key mismatch: this port and the subnet manager's, at LID {lid}, cannot talk in the default partition.");
            Finding::new(Problem, "p_key_mismatch", message).advise(PARTITION_ADVICE)
        }
        Some(Ok(_)) => Finding::new(Warning, "sa_silent", format!("The subnet manager at LID {lid} is the master, but its administrator does not answer."))
            .advise("It may be busy with a sweep. If it stays so, its log says why."),
        Some(Err(_)) => Finding::new(Warning, "no_subnet_manager", format!("No subnet manager answers at LID {lid} any more."))
            .advise("The link works, but path queries fail and a link that drops will stay in Init."),
    })
}

fn get(lid: u16, attribute: u16, modifier: u16) -> Request {
    Request::smp(&Target::lid(lid), attribute, modifier.into(), 0)
}

/// True only if the manager's whole P_Key table was read, and holds no key that matches ours.
fn lacks_common_partition(session: &mut Session<'_>, lid: u16, own_pkeys: &[u16]) -> Result<bool> {
    let Ok(node) = session.ask(get(lid, attribute::NODE_INFO, 0))? else {
        return Ok(false);
    };
    let matches =
        |key| key == FULL_MEMBER || (key == LIMITED_MEMBER && own_pkeys.contains(&FULL_MEMBER));
    let blocks = node.node_info().partition_cap().div_ceil(PKEYS_IN_BLOCK);
    for block in 0..blocks {
        let Ok(table) = session.ask(get(lid, attribute::PKEY_TABLE, block))? else {
            return Ok(false);
        };
        if (table.smp_data().as_chunks().0.iter()).any(|&key| matches(u16::from_be_bytes(key))) {
            return Ok(false);
        }
    }
    Ok(blocks != 0)
}

#[cfg(test)]
mod tests {
    use ib_diag::Transport;
    use ib_mad::method;

    use super::*;

    /// A master with one P_Key, whose administrator is silent.
    struct Master {
        pkey: u16,
        ended: Option<(u64, Option<Mad>)>,
    }

    impl Transport for Master {
        fn send(&mut self, tag: u64, request: &Request) -> Result<()> {
            let mut reply = request.mad.clone();
            // The offsets are the specification's: SMState, PartitionCap, and the first key.
            let (offset, value) = match reply.attribute() {
                attribute::SM_INFO => (20, 0x0300),
                attribute::NODE_INFO => (28, 1),
                _ => (0, self.pkey),
            };
            reply.smp_data_mut()[offset..][..2].copy_from_slice(&value.to_be_bytes());
            reply.set_method(method::GET_RESP);
            self.ended = Some((tag, reply.is_smp().then_some(reply)));
            Ok(())
        }

        fn receive(&mut self) -> Result<(u64, Option<Mad>)> {
            Ok(self.ended.take().unwrap())
        }
    }

    #[test]
    fn partitions_are_blamed_only_when_the_managers_table_shows_it() {
        for (own, pkey, code) in [
            (0xffff, 0x7fff, "sa_silent"),
            (0x7fff, 0xffff, "sa_silent"),
            (0x7fff, 0x7fff, "p_key_mismatch"),
            (0xffff, 0x8001, "p_key_mismatch"),
        ] {
            let mut master = Master { pkey, ended: None };
            let found = examine(&mut Session::new(&mut master, 1), 1, &[own], true).unwrap();
            assert_eq!(found.code, code);
            assert_eq!(
                found.advice.unwrap().contains("partition"),
                code != "sa_silent"
            );
        }
    }
}
