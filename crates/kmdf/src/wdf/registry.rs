//! Reading the registry.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Acquire;

use wdk_sys::{
    KEY_QUERY_VALUE, STATUS_BUFFER_OVERFLOW, STATUS_OBJECT_NAME_NOT_FOUND,
    WDF_NO_OBJECT_ATTRIBUTES, WDFKEY,
};

use super::driver;
use crate::nt::image;
use crate::nt::text::Wide;
use crate::sync::Protection;
use crate::{Passive, Result};

/// What a key holds under one name.
pub enum Value<'a> {
    /// Nothing.
    Missing,
    /// The data does not fit in the caller's buffer.
    TooLong {
        /// The bytes of data.
        length: u32,
    },
    /// A value.
    Present {
        /// The `REG_` type.
        kind: u32,
        /// The bytes.
        data: &'a [u8],
    },
}

/// An open key, read-only.
pub struct Key<'p> {
    key: WDFKEY,
    _passive: &'p Passive,
    /// The framework deletes a key with the driver.
    _image: Protection<'static>,
}

impl<'p> Key<'p> {
    /// The `Parameters` key of the driver's service.
    pub fn parameters(passive: &'p Passive) -> Result<Self> {
        // SAFETY: `with` keeps the driver alive, and gives room for a handle.
        Self::with(passive, |key| unsafe {
            try_wdf!(
                WdfDriverOpenParametersRegistryKey,
                driver::HANDLE.load(Acquire).cast(),
                KEY_QUERY_VALUE,
                WDF_NO_OBJECT_ATTRIBUTES,
                key,
            )
        })
    }

    /// The key at a path of up to 128 characters that starts with `\Registry\`.
    pub fn open(passive: &'p Passive, path: &str) -> Result<Self> {
        let path = Wide::<128>::exact(path)?;
        // SAFETY: `with` keeps the driver alive, and gives room for a handle.
        Self::with(passive, |key| unsafe {
            try_wdf!(
                WdfRegistryOpenKey,
                null_mut(),
                &path.as_unicode(),
                KEY_QUERY_VALUE,
                WDF_NO_OBJECT_ATTRIBUTES,
                key,
            )
        })
    }

    fn with(_passive: &'p Passive, open: impl FnOnce(*mut WDFKEY) -> Result) -> Result<Self> {
        let _image = image::hold("opening a registry key")?;
        let mut key = null_mut();
        open(&raw mut key)?;
        Ok(Self {
            key,
            _passive,
            _image,
        })
    }

    /// Reads the value with a name of up to 32 characters into `buffer`.
    pub fn read<'a>(&self, name: &str, buffer: &'a mut [u8]) -> Result<Value<'a>> {
        let name = Wide::<32>::exact(name)?;
        let (mut length, mut kind) = (0, 0);
        // SAFETY: the key is open, and the length given is at most the buffer's.
        let outcome = unsafe {
            try_wdf!(
                WdfRegistryQueryValue,
                self.key,
                &name.as_unicode(),
                buffer.len() as u32,
                buffer.as_mut_ptr().cast(),
                &raw mut length,
                &raw mut kind,
            )
        };
        match (outcome, buffer.get(..length as usize)) {
            (Ok(()), Some(data)) => Ok(Value::Present { kind, data }),
            (Err(error), _) if error.status == STATUS_OBJECT_NAME_NOT_FOUND => Ok(Value::Missing),
            (Err(error), _) if error.status != STATUS_BUFFER_OVERFLOW => Err(error),
            _ => Ok(Value::TooLong { length }),
        }
    }
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        // SAFETY: the key is open, and is not used again.
        unsafe { wdf!(WdfRegistryClose, self.key) };
    }
}
