/* The child interface of mlx4_bus. Generated from the crate mlx4-abi: do not edit. */

#pragma once

#include "mlx4_types.h"

/* An initialiser for a GUID. */
#define MLX4_INTERFACE_GUID \
    {0xb7d3f0a4, 0x6c52, 0x4e19, {0x9a, 0x8b, 0x41, 0xe5, 0xc2, 0xd7, 0xf3, 0x60}}

/* The device ID and hardware ID of a port's child. */
#define MLX4_HARDWARE_ID L"MLX4_BUS\\IB_PORT"

// The version that this file describes. A later one only adds routines at the end.
#define MLX4_INTERFACE_VERSION 2

// Protection domains of one client.
#define MLX4_MAX_PDS 16

// Regions of one client.
#define MLX4_MAX_REGIONS 64

// Completion queues of one client.
#define MLX4_MAX_CQS 16

// Queue pairs of one client.
#define MLX4_MAX_QPS 16

// Multicast groups that one client's queue pairs are attached to.
#define MLX4_MAX_GROUPS 160

// Entries in a completion queue.
#define MLX4_MAX_CQ_ENTRIES 4096

// Outstanding sends of a queue pair.
#define MLX4_MAX_SENDS 1000

// Outstanding receives of a queue pair.
#define MLX4_MAX_RECEIVES 4096

// Every receive buffer starts with this much room for a global route header.
#define MLX4_GRH_BYTES 40

// The completion is of a receive.
#define MLX4_WORK_RECEIVE 1

// The packet had a global route header, which is at the start of the buffer.
#define MLX4_WORK_HAS_GRH 2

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
typedef int MLX4_Status;

// Memory that the card can read. It starts a page and is contiguous on the bus.
typedef struct MLX4_DmaBuffer {
    // For the processor.
    unsigned char *cpu_address;
    // For segments.
    unsigned long long bus_address;
    // The size asked for, rounded up to whole pages.
    unsigned int length;
    // For segments.
    unsigned int lkey;
} MLX4_DmaBuffer;

// A piece of a payload, inside one of the caller's DMA buffers.
typedef struct MLX4_Segment {
    // Where it starts.
    unsigned long long bus_address;
    // Bytes, at least 1.
    unsigned int length;
    // The buffer's L_Key.
    unsigned int lkey;
} MLX4_Segment;

// One send. It and its segments are read only during the call, the payload until it completes.
typedef struct MLX4_SendRequest {
    // The next send of the chain, or null.
    const struct MLX4_SendRequest *next;
    // Comes back in the completion.
    unsigned long long id;
    // The payload. It may be null if there are no segments.
    const struct MLX4_Segment *segments;
    // From 0 to `MAX_SEGMENTS`.
    unsigned int segment_count;
    // Must be 0, a send.
    unsigned int kind;
    // `SEND_` bits.
    unsigned int options;
    // Sent with `SEND_IMMEDIATE`.
    unsigned int immediate;
    // The destination.
    MLX4_Address to;
} MLX4_SendRequest;

// The end of one send.
typedef struct MLX4_Completion {
    // The request's `id`.
    unsigned long long id;
    // 0 or 1.
    unsigned char qp;
    // A `COMPLETION_` value.
    unsigned char outcome;
    // The card's reason for `COMPLETION_FAILED`, else 0.
    unsigned char syndrome;
    // Zero.
    unsigned char reserved[5];
} MLX4_Completion;

// A port, as of the last PortInfo that passed through the driver. Codes are PortInfo's.
typedef struct MLX4_PortState {
    // The adapter's GUID.
    unsigned long long node_guid;
    // The port's GUID.
    unsigned long long port_guid;
    // The subnet's prefix.
    unsigned long long gid_prefix;
    // CapabilityMask.
    unsigned int capability_mask;
    // The base LID.
    unsigned short lid;
    // The subnet manager's LID, or 0 if none has been here.
    unsigned short sm_lid;
    // The port's number, from 1.
    unsigned char port;
    // 1 if the adapter carries MADs now, else 0.
    unsigned char running;
    // 1 Down, 2 Init, 3 Armed, 4 Active.
    unsigned char state;
    // PortPhysicalState.
    unsigned char physical_state;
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
    unsigned char reserved[6];
} MLX4_PortState;

