//! The datagram, its common header and the header of subnet management packets (SMPs).

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::bits::{self, accessors};
use crate::{LineWriter, NodeInfo, PortInfo, class, line, method};

/// The size of every MAD.
pub const MAD_SIZE: usize = 256;
/// The size of the header that all classes share.
pub const MAD_HEADER_SIZE: usize = 24;
/// The size of an SMP's attribute.
pub const SMP_DATA_SIZE: usize = 64;
/// The longest directed route.
pub const MAX_HOPS: usize = 63;
/// The LID that every port accepts on QP0.
pub const PERMISSIVE_LID: u16 = 0xffff;

/// Entry 0 of a path is unused: hop `n` leaves by the port in entry `n`.
type Path = [u8; MAX_HOPS + 1];

/// An SMP is four blocks of 64 bytes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct SmpBlocks {
    header: [u8; 64],
    data: [u8; SMP_DATA_SIZE],
    initial_path: Path,
    return_path: Path,
}

/// A management datagram as it is on the wire. Any 256 bytes are a valid value.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Mad(pub [u8; MAD_SIZE]);

impl Mad {
    /// All zeros.
    pub const ZERO: Self = Self([0; MAD_SIZE]);

    /// A request with the class's usual version and no data. One of the directed-route class
    /// starts with zero hops and permissive LIDs.
    pub fn request(class: u8, method: u8, attribute: u16, modifier: u32, tid: u64) -> Self {
        let mut mad = Self::ZERO;
        mad.set_base_version(1);
        mad.set_class(class);
        mad.set_class_version(match class {
            class::SUBN_ADM | class::COMMUNICATION | class::CONGESTION => 2,
            _ => 1,
        });
        mad.set_method(method);
        mad.set_tid(tid);
        mad.set_attribute(attribute);
        mad.set_modifier(modifier);
        if mad.is_directed() {
            mad.set_dr_slid(PERMISSIVE_LID);
            mad.set_dr_dlid(PERMISSIVE_LID);
        }
        mad
    }

    /// A Get request; see [`Self::request`].
    pub fn get(class: u8, attribute: u16, modifier: u32, tid: u64) -> Self {
        Self::request(class, method::GET, attribute, modifier, tid)
    }

    /// A Set request; see [`Self::request`].
    pub fn set(class: u8, attribute: u16, modifier: u32, tid: u64) -> Self {
        Self::request(class, method::SET, attribute, modifier, tid)
    }

    /// Views 256 bytes as a MAD.
    #[inline]
    pub fn from_array(bytes: &[u8; MAD_SIZE]) -> &Self {
        zerocopy::transmute_ref!(bytes)
    }

    /// Views 256 bytes as a MAD that can be changed.
    #[inline]
    pub fn from_array_mut(bytes: &mut [u8; MAD_SIZE]) -> &mut Self {
        zerocopy::transmute_mut!(bytes)
    }

    /// Views the first 256 bytes of a payload as a MAD, if it has as many.
    #[inline]
    pub fn from_payload(payload: &[u8]) -> Option<&Self> {
        payload.first_chunk().map(Self::from_array)
    }

    /// Copies a payload of any length, cut or padded with zeros to 256 bytes.
    pub fn padded(payload: &[u8]) -> Self {
        let mut mad = Self::ZERO;
        for (to, from) in mad.0.iter_mut().zip(payload) {
            *to = *from;
        }
        mad
    }

    accessors! {
        /// The version of the MAD format: 1.
        base_version, set_base_version: u8 = 0, 8;
        /// The management class; see [`class`].
        class, set_class: u8 = 8, 8;
        /// The version of the class.
        class_version, set_class_version: u8 = 16, 8;
        /// The method with its response bit; see [`method`].
        method, set_method: u8 = 24, 8;
        /// Directed route: the current index into the paths.
        hop_pointer, set_hop_pointer: u8 = 48, 8;
        /// Directed route: the number of hops.
        hop_count, set_hop_count: u8 = 56, 8;
        /// The transaction ID.
        tid, set_tid: u64 = 64, 64;
        /// The attribute ID; see [`crate::attribute`].
        attribute, set_attribute: u16 = 128, 16;
        /// The attribute modifier.
        modifier, set_modifier: u32 = 160, 32;
        /// SMP: the management key.
        m_key, set_m_key: u64 = 192, 64;
        /// Directed route: the LID at which the directed part starts.
        dr_slid, set_dr_slid: u16 = 256, 16;
        /// Directed route: the LID to which the packet goes after the directed part.
        dr_dlid, set_dr_dlid: u16 = 272, 16;
    }

    /// The status, without a directed route's direction bit; see [`crate::status`].
    #[inline]
    pub fn status(&self) -> u16 {
        let skip = usize::from(self.is_directed());
        bits::read(&self.0, 32 + skip, 16 - skip) as u16
    }

