//! Names for the numbers in a MAD's header. They are the trace's names, not rdma-core's.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::sync::Mutex;

use ib_mad::{class, names};

use crate::port::lock;

/// The bits of a status that every class shares.
const COMMON_STATUS: u16 = 0x00ff;

#[unsafe(no_mangle)]
extern "C" fn umad_class_str(class: u8) -> *const c_char {
    interned(names::class_name(class))
}

#[unsafe(no_mangle)]
extern "C" fn umad_method_str(class: u8, method: u8) -> *const c_char {
    interned(names::method_name(class, method))
}

#[unsafe(no_mangle)]
extern "C" fn umad_attribute_str(class: u8, attribute: u16) -> *const c_char {
    interned(names::attribute_name(class, u16::from_be(attribute)))
}

#[unsafe(no_mangle)]
extern "C" fn umad_common_mad_status_str(status: u16) -> *const c_char {
    status_name(u16::from_be(status) & COMMON_STATUS)
}

#[unsafe(no_mangle)]
extern "C" fn umad_sa_mad_status_str(status: u16) -> *const c_char {
    status_name(u16::from_be(status) & !COMMON_STATUS)
}

symbol_version!("IBUMAD_1.0":
    umad_class_str umad_method_str umad_attribute_str umad_common_mad_status_str
    umad_sa_mad_status_str
);

fn status_name(status: u16) -> *const c_char {
    interned(Some(&names::status(class::SUBN_ADM, status).to_string()))
}

/// A C string that lasts as long as the process. There are a few hundred at most.
fn interned(name: Option<&str>) -> *const c_char {
    static NAMES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let Some(name) = name.and_then(|name| CString::new(name).ok()) else {
        return c"<unknown>".as_ptr();
    };
    let mut names = lock(&NAMES);
    names.insert(name.clone());
    names.get(&name).map_or(c"".as_ptr(), |kept| kept.as_ptr())
}
