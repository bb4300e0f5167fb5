//! Structures and constants of `ndis.h` for NDIS 6.30 on x64, which `wdk-sys` lacks. A test includes
//! this file and compares every size, offset and value with those measured from Microsoft's header.
//!
//! A field whose name starts with `_` stands for several of Microsoft's.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use core::ffi::c_void;

use zerocopy::{Immutable, IntoBytes};

pub type Pointer = *mut c_void;

structures! {
    #[derive(IntoBytes, Immutable)]
    NDIS_OBJECT_HEADER {
        Type: u8,
        Revision: u8,
        Size: u16,
    }

    NDIS_MINIPORT_DRIVER_CHARACTERISTICS {
        Header: NDIS_OBJECT_HEADER,
        MajorNdisVersion: u8,
        MinorNdisVersion: u8,
        MajorDriverVersion: u8,
        MinorDriverVersion: u8,
        Flags: u32,
        SetOptionsHandler: Pointer,
        InitializeHandlerEx: Pointer,
        HaltHandlerEx: Pointer,
        UnloadHandler: Pointer,
        PauseHandler: Pointer,
        RestartHandler: Pointer,
        OidRequestHandler: Pointer,
        SendNetBufferListsHandler: Pointer,
        ReturnNetBufferListsHandler: Pointer,
        CancelSendHandler: Pointer,
        CheckForHangHandlerEx: Pointer,
        ResetHandlerEx: Pointer,
        DevicePnPEventNotifyHandler: Pointer,
        ShutdownHandlerEx: Pointer,
        CancelOidRequestHandler: Pointer,
        DirectOidRequestHandler: Pointer,
        CancelDirectOidRequestHandler: Pointer,
    }

    NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES {
        Header: NDIS_OBJECT_HEADER,
        MiniportAdapterContext: Pointer,
        AttributeFlags: u32,
        CheckForHangTimeInSeconds: u32,
        InterfaceType: u32,
    }

    NDIS_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES {
        Header: NDIS_OBJECT_HEADER,
        Flags: u32,
        MediaType: u32,
        PhysicalMediumType: u32,
        MtuSize: u32,
        MaxXmitLinkSpeed: u64,
        XmitLinkSpeed: u64,
        MaxRcvLinkSpeed: u64,
        RcvLinkSpeed: u64,
        MediaConnectState: u32,
        MediaDuplexState: u32,
        LookaheadSize: u32,
        PowerManagementCapabilities: Pointer,
        MacOptions: u32,
        SupportedPacketFilters: u32,
        MaxMulticastListSize: u32,
        MacAddressLength: u16,
        PermanentMacAddress: [u8; 32],
        CurrentMacAddress: [u8; 32],
        RecvScaleCapabilities: Pointer,
        AccessType: u32,
        DirectionType: u32,
        ConnectionType: u32,
        IfType: u16,
        IfConnectorPresent: u8,
        SupportedStatistics: u32,
        SupportedPauseFunctions: u32,
        DataBackFillSize: u32,
        ContextBackFillSize: u32,
        SupportedOidList: *const u32,
        SupportedOidListLength: u32,
        AutoNegotiationFlags: u32,
        PowerManagementCapabilitiesEx: *const NDIS_PM_CAPABILITIES,
    }

    NDIS_PM_CAPABILITIES {
        Header: NDIS_OBJECT_HEADER,
        Flags: u32,
        _wake_up_and_offloads: [u32; 13],
    }

    NDIS_STATUS_INDICATION {
        Header: NDIS_OBJECT_HEADER,
        SourceHandle: Pointer,
        PortNumber: u32,
        StatusCode: u32,
        Flags: u32,
        DestinationHandle: Pointer,
        RequestId: Pointer,
        StatusBuffer: Pointer,
        StatusBufferSize: u32,
        Guid: [u32; 4],
        NdisReserved: [Pointer; 4],
    }

    NDIS_LINK_STATE {
        Header: NDIS_OBJECT_HEADER,
        MediaConnectState: u32,
        MediaDuplexState: u32,
        XmitLinkSpeed: u64,
        RcvLinkSpeed: u64,
        PauseFunctions: u32,
        AutoNegotiationFlags: u32,
    }

    #[derive(IntoBytes, Immutable)]
    NDIS_INTERRUPT_MODERATION_PARAMETERS {
        Header: NDIS_OBJECT_HEADER,
        Flags: u32,
        InterruptModeration: u32,
    }

    #[derive(IntoBytes, Immutable)]
    NDIS_STATISTICS_INFO {
        Header: NDIS_OBJECT_HEADER,
        SupportedStatistics: u32,
        ifInDiscards: u64,
        ifInErrors: u64,
        ifHCInOctets: u64,
        ifHCInUcastPkts: u64,
        ifHCInMulticastPkts: u64,
        ifHCInBroadcastPkts: u64,
        ifHCOutOctets: u64,
        ifHCOutUcastPkts: u64,
        ifHCOutMulticastPkts: u64,
        ifHCOutBroadcastPkts: u64,
        ifOutErrors: u64,
        ifOutDiscards: u64,
        ifHCInUcastOctets: u64,
        ifHCInMulticastOctets: u64,
        ifHCInBroadcastOctets: u64,
        ifHCOutUcastOctets: u64,
        ifHCOutMulticastOctets: u64,
        ifHCOutBroadcastOctets: u64,
    }

    NET_BUFFER_LIST_POOL_PARAMETERS {
        Header: NDIS_OBJECT_HEADER,
        ProtocolId: u8,
        fAllocateNetBuffer: u8,
        ContextSize: u16,
        PoolTag: u32,
        DataSize: u32,
    }

    /// With the fields of a query. A set's lie in the same places, with `BytesRead` for `BytesWritten`.
    NDIS_OID_REQUEST {
        Header: NDIS_OBJECT_HEADER,
        RequestType: u32,
        PortNumber: u32,
        Timeout: u32,
        RequestId: Pointer,
        RequestHandle: Pointer,
        Oid: u32,
        InformationBuffer: *mut u8,
        InformationBufferLength: u32,
        BytesWritten: u32,
        BytesNeeded: u32,
        _method: [u32; 3],
        NdisReserved: [Pointer; 16],
        _reserved: [Pointer; 4],
        SupportedRevision: u8,
    }

    /// Only NDIS allocates one, since the length of its last field depends on Windows' version.
    NET_BUFFER_LIST {
        Next: *mut NET_BUFFER_LIST,
        FirstNetBuffer: *mut NET_BUFFER,
        _others: [Pointer; 10],
        MiniportReserved: [Pointer; 2],
        _scratch: Pointer,
        SourceHandle: Pointer,
        NblFlags: u32,
        _child_count: u32,
        Flags: u32,
        Status: u32,
        NetBufferListInfo: [Pointer; 24],
    }

    NET_BUFFER {
        Next: *mut NET_BUFFER,
        CurrentMdl: Pointer,
        CurrentMdlOffset: u32,
        _padding: u32,
        DataLength: u32,
        _others: [Pointer; 18],
    }
}

