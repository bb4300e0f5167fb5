/*
 * Asks another port for its PortCounters: a buffer, a post, a completion and a response.
 *
 * A KMDF child driver gets `port` in EvtDevicePrepareHardware:
 *
 *     static const GUID guid = MLX4_INTERFACE_GUID;
 *     WdfFdoQueryForInterface(device, &guid, (PINTERFACE)&port, sizeof(port),
 *                             MLX4_INTERFACE_VERSION, NULL);
 *
 * and calls port.dereference(port.context) in EvtDeviceReleaseHardware.
 */

#include <mlx4_bus_interface.h>

/* The high half of the transaction IDs, which tells this client's responses from others'. */
#define OWN_TIDS 0x4558414d00000000ull

/* A Get of the performance class, in network byte order, in a buffer that starts zeroed. */
static void write_request(uint8_t *mad, uint64_t tid, uint8_t port_number)
{
    mad[0] = 1;    /* base version */
    mad[1] = 0x04; /* class */
    mad[2] = 1;    /* class version */
    mad[3] = 0x01; /* method */
    for (int i = 0; i < 8; i++) {
        mad[8 + i] = (uint8_t)(tid >> (56 - 8 * i));
    }
    mad[17] = 0x12; /* attribute */
    mad[65] = port_number;
}

/* Call once, at PASSIVE_LEVEL. `notify` then runs whenever fetch_response has work. */
MLX4_Status open_client(const MLX4_PortInterface *port, MLX4_DmaBuffer *buffer, MLX4_Notify notify,
                        void *notify_context)
{
    const MLX4_Listen choice = {.responses = 1, .tid_mask = ~0ull << 32, .tid_value = OWN_TIDS};
    MLX4_Status status = port->allocate_buffer(port->context, MLX4_MAD_SIZE, buffer);

    if (status == MLX4_SUCCESS) {
        status = port->listen(port->context, &choice);
    }
    if (status == MLX4_SUCCESS) {
        status = port->set_notify(port->context, notify, notify_context);
    }
    return status;
}

/* The buffer is the card's until the completion has been fetched. */
MLX4_Status ask(const MLX4_PortInterface *port, const MLX4_DmaBuffer *buffer, uint32_t serial,
                uint16_t lid, uint8_t port_number)
{
    const MLX4_Segment segment = {buffer->bus_address, MLX4_MAD_SIZE, buffer->lkey};
    const MLX4_SendRequest request = {
        .id = serial,
        .segments = &segment,
        .segment_count = 1,
        .options = MLX4_SEND_SIGNALED,
        .to = {.lid = lid, .qpn = 1, .qkey = 0x80010000},
    };

    write_request(buffer->cpu_address, OWN_TIDS | serial, port_number);
    return port->post_send(port->context, 1, &request, 0);
}

/* Returns MLX4_EMPTY while the response has yet to come. */
MLX4_Status fetch_response(const MLX4_PortInterface *port, MLX4_Received *response)
{
    MLX4_Completion completion;

    while (port->next_completion(port->context, &completion) == MLX4_SUCCESS) {
        if (completion.outcome != MLX4_COMPLETION_SENT) {
            return MLX4_CARD_ERROR;
        }
    }
    return port->next_received(port->context, response);
}
