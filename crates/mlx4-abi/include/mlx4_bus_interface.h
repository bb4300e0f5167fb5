/* The child interface of mlx4_bus. Generated from its Rust crate: do not edit. */

#pragma once

#include <stdint.h>

/* An initialiser for a GUID. */
#define MLX4_INTERFACE_GUID \
    {0xb7d3f0a4, 0x6c52, 0x4e19, {0x9a, 0x8b, 0x41, 0xe5, 0xc2, 0xd7, 0xf3, 0x60}}

/* The device ID and hardware ID of a port's child. */
#define MLX4_HARDWARE_ID L"MLX4_BUS\\IB_PORT"

#define MLX4_LINK_XMIT_BYTES 0 /* Bytes sent. */
#define MLX4_LINK_RCV_BYTES 1 /* Bytes received. */
#define MLX4_LINK_XMIT_PACKETS 2 /* Packets sent. */
#define MLX4_LINK_RCV_PACKETS 3 /* Packets received. */
#define MLX4_LINK_SYMBOL_ERRORS 4 /* Minor errors on a physical lane. */
#define MLX4_LINK_LINK_ERROR_RECOVERIES 5 /* Times that the link retrained. */
#define MLX4_LINK_LINK_DOWNED 6 /* Times that retraining failed. */
#define MLX4_LINK_RCV_ERRORS 7 /* Packets received with an error. */
#define MLX4_LINK_RCV_REMOTE_PHYSICAL_ERRORS 8 /* Packets received that were marked as bad. */
#define MLX4_LINK_RCV_SWITCH_RELAY_ERRORS 9 /* Packets that could not be forwarded. */
#define MLX4_LINK_XMIT_DISCARDS 10 /* Packets not sent because the port was down or congested. */
#define MLX4_LINK_XMIT_CONSTRAINT_ERRORS 11 /* Packets not sent because of a partition or raw filter. */
#define MLX4_LINK_RCV_CONSTRAINT_ERRORS 12 /* Packets dropped because of a partition or raw filter. */
#define MLX4_LINK_LOCAL_LINK_INTEGRITY_ERRORS 13 /* Times that physical errors passed their threshold. */
#define MLX4_LINK_EXCESSIVE_BUFFER_OVERRUNS 14 /* Times that buffer overruns passed their threshold. */
#define MLX4_LINK_VL15_DROPPED 15 /* Subnet management packets dropped for want of a buffer. */
#define MLX4_LINK_XMIT_WAIT 16 /* Ticks in which the port had data and could not send. */

#define MLX4_QUEUE_SEND_ENTRIES 0 /* Send WQEs that the card has finished. */
#define MLX4_QUEUE_RECEIVE_ENTRIES 1 /* Receive WQEs that the card has filled. */
#define MLX4_QUEUE_COMPLETIONS 2 /* Entries taken from the completion queue. */
#define MLX4_QUEUE_ERROR_COMPLETIONS 3 /* Completions that reported an error. */
#define MLX4_QUEUE_SEND_QUEUE_FULL 4 /* Sends refused because a queue was full. */
#define MLX4_QUEUE_RECEIVE_QUEUE_FULL 5 /* Received MADs dropped because a queue was full. */
#define MLX4_QUEUE_QUEUE_RESTARTS 6 /* Times that a stalled or failed QP was recovered. */
#define MLX4_QUEUE_COUNTER_READ_FAILURES 7 /* Readings of the card's counters that were discarded. */

#define MLX4_CLASS_SUBNET 0 /* Subnet management, routed by LID or directed. */
#define MLX4_CLASS_SA 1 /* Subnet administration. */
#define MLX4_CLASS_PERFORMANCE 2 /* Performance management. */
#define MLX4_CLASS_CM 3 /* Communication management. */
#define MLX4_CLASS_CONGESTION 4 /* Congestion control. */
#define MLX4_CLASS_VENDOR 5 /* The vendors' classes. */
#define MLX4_CLASS_OTHER 6 /* Any other class, and packets that are not MADs. */

