/*
 * A KMDF driver for a port's child device. Whenever the port is Active after a change, it asks the
 * port's performance agent for PortCounters, and prints the answer to the debugger.
 */

#include <ntddk.h>
#include <wdf.h>

#include <mlx4_bus_interface.h>

#define PORT_ACTIVE 4
#define GSI_QKEY 0x80010000
/* Offsets in a MAD of the performance class. */
#define MAD_STATUS 4
#define MAD_ATTRIBUTE 16
#define PORT_SELECT 65
#define SYMBOL_ERRORS 68

#define Print(...) DbgPrintEx(DPFLTR_IHVNETWORK_ID, DPFLTR_ERROR_LEVEL, "mlx4_sample: " __VA_ARGS__)

typedef struct {
    MLX4_PortInterface Port;
    unsigned Agent;
} DEVICE_CONTEXT;

WDF_DECLARE_CONTEXT_TYPE_WITH_NAME(DEVICE_CONTEXT, GetContext)

static unsigned BigEndian16(const UCHAR *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

/* The bus driver copies the request, completes its transaction ID, and tries up to three times. */
static void AskIfActive(const DEVICE_CONTEXT *device)
{
    const MLX4_PortInterface *port = &device->Port;
    /* Base version 1, the performance class, class version 1, Get. */
    UCHAR mad[MLX4_MAD_SIZE] = {1, 0x04, 1, 0x01};
    MLX4_MadSend send = {.agent = device->Agent, .timeout_ms = 200, .retries = 2};
    MLX4_PortState state;
    MLX4_Status status = port->query_port(port->context, &state);

    if (status != MLX4_SUCCESS || !state.running || state.state != PORT_ACTIVE) {
        return;
    }
    mad[MAD_ATTRIBUTE + 1] = 0x12;
    mad[PORT_SELECT] = state.port;
    send.id = state.port;
    send.to = (MLX4_Address){.lid = state.lid, .qpn = 1, .qkey = GSI_QKEY};
    status = port->send_mad(port->context, &send, mad, sizeof(mad), NULL);
    if (status != MLX4_SUCCESS) {
        Print("port %u: sending failed with 0x%x\n", state.port, (unsigned)status);
    }
}

/* Runs at PASSIVE_LEVEL, and never twice at once. */
static void Notify(void *context)
{
    const DEVICE_CONTEXT *device = context;
    const MLX4_PortInterface *port = &device->Port;
    UCHAR mad[MLX4_MAD_SIZE];
    MLX4_Received received;
    unsigned events;

    if (port->take_events(port->context, &events) == MLX4_SUCCESS && events != 0) {
        AskIfActive(device);
    }
    while (port->next_received(port->context, &received, mad, sizeof(mad)) == MLX4_SUCCESS) {
        unsigned number = (unsigned)received.id;

        if (received.kind == MLX4_RECEIVED_RESPONSE && BigEndian16(mad + MAD_STATUS) == 0) {
            Print("port %u has %u symbol errors\n", number, BigEndian16(mad + SYMBOL_ERRORS));
        } else {
            Print("port %u gave no counters\n", number);
        }
    }
}

static NTSTATUS PrepareHardware(WDFDEVICE handle, WDFCMRESLIST raw, WDFCMRESLIST translated)
{
    static const GUID guid = MLX4_INTERFACE_GUID;
    /* An agent that registers for no method only sends, and gets the responses. */
    static const MLX4_Registration only_sends = {0};
    DEVICE_CONTEXT *device = GetContext(handle);
    MLX4_PortInterface port;
    NTSTATUS status;

    UNREFERENCED_PARAMETER(raw);
    UNREFERENCED_PARAMETER(translated);
    status = WdfFdoQueryForInterface(handle, &guid, (PINTERFACE)&port, sizeof(port),
                                     MLX4_INTERFACE_VERSION, NULL);
    if (!NT_SUCCESS(status)) {
        return status;
    }
    device->Port = port;
    status = port.register_agent(port.context, &only_sends, &device->Agent);
    if (NT_SUCCESS(status)) {
        status = port.set_notify(port.context, Notify, device);
    }
    if (NT_SUCCESS(status)) {
        AskIfActive(device);
    }
    return status;
}

/* Also follows a PrepareHardware that failed. The last reference frees the agent. */
static NTSTATUS ReleaseHardware(WDFDEVICE handle, WDFCMRESLIST translated)
{
    MLX4_PortInterface *port = &GetContext(handle)->Port;

    UNREFERENCED_PARAMETER(translated);
    if (port->context != NULL) {
        port->set_notify(port->context, NULL, NULL);
        port->dereference(port->context);
        port->context = NULL;
    }
    return STATUS_SUCCESS;
}

static NTSTATUS DeviceAdd(WDFDRIVER driver, PWDFDEVICE_INIT init)
{
    WDF_PNPPOWER_EVENT_CALLBACKS callbacks;
    WDF_OBJECT_ATTRIBUTES attributes;
    WDFDEVICE device;

    UNREFERENCED_PARAMETER(driver);
    WDF_PNPPOWER_EVENT_CALLBACKS_INIT(&callbacks);
    callbacks.EvtDevicePrepareHardware = PrepareHardware;
    callbacks.EvtDeviceReleaseHardware = ReleaseHardware;
    WdfDeviceInitSetPnpPowerEventCallbacks(init, &callbacks);
    WDF_OBJECT_ATTRIBUTES_INIT_CONTEXT_TYPE(&attributes, DEVICE_CONTEXT);
    return WdfDeviceCreate(&init, &attributes, &device);
}

NTSTATUS DriverEntry(PDRIVER_OBJECT object, PUNICODE_STRING registry_path)
{
    WDF_DRIVER_CONFIG config;

    WDF_DRIVER_CONFIG_INIT(&config, DeviceAdd);
    return WdfDriverCreate(object, registry_path, WDF_NO_OBJECT_ATTRIBUTES, &config, WDF_NO_HANDLE);
}
