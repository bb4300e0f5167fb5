/* What the IOCTLs and the child interface of mlx4_bus share. Generated from the crate mlx4-abi: do not edit. */

#pragma once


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
#define MLX4_QUEUE_DATAGRAMS_SENT 8 /* Datagrams that child drivers have sent. */
#define MLX4_QUEUE_DATAGRAMS_RECEIVED 9 /* Datagrams that child drivers have received. */
#define MLX4_QUEUE_DATAGRAM_ERRORS 10 /* Error completions of child drivers' queue pairs. */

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

#define MLX4_ADAPTER_INTERRUPTS 0 /* Interrupts that were this adapter's. */
#define MLX4_ADAPTER_LOST_INTERRUPTS 1 /* Times that events were found waiting with no interrupt. */
#define MLX4_ADAPTER_EVENTS 2 /* Entries taken from the event queue. */
#define MLX4_ADAPTER_EVENT_OVERFLOWS 3 /* Times that the card reported an event or completion queue as overrun. */
#define MLX4_ADAPTER_EVENT_STORMS 4 /* Times that an event type was masked because it stormed. */
#define MLX4_ADAPTER_COMMANDS 5 /* Firmware commands. */
#define MLX4_ADAPTER_COMMAND_FAILURES 6 /* Firmware commands that were refused or did not finish. */
#define MLX4_ADAPTER_FATAL_ERRORS 7 /* Times that the card died, hung or vanished. */
#define MLX4_ADAPTER_TRACE_RECORDS_LOST 8 /* Trace records overwritten before the debugger's printer reached them. */
#define MLX4_ADAPTER_RESTARTS 9 /* Times that the driver restarted the card in place. */

// Bytes in a MAD.
#define MLX4_MAD_SIZE 256

// The driver segments and reassembles. The agent can then send only in classes that have RMPP.
#define MLX4_AGENT_RMPP 1

// The agent gets every response with its prefix, also to requests that it posted raw.
#define MLX4_AGENT_ALL_RESPONSES 2

// A send that expects no response ends with `RECEIVED_SENT`, instead of silently.
#define MLX4_MAD_REPORT_SENT 1

// A message that ends no send.
#define MLX4_RECEIVED_MAD 1

// A send did not reach the wire. `detail` is the card's syndrome, or 0 if the queue was stopped.
#define MLX4_RECEIVED_SEND_FAILED 2

// Something about the port changed. `detail` holds `EVENT_` bits. Only programs get this.
#define MLX4_RECEIVED_PORT_EVENT 3

// The response that ends a send.
#define MLX4_RECEIVED_RESPONSE 4

// The MAD is with the card, or the transfer is acknowledged.
#define MLX4_RECEIVED_SENT 5

// No response or acknowledgement came.
#define MLX4_RECEIVED_TIMED_OUT 6

// Either end gave up the transfer, or that of its response. `detail` is the RMPP status.
#define MLX4_RECEIVED_ABORTED 7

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

// The adapter powered down or failed, and every send has ended.
#define MLX4_EVENT_STOPPED 64

// The adapter is running again.
#define MLX4_EVENT_STARTED 128

// Messages were dropped, because there was no room for them.
#define MLX4_EVENT_OVERRUN 256

// One of the client's completion queues or queue pairs has failed or stalled.
#define MLX4_EVENT_OBJECT_FAILED 512

// The fields of a global route header that its sender chooses.
typedef struct MLX4_GlobalRoute {
    // In a send, all zeros stand for the port's first GID.
    unsigned char source_gid[16];
    // The destination.
    unsigned char destination_gid[16];
    // 20 bits.
    unsigned int flow_label;
    // The traffic class.
    unsigned char traffic_class;
    // The hop limit.
    unsigned char hop_limit;
    // Zero.
    unsigned short reserved;
} MLX4_GlobalRoute;

// Where a send goes, or where a MAD came from.
typedef struct MLX4_Address {
    // The remote QP, 24 bits.
    unsigned int qpn;
    // In a send, a value with bit 31 set stands for the sending QP's own key.
    unsigned int qkey;
    // The remote LID. 0xffff is the permissive LID.
    unsigned short lid;
    // An index into the port's P_Key table. QP0 always uses 0.
    unsigned short pkey_index;
    // 4 bits.
    unsigned char service_level;
    // The low 7 bits of the local LID.
    unsigned char path_bits;
    // 1 if the packet has a global route header, else 0.
    unsigned char has_route;
    // Zero.
    unsigned char reserved;
    // That header, if there is one.
    struct MLX4_GlobalRoute route;
} MLX4_Address;

// What an agent receives. One that is all zeros only sends, and gets the responses.
typedef struct MLX4_Registration {
    // Bit `n % 8` of byte `n / 8` asks for the requests of method `n`.
    unsigned char methods[16];
    // The vendor, for classes 0x30 to 0x4f: 24 bits, and not 0.
    unsigned int oui;
    // Below 0x50, or 0x81.
    unsigned char management_class;
    // Below 0x83.
    unsigned char class_version;
    // `AGENT_` bits.
    unsigned short flags;
} MLX4_Registration;

// How an agent sends a message.
typedef struct MLX4_MadSend {
    // Comes back in what ends the send.
    unsigned long long id;
    // The agent's number.
    unsigned int agent;
    // How long each try waits for a response; 0 if none is expected.
    unsigned int timeout_ms;
    // Tries after the first.
    unsigned int retries;
    // `MAD_REPORT_SENT`, or 0.
    unsigned int flags;
    // The destination.
    struct MLX4_Address to;
} MLX4_MadSend;

// Describes a received message, the end of a send, or port events. With the end of a send
// that is no response, the message is the first 256 bytes of the send.
typedef struct MLX4_Received {
    // The `id` of the send that this ends, else 0.
    unsigned long long id;
    // A `RECEIVED_` value.
    unsigned int kind;
    // See the `RECEIVED_` values.
    unsigned int detail;
    // The agent's number.
    unsigned int agent;
    // Bytes in the message.
    unsigned int length;
    // The source of a received message, else the send's destination.
    struct MLX4_Address address;
} MLX4_Received;