#define MLX4_MADS_SENT 0 /* MADs posted. */
#define MLX4_MADS_RECEIVED 1 /* MADs received. */
#define MLX4_MADS_DROPPED 2 /* MADs received that were malformed, unwanted or found no room. */
#define MLX4_MADS_UNANSWERED 3 /* Requests sent that had no response after 5 to 10 seconds. */

// The version that this file describes. A later one only adds routines at the end.
#define MLX4_INTERFACE_VERSION 1

// The logical state changed.
#define MLX4_EVENT_STATE 1

// The LID or LMC changed.
#define MLX4_EVENT_LID 2

// The subnet manager's LID or SL changed.
#define MLX4_EVENT_MANAGER 4

// The P_Key table changed.
#define MLX4_EVENT_PKEY 8

// The GID prefix or the port's GUID changed.
#define MLX4_EVENT_GID 16

// The subnet manager asked clients to register again.
#define MLX4_EVENT_REREGISTER 32

// The adapter powered down or failed, and every send has been completed.
#define MLX4_EVENT_STOPPED 64

// The adapter is running again.
#define MLX4_EVENT_STARTED 128

// MADs were dropped because the client's queue was full.
#define MLX4_EVENT_OVERRUN 256

// Bytes in a MAD, which is also the longest payload of a send.
#define MLX4_MAD_SIZE 256

// Data segments in one send.
#define MLX4_MAX_SEGMENTS 4

// The packet carries the request's immediate data.
#define MLX4_SEND_IMMEDIATE 1

// Wait for earlier sends.
#define MLX4_SEND_FENCE 2

// Report success too. A failure is always reported.
#define MLX4_SEND_SIGNALED 4

// Set the solicited-event bit.
#define MLX4_SEND_SOLICITED 8

// Loop the packet back, whatever its destination.
#define MLX4_SEND_LOOPBACK 32

// The card sent the packet.
#define MLX4_COMPLETION_SENT 0

// The card refused the send, or flushed it after refusing another.
#define MLX4_COMPLETION_FAILED 1

// The queue stopped first: power-down, a failed card or a stalled queue.
#define MLX4_COMPLETION_CANCELLED 2

// An `NTSTATUS`.
typedef int32_t MLX4_Status;

// Memory that the card can read. It starts a page and is contiguous on the bus.
typedef struct MLX4_DmaBuffer {
    // For the processor.
    uint8_t *cpu_address;
    // For segments.
    uint64_t bus_address;
    // The size asked for, rounded up to whole pages.
    uint32_t length;
    // For segments.
    uint32_t lkey;
} MLX4_DmaBuffer;

// A piece of a payload, inside one of the caller's DMA buffers.
typedef struct MLX4_Segment {
    // Where it starts.
    uint64_t bus_address;
    // Bytes, at least 1.
    uint32_t length;
    // The buffer's L_Key.
    uint32_t lkey;
} MLX4_Segment;

// The fields of a global route header that its sender chooses.
typedef struct MLX4_GlobalRoute {
    // In a send, all zeros stand for the port's first GID.
    uint8_t source_gid[16];
    // The destination.
    uint8_t destination_gid[16];
    // 20 bits.
    uint32_t flow_label;
    // The traffic class.
    uint8_t traffic_class;
    // The hop limit.
    uint8_t hop_limit;
    // Zero.
    uint16_t reserved;
} MLX4_GlobalRoute;

// Where a send goes, or where a MAD came from.
typedef struct MLX4_Address {
    // The remote QP, 24 bits.
    uint32_t qpn;
    // In a send, a value with bit 31 set stands for the sending QP's own key.
    uint32_t qkey;
    // The remote LID. 0xffff is the permissive LID.
    uint16_t lid;
    // An index into the port's P_Key table. QP0 always uses 0.
    uint16_t pkey_index;
    // 4 bits.
    uint8_t service_level;
    // The low 7 bits of the local LID.
    uint8_t path_bits;
    // 1 if the packet has a global route header, else 0.
    uint8_t has_route;
    // Zero.
    uint8_t reserved;
    // That header, if there is one.
    struct MLX4_GlobalRoute route;
} MLX4_Address;

