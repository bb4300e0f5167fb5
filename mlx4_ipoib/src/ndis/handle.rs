//! An adapter's handle, and what is said through it about the adapter as a whole.

use core::ptr::from_mut;

use kmdf::sync::Rundown;
use kmdf::{Arc, Passive, Result, check, shared};

use super::imports::*;
use super::sys::*;

/// Every `NDIS_STATISTICS_..._SUPPORTED` bit that NDIS 6 requires.
const SUPPORTED_STATISTICS: u32 = 0x0879_ffef;

/// An `NdisMiniportHandle`. From the adapter's halt on it does nothing.
#[derive(Clone)]
pub struct Handle {
    pub(super) raw: Pointer,
    valid: Arc<Rundown>,
}

// SAFETY: the handle is only passed to NDIS, which takes it from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

/// What differs between Ethernet adapters. The link starts disconnected.
pub struct Description {
    pub mac: [u8; 6],
    pub mtu: u32,
    /// In bits a second.
    pub highest_speed: u64,
    /// `NDIS_PACKET_TYPE_` bits.
    pub packet_filters: u32,
    pub multicast_list_size: u32,
    pub oids: &'static [u32],
}

impl Handle {
    /// # Safety
    /// `raw` is valid until [`Self::revoke`].
    pub(super) unsafe fn new(raw: Pointer) -> Result<Self> {
        Ok(Self {
            raw,
            valid: shared(Rundown::opened())?,
        })
    }

    pub(super) fn revoke(&self, passive: &Passive) {
        self.valid.close(passive);
    }

    /// Runs `call` with the handle, which is valid meanwhile.
    pub(super) fn with<R>(&self, call: impl FnOnce(Pointer) -> R) -> Option<R> {
        self.valid.with(|| call(self.raw))
    }

    /// # Safety
    /// `MiniportInitializeEx` is running, and the handlers accept `context`.
    pub(super) unsafe fn set_attributes(&self, context: Pointer, adapter: &Description) -> Result {
        let mut registration = NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES,
                2,
                NDIS_SIZEOF_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES_REVISION_2,
            ),
            MiniportAdapterContext: context,
            AttributeFlags: NDIS_MINIPORT_ATTRIBUTES_NDIS_WDM
                | NDIS_MINIPORT_ATTRIBUTES_SURPRISE_REMOVE_OK
                | NDIS_MINIPORT_ATTRIBUTES_NO_HALT_ON_SUSPEND,
            CheckForHangTimeInSeconds: 0,
            InterfaceType: NdisInterfaceInternal,
        };
        let no_wake_up = NDIS_PM_CAPABILITIES {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_DEFAULT,
                2,
                NDIS_SIZEOF_NDIS_PM_CAPABILITIES_REVISION_2,
            ),
            ..Default::default()
        };
        let address = core::array::from_fn(|index| adapter.mac.get(index).copied().unwrap_or(0));
        let mut general = NDIS_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES,
                2,
                NDIS_SIZEOF_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES_REVISION_2,
            ),
            MediaType: NdisMedium802_3,
            PhysicalMediumType: NdisPhysicalMedium802_3,
            MtuSize: adapter.mtu,
            MaxXmitLinkSpeed: adapter.highest_speed,
            XmitLinkSpeed: NDIS_LINK_SPEED_UNKNOWN,
            MaxRcvLinkSpeed: adapter.highest_speed,
            RcvLinkSpeed: NDIS_LINK_SPEED_UNKNOWN,
            MediaConnectState: MediaConnectStateDisconnected,
            MediaDuplexState: MediaDuplexStateFull,
            LookaheadSize: adapter.mtu,
            MacOptions: NDIS_MAC_OPTION_COPY_LOOKAHEAD_DATA
                | NDIS_MAC_OPTION_TRANSFERS_NOT_PEND
                | NDIS_MAC_OPTION_NO_LOOPBACK,
            SupportedPacketFilters: adapter.packet_filters,
            MaxMulticastListSize: adapter.multicast_list_size,
            MacAddressLength: adapter.mac.len() as u16,
            PermanentMacAddress: address,
            CurrentMacAddress: address,
            AccessType: NET_IF_ACCESS_BROADCAST,
            DirectionType: NET_IF_DIRECTION_SENDRECEIVE,
            ConnectionType: NET_IF_CONNECTION_DEDICATED,
            IfType: IF_TYPE_ETHERNET_CSMACD,
            SupportedStatistics: SUPPORTED_STATISTICS,
            SupportedOidList: adapter.oids.as_ptr(),
            SupportedOidListLength: size_of_val(adapter.oids) as u32,
            PowerManagementCapabilitiesEx: &raw const no_wake_up,
            ..Default::default()
        };
        for attributes in [
            from_mut(&mut registration).cast(),
            from_mut(&mut general).cast(),
        ] {
            // SAFETY: the caller keeps the handle valid, and NDIS copies what the attributes point to.
            check("NdisMSetMiniportAttributes", unsafe {
                NdisMSetMiniportAttributes(self.raw, attributes)
            })?;
        }
        Ok(())
    }

    /// Reports the link: its speed in bits a second, or `None` if it is disconnected.
    pub fn indicate_link(&self, _: &Passive, speed: Option<u64>) {
        let mut link = NDIS_LINK_STATE {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_DEFAULT,
                1,
                NDIS_SIZEOF_LINK_STATE_REVISION_1,
            ),
            MediaConnectState: speed.map_or(MediaConnectStateDisconnected, |_| {
                MediaConnectStateConnected
            }),
            MediaDuplexState: MediaDuplexStateFull,
            XmitLinkSpeed: speed.unwrap_or(NDIS_LINK_SPEED_UNKNOWN),
            RcvLinkSpeed: speed.unwrap_or(NDIS_LINK_SPEED_UNKNOWN),
            ..Default::default()
        };
        let mut indication = NDIS_STATUS_INDICATION {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_STATUS_INDICATION,
                1,
                NDIS_SIZEOF_STATUS_INDICATION_REVISION_1,
            ),
            SourceHandle: self.raw,
            StatusCode: NDIS_STATUS_LINK_STATE,
            StatusBuffer: from_mut(&mut link).cast(),
            StatusBufferSize: size_of::<NDIS_LINK_STATE>() as u32,
            ..Default::default()
        };
        // SAFETY: the handle is valid, and the structures are for the call.
        self.with(|handle| unsafe { NdisMIndicateStatusEx(handle, &raw mut indication) });
    }

    /// Ends a pause that is pending.
    pub fn complete_pause(&self) {
        // SAFETY: the handle is valid.
        self.with(|handle| unsafe { NdisMPauseComplete(handle) });
    }
}
