//! The adapters of the driver on Windows, through its device interface.
#![expect(
    unsafe_code,
    reason = "std can neither find a device nor send it an IOCTL"
)]

use std::cell::UnsafeCell;
use std::ffi::{OsString, c_void};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use mlx4_abi::ioctl::{self, DEVICE_INTERFACE};
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::{
    CM_GET_DEVICE_INTERFACE_LIST_PRESENT, CM_Get_Device_Interface_List_SizeW,
    CM_Get_Device_Interface_ListW, CM_NOTIFY_ACTION, CM_NOTIFY_ACTION_DEVICEQUERYREMOVE,
    CM_NOTIFY_ACTION_DEVICEREMOVECOMPLETE, CM_NOTIFY_ACTION_DEVICEREMOVEPENDING,
    CM_NOTIFY_EVENT_DATA, CM_NOTIFY_FILTER, CM_NOTIFY_FILTER_TYPE_DEVICEHANDLE,
    CM_Register_Notification, CM_Unregister_Notification, CR_BUFFER_SMALL, CR_SUCCESS,
    HCMNOTIFICATION,
};
use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, ERROR_SUCCESS, FALSE, TRUE, WAIT_OBJECT_0};
use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_OVERLAPPED;
use windows_sys::Win32::System::IO::{CancelIoEx, DeviceIoControl, OVERLAPPED};
use windows_sys::Win32::System::Threading::{CreateEventW, INFINITE, WaitForSingleObject};
use windows_sys::core::GUID;

use crate::{Device, Error, Pending, Result, Transport};

const INTERFACE: GUID = GUID {
    data1: DEVICE_INTERFACE.data1,
    data2: DEVICE_INTERFACE.data2,
    data3: DEVICE_INTERFACE.data3,
    data4: DEVICE_INTERFACE.data4,
};

/// The driver, as a program finds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Driver;

impl Driver {
    /// What to do about [`Error::NoDriver`].
    pub const NO_DRIVER_ADVICE: &str = "`pnputil /enum-devices /problem` and the System event log say why an adapter did not start. \
        In Device Manager, check that the adapter's driver is this one and not Windows' own mlx4_bus.";
    /// What to do about `ACCESS_DENIED`.
    pub const ELEVATION_ADVICE: &str =
        "Run the program from an elevated prompt (Run as administrator).";

    /// The driver on this machine.
    pub fn new() -> Result<Self> {
        Ok(Self)
    }

    /// The numbers of the adapters that are running. They follow the order of the devices' paths.
    pub fn adapters(&self) -> Result<Vec<u32>> {
        Ok((0..).take(interface_paths()?.len()).collect())
    }

    /// Opens an adapter.
    pub fn open(&self, adapter: u32) -> Result<Device> {
        let paths = interface_paths()?;
        let path = paths.get(adapter as usize).ok_or(ioctl::Error::NO_DEVICE)?;
        let mut device = Device::new(adapter, Box::new(Handle::open(path)?));
        device.path = Some(path.clone());
        Ok(device)
    }

    /// Stores a DWORD under the service's `Parameters` key.
    pub fn save_parameter(&self, name: &str, value: u32) -> Result<()> {
        const KEY: &str = r"SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters";
        let key = windows_registry::LOCAL_MACHINE.create(KEY);
        let stored = key.and_then(|key| key.set_u32(name, value));
        Ok(stored.map_err(io::Error::from)?)
    }
}

fn interface_paths() -> Result<Vec<PathBuf>> {
    let list = interface_list()?;
    let names = list
        .split(|&unit| unit == 0)
        .filter(|name| !name.is_empty());
    let mut paths: Vec<PathBuf> = names.map(|name| OsString::from_wide(name).into()).collect();
    paths.sort();
    Ok(paths)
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
            _ => {
                return Err(Error::NoDriver(format!(
                    "Windows cannot list them: CONFIGRET {result:#x}"
                )));
            }
        }
    }
}

/// An open device that closes itself when the device is about to go, which it would else prevent.
struct Handle {
    shared: Arc<Shared>,
    notification: HCMNOTIFICATION,
}

// SAFETY: any thread may unregister `notification`, and nothing else is done with it.
unsafe impl Send for Handle {}
// SAFETY: only `drop` uses `notification`.
unsafe impl Sync for Handle {}

/// The device, until it is closed. It is locked while a call uses it, but not during a wait.
struct Shared(RwLock<Option<File>>);

impl Shared {
    fn with_device<R>(&self, call: impl FnOnce(*mut c_void) -> R) -> Option<R> {
        let file = self.0.read().unwrap_or_else(PoisonError::into_inner);
        file.as_ref().map(|file| call(file.as_raw_handle()))
    }

    fn close(&self) {
        if let Some(file) = self
            .0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        {
            // SAFETY: the device is open, and null stands for all of its requests.
            unsafe { CancelIoEx(file.as_raw_handle(), ptr::null()) };
        }
    }
}