    /// Sets [`Self::status`], and keeps a directed route's direction bit.
    pub fn set_status(&mut self, status: u16) {
        let skip = usize::from(self.is_directed());
        bits::write(&mut self.0, 32 + skip, 16 - skip, status.into());
    }

    /// Directed route: the direction bit, set on the way back.
    #[inline]
    pub fn is_returning(&self) -> bool {
        bits::read(&self.0, 32, 1) != 0
    }

    /// Sets [`Self::is_returning`].
    pub fn set_returning(&mut self, returning: bool) {
        bits::write(&mut self.0, 32, 1, returning.into());
    }

    /// Whether this is a subnet management packet, which travels on QP0.
    #[inline]
    pub fn is_smp(&self) -> bool {
        matches!(self.class(), class::SUBN_LID_ROUTED | class::SUBN_DIRECTED)
    }

    /// Whether this is a directed-route SMP.
    #[inline]
    pub fn is_directed(&self) -> bool {
        self.class() == class::SUBN_DIRECTED
    }

    /// SMP: the attribute. In performance management, its first 64 bytes.
    pub fn smp_data(&self) -> &[u8; SMP_DATA_SIZE] {
        &self.blocks().data
    }

    /// [`Self::smp_data`], to change.
    pub fn smp_data_mut(&mut self) -> &mut [u8; SMP_DATA_SIZE] {
        &mut self.blocks_mut().data
    }

    /// The attribute as a PortInfo, whatever the attribute ID says.
    pub fn port_info(&self) -> &PortInfo {
        zerocopy::transmute_ref!(self.smp_data())
    }

    /// [`Self::port_info`], to change.
    pub fn port_info_mut(&mut self) -> &mut PortInfo {
        zerocopy::transmute_mut!(self.smp_data_mut())
    }

    /// The attribute as a NodeInfo, whatever the attribute ID says.
    pub fn node_info(&self) -> &NodeInfo {
        zerocopy::transmute_ref!(self.smp_data())
    }

    /// Directed route: the port by which each hop leaves, from entry 1.
    pub fn initial_path(&self) -> &[u8; MAX_HOPS + 1] {
        &self.blocks().initial_path
    }

    /// [`Self::initial_path`], to change.
    pub fn initial_path_mut(&mut self) -> &mut [u8; MAX_HOPS + 1] {
        &mut self.blocks_mut().initial_path
    }

    /// Directed route: the port by which each hop arrived, from entry 1.
    pub fn return_path(&self) -> &[u8; MAX_HOPS + 1] {
        &self.blocks().return_path
    }

    /// [`Self::return_path`], to change.
    pub fn return_path_mut(&mut self) -> &mut [u8; MAX_HOPS + 1] {
        &mut self.blocks_mut().return_path
    }

    /// The outward route of a directed-route SMP.
    #[inline]
    pub fn route(&self) -> Option<DirectedRoute<'_>> {
        self.is_directed()
            .then(|| DirectedRoute::new(self.initial_path(), self.hop_count()))
    }

    /// Sets the hop count and the initial path from the exit port of each hop.
    /// Returns false, and changes nothing, if there are more than [`MAX_HOPS`].
    #[must_use]
    pub fn set_route(&mut self, ports: &[u8]) -> bool {
        let Some(path) = self.initial_path_mut().get_mut(1..1 + ports.len()) else {
            return false;
        };
        path.copy_from_slice(ports);
        self.set_hop_count(ports.len() as u8);
        true
    }

    #[inline]
    fn blocks(&self) -> &SmpBlocks {
        zerocopy::transmute_ref!(self)
    }

    fn blocks_mut(&mut self) -> &mut SmpBlocks {
        zerocopy::transmute_mut!(self)
    }
}

impl Default for Mad {
    fn default() -> Self {
        Self::ZERO
    }
}

/// The summary line, so that no key reaches a log through `{:?}`.
impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mad({})", self.summary())
    }
}

/// A directed route. It displays as the InfiniBand tools write it: `0,1,3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectedRoute<'a>(&'a [u8]);

impl<'a> DirectedRoute<'a> {
    /// The first `hops` hops of `path`, whose entry 0 is unused; all of them if it has fewer.
    pub fn new(path: &'a [u8], hops: u8) -> Self {
        let ports = path.get(1..).unwrap_or_default();
        Self(ports.get(..hops.into()).unwrap_or(ports))
    }

    /// The port of each hop.
    pub fn ports(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub(crate) fn write_to(self, out: &mut impl LineWriter) {
        out.text("0");
        for &port in self.0 {
            out.text(",").decimal(port.into());
        }
    }
}

impl fmt::Display for DirectedRoute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line::display(f, |out| self.write_to(out))
    }
}
