//! rdma-core's list of adapters. WinOFED lacks it, but a Windows build of `ibstat` needs it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{iter, ptr};

use super::call_or;
use crate::{abi, adapter};

/// `struct umad_device_node`.
#[repr(C)]
struct Node {
    next: *mut Node,
    ca_name: *mut c_char,
}

/// Lists the adapters. Without any, it gives null and clears `errno`.
#[unsafe(no_mangle)]
extern "C" fn umad_get_ca_device_list() -> *mut Node {
    call_or(
        |_| ptr::null_mut(),
        || {
            let names = adapter::names()?.into_iter().flat_map(CString::new);
            abi::set_errno(0);
            Ok(names.rev().fold(ptr::null_mut(), |next, name| {
                let ca_name = name.into_raw();
                Box::into_raw(Box::new(Node { next, ca_name }))
            }))
        },
    )
}

/// Frees a list.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_free_ca_device_list(head: *mut Node) {
    // SAFETY: the nodes and their names were boxed by `umad_get_ca_device_list`.
    unsafe {
        for node in nodes(head) {
            drop(CString::from_raw(Box::from_raw(node).ca_name));
        }
    }
}

symbol_version!("IBUMAD_1.1": umad_get_ca_device_list umad_free_ca_device_list);

/// Sorts a list by name. `size` is its length, or 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_sort_ca_device_list(head: &mut *mut Node, size: usize) -> c_int {
    // SAFETY: `head` starts a list, whose names are C strings.
    unsafe {
        let mut nodes = nodes(*head);
        if size > 1 && size != nodes.len() {
            return libc::EINVAL;
        }
        nodes.sort_by_key(|&node| CStr::from_ptr((*node).ca_name));
        *head = nodes.into_iter().rfold(ptr::null_mut(), |next, node| {
            (*node).next = next;
            node
        });
    }
    0
}

symbol_version!("IBUMAD_1.2": umad_sort_ca_device_list);

/// # Safety
/// `head` must be null, or start a list.
unsafe fn nodes(head: *mut Node) -> Vec<*mut Node> {
    // SAFETY: the caller's promise.
    let mut nodes: Vec<_> =
        iter::successors(Some(head), |node| Some(unsafe { node.as_ref() }?.next)).collect();
    nodes.pop();
    nodes
}
