//! The adapters of the driver on Windows, through its device interface.
#![expect(
    unsafe_code,
    reason = "std can neither find a device nor send it an IOCTL"
)]

use std::ffi::{OsString, c_void};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use mlx4_abi::ioctl::{DEVICE_INTERFACE, Error};
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::{
    CM_GET_DEVICE_INTERFACE_LIST_PRESENT, CM_Get_Device_Interface_List_SizeW,
    CM_Get_Device_Interface_ListW, CM_NOTIFY_ACTION, CM_NOTIFY_ACTION_DEVICEQUERYREMOVE,
    CM_NOTIFY_ACTION_DEVICEREMOVECOMPLETE, CM_NOTIFY_ACTION_DEVICEREMOVEPENDING,
    CM_NOTIFY_EVENT_DATA, CM_NOTIFY_FILTER, CM_NOTIFY_FILTER_TYPE_DEVICEHANDLE,
    CM_Register_Notification, CM_Unregister_Notification, CR_BUFFER_SMALL, CR_SUCCESS,
    HCMNOTIFICATION,
};
use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, ERROR_SUCCESS, FALSE, TRUE, WAIT_TIMEOUT};
use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_OVERLAPPED;
use windows_sys::Win32::System::IO::{
    CancelIoEx, DeviceIoControl, GetOverlappedResult, OVERLAPPED,
};
use windows_sys::Win32::System::Threading::{CreateEventW, WaitForSingleObject};
use windows_sys::core::GUID;

use super::NoDriver;
use crate::stop;

pub const NO_DRIVER_ADVICE: &str = "`pnputil /enum-devices /problem` and the System event log say why an adapter did not start. \
    In Device Manager, check that the adapter's driver is this one and not Windows' own mlx4_bus.";
pub const ELEVATION_ADVICE: &str = "Run mlx4ctl from an elevated prompt (Run as administrator).";

const INTERFACE: GUID = GUID {
    data1: DEVICE_INTERFACE.data1,
    data2: DEVICE_INTERFACE.data2,
    data3: DEVICE_INTERFACE.data3,
    data4: DEVICE_INTERFACE.data4,
};

/// Each adapter's number, and where to open it. Numbers follow the order of the paths.
pub fn enumerate() -> Result<Vec<(u32, PathBuf)>> {
    let list = interface_list()?;
    let names = list
        .split(|&unit| unit == 0)
        .filter(|name| !name.is_empty());
    let mut paths: Vec<PathBuf> = names.map(|name| OsString::from_wide(name).into()).collect();
    paths.sort();
    Ok((0..).zip(paths).collect())
}

/// Stores a DWORD under the service's `Parameters` key.
pub fn save_parameter(name: &str, value: u32) -> Result<()> {
    const KEY: &str = r"SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters";
    Ok(windows_registry::LOCAL_MACHINE
        .create(KEY)?
        .set_u32(name, value)?)
}

fn interface_list() -> Result<Vec<u16>> {
    const PRESENT: u32 = CM_GET_DEVICE_INTERFACE_LIST_PRESENT;
    loop {
        let mut length = 0;
        // SAFETY: `length` is writable, and a null device ID means every device.
        let mut result = unsafe {
            CM_Get_Device_Interface_List_SizeW(&mut length, &INTERFACE, ptr::null(), PRESENT)
        };
        let mut list = vec![0; length as usize];
        if result == CR_SUCCESS {
            // SAFETY: `list` holds `length` units.
            result = unsafe {
                CM_Get_Device_Interface_ListW(
                    &INTERFACE,
                    ptr::null(),
                    list.as_mut_ptr(),
                    length,
                    PRESENT,
                )
            };
        }
        match result {
            CR_SUCCESS => return Ok(list),
            // An adapter arrived between the two calls.
            CR_BUFFER_SMALL => {}
            _ => bail!(NoDriver(format!(
                "Windows cannot list them: CONFIGRET {result:#x}"
            ))),
        }
    }
}

/// An open device that closes itself when the device is about to go, which it would else prevent.
pub struct Handle {
    shared: Arc<Shared>,
    completion: OwnedHandle,
    notification: HCMNOTIFICATION,
}

// SAFETY: any thread may unregister `notification`, and nothing else is done with it.
unsafe impl Send for Handle {}

struct Shared {
    /// Locked for the length of each request.
    file: Mutex<Option<File>>,
    going: AtomicBool,
}

impl Shared {
    fn file(&self) -> MutexGuard<'_, Option<File>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handle {
    pub fn open(_adapter: u32, path: &Path) -> Result<Self> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(FILE_FLAG_OVERLAPPED);
        let file = options.open(path).map_err(driver_error)?;
        let completion = manual_reset_event().context("cannot create an event")?;

