/* The IOCTLs of mlx4_bus. Generated from the crate mlx4-abi: do not edit. */

#pragma once

#include "mlx4_types.h"

/* An initialiser for a GUID. */
#define MLX4_DEVICE_INTERFACE_GUID \
    {0x5c1e7a52, 0x93d4, 0x4b6f, {0xa8, 0xc1, 0x2f, 0x0d, 0x6e, 0x4b, 0x9a, 0x37}}

/* Each request's code, and the version for its MLX4_Header. */
#define MLX4_IOCTL_GetStatus 0x8c4de000
#define MLX4_IOCTL_GetStatus_VERSION 1
#define MLX4_IOCTL_Explain 0x8c4de004
#define MLX4_IOCTL_Explain_VERSION 1
#define MLX4_IOCTL_Bind 0x8c4de040
#define MLX4_IOCTL_Bind_VERSION 2
#define MLX4_IOCTL_SendMad 0x8c4de044
#define MLX4_IOCTL_SendMad_VERSION 2
#define MLX4_IOCTL_Receive 0x8c4de048
#define MLX4_IOCTL_Receive_VERSION 2
#define MLX4_IOCTL_LocalMad 0x8c4de04c
#define MLX4_IOCTL_LocalMad_VERSION 1
#define MLX4_IOCTL_Register 0x8c4de050
#define MLX4_IOCTL_Register_VERSION 1
#define MLX4_IOCTL_Unregister 0x8c4de054
#define MLX4_IOCTL_Unregister_VERSION 1
#define MLX4_IOCTL_GetPkeys 0x8c4de058
#define MLX4_IOCTL_GetPkeys_VERSION 1
#define MLX4_IOCTL_SetFlags 0x8c4de080
#define MLX4_IOCTL_SetFlags_VERSION 1
#define MLX4_IOCTL_Filter 0x8c4de084
#define MLX4_IOCTL_Filter_VERSION 1
#define MLX4_IOCTL_Attach 0x8c4de088
#define MLX4_IOCTL_Attach_VERSION 1
#define MLX4_IOCTL_Read 0x8c4de08c
#define MLX4_IOCTL_Read_VERSION 1
#define MLX4_IOCTL_GetCounters 0x8c4de0c0
#define MLX4_IOCTL_GetCounters_VERSION 1
#define MLX4_IOCTL_Dump 0x8c4de0c4
#define MLX4_IOCTL_Dump_VERSION 1
#define MLX4_IOCTL_GetObjects 0x8c4de0c8
#define MLX4_IOCTL_GetObjects_VERSION 1

// No text is longer.
#define MLX4_Explain_MAX_LEN 256

// The most entries in one reply.
#define MLX4_Receive_MAX_BATCH 256

// `port` is set.
#define MLX4_FILTER_PORT 1

// `qp` is set.
#define MLX4_FILTER_QP 2

// `class` is set.
#define MLX4_FILTER_CLASS 4

// `method` is set.
#define MLX4_FILTER_METHOD 8

// `attribute` is set.
#define MLX4_FILTER_ATTRIBUTE 16

// `lid` is set.
#define MLX4_FILTER_LID 32

// Only failed completions, and MADs whose status is not 0.
#define MLX4_FILTER_ERRORS_ONLY 64

// The start of every input and output.
typedef struct MLX4_Header {
    // The request's version.
    unsigned int version;
    // Bytes in the body.
    unsigned int body_size;
    // Bytes in each item.
    unsigned int item_size;
    // Items after the body.
    unsigned int item_count;
} MLX4_Header;

// Describes the adapter and lists its ports. Works whatever state the adapter is in.
typedef struct MLX4_GetStatus {
    // 1 to ask the firmware about each port first; 0 for what the driver last heard.
    unsigned int refresh;
} MLX4_GetStatus;

// Replaces the adapter's trace filter. A record must meet every condition that is set.
typedef struct MLX4_Filter {
    // Which of the fields are set, as `condition` bits.
    unsigned int conditions;
    // The port.
    unsigned char port;
    // The QP: 0 or 1.
    unsigned char qp;
    // The management class.
    unsigned char class_;
    // The method, with its response bit.
    unsigned char method;
    // The attribute ID.
    unsigned short attribute;
    // The LID at the other end.
    unsigned short lid;
} MLX4_Filter;

