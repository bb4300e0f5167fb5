//! The commands that the driver sends.

use ib_wire::{Gid, Qpn};

use super::{Command, Header, Opcode, Reply, ReplyChannel};
use crate::context::{CqContext, EqContext, Mpt, QpContext, Transition};
use crate::icm::{Block, InitHcaInput, Span};
use crate::mailbox::{Arrival, FirmwareRequest, MulticastEntry, PortSettings, Restrictions};
use crate::number::{Cqn, Eqn, MptIndex, MulticastIndex, PortNumber};
use crate::query::{AdapterAnswer, DeviceAnswer, FirmwareAnswer, FunctionAnswer, PortAnswer};

/// The opcode modifier with which the card drops a context instead of handing it back.
const DISCARD: u8 = 1;
/// The class that MAD_DEMUX is asked about.
const SUBNET_MANAGEMENT: u32 = 1;
/// Where a QP context starts in a mailbox, after the mask of optional parameters.
const QP_CONTEXT_OFFSET: usize = 8;

macro_rules! commands {
    ($(
        $(#[$doc:meta])*
        $name:ident $({ $($field:ident: $type:ty),* })? -> $reply:ty = $header:expr
        $(, mailbox $mailbox:expr)?;
    )*) => {$(
        commands!(@type $(#[$doc])* $name $({ $($field: $type),* })?);

        #[allow(unused_variables, reason = "a field goes into the header or into the mailbox")]
        impl Command for $name {
            type Reply = $reply;

            fn header(&self) -> Header {
                let Self { $($($field),*)? } = self;
                $header
            }

            fn write_mailbox(&self, write: &mut dyn FnMut(usize, &[u8])) {
                let Self { $($($field),*)? } = self;
                $(write(0, $mailbox);)?
            }
        }
    )*};
    (@type $(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name;
    };
    (@type $(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$doc])*
        #[allow(missing_docs, reason = "the types and the command's text say it all")]
        pub struct $name { $(pub $field: $type),* }
    };
}

commands! {
    /// Asks what the firmware needs in order to run.
    QueryFw -> FirmwareAnswer = Header::new(Opcode::QUERY_FW);
    /// Starts the firmware in the area that it was given.
    RunFw -> () = Header::new(Opcode::RUN_FW);
    /// Stops the firmware and takes its area back.
    UnmapFa -> () = Header::new(Opcode::UNMAP_FA);
    /// Selects pages of 4 KiB.
    SelectPageSize -> () = Header::new(Opcode::MOD_STAT_CFG), mailbox &[0, 0, 1, 0];
    /// Asks for the card's limits.
    QueryDevCap -> DeviceAnswer = Header::new(Opcode::QUERY_DEV_CAP);
    /// Asks for this PCI function's share of the event queues.
    QueryFunc -> FunctionAnswer = Header::new(Opcode::QUERY_FUNC);
    /// Asks for the board's ID and interrupt pin.
    QueryAdapter -> AdapterAnswer = Header::new(Opcode::QUERY_ADAPTER);
    /// Tells the size of the ICM, and gets the number of auxiliary pages that it takes.
    SetIcmSize { bytes: u64 } -> u64 = Header::new(Opcode::SET_ICM_SIZE).input(*bytes);
    /// Takes the auxiliary pages back.
    UnmapIcmAux -> () = Header::new(Opcode::UNMAP_ICM_AUX);
    /// Takes back the pages behind a span of ICM.
    UnmapIcm { span: Span } -> () =
        Header::on(Opcode::UNMAP_ICM, span.pages as u32).input(span.address);
    /// Gives the card its tables.
    InitHca { input: InitHcaInput } -> () = Header::new(Opcode::INIT_HCA), mailbox &input.0;
    /// Takes the tables back.
    CloseHca -> () = Header::new(Opcode::CLOSE_HCA);
    /// Does nothing, at once.
    Nop -> () = Header::on(Opcode::NOP, 0x1f);
    /// Sets the NodeDescription that the firmware reports.
    SetNode { description: [u8; 64] } -> () = Header::on(Opcode::SET_NODE, 1), mailbox description;
    /// Asks which SMPs the firmware keeps from the host.
    QueryMadDemux -> Restrictions = Header::on(Opcode::MAD_DEMUX, SUBNET_MANAGEMENT).modifier::<2>();
    /// Has the firmware handle those SMPs itself.
    ConfigureMadDemux { restrictions: Restrictions } -> () =
        Header::on(Opcode::MAD_DEMUX, SUBNET_MANAGEMENT), mailbox &restrictions.0;
    /// Fetches what the firmware wants of the host.
    GetFirmwareRequest -> FirmwareRequest = Header::new(Opcode::GET_OP_REQ);
    /// Ends that request, with an errno. Linux on x86 passes no token, and so neither does this.
    AnswerFirmwareRequest { errno: u16 } -> () =
        Header::on(Opcode::GET_OP_REQ, (*errno).into()).modifier::<1>();

    /// Asks what a port can do.
    QueryPort { port: PortNumber } -> PortAnswer = Header::on(Opcode::QUERY_PORT, port.get().into());
    /// Asks what is at the other end of the cable; see [`SENSED_ETHERNET`].
    SensePort { port: PortNumber } -> u64 = Header::on(Opcode::SENSE_PORT, port.get().into());
    /// Sets what a port offers to the subnet manager.
    SetPort { port: PortNumber, settings: PortSettings } -> () =
        Header::on(Opcode::SET_PORT, port.get().into()), mailbox &settings.0;
    /// Lets the link train.
    InitPort { port: PortNumber } -> () = Header::on(Opcode::INIT_PORT, port.get().into());
    /// Takes the link down.
    ClosePort { port: PortNumber } -> () = Header::on(Opcode::CLOSE_PORT, port.get().into());
    /// Says where the special QPs start, or that there are none any more.
    ConfigureSpecialQps { first: Option<Qpn> } -> () =
        Header::on(Opcode::CONF_SPECIAL_QP, first.map_or(0, Qpn::get));

    /// Hands a protection entry to the card.
    Sw2HwMpt { index: MptIndex, entry: Mpt } -> () =
        Header::on(Opcode::SW2HW_MPT, index.get()), mailbox &entry.0;
    /// Reads a protection entry.
    QueryMpt { index: MptIndex } -> Mpt = Header::on(Opcode::QUERY_MPT, index.get());
    /// Takes a protection entry back.
    Hw2SwMpt { index: MptIndex } -> () = Header::on(Opcode::HW2SW_MPT, index.get()).modifier::<DISCARD>();

    /// Hands an event queue to the card.
    Sw2HwEq { eqn: Eqn, context: EqContext } -> () =
        Header::on(Opcode::SW2HW_EQ, eqn.get()), mailbox &context.0;
    /// Reads an event queue's context.
    QueryEq { eqn: Eqn } -> EqContext = Header::on(Opcode::QUERY_EQ, eqn.get());
    /// Takes an event queue back.
    Hw2SwEq { eqn: Eqn } -> () = Header::on(Opcode::HW2SW_EQ, eqn.get()).modifier::<DISCARD>();
    /// Starts or stops sending the events in a mask to a queue.
    MapEq { eqn: Eqn, events: u64, is_mapped: bool } -> () =
        Header::on(Opcode::MAP_EQ, u32::from(!*is_mapped) << 31 | eqn.get()).input(*events);

    /// Hands a completion queue to the card.
    Sw2HwCq { cqn: Cqn, context: CqContext } -> () =
        Header::on(Opcode::SW2HW_CQ, cqn.get()), mailbox &context.0;
    /// Reads a completion queue's context.
    QueryCq { cqn: Cqn } -> CqContext = Header::on(Opcode::QUERY_CQ, cqn.get());
    /// Takes a completion queue back.
    Hw2SwCq { cqn: Cqn } -> () = Header::on(Opcode::HW2SW_CQ, cqn.get()).modifier::<DISCARD>();

    /// Takes a QP from any state to reset, without completions.
    ResetQp { qpn: Qpn } -> () = Header::on(Opcode::TO_RST_QP, qpn.get()).modifier::<2>();
    /// Reads a QP's context.
    QueryQp { qpn: Qpn } -> QueriedQp = Header::on(Opcode::QUERY_QP, qpn.get());

    /// Gets the head of the chain that an InfiniBand group belongs in.
    HashMgid { gid: Gid } -> u64 = Header::new(Opcode::MGID_HASH), mailbox gid;
    /// The same for an Ethernet group, on a card with B0 steering.
    HashEthernetGroup { gid: Gid } -> u64 = Header::new(Opcode::MGID_HASH).modifier::<1>(), mailbox gid;
    /// Reads an entry of the multicast table.
    ReadMcg { index: MulticastIndex } -> MulticastEntry = Header::on(Opcode::READ_MCG, index.get());
    /// Replaces an entry of the multicast table.
    WriteMcg { index: MulticastIndex, entry: MulticastEntry } -> () =
        Header::on(Opcode::WRITE_MCG, index.get()), mailbox &entry.0;
}

/// The result of [`SensePort`] when the other end is Ethernet.
pub const SENSED_ETHERNET: u64 = 2;

/// The answer to [`QueryQp`].
pub struct QueriedQp(pub QpContext);

impl Reply for QueriedQp {
    const CHANNEL: ReplyChannel = ReplyChannel::Mailbox;

    fn read(_: u64, copy: impl FnOnce(usize, &mut [u8])) -> Self {
        let mut context = QpContext([0; _]);
        copy(QP_CONTEXT_OFFSET, &mut context.0);
        Self(context)
    }
}

/// Takes a QP one step towards ready-to-send.
pub struct ModifyQp {
    /// The QP.
    pub qpn: Qpn,
    /// The step.
    pub transition: Transition,
    /// The context for that step.
    pub context: QpContext,
}

impl Command for ModifyQp {
    type Reply = ();

    fn header(&self) -> Header {
        let opcode = match self.transition {
            Transition::ResetToInit => Opcode::RST2INIT_QP,
            Transition::InitToReceive => Opcode::INIT2RTR_QP,
            Transition::ReceiveToSend => Opcode::RTR2RTS_QP,
            Transition::SendErrorToSend => Opcode::SQERR2RTS_QP,
            Transition::NewQKey => Opcode::RTS2RTS_QP,
        };
        Header::on(opcode, self.qpn.get())
    }

    fn write_mailbox(&self, write: &mut dyn FnMut(usize, &[u8])) {
        const SETS_PKEY_INDEX: u32 = 0x10;
        const SETS_QKEY: u32 = 0x20;
        let optional = match self.transition {
            Transition::ResetToInit => SETS_PKEY_INDEX | SETS_QKEY,
            Transition::NewQKey => SETS_QKEY,
            _ => 0,
        };
        write(0, &optional.to_be_bytes());
        write(QP_CONTEXT_OFFSET, &self.context.0);
    }
}

/// What the card is given pages for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageUse {
    /// The firmware runs in them.
    Firmware,
    /// They hold the card's own map of the ICM.
    Auxiliary,
    /// They back tables in the ICM.
    Icm,
}

/// Gives the card one list of pages.
pub struct MapPages<I> {
    purpose: PageUse,
    blocks: I,
    count: usize,
}

impl<I: Iterator<Item = Block> + Clone> MapPages<I> {
    /// Entries in a list: a whole page of mailbox.
    const MAX_BLOCKS: usize = 256;

    /// As many commands as `blocks` take.
    pub fn lists(purpose: PageUse, mut blocks: I) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let start = blocks.clone();
            let count = blocks.by_ref().take(Self::MAX_BLOCKS).count();
            (count != 0).then_some(Self {
                purpose,
                blocks: start,
                count,
            })
        })
    }
}

