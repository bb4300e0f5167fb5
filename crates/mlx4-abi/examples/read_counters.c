/*
 * Asks another port for its PortCounters: an agent, a send and its response.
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

/* A Get of the performance class, in network byte order, in a buffer that starts zeroed. */
static void write_request(unsigned char *mad, unsigned long long tid, unsigned char port_number)
{
    mad[0] = 1;    /* base version */
    mad[1] = 0x04; /* class */
    mad[2] = 1;    /* class version */
    mad[3] = 0x01; /* method */
    for (int i = 0; i < 8; i++) {
        mad[8 + i] = (unsigned char)(tid >> (56 - 8 * i));
    }
    mad[17] = 0x12; /* attribute */
    mad[65] = port_number;
}

/* Call once, at PASSIVE_LEVEL. `notify` then runs whenever fetch_response has work. */
MLX4_Status open_client(const MLX4_PortInterface *port, unsigned *agent, MLX4_Notify notify,
                        void *notify_context)
{
    const MLX4_Registration only_sends = {0};
    MLX4_Status status = port->register_agent(port->context, &only_sends, agent);

    if (status == MLX4_SUCCESS) {
        status = port->set_notify(port->context, notify, notify_context);
    }
    return status;
}

/* The bus driver copies the request, and sends it up to three times. */
MLX4_Status ask(const MLX4_PortInterface *port, unsigned agent, unsigned serial, unsigned short lid,
                unsigned char port_number)
{
    unsigned char mad[MLX4_MAD_SIZE] = {0};
    const MLX4_MadSend send = {
        .id = serial,
        .agent = agent,
        .timeout_ms = 200,
        .retries = 2,
        .to = {.lid = lid, .qpn = 1, .qkey = 0x80010000},
    };

    write_request(mad, serial, port_number);
    return port->send_mad(port->context, &send, mad, sizeof(mad), 0);
}

/* Returns MLX4_EMPTY while the request has yet to end. `response` has MLX4_MAD_SIZE bytes. */
MLX4_Status fetch_response(const MLX4_PortInterface *port, unsigned char *response)
{
    MLX4_Received received;
    MLX4_Status status = port->next_received(port->context, &received, response, MLX4_MAD_SIZE);

    if (status == MLX4_SUCCESS && received.kind != MLX4_RECEIVED_RESPONSE) {
        return MLX4_NO_REPLY;
    }
    return status;
}
