/*
 * The part of KMDF 1.31 that mlx4_bus and the wdk crate use, for hosts without a WDK.
 *
 * Names, bit-fields and unions follow the WDK, so that bindgen gives the same Rust from either.
 */
#pragma once

#include "wdftypes.h"
#include "wdfconfig.h"
#include "wdffunctions.h"

typedef VOID (*WDFFUNC)(VOID);

extern const WDFFUNC *WdfFunctions_01031;
extern PWDF_DRIVER_GLOBALS WdfDriverGlobals;
extern ULONG WdfFunctionCount;
