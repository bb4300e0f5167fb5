//! The firmware's commands.

pub(crate) mod bmc;
mod hcr;
mod opcode;
mod query;
mod setup;

pub(crate) use hcr::Hcr;
pub use opcode::Opcode;
pub(crate) use query::limits;

use crate::{
    Card, Command, Host, Profile, Rule, Violation,
    dma::{self, PAGE},
    icm::Area,
    profile::flag,
    rule::Checked,
};

/// Command statuses.
pub(crate) mod status {
    pub const INTERNAL_ERROR: u8 = 0x01;
    pub const BAD_OPCODE: u8 = 0x02;
    pub const BAD_PARAMETER: u8 = 0x03;
    pub const BAD_SYSTEM_STATE: u8 = 0x04;
    pub const BAD_RESOURCE_STATE: u8 = 0x09;
    pub const BAD_INDEX: u8 = 0x0a;
    pub const ICM_ERROR: u8 = 0x0c;
    pub const BAD_QP_STATE: u8 = 0x10;
    pub const BAD_MAD: u8 = 0x30;
    pub const BAD_SIZE: u8 = 0x40;
}

/// How far the bring-up has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Before RUN_FW.
    #[default]
    Boot,
    /// Before INIT_HCA.
    Running,
    Open,
}

/// Why a command failed.
pub(crate) enum Refusal {
    /// An answer that a correct driver may get.
    Status(u8),
    Broken(Violation),
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self::Broken(violation)
    }
}

impl Refusal {
    fn status(&self) -> u8 {
        match self {
            Self::Status(status) => *status,
            Self::Broken(violation) => match violation.rule {
                Rule::CommandOrder => status::BAD_SYSTEM_STATE,
                Rule::AreaSize | Rule::IcmBacking => status::ICM_ERROR,
                Rule::IndexRange => status::BAD_INDEX,
                Rule::ObjectLifetime => status::BAD_RESOURCE_STATE,
                Rule::QpState => status::BAD_QP_STATE,
                Rule::DmaAddress | Rule::BusMaster => status::INTERNAL_ERROR,
                _ => status::BAD_PARAMETER,
            },
        }
    }
}

/// What a command gives back.
pub(crate) enum Output {
    None,
    Immediate(u64),
    Mailbox(Vec<u8>),
}

pub(crate) type Outcome = Result<Output, Refusal>;

fn require_aligned(which: &str, address: u64) -> Checked {
    require!(
        address != 0 && address.is_multiple_of(PAGE),
        MailboxAlignment,
        "the {which} mailbox is at {address:#x}"
    );
    Ok(())
}

impl Card {
    fn read_mailbox(&self, host: &mut dyn Host, command: &Command, input: &mut Vec<u8>) -> Checked {
        let multicast_entry = self.chip.icm.layout.multicast.entry_size;
        let size = command
            .opcode
            .input_size(command.op_mod, command.in_mod, multicast_entry);
        if size == 0 {
            return Ok(());
        }
        require!(
            size <= PAGE,
            CommandParameter,
            "{} entries do not fit in a mailbox",
            command.in_mod
        );
        self.require_bus_master()?;
        require_aligned("input", command.in_param)?;
        input.resize(size as usize, 0);
        dma::read(host, "the input mailbox", command.in_param, input)
    }

    fn write_mailbox(&self, host: &mut dyn Host, command: &Command, output: &[u8]) -> Checked {
        self.require_bus_master()?;
        require_aligned("output", command.out_param)?;
        dma::write(host, "the output mailbox", command.out_param, output)
    }

    /// Whether this card's firmware has a command that only some have.
    fn knows(&self, opcode: Opcode, op_mod: u8) -> bool {
        match (opcode, op_mod) {
            (Opcode::SET_NODE, _) => self.config.profile != Profile::Cx1,
            (Opcode::QUERY_IF_STAT, _) => self.has(flag::COUNTERS),
            (Opcode::MGID_HASH, 1) => self.has(flag::MULTICAST_STEERING),
            (Opcode::MAD_DEMUX, _) => self.has_mad_demux(),
            (Opcode::CONFIG_DEV, _) | (Opcode::SW2HW_CQ, 1) => self.is_pro(),
            _ => true,
        }
    }