impl<I: Iterator<Item = Block> + Clone> Command for MapPages<I> {
    type Reply = ();

    fn header(&self) -> Header {
        let opcode = match self.purpose {
            PageUse::Firmware => Opcode::MAP_FA,
            PageUse::Auxiliary => Opcode::MAP_ICM_AUX,
            PageUse::Icm => Opcode::MAP_ICM,
        };
        Header::on(opcode, self.count as u32)
    }

    fn write_mailbox(&self, write: &mut dyn FnMut(usize, &[u8])) {
        for (index, block) in self.blocks.clone().take(self.count).enumerate() {
            let entry = block.to_bytes(self.purpose);
            write(index * entry.len(), &entry);
        }
    }
}

/// Hands a MAD to the firmware's agents, and gets their reply.
pub struct MadIfc<'a> {
    /// The port that is asked.
    pub port: PortNumber,
    /// The request.
    pub mad: &'a [u8; 256],
    /// How it arrived. Without this, the firmware checks neither M_Key nor B_Key.
    pub arrival: Option<&'a Arrival>,
}

layout! {
    /// The answer to [`MadIfc`].
    MadReply[256] {}
}

impl Command for MadIfc<'_> {
    type Reply = MadReply;

    fn header(&self) -> Header {
        const SKIP_KEY_CHECKS: u8 = 3;
        const DETAILS_FOLLOW: u8 = 4;
        let on = |source_lid: u16| {
            Header::on(
                Opcode::MAD_IFC,
                u32::from(source_lid) << 16 | u32::from(self.port.get()),
            )
        };
        match self.arrival {
            Some(arrival) => on(arrival.source_lid.0).modifier::<DETAILS_FOLLOW>(),
            None => on(0).modifier::<SKIP_KEY_CHECKS>(),
        }
    }

    fn write_mailbox(&self, write: &mut dyn FnMut(usize, &[u8])) {
        write(0, self.mad);
        if let Some(arrival) = self.arrival {
            write(self.mad.len(), &arrival.details().0);
        }
    }
}
