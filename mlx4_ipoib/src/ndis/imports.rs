//! The routines of `ndis.sys`.

use wdk_sys::{PCUNICODE_STRING, PDEVICE_OBJECT, PDRIVER_OBJECT};

use super::sys::*;

#[link(name = "ndis")]
unsafe extern "system" {
    pub fn NdisMRegisterMiniportDriver(
        object: PDRIVER_OBJECT,
        registry_path: PCUNICODE_STRING,
        context: Pointer,
        characteristics: *mut NDIS_MINIPORT_DRIVER_CHARACTERISTICS,
        driver: *mut Pointer,
    ) -> i32;
    pub fn NdisMDeregisterMiniportDriver(driver: Pointer);
    pub fn NdisMSetMiniportAttributes(adapter: Pointer, attributes: Pointer) -> i32;
    pub fn NdisMGetDeviceProperty(
        adapter: Pointer,
        physical: *mut PDEVICE_OBJECT,
        function: *mut PDEVICE_OBJECT,
        next: *mut PDEVICE_OBJECT,
        resources: Pointer,
        translated_resources: Pointer,
    );
    pub fn NdisMIndicateStatusEx(adapter: Pointer, indication: *mut NDIS_STATUS_INDICATION);
    pub fn NdisMPauseComplete(adapter: Pointer);
    pub fn NdisMSendNetBufferListsComplete(
        adapter: Pointer,
        first: *mut NET_BUFFER_LIST,
        flags: u32,
    );
    pub fn NdisMIndicateReceiveNetBufferLists(
        adapter: Pointer,
        first: *mut NET_BUFFER_LIST,
        port: u32,
        count: u32,
        flags: u32,
    );
    pub fn NdisGetDataBuffer(
        buffer: *mut NET_BUFFER,
        length: u32,
        storage: *mut u8,
        align_multiple: u32,
        align_offset: u32,
    ) -> *const u8;
    pub fn NdisAllocateNetBufferListPool(
        adapter: Pointer,
        parameters: *mut NET_BUFFER_LIST_POOL_PARAMETERS,
    ) -> Pointer;
    pub fn NdisFreeNetBufferListPool(pool: Pointer);
    pub fn NdisAllocateNetBufferAndNetBufferList(
        pool: Pointer,
        context_size: u16,
        context_back_fill: u16,
        mdl: Pointer,
        data_offset: u32,
        data_length: usize,
    ) -> *mut NET_BUFFER_LIST;
    pub fn NdisFreeNetBufferList(list: *mut NET_BUFFER_LIST);
    pub fn NdisAllocateMdl(adapter: Pointer, address: *mut u8, length: u32) -> Pointer;
    pub fn NdisFreeMdl(mdl: Pointer);
}