    fn execute(&mut self, host: &mut dyn Host, command: &Command, input: &[u8]) -> Outcome {
        let Command {
            opcode,
            op_mod,
            in_mod,
            in_param,
            ..
        } = *command;
        let Some(stages) = opcode.stages(op_mod).filter(|_| self.knows(opcode, op_mod)) else {
            return Err(Refusal::Status(status::BAD_OPCODE));
        };
        let stage = self.chip.stage;
        require!(
            stages.contains(&stage),
            CommandOrder,
            "the firmware is {}",
            match stage {
                Stage::Boot => "not running",
                Stage::Running => "running, with the HCA closed",
                Stage::Open => "running, with the HCA open",
            }
        );
        match opcode {
            Opcode::QUERY_FW => return Ok(self.query_firmware()),
            Opcode::QUERY_DEV_CAP => return Ok(self.query_capabilities()),
            Opcode::QUERY_ADAPTER => return Ok(self.query_adapter()),
            Opcode::QUERY_FUNC => return Ok(self.query_function()),
            Opcode::QUERY_PORT => return self.query_port(in_mod),
            Opcode::SENSE_PORT => return self.sense_port(in_mod, host.now()),
            Opcode::QUERY_HCA => return Ok(self.query_hca()),
            Opcode::CONFIG_DEV if op_mod == 1 => return Ok(Output::Mailbox(vec![0; 0x100])),
            Opcode::MGID_HASH => return Ok(self.hash_mgid(op_mod, input)),
            Opcode::READ_MCG => return self.read_group(in_mod),
            Opcode::MAD_DEMUX => return self.mad_demux(op_mod, in_mod, input),
            Opcode::GET_OP_REQ if op_mod == 0 => return self.fetch_request(),
            Opcode::UNMAP_ICM => return self.unmap_tables(host, in_param, in_mod),
            Opcode::DIAG_RPRT | Opcode::QUERY_IF_STAT => {
                return Ok(Output::Mailbox(vec![0; 0x200]));
            }
            Opcode::MOD_STAT_CFG => return self.static_configuration(op_mod, input),
            Opcode::SET_ICM_SIZE => return self.set_icm_size(in_param),
            Opcode::READ_MTT => return self.read_mtt(host, in_param, in_mod),
            Opcode::QUERY_MPT
            | Opcode::QUERY_EQ
            | Opcode::QUERY_CQ
            | Opcode::QUERY_SRQ
            | Opcode::QUERY_QP => {
                return self.query_object(opcode, in_mod);
            }
            Opcode::HW2SW_MPT | Opcode::HW2SW_EQ | Opcode::HW2SW_CQ | Opcode::HW2SW_SRQ => {
                let context = self.destroy_object(opcode, in_mod)?;
                return Ok(if op_mod == 0 {
                    Output::Mailbox(context.to_vec())
                } else {
                    Output::None
                });
            }
            Opcode::SET_PORT => return self.set_port(in_mod, input),
            Opcode::MAD_IFC => return self.mad_interface(host, command, input),
            Opcode::MAP_FA => self.map_pages(host, Area::Firmware, input)?,
            Opcode::MAP_ICM_AUX => self.map_pages(host, Area::Auxiliary, input)?,
            Opcode::MAP_ICM => self.map_pages(host, Area::Tables, input)?,
            Opcode::RUN_FW => self.run_firmware(host.now())?,
            Opcode::INIT_HCA => self.open(input)?,
            Opcode::CLOSE_HCA => self.close(host.now()),
            Opcode::UNMAP_ICM_AUX => self.unmap_auxiliary()?,
            Opcode::UNMAP_FA => self.unmap_firmware()?,
            Opcode::WRITE_MTT => self.write_mtt(host, input)?,
            Opcode::SW2HW_MPT => self.create_region(host, in_mod, input)?,
            Opcode::SW2HW_EQ => self.create_eq(host, in_mod, input)?,
            Opcode::MAP_EQ => {
                self.map_events(in_mod, in_param)?;
                self.announce_requests(host)?;
            }
            Opcode::GET_OP_REQ => self.acknowledge_request()?,
            Opcode::SET_NODE => self.set_node(in_mod, input)?,
            Opcode::WRITE_MCG => self.write_group(in_mod, input)?,
            Opcode::SW2HW_SRQ => self.create_srq(host, in_mod, input)?,
            Opcode::SW2HW_CQ => self.create_cq(host, in_mod, input, op_mod == 1)?,
            Opcode::CONF_SPECIAL_QP => self.set_special_base(in_mod)?,
            Opcode::RST2INIT_QP => self.create_qp(host, in_mod, input)?,
            Opcode::TO_RST_QP => self.reset_qp(in_mod)?,
            Opcode::TO_ERR_QP => self.fail_qp(host, in_mod)?,
            Opcode::INIT2INIT_QP
            | Opcode::INIT2RTR_QP
            | Opcode::RTR2RTS_QP
            | Opcode::RTS2RTS_QP
            | Opcode::RTS2SQD_QP
            | Opcode::SQD2SQD_QP
            | Opcode::SQD2RTS_QP
            | Opcode::SQERR2RTS_QP => {
                self.modify_qp(host, opcode, in_mod, input)?;
            }
            Opcode::INIT_PORT | Opcode::CLOSE_PORT => {
                let index = self.infiniband_port(in_mod)?;
                if opcode == Opcode::INIT_PORT && self.ports[index].config.refuses_init {
                    return Err(Refusal::Status(status::BAD_PARAMETER));
                }
                self.ports[index].set_enabled(opcode == Opcode::INIT_PORT, host.now());
            }
            // NOP, SYNC_TPT and CONFIG_DEV have nothing to do.
            _ => {}
        }
        Ok(Output::None)
    }
}
