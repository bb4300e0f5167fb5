//! The numbers in a MAD's common header.

/// Management classes.
pub mod class {
    /// Subnet management, routed by LID.
    pub const SUBN_LID_ROUTED: u8 = 0x01;
    /// Subnet administration.
    pub const SUBN_ADM: u8 = 0x03;
    /// Performance management.
    pub const PERFORMANCE: u8 = 0x04;
    /// Baseboard management.
    pub const BASEBOARD: u8 = 0x05;
    /// Device management.
    pub const DEVICE: u8 = 0x06;
    /// Communication management.
    pub const COMMUNICATION: u8 = 0x07;
    /// SNMP tunnelling.
    pub const SNMP: u8 = 0x08;
    /// The first vendor class without an OUI.
    pub const VENDOR_FIRST: u8 = 0x09;
    /// The last vendor class without an OUI.
    pub const VENDOR_LAST: u8 = 0x0f;
    /// Device administration.
    pub const DEVICE_ADM: u8 = 0x10;
    /// Boot management.
    pub const BOOT: u8 = 0x11;
    /// Boot information service.
    pub const BOOT_INFORMATION: u8 = 0x12;
    /// Congestion control.
    pub const CONGESTION: u8 = 0x21;
    /// The first vendor class with an OUI and RMPP.
    pub const VENDOR_OUI_FIRST: u8 = 0x30;
    /// The last vendor class with an OUI and RMPP.
    pub const VENDOR_OUI_LAST: u8 = 0x4f;
    /// Subnet management, by directed route.
    pub const SUBN_DIRECTED: u8 = 0x81;
}

/// Methods, with the response bit.
pub mod method {
    /// Reads an attribute.
    pub const GET: u8 = 0x01;
    /// Writes an attribute.
    pub const SET: u8 = 0x02;
    /// A message that expects no response.
    pub const SEND: u8 = 0x03;
    /// An unsolicited notice.
    pub const TRAP: u8 = 0x05;
    /// Forwards a notice to a subscriber.
    pub const REPORT: u8 = 0x06;
    /// Stops a trap from repeating.
    pub const TRAP_REPRESS: u8 = 0x07;
    /// SA: reads every matching record.
    pub const GET_TABLE: u8 = 0x12;
    /// SA: reads the hops of a path.
    pub const GET_TRACE_TABLE: u8 = 0x13;
    /// SA: a query that spans several packets.
    pub const GET_MULTI: u8 = 0x14;
    /// SA: removes a record.
    pub const DELETE: u8 = 0x15;
    /// The bit that marks a response.
    pub const RESPONSE: u8 = 0x80;
    /// Answers a Get or a Set.
    pub const GET_RESP: u8 = 0x81;
    /// Answers a Report.
    pub const REPORT_RESP: u8 = 0x86;
    /// Answers a GetTable or a GetTraceTable.
    pub const GET_TABLE_RESP: u8 = 0x92;
    /// Answers a GetMulti.
    pub const GET_MULTI_RESP: u8 = 0x94;
    /// Answers a Delete.
    pub const DELETE_RESP: u8 = 0x95;
}

/// Attributes that code refers to by name. An ID has a meaning only within its class.
pub mod attribute {
    /// Every class but subnet management.
    pub const CLASS_PORT_INFO: u16 = 0x0001;
    /// Every class.
    pub const NOTICE: u16 = 0x0002;
    /// Every class but subnet management.
    pub const INFORM_INFO: u16 = 0x0003;
    /// Subnet management.
    pub const NODE_DESCRIPTION: u16 = 0x0010;
    /// Subnet management.
    pub const NODE_INFO: u16 = 0x0011;
    /// Subnet management.
    pub const SWITCH_INFO: u16 = 0x0012;
    /// Subnet management.
    pub const GUID_INFO: u16 = 0x0014;
    /// Subnet management.
    pub const PORT_INFO: u16 = 0x0015;
    /// Subnet management.
    pub const PKEY_TABLE: u16 = 0x0016;
    /// Subnet management.
    pub const SL_TO_VL_TABLE: u16 = 0x0017;
    /// Subnet management.
    pub const VL_ARBITRATION_TABLE: u16 = 0x0018;
    /// Subnet management.
    pub const LINEAR_FORWARDING_TABLE: u16 = 0x0019;
    /// Subnet management.
    pub const SM_INFO: u16 = 0x0020;
    /// Subnet management.
    pub const MLNX_EXT_PORT_INFO: u16 = 0xff90;
    /// Performance management.
    pub const PORT_COUNTERS: u16 = 0x0012;
    /// Performance management.
    pub const PORT_COUNTERS_EXTENDED: u16 = 0x001d;
    /// Subnet administration.
    pub const NODE_RECORD: u16 = 0x0011;
    /// Subnet administration.
    pub const PORT_INFO_RECORD: u16 = 0x0012;
    /// Subnet administration.
    pub const SM_INFO_RECORD: u16 = 0x0018;
    /// Subnet administration.
    pub const SERVICE_RECORD: u16 = 0x0031;
    /// Subnet administration.
    pub const PATH_RECORD: u16 = 0x0035;
    /// Subnet administration.
    pub const MC_MEMBER_RECORD: u16 = 0x0038;
    /// Subnet administration.
    pub const TRACE_RECORD: u16 = 0x0039;
    /// Subnet administration.
    pub const MULTI_PATH_RECORD: u16 = 0x003a;
    /// Communication management: REQ.
    pub const CONNECT_REQUEST: u16 = 0x0010;
    /// Communication management: MRA.
    pub const MESSAGE_RECEIPT: u16 = 0x0011;
    /// Communication management: REJ.
    pub const CONNECT_REJECT: u16 = 0x0012;
    /// Communication management: REP.
    pub const CONNECT_REPLY: u16 = 0x0013;
    /// Communication management: RTU.
    pub const READY_TO_USE: u16 = 0x0014;
    /// Communication management: DREQ.
    pub const DISCONNECT_REQUEST: u16 = 0x0015;
    /// Communication management: DREP.
    pub const DISCONNECT_REPLY: u16 = 0x0016;
    /// Communication management: SIDR_REQ.
    pub const SERVICE_ID_REQUEST: u16 = 0x0017;
    /// Communication management: SIDR_REP.
    pub const SERVICE_ID_REPLY: u16 = 0x0018;
    /// Communication management: LAP.
    pub const LOAD_ALTERNATE_PATH: u16 = 0x0019;
    /// Communication management: APR.
    pub const ALTERNATE_PATH_RESPONSE: u16 = 0x001a;
    /// Communication management: SAP.
    pub const SUGGEST_ALTERNATE_PATH: u16 = 0x001b;
    /// Communication management: SPR.
    pub const SUGGEST_PATH_RESPONSE: u16 = 0x001c;
}

/// Values of the status field.
pub mod status {
    /// No error.
    pub const SUCCESS: u16 = 0x0000;
    /// The request was discarded and may be sent again.
    pub const BUSY: u16 = 0x0001;
    /// The class is served elsewhere; see ClassPortInfo.
    pub const REDIRECT: u16 = 0x0002;
    /// The bits that hold one of the four codes below.
    pub const CODE_MASK: u16 = 0x001c;
    /// The base version, class or class version is not supported.
    pub const BAD_VERSION: u16 = 0x0004;
    /// The method is not supported.
    pub const UNSUPPORTED_METHOD: u16 = 0x0008;
    /// The method is not supported for this attribute.
    pub const UNSUPPORTED_ATTRIBUTE: u16 = 0x000c;
    /// The attribute or its modifier holds an invalid value.
    pub const INVALID_VALUE: u16 = 0x001c;
}
