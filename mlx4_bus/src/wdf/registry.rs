//! The service's `Parameters` key. `PASSIVE_LEVEL`.

use core::ptr::null_mut;

use wdk_sys::{
    KEY_QUERY_VALUE, STATUS_BUFFER_OVERFLOW, STATUS_OBJECT_NAME_NOT_FOUND,
    WDF_NO_OBJECT_ATTRIBUTES, WDFKEY,
};

use super::driver::Driver;
use crate::nt::status::Result;
use crate::nt::text::Wide;

/// What a key holds under one name.
pub enum Value<'a> {
    Missing,
    /// The data does not fit in the caller's buffer.
    TooLong {
        length: u32,
    },
    /// The `REG_` type and the bytes.
    Present {
        kind: u32,
        data: &'a [u8],
    },
}

/// An open key, read-only.
pub struct Key(WDFKEY);

impl Key {
    pub fn parameters(driver: Driver) -> Result<Self> {
        let mut key = null_mut();
        // SAFETY: the driver object is alive, and the pointer is valid for the call.
        unsafe {
            try_wdf!(
                WdfDriverOpenParametersRegistryKey,
                driver.0.0,
                KEY_QUERY_VALUE,
                WDF_NO_OBJECT_ATTRIBUTES,
                &raw mut key,
            )
        }?;
        Ok(Self(key))
    }

    pub fn read<'a>(&self, name: &str, buffer: &'a mut [u8]) -> Result<Value<'a>> {
        let name = Wide::<32>::new(name);
        let (mut length, mut kind) = (0, 0);
        // SAFETY: the key is open, and the length given is at most the buffer's.
        let outcome = unsafe {
            try_wdf!(
                WdfRegistryQueryValue,
                self.0,
                &name.as_unicode(),
                buffer.len() as u32,
                buffer.as_mut_ptr().cast(),
                &raw mut length,
                &raw mut kind,
            )
        };
        match (outcome, buffer.get(..length as usize)) {
            (Ok(()), Some(data)) => Ok(Value::Present { kind, data }),
            (Err(failure), _) if failure.status == STATUS_OBJECT_NAME_NOT_FOUND => {
                Ok(Value::Missing)
            }
            (Err(failure), _) if failure.status != STATUS_BUFFER_OVERFLOW => Err(failure),
            _ => Ok(Value::TooLong { length }),
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the key is open, and is not used again.
        unsafe { wdf!(WdfRegistryClose, self.0) };
    }
}
