//! Mailboxes that are neither contexts nor descriptions of the card.

use ib_wire::{Gid, Lid, PkeyIndex, Qpn, ServiceLevel};

use crate::field::{Layout, Uint, byte, half, quad, word};
use crate::number::{MulticastIndex, SpecialQp};
use crate::wqe::GRH_BYTES;

layout! {
    /// The input of SET_PORT. The capability mask is always applied.
    PortSettings[8] {
        SETS_MTU: bool = word(0x00, 22, 22),
        SETS_LANES: bool = word(0x00, 21, 21),
        MTU: Uint<4> = word(0x00, 15, 12),
        LANES: Uint<4> = word(0x00, 7, 4),
        CAPABILITY_MASK: u32 = word(0x04, 31, 0),
    }
}

impl PortSettings {
    /// Changes the capability mask alone.
    pub fn capabilities(mask: u32) -> Self {
        let mut settings = Self::ZERO;
        *settings.set(Self::CAPABILITY_MASK, mask)
    }

    /// Also offers this MTU code, and so many data virtual lanes.
    pub fn with_limits(mut self, mtu: Uint<4>, lanes: Uint<4>) -> Self {
        *self
            .set(Self::SETS_MTU, true)
            .set(Self::MTU, mtu)
            .set(Self::SETS_LANES, true)
            .set(Self::LANES, lanes)
    }
}

/// How a MAD that is handed to the firmware arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Where it arrived.
    pub qp: SpecialQp,
    /// Source LID.
    pub source_lid: Lid,
    /// Source QP.
    pub source_qpn: Qpn,
    /// Service level.
    pub service_level: ServiceLevel,
    /// The low bits of the destination LID.
    pub path_bits: Uint<7>,
    /// P_Key index.
    pub pkey_index: PkeyIndex,
    /// The GRH, if there was one.
    pub grh: Option<[u8; GRH_BYTES]>,
}

layout! {
    /// An [`Arrival`] as it follows the MAD in the mailbox. The GRH comes last.
    ArrivalDetails[0x40 + GRH_BYTES] {
        QP: u8 = word(0x00, 7, 0),
        SOURCE_QPN: Qpn = word(0x08, 23, 0),
        SERVICE_LEVEL: ServiceLevel = byte(0x0c, 7, 4),
        HAS_GRH: bool = byte(0x0d, 7, 7),
        PATH_BITS: Uint<7> = byte(0x0d, 6, 0),
        PKEY_INDEX: u16 = half(0x12),
    }
}

impl Arrival {
    pub(crate) fn details(&self) -> ArrivalDetails {
        let mut details = ArrivalDetails::ZERO;
        if let Some((place, grh)) = details.0.last_chunk_mut().zip(self.grh) {
            *place = grh;
        }
        *details
            .set(ArrivalDetails::QP, self.qp.get())
            .set(ArrivalDetails::SOURCE_QPN, self.source_qpn)
            .set(ArrivalDetails::SERVICE_LEVEL, self.service_level)
            .set(ArrivalDetails::HAS_GRH, self.grh.is_some())
            .set(ArrivalDetails::PATH_BITS, self.path_bits)
            .set(ArrivalDetails::PKEY_INDEX, self.pkey_index.0)
    }
}

layout! {
    /// The SMPs that the firmware keeps from the host: a mask of attributes for each method.
    Restrictions[256] {
        SET: u32 = word(0x10, 31, 0),
        GET_RESPONSE: u32 = word(0x20, 31, 0),
        TRAP: u32 = word(0x40, 31, 0),
        TRAP_REPRESS: u32 = word(0x70, 31, 0),
    }
}

impl Restrictions {
    /// Whether this is secure-host firmware with its SMP firewall on.
    pub fn is_firewall(&self) -> bool {
        [
            Self::SET,
            Self::GET_RESPONSE,
            Self::TRAP,
            Self::TRAP_REPRESS,
        ]
        .into_iter()
        .all(|mask| self.get(mask) != 0)
    }
}