constants! {
    u8 {
        NDIS_OBJECT_TYPE_DEFAULT = 0x80,
        NDIS_OBJECT_TYPE_MINIPORT_DRIVER_CHARACTERISTICS = 0x8a,
        NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES = 0x9e,
        NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES = 0x9f,
        NDIS_OBJECT_TYPE_STATUS_INDICATION = 0x98,
    }
    u16 {
        NDIS_SIZEOF_MINIPORT_DRIVER_CHARACTERISTICS_REVISION_2 = 152,
        NDIS_SIZEOF_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES_REVISION_2 = 28,
        NDIS_SIZEOF_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES_REVISION_2 = 224,
        NDIS_SIZEOF_NDIS_PM_CAPABILITIES_REVISION_2 = 60,
        NDIS_SIZEOF_STATUS_INDICATION_REVISION_1 = 112,
        NDIS_SIZEOF_LINK_STATE_REVISION_1 = 40,
        NDIS_SIZEOF_LINK_PARAMETERS_REVISION_1 = 32,
        NDIS_SIZEOF_INTERRUPT_MODERATION_PARAMETERS_REVISION_1 = 12,
        NDIS_SIZEOF_STATISTICS_INFO_REVISION_1 = 152,
        NDIS_SIZEOF_NET_BUFFER_LIST_POOL_PARAMETERS_REVISION_1 = 16,
        IF_TYPE_ETHERNET_CSMACD = 6,
    }
    u32 {
        NDIS_MINIPORT_ATTRIBUTES_NDIS_WDM = 0x2,
        NDIS_MINIPORT_ATTRIBUTES_SURPRISE_REMOVE_OK = 4,
        NDIS_MINIPORT_ATTRIBUTES_NO_HALT_ON_SUSPEND = 0x20,
        NDIS_WDM_DRIVER = 2,
        NdisInterfaceInternal = 0,
        NdisMedium802_3 = 0,
        NdisPhysicalMedium802_3 = 14,
        MediaConnectStateConnected = 1,
        MediaConnectStateDisconnected = 2,
        MediaDuplexStateFull = 2,
        NET_IF_ACCESS_BROADCAST = 2,
        NET_IF_DIRECTION_SENDRECEIVE = 0,
        NET_IF_CONNECTION_DEDICATED = 1,
        NDIS_MAC_OPTION_COPY_LOOKAHEAD_DATA = 1,
        NDIS_MAC_OPTION_TRANSFERS_NOT_PEND = 4,
        NDIS_MAC_OPTION_NO_LOOPBACK = 8,
        NDIS_PACKET_TYPE_DIRECTED = 1,
        NDIS_PACKET_TYPE_MULTICAST = 2,
        NDIS_PACKET_TYPE_BROADCAST = 8,
        NDIS_RECEIVE_FLAGS_RESOURCES = 2,
        NdisRequestQueryInformation = 0,
        NdisRequestSetInformation = 1,
        NdisRequestQueryStatistics = 2,
        NdisDeviceStateD0 = 1,
        NdisInterruptModerationNotSupported = 1,
        NDIS_STATUS_SUCCESS = 0,
        NDIS_STATUS_PENDING = 259,
        NDIS_STATUS_FAILURE = 0xc000_0001,
        NDIS_STATUS_RESOURCES = 0xc000_009a,
        NDIS_STATUS_NOT_SUPPORTED = 0xc000_00bb,
        NDIS_STATUS_INVALID_LENGTH = 0xc001_0014,
        NDIS_STATUS_INVALID_DATA = 0xc001_0015,
        NDIS_STATUS_INVALID_PACKET = 0xc001_000f,
        NDIS_STATUS_BUFFER_TOO_SHORT = 0xc001_0016,
        NDIS_STATUS_MULTICAST_FULL = 0xc001_0009,
        NDIS_STATUS_PAUSED = 0xc023_002a,
        NDIS_STATUS_SEND_ABORTED = 0xc023_000c,
        NDIS_STATUS_MEDIA_DISCONNECTED = 0xc023_001f,
        NDIS_STATUS_LINK_STATE = 0x4001_0017,
        OID_GEN_TRANSMIT_BUFFER_SPACE = 0x0001_0108,
        OID_GEN_RECEIVE_BUFFER_SPACE = 0x0001_0109,
        OID_GEN_TRANSMIT_BLOCK_SIZE = 0x0001_010a,
        OID_GEN_RECEIVE_BLOCK_SIZE = 0x0001_010b,
        OID_GEN_VENDOR_ID = 0x0001_010c,
        OID_GEN_VENDOR_DESCRIPTION = 0x0001_010d,
        OID_GEN_CURRENT_PACKET_FILTER = 0x0001_010e,
        OID_GEN_CURRENT_LOOKAHEAD = 0x0001_010f,
        OID_GEN_MAXIMUM_TOTAL_SIZE = 0x0001_0111,
        OID_GEN_VENDOR_DRIVER_VERSION = 0x0001_0116,
        OID_GEN_LINK_PARAMETERS = 0x0001_0208,
        OID_GEN_INTERRUPT_MODERATION = 0x0001_0209,
        OID_GEN_XMIT_OK = 0x0002_0101,
        OID_GEN_RCV_OK = 0x0002_0102,
        OID_GEN_STATISTICS = 0x0002_0106,
        OID_802_3_PERMANENT_ADDRESS = 0x0101_0101,
        OID_802_3_CURRENT_ADDRESS = 0x0101_0102,
        OID_802_3_MULTICAST_LIST = 0x0101_0103,
        OID_802_3_MAXIMUM_LIST_SIZE = 0x0101_0104,
        OID_802_3_RCV_ERROR_ALIGNMENT = 0x0102_0101,
        OID_802_3_XMIT_ONE_COLLISION = 0x0102_0102,
        OID_802_3_XMIT_MORE_COLLISIONS = 0x0102_0103,
        OID_PNP_SET_POWER = 0xfd01_0101,
        OID_PNP_QUERY_POWER = 0xfd01_0102,
    }
    u64 {
        NDIS_LINK_SPEED_UNKNOWN = u64::MAX,
    }
    usize {
        NetBufferListCancelId = 5,
    }
}

impl NDIS_OBJECT_HEADER {
    pub const fn new(kind: u8, revision: u8, size: u16) -> Self {
        Self {
            Type: kind,
            Revision: revision,
            Size: size,
        }
    }
}
