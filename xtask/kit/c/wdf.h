/* The inline functions and macros of KMDF that the C sample uses. Rust has no use for them. */
#pragma once

#include_next <wdf.h>

#define WDF_NO_OBJECT_ATTRIBUTES NULL
#define WDF_NO_HANDLE NULL

#define WDF_CALL(type, name, ...) \
    ((type)WdfFunctions_01031[name##TableIndex])(WdfDriverGlobals, __VA_ARGS__)
#define WdfDriverCreate(...) WDF_CALL(PFN_WDFDRIVERCREATE, WdfDriverCreate, __VA_ARGS__)
#define WdfDeviceCreate(...) WDF_CALL(PFN_WDFDEVICECREATE, WdfDeviceCreate, __VA_ARGS__)
#define WdfFdoQueryForInterface(...) \
    WDF_CALL(PFN_WDFFDOQUERYFORINTERFACE, WdfFdoQueryForInterface, __VA_ARGS__)
#define WdfDeviceInitSetPnpPowerEventCallbacks(...)      \
    WDF_CALL(PFN_WDFDEVICEINITSETPNPPOWEREVENTCALLBACKS, \
             WdfDeviceInitSetPnpPowerEventCallbacks, __VA_ARGS__)

#define WDF_DRIVER_CONFIG_INIT(config, add) \
    (*(config) = (WDF_DRIVER_CONFIG){.Size = sizeof(WDF_DRIVER_CONFIG), .EvtDriverDeviceAdd = (add)})
#define WDF_PNPPOWER_EVENT_CALLBACKS_INIT(callbacks) \
    (*(callbacks) = (WDF_PNPPOWER_EVENT_CALLBACKS){.Size = sizeof(WDF_PNPPOWER_EVENT_CALLBACKS)})
#define WDF_OBJECT_ATTRIBUTES_INIT_CONTEXT_TYPE(attributes, type)         \
    (*(attributes) = (WDF_OBJECT_ATTRIBUTES){                             \
         .Size = sizeof(WDF_OBJECT_ATTRIBUTES),                           \
         .ExecutionLevel = WdfExecutionLevelInheritFromParent,            \
         .SynchronizationScope = WdfSynchronizationScopeInheritFromParent, \
         .ContextTypeInfo = &type##_INFO})

#define WDF_DECLARE_CONTEXT_TYPE_WITH_NAME(type, accessor)                                  \
    static const WDF_OBJECT_CONTEXT_TYPE_INFO type##_INFO = {                               \
        sizeof(WDF_OBJECT_CONTEXT_TYPE_INFO), #type, sizeof(type), &type##_INFO, NULL};     \
    static inline type *accessor(WDFOBJECT object)                                          \
    {                                                                                       \
        return WDF_CALL(PFN_WDFOBJECTGETTYPEDCONTEXTWORKER, WdfObjectGetTypedContextWorker, \
                        object, &type##_INFO);                                              \
    }
