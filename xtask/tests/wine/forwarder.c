/* A driver for Wine that passes each IOCTL on to the real mlx4_bus.sys in mlx4sim.
 * Wine calls a driver from one thread, which is thus the only one that writes to a connection. */

#include <ntddk.h>

#include "simulator.h"

enum { ADAPTERS = 2 };

struct handle {
    int stream;
    unsigned last_tag;
    /* The cancel spin lock guards these two. */
    LIST_ENTRY pending;
    NTSTATUS failure;
    KEVENT disconnected;
};

#define TAG(irp) (*(ULONG_PTR *)(irp)->Tail.Overlay.DriverContext)

static struct handle *handle_of(IRP *irp)
{
    return IoGetCurrentIrpStackLocation(irp)->FileObject->FsContext;
}

static NTSTATUS complete(IRP *irp, NTSTATUS status, ULONG length)
{
    irp->IoStatus.Status = status, irp->IoStatus.Information = length;
    IoCompleteRequest(irp, IO_NO_INCREMENT);
    return status;
}

/* Takes the request with this tag. Tag 0 takes any, and refuses later ones. */
static IRP *take(struct handle *handle, unsigned tag)
{
    KIRQL irql;
    IRP *found = NULL;
    IoAcquireCancelSpinLock(&irql);
    if (!tag)
        handle->failure = STATUS_DEVICE_REMOVED;
    for (LIST_ENTRY *entry = handle->pending.Flink; !found && entry != &handle->pending; entry = entry->Flink) {
        IRP *irp = CONTAINING_RECORD(entry, IRP, Tail.Overlay.ListEntry);
        if (!tag || TAG(irp) == tag) {
            RemoveEntryList(entry);
            irp->CancelRoutine = NULL;
            found = irp;
        }
    }
    IoReleaseCancelSpinLock(irql);
    return found;
}

static void read_answers(void *context)
{
    struct handle *handle = context;
    struct frame answer;
    IRP *irp;
    while (transfer(SYS_READ, handle->stream, &answer, sizeof answer) && (irp = take(handle, answer.tag))) {
        int is_whole = transfer(SYS_READ, handle->stream, irp->AssociatedIrp.SystemBuffer, answer.payload_length);
        complete(irp, is_whole ? (NTSTATUS)answer.argument : STATUS_DEVICE_REMOVED, answer.payload_length);
    }
    while ((irp = take(handle, 0)))
        complete(irp, STATUS_DEVICE_REMOVED, 0);
    KeSetEvent(&handle->disconnected, IO_NO_INCREMENT, FALSE);
}

/* Wine ignores the status of a create, so a failure is kept for the first IOCTL. */
static NTSTATUS on_create(DEVICE_OBJECT *device, IRP *irp)
{
    struct handle *handle = ExAllocatePool(NonPagedPool, sizeof *handle);
    struct frame answer;
    HANDLE thread;
    int answered = first_call(&handle->stream, OPEN, *(unsigned *)device->DeviceExtension, &answer);
    handle->failure = answered ? (NTSTATUS)answer.argument : STATUS_NO_SUCH_DEVICE;
    handle->last_tag = 0;
    InitializeListHead(&handle->pending);
    KeInitializeEvent(&handle->disconnected, NotificationEvent, FALSE);
    PsCreateSystemThread(&thread, THREAD_ALL_ACCESS, NULL, NULL, NULL, read_answers, handle);
    ZwClose(thread);
    IoGetCurrentIrpStackLocation(irp)->FileObject->FsContext = handle;
    return complete(irp, STATUS_SUCCESS, 0);
}

static void on_cancel(DEVICE_OBJECT *device, IRP *irp)
{
    int stream = handle_of(irp)->stream;
    struct frame frame = {.kind = CANCEL, .tag = TAG(irp)};
    IoReleaseCancelSpinLock(irp->CancelIrql);
    send_frame(stream, frame, NULL);
}

static NTSTATUS on_ioctl(DEVICE_OBJECT *device, IRP *irp)
{
    struct handle *handle = handle_of(irp);
    IO_STACK_LOCATION *stack = IoGetCurrentIrpStackLocation(irp);
    struct frame frame = {
        .kind = IOCTL,
        .tag = TAG(irp) = ++handle->last_tag,
        .argument = stack->Parameters.DeviceIoControl.IoControlCode,
        .output_length = stack->Parameters.DeviceIoControl.OutputBufferLength,
        .payload_length = stack->Parameters.DeviceIoControl.InputBufferLength,
    };
    void *input = irp->AssociatedIrp.SystemBuffer;
    KIRQL irql;
    IoAcquireCancelSpinLock(&irql);
    NTSTATUS failure = handle->failure;
    if (!failure) {
        IoMarkIrpPending(irp);
        irp->CancelRoutine = on_cancel;
        InsertTailList(&handle->pending, &irp->Tail.Overlay.ListEntry);
    }
    IoReleaseCancelSpinLock(irql);
    if (failure)
        return complete(irp, failure, 0);
    send_frame(handle->stream, frame, input);
    return STATUS_PENDING;
}

/* The simulator hangs up once the real driver has closed the handle. */
static NTSTATUS on_close(DEVICE_OBJECT *device, IRP *irp)
{
    enum { NO_MORE_WRITES = 1 };
    struct handle *handle = handle_of(irp);
    linux_call(SYS_SHUTDOWN, handle->stream, NO_MORE_WRITES, 0, 0);
    KeWaitForSingleObject(&handle->disconnected, Executive, KernelMode, FALSE, NULL);
    linux_call(SYS_CLOSE, handle->stream, 0, 0, 0);
    ExFreePool(handle);
    return complete(irp, STATUS_SUCCESS, 0);
}

NTSTATUS DriverEntry(DRIVER_OBJECT *driver, UNICODE_STRING *key)
{
    static WCHAR name[] = L"\\Device\\forwarder0", link[] = L"\\??\\" INTERFACE_PATH;
    driver->MajorFunction[IRP_MJ_CREATE] = on_create;
    driver->MajorFunction[IRP_MJ_DEVICE_CONTROL] = on_ioctl;
    driver->MajorFunction[IRP_MJ_CLOSE] = on_close;
    for (unsigned number = 0; number < ADAPTERS; number++) {
        UNICODE_STRING counted_name, counted_link;
        DEVICE_OBJECT *device;
        name[RTL_NUMBER_OF(name) - 2] = link[RTL_NUMBER_OF(link) - 2] = '0' + number;
        RtlInitUnicodeString(&counted_name, name);
        RtlInitUnicodeString(&counted_link, link);
        NTSTATUS status = IoCreateDevice(driver, sizeof number, &counted_name, FILE_DEVICE_UNKNOWN, 0, FALSE, &device);
        if (status || (status = IoCreateSymbolicLink(&counted_link, &counted_name)))
            return status;
        *(unsigned *)device->DeviceExtension = number;
    }
    return STATUS_SUCCESS;
}