// One send. It and its segments are read only during the call, the payload until it completes.
typedef struct MLX4_SendRequest {
    // The next send of the chain, or null.
    const struct MLX4_SendRequest *next;
    // Comes back in the completion.
    uint64_t id;
    // The payload. It may be null if there are no segments.
    const struct MLX4_Segment *segments;
    // From 0 to `MAX_SEGMENTS`.
    uint32_t segment_count;
    // Must be 0, a send.
    uint32_t kind;
    // `SEND_` bits.
    uint32_t options;
    // Sent with `SEND_IMMEDIATE`.
    uint32_t immediate;
    // The destination.
    struct MLX4_Address to;
} MLX4_SendRequest;

// The end of one send.
typedef struct MLX4_Completion {
    // The request's `id`.
    uint64_t id;
    // 0 or 1.
    uint8_t qp;
    // A `COMPLETION_` value.
    uint8_t outcome;
    // The card's reason for `COMPLETION_FAILED`, else 0.
    uint8_t syndrome;
    // Zero.
    uint8_t reserved[5];
} MLX4_Completion;

// Which received MADs a client gets. A new client gets none.
typedef struct MLX4_Listen {
    // Bit `c % 8` of byte `c / 8` asks for the requests of class `c` that firmware leaves.
    uint8_t request_classes[32];
    // The bits of a response's transaction ID that count.
    uint64_t tid_mask;
    // What those bits must be.
    uint64_t tid_value;
    // 1 to get the responses that match, else 0.
    uint8_t responses;
    // 1 to have the port say IsSM, else 0.
    uint8_t subnet_manager;
    // Zero.
    uint8_t reserved[6];
} MLX4_Listen;

// A MAD that arrived.
typedef struct MLX4_Received {
    // The sender.
    struct MLX4_Address from;
    // The immediate data, if there is any.
    uint32_t immediate;
    // 1 if the packet had immediate data, else 0.
    uint8_t has_immediate;
    // 0 or 1.
    uint8_t qp;
    // Zero.
    uint16_t reserved;
    // A directed route's hop pointer is already advanced.
    uint8_t mad[MLX4_MAD_SIZE];
} MLX4_Received;

// A port, as of the last PortInfo that passed through the driver. Codes are PortInfo's.
typedef struct MLX4_PortState {
    // The adapter's GUID.
    uint64_t node_guid;
    // The port's GUID.
    uint64_t port_guid;
    // The subnet's prefix.
    uint64_t gid_prefix;
    // CapabilityMask.
    uint32_t capability_mask;
    // The base LID.
    uint16_t lid;
    // The subnet manager's LID, or 0 if none has been here.
    uint16_t sm_lid;
    // The port's number, from 1.
    uint8_t port;
    // 1 if the adapter carries MADs now, else 0.
    uint8_t running;
    // 1 Down, 2 Init, 3 Armed, 4 Active.
    uint8_t state;
    // PortPhysicalState.
    uint8_t physical_state;
    // LID mask control.
    uint8_t lmc;
    // The subnet manager's SL.
    uint8_t sm_sl;
    // LinkWidthActive.
    uint8_t width;
    // LinkSpeedActive.
    uint8_t speed;
    // LinkSpeedExtActive.
    uint8_t extended_speed;
    // NeighborMTU.
    uint8_t mtu;
    // Zero.
    uint8_t reserved[6];
} MLX4_PortState;

// A port's totals since its adapter was added. Entries that have no name yet are zero.
typedef struct MLX4_Counters {
    // What the card counts, by `LINK_` index.
    uint64_t link[24];
    // Bit n says that `link[n]` may have missed something.
    uint64_t lower_bounds;
    // What the driver counts for the queues, by `QUEUE_` index.
    uint64_t queues[15];
    // By `CLASS_` index and then by `MADS_` index.
    uint64_t mads[8][4];
} MLX4_Counters;

// Tells a client that it has a completion, a MAD or an event to fetch.
//
// It runs at `PASSIVE_LEVEL`, never twice at once, and sometimes with nothing to fetch. It may
// call every routine but `set_notify` and `dereference`.
typedef void (*MLX4_Notify)(void *notify_context);