// A port's totals since its adapter was added. Entries that have no name yet are zero.
typedef struct MLX4_Counters {
    // What the card counts, by `LINK_` index.
    unsigned long long link[24];
    // Bit n says that `link[n]` may have missed something.
    unsigned long long lower_bounds;
    // What the driver counts for the queues, by `QUEUE_` index.
    unsigned long long queues[15];
    // By `CLASS_` index and then by `MADS_` index.
    unsigned long long mads[8][4];
} MLX4_Counters;

// Tells a client that it has a completion, a message or an event to fetch.
//
// It runs at `PASSIVE_LEVEL`, never twice at once, and sometimes with nothing to fetch. It may
// call every routine but `set_notify` and `dereference`.
typedef void (*MLX4_Notify)(void *notify_context);

// Names one of a client's objects. It is never 0, and never names another object later.
//
// At `EVENT_STOPPED` every object is gone, and its handle gives `BAD_HANDLE`.
typedef unsigned long long MLX4_Handle;

// A registered DMA buffer.
typedef struct MLX4_Region {
    // For `destroy`.
    MLX4_Handle handle;
    // For the segments of datagram sends and receives.
    unsigned int lkey;
    // Zero.
    unsigned int reserved;
} MLX4_Region;

// Tells a client that an armed completion queue has an entry.
//
// It runs at `DISPATCH_LEVEL`, never twice at once for one queue, and sometimes with nothing to
// fetch. It may call every routine that works at that level.
typedef void (*MLX4_CqCallback)(void *callback_context);

// What a new queue pair is to be.
typedef struct MLX4_QpRequest {
    // The protection domain of its buffers.
    MLX4_Handle pd;
    // Where its sends complete. Every send does.
    MLX4_Handle send_cq;
    // Where its receives complete. It may be the same queue.
    MLX4_Handle receive_cq;
    // Room for at least this many sends, from 1 to `MAX_SENDS`.
    unsigned int sends;
    // Room for at least this many receives, from 1 to `MAX_RECEIVES`.
    unsigned int receives;
    // The key that arriving packets must have.
    unsigned int qkey;
    // The entry of the port's P_Key table that it uses.
    unsigned short pkey_index;
    // Must be 0, unreliable datagrams.
    unsigned short transport;
} MLX4_QpRequest;

// A queue pair that is ready to send.
typedef struct MLX4_QueuePair {
    // For the other routines.
    MLX4_Handle handle;
    // Its number on the fabric.
    unsigned int qpn;
    // Zero.
    unsigned int reserved;
} MLX4_QueuePair;

// A checked destination in the card's own form. It is a value, which is copied and never destroyed.
typedef struct MLX4_Destination {
    // Only the bus driver reads these.
    unsigned int words[10];
} MLX4_Destination;

// One datagram. This is read only during the call, the payload until its completion is fetched.
typedef struct MLX4_DatagramSend {
    // Comes back in the completion.
    unsigned long long id;
    // The payload, in a region of the queue pair's protection domain.
    struct MLX4_Segment payload;
    // From `make_destination`.
    struct MLX4_Destination to;
} MLX4_DatagramSend;

// A buffer for one datagram.
typedef struct MLX4_DatagramReceive {
    // Comes back in the completion.
    unsigned long long id;
    // A packet that does not fit fails the queue pair, so give it `GRH_BYTES` and the port's MTU.
    struct MLX4_Segment buffer;
} MLX4_DatagramReceive;

// The end of one datagram send or receive.
typedef struct MLX4_WorkCompletion {
    // The request's `id`.
    unsigned long long id;
    // The local queue pair.
    unsigned int qpn;
    // Bytes received, with `GRH_BYTES`.
    unsigned int length;
    // The sender's queue pair.
    unsigned int source_qpn;
    // The sender's LID.
    unsigned short source_lid;
    // The packet's service level.
    unsigned char service_level;
    // The low 7 bits of its destination LID.
    unsigned char path_bits;
    // `WORK_` bits.
    unsigned char flags;
    // 0, or the card's reason for a failure. After one, only `id`, `qpn` and `flags` are set.
    unsigned char syndrome;
    // Zero.
    unsigned char reserved[6];
} MLX4_WorkCompletion;