impl Handle {
    fn open(path: &Path) -> Result<Self> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(FILE_FLAG_OVERLAPPED);
        let file = options.open(path).map_err(driver_error)?;

        let mut filter = CM_NOTIFY_FILTER {
            cbSize: size_of::<CM_NOTIFY_FILTER>() as u32,
            FilterType: CM_NOTIFY_FILTER_TYPE_DEVICEHANDLE,
            ..Default::default()
        };
        filter.u.DeviceHandle.hTarget = file.as_raw_handle();
        let shared = Arc::new(Shared(RwLock::new(Some(file))));
        let context = Arc::as_ptr(&shared).cast();
        let mut notification = ptr::null_mut();
        // SAFETY: `filter` names an open handle, and `shared` lives until `drop` has unregistered.
        let result = unsafe {
            CM_Register_Notification(&filter, context, Some(close_on_removal), &mut notification)
        };
        if result != CR_SUCCESS {
            let cause = format!("cannot watch for its removal: CONFIGRET {result:#x}");
            return Err(io::Error::other(cause).into());
        }
        Ok(Self {
            shared,
            notification,
        })
    }
}

impl Transport for Handle {
    fn submit(
        &self,
        code: u32,
        input: Vec<u8>,
        output_len: usize,
    ) -> Result<Box<dyn Pending + '_>> {
        let length = |length: usize| u32::try_from(length).map_err(|_| ioctl::Error::BAD_LENGTH);
        let (input_size, output_size) = (length(input.len())?, length(output_len)?);
        let completion = manual_reset_event()?;
        let mut output = vec![0; output_len];
        let output_start = output.as_mut_ptr();
        let mut request = Box::new(Request {
            shared: &self.shared,
            overlapped: UnsafeCell::new(OVERLAPPED {
                hEvent: completion.as_raw_handle(),
                ..Default::default()
            }),
            completion,
            input,
            output: RwLock::new(output),
            is_started: false,
        });
        let started = self.shared.with_device(|device| {
            // SAFETY: the buffers have these lengths. They and `overlapped` are on the heap, and
            // `Request::drop` waits for the request before they are freed.
            let done = unsafe {
                DeviceIoControl(
                    device,
                    code,
                    request.input.as_ptr().cast(),
                    input_size,
                    output_start.cast(),
                    output_size,
                    ptr::null_mut(),
                    request.overlapped.get(),
                )
            };
            let error = (done == FALSE).then(io::Error::last_os_error);
            error.filter(|error| error.raw_os_error() != Some(ERROR_IO_PENDING.cast_signed()))
        });
        if let Some(error) = started.ok_or(ioctl::Error::REMOVED)? {
            return Err(driver_error(error));
        }
        request.is_started = true;
        Ok(request)
    }

    fn close(&self) {
        self.shared.close();
    }
}

struct Request<'a> {
    shared: &'a Shared,
    /// Windows writes to this and to `output` until it sets `completion`.
    overlapped: UnsafeCell<OVERLAPPED>,
    completion: OwnedHandle,
    input: Vec<u8>,
    output: RwLock<Vec<u8>>,
    is_started: bool,
}

// SAFETY: the pointers in `overlapped` are handles, which any thread may use.
unsafe impl Send for Request<'_> {}
// SAFETY: `overlapped` is read only after the request has completed, when nothing writes to it.
unsafe impl Sync for Request<'_> {}

impl Request<'_> {
    fn completes_within(&self, milliseconds: u32) -> bool {
        // SAFETY: the event is open.
        unsafe {
            WaitForSingleObject(self.completion.as_raw_handle(), milliseconds) == WAIT_OBJECT_0
        }
    }
}

impl Pending for Request<'_> {
    fn wait(&self, timeout: Option<Duration>) -> Option<Result<Vec<u8>>> {
        let milliseconds = timeout.and_then(|it| it.as_micros().div_ceil(1000).try_into().ok());
        if !self.completes_within(milliseconds.unwrap_or(INFINITE)) {
            return None;
        }
        // `GetOverlappedResult` would need the device, which a removal may have closed by now.
        // SAFETY: the request has completed.
        let overlapped = unsafe { &*self.overlapped.get() };
        let mut output = self.output.write().unwrap_or_else(PoisonError::into_inner);
        output.truncate(overlapped.InternalHigh);
        Some(match overlapped.Internal as u32 {
            0 => Ok(std::mem::take(&mut output)),
            status => Err(ioctl::Error(status).into()),
        })
    }

    fn cancel(&self) {
        // SAFETY: the device is open. If the request has just completed, this does nothing.
        (self.shared).with_device(|device| unsafe { CancelIoEx(device, self.overlapped.get()) });
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if self.is_started && !self.completes_within(0) {
            self.cancel();
            self.completes_within(INFINITE);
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
        shared.close();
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

fn driver_error(error: io::Error) -> Error {
    match error
        .raw_os_error()
        .and_then(|code| ioctl::Error::from_win32(code.cast_unsigned()))
    {
        Some(status) => status.into(),
        None => error.into(),
    }
}