// The reply to `GetStatus`.
typedef struct MLX4_AdapterStatus {
    // The driver's version: major, minor and patch.
    unsigned short driver_version[3];
    // The firmware's version, or zeros if the card has never started.
    unsigned short firmware[3];
    // PCI device ID.
    unsigned short device_id;
    // `Self::STOPPED`, `Self::RUNNING` or `Self::FAILED`.
    unsigned char state;
    // The index in `g_stat`, or `Self::NO_SLOT`.
    unsigned char slot;
    // Node GUID.
    unsigned long long node_guid;
    // The board's PSID, padded with zeros. It comes from the card and may hold any bytes.
    unsigned char board_id[16];
    // The `StatFlags` in force.
    unsigned int stat_flags;
    // The `StatFlags` that the registry would give the adapter at its next start.
    unsigned int registry_flags;
    // The trace filter in force.
    struct MLX4_Filter filter;
    // Attached trace readers.
    unsigned int readers;
    // Records that the ring can hold.
    unsigned long long ring_capacity;
    // Records ever made.
    unsigned long long recorded;
    // 1 for MSI-X, 0 for a line interrupt.
    unsigned int message_interrupt;
    // The L_Key of the driver's memory region.
    unsigned int lkey;
    // The number of the event queue.
    unsigned int eqn;
    // How many MTT entries the driver uses.
    unsigned int mtt_count;
    // The byte offset of the first.
    unsigned long long mtt_offset;
    // Time since boot, on the clock of the other times here.
    unsigned long long uptime_ns;
    // When the card last died, hung or vanished; 0 if it never has.
    unsigned long long last_failure_ns;
    // The cause of that failure, as text padded with zeros.
    unsigned char last_failure_cause[128];
    // How often the driver has restarted the card in place after a failure.
    unsigned int restarts;
    // 1 if the firmware's secure host mode keeps QP0's traffic from the driver.
    unsigned int secure_host;
    // System image GUID.
    unsigned long long system_guid;
    // The hardware's revision.
    unsigned int revision;
    // Zero.
    unsigned int reserved;
    // The `TimeDateStamp` of the driver's image in memory.
    unsigned int image_time_stamp;
    // Its `SizeOfImage`. The two tell one build from another.
    unsigned int image_size;
} MLX4_AdapterStatus;
// Not started, or powered down.
#define MLX4_AdapterStatus_STOPPED 0
// Carrying MADs.
#define MLX4_AdapterStatus_RUNNING 1
// The firmware died or hung, or the card vanished.
#define MLX4_AdapterStatus_FAILED 2
// The adapter holds no slot, and so does not trace.
#define MLX4_AdapterStatus_NO_SLOT 255

// One port. The codes are those of PortInfo.
typedef struct MLX4_Port {
    // 1 or 2.
    unsigned char port;
    // `Self::INFINIBAND` or `Self::ETHERNET`, which has no link state.
    unsigned char link_layer;
    // PortState.
    unsigned char state;
    // PortPhysicalState.
    unsigned char physical_state;
    // Base LID.
    unsigned short lid;
    // The subnet manager's LID; 0 if none has been here.
    unsigned short sm_lid;
    // LID mask control.
    unsigned char lmc;
    // The subnet manager's SL.
    unsigned char sm_sl;
    // LinkWidthActive.
    unsigned char width;
    // LinkSpeedActive.
    unsigned char speed;
    // LinkSpeedExtActive.
    unsigned char extended_speed;
    // NeighborMTU.
    unsigned char mtu;
    // Zero.
    unsigned short reserved;
    // CapabilityMask.
    unsigned int capability_mask;
    // The number of the port's completion queue.
    unsigned int cqn;
    // The card's numbers for QP0 and QP1.
    unsigned int qpns[2];
    // GID prefix.
    unsigned long long gid_prefix;
    // Port GUID.
    unsigned long long guid;
    // The uptimes at which the link last went down, newest first; 0 for none. The driver's own
    // stops, for sleep or a restart, are left out.
    unsigned long long link_down_ns[4];
    // How often that has happened.
    unsigned int link_downs;
    // What decided `link_layer`: `Self::BY_FIRMWARE`, `Self::BY_SENSING` or
    // `Self::BY_REGISTRY`.
    unsigned char link_layer_source;
    // The link layer that `Port1Type` or `Port2Type` asks for; 0 for `auto`.
    unsigned char registry_link_layer;
    // 1 if the link runs at FDR10, which `speed` shows as QDR.
    unsigned char is_fdr10;
    // 1 if the firmware refused to open this InfiniBand port.
    unsigned char open_failed;
} MLX4_Port;
// Served by the driver.
#define MLX4_Port_INFINIBAND 1
// Left alone.
#define MLX4_Port_ETHERNET 2
// The firmware allows only this link layer, or prefers it where nothing was sensed.
#define MLX4_Port_BY_FIRMWARE 1
// The port can be either, and found this at the other end of its cable.
#define MLX4_Port_BY_SENSING 2
// The port can be either, and the registry chose.
#define MLX4_Port_BY_REGISTRY 3
// The most that an adapter has.
#define MLX4_Port_MAX 2

