/*
 * The part of KMDF 1.31 that mlx4_bus and the wdk crate use, for hosts without a WDK.
 *
 * Names, bit-fields and unions follow the WDK, so that bindgen gives the same Rust from either.
 * What the WDK's wdf.h does not include, such as wdfminiport.h, must stay out.
 */
#pragma once

#include "wdftypes.h"
#include "wdfconfig.h"
#include "wdffunctions.h"

typedef VOID (*WDFFUNC)(VOID);

extern const WDFFUNC *WdfFunctions_01031;
extern WDFFUNC WdfDriverMiniportUnloadOverride;
extern PWDF_DRIVER_GLOBALS WdfDriverGlobals;
extern ULONG WdfFunctionCount;