        let mut filter = CM_NOTIFY_FILTER {
            cbSize: size_of::<CM_NOTIFY_FILTER>() as u32,
            FilterType: CM_NOTIFY_FILTER_TYPE_DEVICEHANDLE,
            ..Default::default()
        };
        filter.u.DeviceHandle.hTarget = file.as_raw_handle();
        let shared = Arc::new(Shared {
            file: Mutex::new(Some(file)),
            going: AtomicBool::new(false),
        });
        let context = Arc::as_ptr(&shared).cast();
        let mut notification = ptr::null_mut();
        // SAFETY: `filter` names an open handle, and `shared` lives until `drop` has unregistered.
        let result = unsafe {
            CM_Register_Notification(&filter, context, Some(close_on_removal), &mut notification)
        };
        ensure!(
            result == CR_SUCCESS,
            "cannot watch for its removal: CONFIGRET {result:#x}"
        );
        Ok(Self {
            shared,
            completion,
            notification,
        })
    }

    /// Returns the length of the reply. The request is cancelled once `give_up` says so.
    pub fn ioctl(
        &mut self,
        code: u32,
        input: &[u8],
        output: &mut [u8],
        give_up: &dyn Fn() -> bool,
    ) -> Result<usize> {
        let file = self.shared.file();
        let device = file.as_ref().ok_or(Error::REMOVED)?.as_raw_handle();
        let completion = self.completion.as_raw_handle();
        let mut overlapped = OVERLAPPED {
            hEvent: completion,
            ..Default::default()
        };
        let overlapped = &raw mut overlapped;
        // SAFETY: the buffers have these lengths. They and `overlapped` outlive the request,
        // because every path on which it is pending waits for it in `GetOverlappedResult`.
        let done = unsafe {
            DeviceIoControl(
                device,
                code,
                input.as_ptr().cast(),
                input.len().try_into()?,
                output.as_mut_ptr().cast(),
                output.len().try_into()?,
                ptr::null_mut(),
                overlapped,
            )
        };
        if done == FALSE {
            let error = io::Error::last_os_error();
            if error.raw_os_error() != Some(ERROR_IO_PENDING.cast_signed()) {
                return Err(driver_error(error));
            }
            // SAFETY: the event is open.
            while unsafe { WaitForSingleObject(completion, stop::CHECK_INTERVAL.subsec_millis()) }
                == WAIT_TIMEOUT
            {
                if self.shared.going.load(Ordering::Relaxed) || give_up() {
                    // SAFETY: the device is open. If the request has just completed, this does nothing.
                    unsafe { CancelIoEx(device, overlapped) };
                    break;
                }
            }
        }
        let mut length = 0;
        // SAFETY: `overlapped` belongs to a request on `device`, and `length` is writable.
        match unsafe { GetOverlappedResult(device, overlapped, &mut length, TRUE) } {
            FALSE => Err(driver_error(io::Error::last_os_error())),
            _ => Ok(length as usize),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: registered in `open`. This waits for a running callback, so `shared` outlives it.
        unsafe { CM_Unregister_Notification(self.notification) };
    }
}

/// # Safety
/// `context` must point to a live [`Shared`].
unsafe extern "system" fn close_on_removal(
    _notification: HCMNOTIFICATION,
    context: *const c_void,
    action: CM_NOTIFY_ACTION,
    _event: *const CM_NOTIFY_EVENT_DATA,
    _event_size: u32,
) -> u32 {
    if let CM_NOTIFY_ACTION_DEVICEQUERYREMOVE
    | CM_NOTIFY_ACTION_DEVICEREMOVEPENDING
    | CM_NOTIFY_ACTION_DEVICEREMOVECOMPLETE = action
    {
        // SAFETY: the caller's promise.
        let shared = unsafe { &*context.cast::<Shared>() };
        // A pending request sees this, cancels itself and lets go of the file.
        shared.going.store(true, Ordering::Relaxed);
        shared.file().take();
    }
    ERROR_SUCCESS
}

fn manual_reset_event() -> io::Result<OwnedHandle> {
    // SAFETY: the security attributes and the name are optional.
    let event = unsafe { CreateEventW(ptr::null(), TRUE, FALSE, ptr::null()) };
    if event.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(event) })
}

fn driver_error(error: io::Error) -> anyhow::Error {
    match error
        .raw_os_error()
        .and_then(|code| Error::from_win32(code.cast_unsigned()))
    {
        Some(status) => status.into(),
        None => error.into(),
    }
}