// One client's connection to a port. Each query makes a new client.
//
// The first five fields are an `INTERFACE`. Every routine takes `context` first. A routine works
// at up to `DISPATCH_LEVEL`, with its arguments in non-paged memory, unless it says otherwise.
typedef struct MLX4_PortInterface {
    // The size of this structure.
    unsigned short size;
    // The version that the bus driver filled in.
    unsigned short version;
    // Names the client.
    void *context;
    // Adds a reference. The query takes the first.
    void (*reference)(void *context);
    // Drops a reference. The last one frees the client and its buffers. `PASSIVE_LEVEL`.
    void (*dereference)(void *context);
    // Allocates from 1 byte to 256 KiB. The buffer outlasts sleep. `PASSIVE_LEVEL`.
    MLX4_Status (*allocate_buffer)(void *context, unsigned int length, struct MLX4_DmaBuffer *buffer);
    // Frees a buffer that no send uses. `PASSIVE_LEVEL`.
    MLX4_Status (*free_buffer)(void *context, unsigned long long bus_address);
    // Posts a chain to QP 0 or 1, payloads unchanged, whatever the port's state.
    //
    // `posted`, unless null, gets the number of sends that were posted. After a failure that is
    // the position of the one that was refused, from 0.
    MLX4_Status (*post_send)(void *context,
                             unsigned int qp,
                             const struct MLX4_SendRequest *first,
                             unsigned int *posted);
    // Fetches the oldest completion, or returns `EMPTY`.
    MLX4_Status (*next_completion)(void *context, struct MLX4_Completion *completion);
    // Adds an agent. Its number is also the high half of its transaction IDs.
    MLX4_Status (*register_agent)(void *context, const MLX4_Registration *wanted, unsigned int *agent);
    // Removes an agent, with its sends and what waits for it.
    MLX4_Status (*unregister_agent)(void *context, unsigned int agent);
    // Replaces the client's bits in the port's CapabilityMask. IsSM has one holder.
    // `PASSIVE_LEVEL`.
    MLX4_Status (*set_capabilities)(void *context, unsigned int bits);
    // Queues a copy of a message, with timeouts, retries and RMPP. `next_received` reports how it
    // ends. `tid`, unless null, gets its transaction ID on the wire.
    MLX4_Status (*send_mad)(void *context,
                            const MLX4_MadSend *send,
                            const unsigned char *message,
                            unsigned int length,
                            unsigned long long *tid);
    // Fetches the oldest received message or end of a send, or returns `EMPTY`. With `TOO_SMALL`,
    // `received->length` says what `capacity` must be.
    MLX4_Status (*next_received)(void *context,
                                 MLX4_Received *received,
                                 unsigned char *message,
                                 unsigned int capacity);
    // Gives `MAD_SIZE` bytes to the port's firmware, with no key check, and replaces them with
    // its reply. `PASSIVE_LEVEL`.
    MLX4_Status (*local_mad)(void *context, unsigned char *mad);
    // Describes the port.
    MLX4_Status (*query_port)(void *context, struct MLX4_PortState *state);
    // Reads one entry of the port's P_Key table.
    MLX4_Status (*query_pkey)(void *context, unsigned short index, unsigned short *pkey);
    // Fetches and clears the `EVENT_` bits.
    MLX4_Status (*take_events)(void *context, unsigned int *events);
    // Reads the card's counters if it is running, and gives the totals. `PASSIVE_LEVEL`.
    MLX4_Status (*query_counters)(void *context, struct MLX4_Counters *counters);
    // Replaces the callback, or removes it if `notify` is null. On return the old one is not
    // running and is not called again. `PASSIVE_LEVEL`.
    MLX4_Status (*set_notify)(void *context, MLX4_Notify notify, void *notify_context);
    // Creates a protection domain. `PASSIVE_LEVEL`.
    MLX4_Status (*create_pd)(void *context, MLX4_Handle *pd);
    // Registers the whole DMA buffer at `bus_address`, for local access only. `PASSIVE_LEVEL`.
    MLX4_Status (*create_region)(void *context,
                                 MLX4_Handle pd,
                                 unsigned long long bus_address,
                                 struct MLX4_Region *region);
    // Creates a completion queue that is not armed. It must have room for all outstanding work of
    // its queue pairs: one entry too many fails it and them. `PASSIVE_LEVEL`.
    MLX4_Status (*create_cq)(void *context,
                             unsigned int entries,
                             MLX4_CqCallback callback,
                             void *callback_context,
                             MLX4_Handle *cq);
    // Creates a queue pair on the client's port. `PASSIVE_LEVEL`.
    MLX4_Status (*create_qp)(void *context,
                             const struct MLX4_QpRequest *request,
                             struct MLX4_QueuePair *qp);
    // Destroys an object that no other refers to. A queue pair leaves its groups, and its
    // outstanding work never completes. A completion queue's callback has ended for good when
    // this returns. `PASSIVE_LEVEL`.
    MLX4_Status (*destroy)(void *context, MLX4_Handle object);
    // Changes a queue pair's Q_Key. `PASSIVE_LEVEL`.
    MLX4_Status (*set_qkey)(void *context, MLX4_Handle qp, unsigned int qkey);
    // Has the card give a queue pair the packets of the group with these 16 bytes as its GID, but
    // for its own. Joining the group at the subnet administrator is the caller's job.
    // `PASSIVE_LEVEL`.
    MLX4_Status (*attach_group)(void *context, MLX4_Handle qp, const unsigned char *gid);
    // Undoes `attach_group`. `PASSIVE_LEVEL`.
    MLX4_Status (*detach_group)(void *context, MLX4_Handle qp, const unsigned char *gid);
    // Checks an address for datagrams. `rate` is a path record's code, or 0 for the link's own.
    // The P_Key index and the source GID must be zeros: the queue pair's P_Key and the port's
    // first GID are used.
    MLX4_Status (*make_destination)(void *context,
                                    const MLX4_Address *address,
                                    unsigned char rate,
                                    struct MLX4_Destination *destination);
    // Posts `count` datagrams with one doorbell. `posted`, unless null, gets how many were posted.
    MLX4_Status (*post_datagrams)(void *context,
                                  MLX4_Handle qp,
                                  const struct MLX4_DatagramSend *sends,
                                  unsigned int count,
                                  unsigned int *posted);
    // Posts `count` receive buffers. `posted`, unless null, gets how many were posted.
    MLX4_Status (*post_receives)(void *context,
                                 MLX4_Handle qp,
                                 const struct MLX4_DatagramReceive *receives,
                                 unsigned int count,
                                 unsigned int *posted);
    // Fetches up to `capacity` completions, oldest first. `count` gets how many, which can be 0.
    MLX4_Status (*poll_cq)(void *context,
                           MLX4_Handle cq,
                           struct MLX4_WorkCompletion *completions,
                           unsigned int capacity,
                           unsigned int *count);
    // Asks for one callback, as soon as the queue has an entry: also one that is there already.
    MLX4_Status (*arm_cq)(void *context, MLX4_Handle cq);
} MLX4_PortInterface;

