//! Communication management (CM).

use super::common::{self, RATES};
use super::port_info::MTUS;
use crate::attribute;
use crate::schema::{Class, FieldSpec, Fields, Names, attribute, bytes, dec, gid, hex, named};

pub(super) static CLASS: Class = Class {
    name: Some("CM"),
    header: &[],
    data: (24, 256),
    attributes: &[
        common::CLASS_PORT_INFO,
        attribute(0x10, "ConnectRequest", REQUEST),
        attribute(0x11, "MsgRcptAck", RECEIPT),
        attribute(0x12, "ConnectReject", REJECT),
        attribute(0x13, "ConnectReply", REPLY),
        attribute(0x14, "ReadyToUse", CONFIRMATION),
        attribute(0x15, "DisconnectRequest", DISCONNECT),
        attribute(0x16, "DisconnectReply", CONFIRMATION),
        attribute(0x17, "ServiceIDResReq", SERVICE_REQUEST),
        attribute(0x18, "ServiceIDResReqResp", SERVICE_REPLY),
        attribute(0x19, "LoadAlternatePath", &[]),
        attribute(0x1a, "AlternatePathResponse", &[]),
        attribute(0x1b, "SuggestAlternatePath", &[]),
        attribute(0x1c, "SuggestPathResponse", &[]),
    ],
    statuses: &[],
};

const TRANSPORTS: Names = &[(0, "RC"), (1, "UC"), (2, "RD")];
const MESSAGES: Names = &[(0, "ConnectRequest"), (1, "ConnectReply")];

const REJECT_REASONS: Names = &[
    (1, "no QP available"),
    (2, "no EEC available"),
    (3, "no resources available"),
    (4, "timeout"),
    (5, "unsupported request"),
    (6, "invalid communication ID"),
    (7, "invalid communication instance"),
    (8, "invalid service ID"),
    (9, "invalid transport service type"),
    (10, "stale connection"),
    (11, "RDC does not exist"),
    (12, "primary remote port GID rejected"),
    (13, "primary remote port LID rejected"),
    (14, "invalid primary SL"),
    (15, "invalid primary traffic class"),
    (16, "invalid primary hop limit"),
    (17, "invalid primary packet rate"),
    (18, "alternate remote port GID rejected"),
    (19, "alternate remote port LID rejected"),
    (20, "invalid alternate SL"),
    (21, "invalid alternate traffic class"),
    (22, "invalid alternate hop limit"),
    (23, "invalid alternate packet rate"),
    (24, "port and CM redirection"),
    (25, "port redirection"),
    (26, "invalid path MTU"),
    (27, "insufficient responder resources"),
    (28, "consumer reject"),
    (29, "RNR retry count reject"),
    (30, "duplicate local communication ID"),
    (31, "unsupported class version"),
    (32, "invalid primary flow label"),
    (33, "invalid alternate flow label"),
    (35, "unsupported vendor option"),
];

const SERVICE_STATUSES: Names = &[
    (0, "valid"),
    (1, "unsupported service ID"),
    (2, "rejected"),
    (3, "no QP available"),
    (4, "redirected"),
    (5, "unsupported class version"),
];

const REASON: FieldSpec = named("Reason", 80, 16, REJECT_REASONS);
const SERVICE_STATUS: FieldSpec = named("Status", 32, 8, SERVICE_STATUSES);

/// The field in which a message says why it refuses.
pub(crate) fn reason(message: u16) -> Option<&'static FieldSpec> {
    match message {
        attribute::CONNECT_REJECT => Some(&REASON),
        attribute::SERVICE_ID_REPLY => Some(&SERVICE_STATUS),
        _ => None,
    }
}

const SERVICE_REQUEST: Fields = &[
    hex("RequestID", 0, 32),
    hex("P_Key", 32, 16),
    hex("ServiceID", 64, 64),
    bytes("PrivateData", 128, 1728),
];