// One client's connection to a port. Each query makes a new client.
//
// The first five fields are an `INTERFACE`. Every routine takes `context` first. A routine works
// at up to `DISPATCH_LEVEL`, with its arguments in non-paged memory, unless it says otherwise.
typedef struct MLX4_PortInterface {
    // The size of this structure.
    uint16_t size;
    // The version that the bus driver filled in.
    uint16_t version;
    // Names the client.
    void *context;
    // Adds a reference. The query takes the first.
    void (*reference)(void *context);
    // Drops a reference. The last one frees the client and its buffers. `PASSIVE_LEVEL`.
    void (*dereference)(void *context);
    // Allocates from 1 byte to 256 KiB. The buffer outlasts sleep. `PASSIVE_LEVEL`.
    MLX4_Status (*allocate_buffer)(void *context, uint32_t length, struct MLX4_DmaBuffer *buffer);
    // Frees a buffer that no send uses. `PASSIVE_LEVEL`.
    MLX4_Status (*free_buffer)(void *context, uint64_t bus_address);
    // Posts a chain to QP 0 or 1, payloads unchanged, whatever the port's state.
    //
    // `posted`, unless null, gets the number of sends that were posted. After a failure that is
    // the position of the one that was refused, from 0.
    MLX4_Status (*post_send)(void *context,
                             uint32_t qp,
                             const struct MLX4_SendRequest *first,
                             uint32_t *posted);
    // Fetches the oldest completion, or returns `EMPTY`.
    MLX4_Status (*next_completion)(void *context, struct MLX4_Completion *completion);
    // Replaces the choice of MADs to receive. `PASSIVE_LEVEL`.
    MLX4_Status (*listen)(void *context, const struct MLX4_Listen *choice);
    // Fetches the oldest received MAD, or returns `EMPTY`.
    MLX4_Status (*next_received)(void *context, struct MLX4_Received *received);
    // Gives `MAD_SIZE` bytes to the port's firmware, with no key check, and replaces them with
    // its reply. `PASSIVE_LEVEL`.
    MLX4_Status (*local_mad)(void *context, uint8_t *mad);
    // Describes the port.
    MLX4_Status (*query_port)(void *context, struct MLX4_PortState *state);
    // Reads one entry of the port's P_Key table.
    MLX4_Status (*query_pkey)(void *context, uint16_t index, uint16_t *pkey);
    // Fetches and clears the `EVENT_` bits.
    MLX4_Status (*take_events)(void *context, uint32_t *events);
    // Reads the card's counters if it is running, and gives the totals. `PASSIVE_LEVEL`.
    MLX4_Status (*query_counters)(void *context, struct MLX4_Counters *counters);
    // Replaces the callback, or removes it if `notify` is null. On return the old one is not
    // running and is not called again. `PASSIVE_LEVEL`.
    MLX4_Status (*set_notify)(void *context, MLX4_Notify notify, void *notify_context);
} MLX4_PortInterface;

// `STATUS_SUCCESS`.
#define MLX4_SUCCESS 0

// `STATUS_DEVICE_BUSY`: the send queue is full. Fetch completions and try again.
#define MLX4_QUEUE_FULL (int32_t)2147483665u

// `STATUS_NO_MORE_ENTRIES`: there is nothing to fetch.
#define MLX4_EMPTY (int32_t)2147483674u

// `STATUS_INVALID_PARAMETER`: a pointer is null or misaligned, or a field is out of range.
#define MLX4_INVALID (int32_t)3221225485u

// `STATUS_QUOTA_EXCEEDED`: the port has as many clients or buffers as it allows.
#define MLX4_LIMIT (int32_t)3221225540u

// `STATUS_INSUFFICIENT_RESOURCES`: memory is short.
#define MLX4_NO_MEMORY (int32_t)3221225626u

// `STATUS_DEVICE_NOT_READY`: the adapter is powered down or has failed.
#define MLX4_NOT_RUNNING (int32_t)3221225635u

// `STATUS_NOT_FOUND`: the firmware dropped a local MAD without a reply.
#define MLX4_NO_REPLY (int32_t)3221226021u

// `STATUS_IO_DEVICE_ERROR`: a firmware command failed.
#define MLX4_CARD_ERROR (int32_t)3221225861u

// `STATUS_DEVICE_REMOVED`: the adapter is gone for good, and so are the caller's buffers.
#define MLX4_REMOVED (int32_t)3221226166u