// Binds the handle to a port, with which it stays until it closes. Binding it again replaces
// its capability bits.
typedef struct MLX4_Bind {
    // 1 or 2.
    unsigned char port;
    // Zero.
    unsigned char reserved[3];
    // Bits for the port's CapabilityMask, while the handle is open. IsSM has one holder.
    unsigned int capabilities;
} MLX4_Bind;

// Adds an agent on the bound port.
typedef struct MLX4_Register {
    // What it receives.
    MLX4_Registration wanted;
} MLX4_Register;

// The reply to `Register`.
typedef struct MLX4_Registered {
    // The agent's number, which is also the high half of its transaction IDs.
    unsigned int agent;
} MLX4_Registered;

// Removes an agent, with its sends and what waits for it.
typedef struct MLX4_Unregister {
    // The agent's number.
    unsigned int agent;
} MLX4_Unregister;

// Queues a message, whose bytes are the request's items. `Receive` reports how it ends.
//
// A directed-route request starts with hop pointer 0; one of no hops is answered by the
// firmware.
typedef struct MLX4_SendMad {
    // Who sends it, where to, and how.
    MLX4_MadSend send;
} MLX4_SendMad;

// The reply to `SendMad`.
typedef struct MLX4_Queued {
    // The transaction ID on the wire.
    unsigned long long tid;
} MLX4_Queued;

// The reply to `Receive`.
typedef struct MLX4_Entries {
    // How many entries follow; 0 if the first does not fit.
    unsigned int count;
    // Bytes in the `Received` of each.
    unsigned int received_size;
    // If the next entry did not fit, the size of an output that holds it; else 0.
    unsigned int needed;
    // Zero.
    unsigned int reserved;
} MLX4_Entries;

// Gives a MAD to the firmware's agents and returns their answer. Needs no `Bind`.
typedef struct MLX4_LocalMad {
    // 1 or 2.
    unsigned char port;
    // 1 to get management keys as they are; 0 to get them masked.
    unsigned char show_keys;
    // Zero.
    unsigned char reserved[6];
    // The request.
    unsigned char mad[256];
} MLX4_LocalMad;

// The reply to `LocalMad`.
typedef struct MLX4_LocalReply {
    // The response.
    unsigned char mad[256];
} MLX4_LocalReply;

// Lists a port's P_Key table, as 16-bit items. Needs no `Bind`.
typedef struct MLX4_GetPkeys {
    // 1 or 2.
    unsigned char port;
    // Zero.
    unsigned char reserved[3];
} MLX4_GetPkeys;
// No table is longer.
#define MLX4_GetPkeys_MAX 128

// Changes the adapter's `StatFlags` at once. The registry stays as it is.
typedef struct MLX4_SetFlags {
    // The new flags; an unknown bit is refused.
    unsigned int flags;
} MLX4_SetFlags;

// Makes the handle a reader of the ring, in place of any reader that it was.
typedef struct MLX4_Attach {
    // `Self::FOLLOW`, `Self::BACKLOG` and `Self::SHOW_KEYS`. `BACKLOG` without
    // `FOLLOW` takes a snapshot; neither leaves nothing to read.
    unsigned int options;
} MLX4_Attach;
// Read new records too, and keep recording on, in both directions, until the handle closes.
#define MLX4_Attach_FOLLOW 1
// Start with the oldest record in the ring.
#define MLX4_Attach_BACKLOG 2
// Leave management keys in the records.
#define MLX4_Attach_SHOW_KEYS 4

// The reply to `Attach`.
typedef struct MLX4_Attached {
    // The sequence number of the first record to read.
    unsigned long long first;
} MLX4_Attached;

// Takes the next records: as many as the output holds, up to `Self::MAX_BATCH`.
typedef struct MLX4_Read {
    // 1 to stay pending, cancellably, while a following reader has nothing to read.
    unsigned int wait;
} MLX4_Read;
// Bounds the time for which a read holds a spin lock.
#define MLX4_Read_MAX_BATCH 128