const SERVICE_REPLY: Fields = &[
    hex("RequestID", 0, 32),
    SERVICE_STATUS,
    dec("AdditionalInfoLength", 40, 8),
    hex("QPN", 64, 24),
    hex("ServiceID", 96, 64),
    hex("Q_Key", 160, 32),
    bytes("AdditionalInfo", 192, 576),
    bytes("PrivateData", 768, 1088),
];

const LOCAL_ID: FieldSpec = hex("LocalCommID", 0, 32);
const REMOTE_ID: FieldSpec = hex("RemoteCommID", 32, 32);

const CONFIRMATION: Fields = &[LOCAL_ID, REMOTE_ID, bytes("PrivateData", 64, 1792)];
const DISCONNECT: Fields = &[
    LOCAL_ID,
    REMOTE_ID,
    hex("RemoteQPN", 64, 24),
    bytes("PrivateData", 96, 1760),
];

const RECEIPT: Fields = &[
    LOCAL_ID,
    REMOTE_ID,
    named("MessageMRAed", 64, 2, MESSAGES),
    dec("ServiceTimeout", 72, 5),
    bytes("PrivateData", 80, 1776),
];

const REJECT: Fields = &[
    LOCAL_ID,
    REMOTE_ID,
    named("MessageREJected", 64, 2, MESSAGES),
    dec("RejectInfoLength", 72, 7),
    REASON,
    bytes("ARI", 96, 576),
    bytes("PrivateData", 672, 1184),
];

const REPLY: Fields = &[
    LOCAL_ID,
    REMOTE_ID,
    hex("LocalQ_Key", 64, 32),
    hex("LocalQPN", 96, 24),
    hex("LocalEECN", 128, 24),
    hex("StartingPSN", 160, 24),
    dec("ResponderResources", 192, 8),
    dec("InitiatorDepth", 200, 8),
    dec("TargetACKDelay", 208, 5),
    dec("FailoverAccepted", 213, 2),
    dec("EndToEndFlowControl", 215, 1),
    dec("RNRRetryCount", 216, 3),
    dec("SRQ", 219, 1),
    hex("LocalCAGUID", 224, 64),
    bytes("PrivateData", 288, 1568),
];

const REQUEST: Fields = &[
    LOCAL_ID,
    hex("ServiceID", 64, 64),
    hex("LocalCAGUID", 128, 64),
    hex("LocalQ_Key", 224, 32),
    hex("LocalQPN", 256, 24),
    dec("ResponderResources", 280, 8),
    hex("LocalEECN", 288, 24),
    dec("InitiatorDepth", 312, 8),
    hex("RemoteEECN", 320, 24),
    dec("RemoteCMResponseTimeout", 344, 5),
    named("TransportServiceType", 349, 2, TRANSPORTS),
    dec("EndToEndFlowControl", 351, 1),
    hex("StartingPSN", 352, 24),
    dec("LocalCMResponseTimeout", 376, 5),
    dec("RetryCount", 381, 3),
    hex("P_Key", 384, 16),
    named("PathPacketPayloadMTU", 400, 4, MTUS),
    dec("RDCExists", 404, 1),
    dec("RNRRetryCount", 405, 3),
    dec("MaxCMRetries", 408, 4),
    dec("SRQ", 412, 1),
    dec("ExtendedTransportType", 413, 3),
    dec("PrimaryLocalPortLID", 416, 16),
    dec("PrimaryRemotePortLID", 432, 16),
    gid("PrimaryLocalPortGID", 448),
    gid("PrimaryRemotePortGID", 576),
    hex("PrimaryFlowLabel", 704, 20),
    named("PrimaryPacketRate", 730, 6, RATES),
    dec("PrimaryTrafficClass", 736, 8),
    dec("PrimaryHopLimit", 744, 8),
    dec("PrimarySL", 752, 4),
    dec("PrimarySubnetLocal", 756, 1),
    dec("PrimaryLocalACKTimeout", 760, 5),
    bytes("AlternatePath", 768, 352),
    bytes("PrivateData", 1120, 736),
];
