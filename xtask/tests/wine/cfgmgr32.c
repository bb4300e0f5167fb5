/* The functions of cfgmgr32.dll that mlx4-client needs and Wine lacks. The devices are forwarder.c's.
 * A file named query-remove in the current folder announces that every device is about to go,
 * and takes them off the list. */

#include <windows.h>

#include "simulator.h"

#define EXPORT __declspec(dllexport) DWORD
enum { CR_SUCCESS = 0, CR_FAILURE = 0x13, CR_BUFFER_SMALL = 0x1a, DEVICEQUERYREMOVE = 2, MAX_ADAPTERS = 16 };

static const WCHAR path[] = L"\\\\?\\" INTERFACE_PATH;

static int is_being_removed(void)
{
    return GetFileAttributesA("query-remove") != INVALID_FILE_ATTRIBUTES;
}

/* The number of running adapters, or -1 if the GUID is not that of mlx4_bus's interface. */
static int enumerate(const GUID *interface_class, char numbers[MAX_ADAPTERS])
{
    int stream;
    struct frame answer;
    if (interface_class->Data1 != 0x5c1e7a52)
        return -1;
    int answered = first_call(&stream, ENUMERATE, 0, &answer) && transfer(SYS_READ, stream, numbers, answer.payload_length);
    linux_call(SYS_CLOSE, stream, 0, 0, 0);
    return answered && !is_being_removed() ? answer.payload_length : 0;
}

EXPORT CM_Get_Device_Interface_List_SizeW(ULONG *length, const GUID *interface_class, WCHAR *device, ULONG flags)
{
    char numbers[MAX_ADAPTERS];
    int count = enumerate(interface_class, numbers);
    *length = count * ARRAYSIZE(path) + 1;
    return count < 0 ? CR_FAILURE : CR_SUCCESS;
}

EXPORT CM_Get_Device_Interface_ListW(const GUID *interface_class, WCHAR *device, WCHAR *list, ULONG length, ULONG flags)
{
    char numbers[MAX_ADAPTERS];
    int count = enumerate(interface_class, numbers);
    if (count * ARRAYSIZE(path) + 1 > length)
        return CR_BUFFER_SMALL;
    for (int i = 0; i < count; i++, list += ARRAYSIZE(path)) {
        lstrcpyW(list, path);
        list[ARRAYSIZE(path) - 2] += numbers[i];
    }
    *list = 0;
    return CR_SUCCESS;
}

struct notification {
    DWORD (*callback)(struct notification *, void *context, int action, void *event, DWORD size);
    void *context;
    HANDLE thread, unregistered;
};

static DWORD watch(void *context)
{
    struct notification *it = context;
    while (WaitForSingleObject(it->unregistered, 50) == WAIT_TIMEOUT)
        if (is_being_removed())
            return it->callback(it, it->context, DEVICEQUERYREMOVE, NULL, 0);
    return 0;
}

EXPORT CM_Register_Notification(void *filter, void *context, void *callback, struct notification **registered)
{
    struct notification *it = *registered = LocalAlloc(0, sizeof *it);
    it->callback = callback, it->context = context;
    it->unregistered = CreateEventA(NULL, TRUE, FALSE, NULL);
    it->thread = CreateThread(NULL, 0, watch, it, 0, NULL);
    return CR_SUCCESS;
}

EXPORT CM_Unregister_Notification(struct notification *it)
{
    SetEvent(it->unregistered);
    WaitForSingleObject(it->thread, INFINITE);
    CloseHandle(it->thread);
    CloseHandle(it->unregistered);
    LocalFree(it);
    return CR_SUCCESS;
}