// The reply to `Read`.
typedef struct MLX4_Batch {
    // Records overwritten unread since the last reply: exactly the sequence numbers skipped.
    unsigned long long lost;
    // The sequence number of the next record to read.
    unsigned long long next;
    // The sequence number after the last record that is there to be read.
    unsigned long long end;
    // The records' clock when the read began.
    unsigned long long uptime_ns;
} MLX4_Batch;

typedef struct MLX4_AdapterSnapshot {
    // By `AdapterCounter`.
    unsigned long long counters[14];
    // How long the slowest firmware command took.
    unsigned long long slowest_command_microseconds;
    // Which one it was.
    unsigned long long slowest_command_opcode;
} MLX4_AdapterSnapshot;

// The reply to `GetCounters`.
typedef struct MLX4_AdapterCounters {
    // Time since boot, for working out rates.
    unsigned long long uptime_ns;
    // 0, or the status with which reading the card failed. The totals are then those of
    // the last good reading, and `Explain`(crate::ioctl::status::Explain) gives the cause.
    unsigned int read_status;
    // Zero.
    unsigned int reserved;
    // The adapter's own totals.
    struct MLX4_AdapterSnapshot totals;
} MLX4_AdapterCounters;

typedef struct MLX4_PortSnapshot {
    // By `LinkCounter`.
    unsigned long long link[24];
    // Bit n: `link[n]` may have missed something, and is a lower bound. See also
    // `Self::UNANSWERED_LOWER_BOUND`.
    unsigned long long lower_bounds;
    // By `QueueCounter`.
    unsigned long long queues[15];
    // By `ClassGroup`, then `MadCounter`.
    unsigned long long mads[8][4];
} MLX4_PortSnapshot;

// The totals of one port.
typedef struct MLX4_PortCounters {
    // 1 or 2.
    unsigned char port;
    // Zero.
    unsigned char reserved[7];
    // Its totals.
    struct MLX4_PortSnapshot totals;
} MLX4_PortCounters;

// Lists the bytes of an object, as the card has them. The output must have room for
// `Self::MAX_BYTES`.
typedef struct MLX4_Dump {
    // The number of a `connectx::dump::Kind`, which says how the other fields are used.
    unsigned char kind;
    // 1 or 2.
    unsigned char port;
    // 0 or 1.
    unsigned char qp;
    // 1 to print the dump to the kernel debugger as well.
    unsigned char to_debugger;
    // How many entries.
    unsigned int count;
    // Which object.
    unsigned long long id;
} MLX4_Dump;
// No dump is longer.
#define MLX4_Dump_MAX_BYTES 4096

// The reply to `Dump`.
typedef struct MLX4_Dumped {
    // The bus address of a ring's entry, or the ICM address of a table's.
    unsigned long long address;
} MLX4_Dumped;

// One object. A field that does not apply to its kind is zero.
typedef struct MLX4_Object {
    // `Self::PD`, `Self::REGION`, `Self::CQ` or `Self::QP`.
    unsigned char kind;
    // Its port, or 0 for one that serves both.
    unsigned char port;
    // 1 if it has failed, and its owner has not yet made it anew.
    unsigned char failed;
    // Zero.
    unsigned char reserved;
    // 0 for the driver itself, else a number that no other owner of this adapter has had.
    unsigned int owner;
    // What the owner is, as text padded with zeros.
    unsigned char owner_name[16];
    // The card's number for it. That of a region is its L_Key.
    unsigned int number;
    // The protection domain of a region or a QP.
    unsigned int pd;
    // Where a QP's sends and receives complete.
    unsigned int cqns[2];
    // A region's bytes (0 for all of memory), a CQ's entries, or a QP's send entries.
    unsigned int size;
    // A QP's receive entries.
    unsigned int receive_size;
    // A QP's sends and receives whose completion has not been fetched.
    unsigned int outstanding[2];
    // The multicast groups that a QP is attached to.
    unsigned int groups;
    // A QP's Q_Key.
    unsigned int qkey;
    // The packets that a QP has sent.
    unsigned long long sent;
    // The packets that it has received.
    unsigned long long received;
    // Its error completions.
    unsigned long long errors;
} MLX4_Object;
// A protection domain.
#define MLX4_Object_PD 1
// A memory region.
#define MLX4_Object_REGION 2
// A completion queue.
#define MLX4_Object_CQ 3
// A queue pair.
#define MLX4_Object_QP 4
// No list is longer.
#define MLX4_Object_MAX 4096

// A trace record.
typedef struct MLX4_Record {
    unsigned char bytes[512];
} MLX4_Record;
