//! Handles, attributes and contexts.
//!
//! Every object has the same kind of context as far as the framework knows. Its Rust type is the
//! type parameter of the callbacks that the object was created with, so no lookup can confuse two.

use core::mem::MaybeUninit;

use wdk_sys::_WDF_EXECUTION_LEVEL::WdfExecutionLevelInheritFromParent;
use wdk_sys::_WDF_SYNCHRONIZATION_SCOPE::WdfSynchronizationScopeInheritFromParent;
use wdk_sys::{WDF_OBJECT_ATTRIBUTES, WDF_OBJECT_CONTEXT_TYPE_INFO, WDFOBJECT};

/// A framework handle.
#[derive(Clone, Copy)]
pub(super) struct Handle<H>(pub H);

// SAFETY: a handle is only passed to the framework, which takes it from any thread.
unsafe impl<H> Send for Handle<H> {}
// SAFETY: as for `Send`.
unsafe impl<H> Sync for Handle<H> {}

/// The memory of a context. The framework zeroes it, which reads as not set.
#[repr(C)]
struct Place<C> {
    value: MaybeUninit<C>,
    is_set: bool,
}

/// A context is one or two pointers.
const PLACE_SIZE: usize = size_of::<Place<[usize; 2]>>();

/// The framework knows a context type by the address of this.
static TYPE: Handle<WDF_OBJECT_CONTEXT_TYPE_INFO> = Handle(WDF_OBJECT_CONTEXT_TYPE_INFO {
    Size: size_of::<WDF_OBJECT_CONTEXT_TYPE_INFO>() as u32,
    ContextName: c"RUST_CONTEXT".as_ptr(),
    ContextSize: PLACE_SIZE,
    UniqueType: &raw const TYPE.0,
    EvtDriverGetUniqueContextType: None,
});

/// `WDF_OBJECT_ATTRIBUTES_INIT`.
pub(super) fn attributes() -> WDF_OBJECT_ATTRIBUTES {
    sized!(WDF_OBJECT_ATTRIBUTES {
        ExecutionLevel: WdfExecutionLevelInheritFromParent,
        SynchronizationScope: WdfSynchronizationScopeInheritFromParent,
    })
}

/// Attributes of an object with room for a `C`, which is dropped when the object is destroyed.
pub(super) fn context_attributes<C: Send + Sync + 'static>() -> WDF_OBJECT_ATTRIBUTES {
    const { assert!(size_of::<Place<C>>() <= PLACE_SIZE && align_of::<C>() <= align_of::<usize>()) };
    WDF_OBJECT_ATTRIBUTES {
        ContextTypeInfo: &raw const TYPE.0,
        EvtDestroyCallback: Some(destroy::<C>),
        ..attributes()
    }
}

/// # Safety
/// `object` is alive, and was created with `context_attributes::<C>`.
unsafe fn place<C>(object: WDFOBJECT) -> *mut Place<C> {
    // SAFETY: the caller keeps the object alive.
    unsafe { wdf!(WdfObjectGetTypedContextWorker, object, &raw const TYPE.0) }.cast()
}

/// Gives `object` its context, or takes it away, and returns the one that it had.
///
/// # Safety
/// `object` is alive, was created with `context_attributes::<C>`, and none of its callbacks can run.
pub(super) unsafe fn replace_context<C>(object: WDFOBJECT, value: Option<C>) -> Option<C> {
    let new = Place {
        is_set: value.is_some(),
        value: value.map_or(MaybeUninit::uninit(), MaybeUninit::new),
    };
    // SAFETY: the caller rules out other users of the place, and `is_set` says what it holds.
    unsafe {
        let old = place::<C>(object).replace(new);
        old.is_set.then(|| old.value.assume_init())
    }
}

/// The context of `object`, unless its creation was abandoned before it got one. Any IRQL.
///
/// # Safety
/// `object` lives for `'a`, and was created with `context_attributes::<C>`.
pub(super) unsafe fn context<'a, C>(object: WDFOBJECT) -> Option<&'a C> {
    // SAFETY: the place is not written while a callback can run, and `is_set` says what it holds.
    unsafe {
        let place = &*place::<C>(object);
        place.is_set.then(|| place.value.assume_init_ref())
    }
}

unsafe extern "C" fn destroy<C>(object: WDFOBJECT) {
    // SAFETY: this is the object's last callback, and its context is still there.
    drop(unsafe { replace_context::<C>(object, None) });
}
