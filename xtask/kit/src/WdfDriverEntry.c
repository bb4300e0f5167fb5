/*
 * The entry point of a KMDF driver: binds it to the framework, calls its DriverEntry, and unbinds
 * when that fails or the driver unloads. It stands in for the WDK's WdfDriverEntry.lib.
 *
 * The loader's interface is in fxldr.h of microsoft/Windows-Driver-Frameworks.
 */

typedef long NTSTATUS;
typedef unsigned long ULONG;
typedef unsigned short USHORT, WCHAR;

#define STATUS_INVALID_PARAMETER ((NTSTATUS)0xC000000D)
#define KMDF_1_31_FUNCTIONS 458
#define WdfDriverInitNoDispatchOverride 2

typedef struct {
    USHORT Length, MaximumLength;
    WCHAR *Buffer;
} UNICODE_STRING;

typedef struct DRIVER_OBJECT {
    char Unused[0x68];
    void (*DriverUnload)(struct DRIVER_OBJECT *);
} DRIVER_OBJECT;

typedef struct {
    ULONG Size;
    const WCHAR *Component;
    ULONG Major, Minor, Build;
    ULONG FuncCount;
    void *FuncTable;
    void *Module;
} WDF_BIND_INFO;

typedef struct {
    void *Driver;
    ULONG DriverFlags, DriverTag;
    char DriverName[32];
    unsigned char DisplaceDriverUnload;
} WDF_DRIVER_GLOBALS;

__declspec(dllimport) NTSTATUS WdfVersionBind(DRIVER_OBJECT *, UNICODE_STRING *, WDF_BIND_INFO *,
                                              WDF_DRIVER_GLOBALS **);
__declspec(dllimport) NTSTATUS WdfVersionUnbind(UNICODE_STRING *, WDF_BIND_INFO *, void *);
NTSTATUS DriverEntry(DRIVER_OBJECT *, UNICODE_STRING *);

/* The framework sets the first two while binding; wdk-sys calls through them. */
const void *WdfFunctions_01031;
WDF_DRIVER_GLOBALS *WdfDriverGlobals;
ULONG WdfFunctionCount = KMDF_1_31_FUNCTIONS;

/* What WdfDriverMiniportUnload calls. It is set only once DriverEntry has succeeded. */
void (*WdfDriverMiniportUnloadOverride)(WDF_DRIVER_GLOBALS *, void *);

/* Microsoft's C headers name these. The last two are read only by a driver that is newer than the
 * framework, which this stub never binds. */
unsigned char WdfClientVersionHigherThanFramework;
ULONG WdfStructureCount;
void *WdfStructures;

static WDF_BIND_INFO BindInfo = {
    .Size = sizeof(WDF_BIND_INFO),
    .Component = L"KmdfLibrary",
    .Major = 1,
    .Minor = 31,
    .FuncCount = KMDF_1_31_FUNCTIONS,
    .FuncTable = &WdfFunctions_01031,
};

/* Unbinding needs the service's path, and the I/O manager frees its own after DriverEntry. */
static WCHAR PathBuffer[512];
static UNICODE_STRING ServicePath = {0, sizeof(PathBuffer), PathBuffer};

static void (*FrameworkUnload)(DRIVER_OBJECT *);

static void FxStubDriverUnload(DRIVER_OBJECT *driver)
{
    FrameworkUnload(driver);
    WdfVersionUnbind(&ServicePath, &BindInfo, WdfDriverGlobals);
}

/* A miniport's unload routine is its port driver's. Unbinding deletes the framework's driver. */
static void FxStubDriverMiniportUnload(WDF_DRIVER_GLOBALS *globals, void *driver)
{
    (void)driver;
    WdfVersionUnbind(&ServicePath, &BindInfo, globals);
}

NTSTATUS FxDriverEntry(DRIVER_OBJECT *driver, UNICODE_STRING *path)
{
    if (path->Length >= sizeof(PathBuffer))
        return STATUS_INVALID_PARAMETER;
    for (ULONG i = 0; i < path->Length / sizeof(WCHAR); i++)
        PathBuffer[i] = path->Buffer[i];
    ServicePath.Length = path->Length;

    NTSTATUS status = WdfVersionBind(driver, &ServicePath, &BindInfo, &WdfDriverGlobals);
    if (status < 0)
        return status;

    status = DriverEntry(driver, path);
    if (status < 0) {
        WdfVersionUnbind(&ServicePath, &BindInfo, WdfDriverGlobals);
    } else if (WdfDriverGlobals->DisplaceDriverUnload) {
        /* WdfDriverCreate has put the framework's routine there. */
        FrameworkUnload = driver->DriverUnload;
        driver->DriverUnload = FxStubDriverUnload;
    } else if (WdfDriverGlobals->DriverFlags & WdfDriverInitNoDispatchOverride) {
        WdfDriverMiniportUnloadOverride = FxStubDriverMiniportUnload;
    }
    return status;
}