layout! {
    /// An entry of the multicast table. From byte 0x20 on it has a word for each member.
    MulticastEntry[64] {
        NEXT: MulticastIndex = word(0x00, 31, 6),
        PROTOCOL: Uint<2> = word(0x04, 31, 30),
        IS_REMOVAL: bool = word(0x04, 24, 24),
        MEMBER_COUNT: Uint<24> = word(0x04, 23, 0),
        GID_PREFIX: u64 = quad(0x10, 63, 0),
        GID_SUFFIX: u64 = quad(0x18, 63, 0),
    }
}

/// What an entry of the multicast table is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The group's address.
    pub gid: Gid,
    /// [`Self::INFINIBAND`], or the kind of traffic that the firmware asks for on a BMC's behalf.
    pub protocol: Uint<2>,
}

impl Group {
    /// The protocol of InfiniBand's groups.
    pub const INFINIBAND: Uint<2> = Uint::of::<0>();
    /// The protocol of Ethernet's.
    pub const ETHERNET: Uint<2> = Uint::of::<1>();
}

/// The card's word for a QP that is attached to a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member(u32);

impl Member {
    /// With `blocks_loopback` the QP does not get the packets that it sends itself.
    pub fn new(qpn: Qpn, blocks_loopback: bool) -> Self {
        Self(u32::from(blocks_loopback) << 30 | qpn.get())
    }

    /// The QP.
    pub fn qpn(self) -> Qpn {
        Qpn::from_low_bits(self.0)
    }
}

impl MulticastEntry {
    /// QPs that one group can have.
    pub const MAX_MEMBERS: usize = 8;

    /// An entry without members, at the end of its chain.
    pub fn new(group: Group) -> Self {
        let (gid, mut entry) = (u128::from_be_bytes(group.gid), Self::ZERO);
        *entry
            .set(Self::PROTOCOL, group.protocol)
            .set(Self::GID_PREFIX, (gid >> 64) as u64)
            .set(Self::GID_SUFFIX, gid as u64)
    }

    /// What it is for.
    pub fn group(&self) -> Group {
        let gid =
            u128::from(self.get(Self::GID_PREFIX)) << 64 | u128::from(self.get(Self::GID_SUFFIX));
        Group {
            gid: gid.to_be_bytes(),
            protocol: self.get(Self::PROTOCOL),
        }
    }

    /// The entry after it in its chain.
    pub fn next(&self) -> Option<MulticastIndex> {
        Some(self.get(Self::NEXT)).filter(|next| next.get() != 0)
    }

    /// The attached QPs.
    pub fn members(&self) -> impl Iterator<Item = Member> + Clone + use<> {
        let [_, words]: [[[u8; 4]; Self::MAX_MEMBERS]; 2] = zerocopy::transmute!(self.0);
        let count = self.get(Self::MEMBER_COUNT).get() as usize;
        words
            .into_iter()
            .take(count)
            .map(|word| Member(u32::from_be_bytes(word)))
    }

    /// The same entry with other members, unless they are too many.
    pub fn with_members(mut self, members: impl Iterator<Item = Member>) -> Option<Self> {
        let [_, words]: &mut [[[u8; 4]; Self::MAX_MEMBERS]; 2] =
            zerocopy::transmute_mut!(&mut self.0);
        words.fill([0; 4]);
        let mut count = 0;
        for member in members {
            *words.get_mut(count)? = member.0.to_be_bytes();
            count += 1;
        }
        Some(*self.set(Self::MEMBER_COUNT, Uint::new(count as u64)?))
    }
}

layout! {
    /// What the firmware wants of the host. Its data comes last.
    FirmwareRequest[0x20 + size_of::<MulticastEntry>()] {
        TYPE: Uint<12> = word(0x18, 11, 0),
    }
}

impl FirmwareRequest {
    /// If the firmware wants QPs of its own attached to a group, or detached: which ones.
    pub fn multicast_change(&self) -> Option<MulticastEntry> {
        const CHANGE_MULTICAST: u32 = 0x26;
        let data = self
            .0
            .last_chunk()
            .filter(|_| self.get(Self::TYPE).get() == CHANGE_MULTICAST)?;
        Some(MulticastEntry(*data))
    }
}