// `STATUS_SUCCESS`.
#define MLX4_SUCCESS 0

// `STATUS_DEVICE_BUSY`: the send queue is full. Fetch completions and try again.
#define MLX4_QUEUE_FULL (int)2147483665u

// `STATUS_NO_MORE_ENTRIES`: there is nothing to fetch.
#define MLX4_EMPTY (int)2147483674u

// `STATUS_INVALID_HANDLE`: the object was destroyed, is of another kind or another client's, or
// went with a stop of the adapter.
#define MLX4_BAD_HANDLE (int)3221225480u

// `STATUS_INVALID_DEVICE_STATE`: the queue has failed. Destroy it and create it anew.
#define MLX4_OBJECT_FAILED (int)3221225860u

// `STATUS_INVALID_PARAMETER`: a pointer is null or misaligned, or a field is out of range.
#define MLX4_INVALID (int)3221225485u

// `STATUS_BUFFER_TOO_SMALL`: the message is longer than the buffer, and still waits.
#define MLX4_TOO_SMALL (int)3221225507u

// `STATUS_SHARING_VIOLATION`: another agent has one of the methods, another client has IsSM, or an
// object is still in use.
#define MLX4_IN_USE (int)3221225539u

// `STATUS_QUOTA_EXCEEDED`: a limit on clients, buffers, agents, objects or a message's size.
#define MLX4_LIMIT (int)3221225540u

// `STATUS_INSUFFICIENT_RESOURCES`: memory is short.
#define MLX4_NO_MEMORY (int)3221225626u

// `STATUS_DEVICE_NOT_READY`: the adapter is powered down or has failed.
#define MLX4_NOT_RUNNING (int)3221225635u

// `STATUS_NOT_FOUND`: the firmware dropped a local MAD without a reply.
#define MLX4_NO_REPLY (int)3221226021u

// `STATUS_IO_DEVICE_ERROR`: a firmware command failed.
#define MLX4_CARD_ERROR (int)3221225861u

// `STATUS_DEVICE_REMOVED`: the adapter is gone for good, and so are the caller's buffers.
#define MLX4_REMOVED (int)3221226166u
