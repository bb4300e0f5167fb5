//! Handles, attributes and contexts.

use core::ffi::CStr;

use wdk_sys::_WDF_EXECUTION_LEVEL::WdfExecutionLevelInheritFromParent;
use wdk_sys::_WDF_SYNCHRONIZATION_SCOPE::WdfSynchronizationScopeInheritFromParent;
use wdk_sys::{WDF_OBJECT_ATTRIBUTES, WDF_OBJECT_CONTEXT_TYPE_INFO, WDFOBJECT};

use crate::nt::shared::Shared;

/// A framework handle.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Handle<H>(pub H);

// SAFETY: a handle is only passed to the framework, which takes it from any thread.
unsafe impl<H> Send for Handle<H> {}
// SAFETY: as above.
unsafe impl<H> Sync for Handle<H> {}

/// The driver's state for one kind of framework object. Implement it with [`context_type`].
///
/// The object holds a counted reference, which it releases when it is destroyed.
pub trait Context: Send + Sync + Sized + 'static {
    fn context_type() -> &'static ContextType;
}

/// What the framework knows of a context. Its address is its identity.
#[repr(transparent)]
pub struct ContextType(WDF_OBJECT_CONTEXT_TYPE_INFO);

// SAFETY: it is never written, and points only to static data.
unsafe impl Sync for ContextType {}

impl ContextType {
    pub const fn new(name: &'static CStr, own_address: *const Self) -> Self {
        Self(WDF_OBJECT_CONTEXT_TYPE_INFO {
            Size: size_of::<WDF_OBJECT_CONTEXT_TYPE_INFO>() as u32,
            ContextName: name.as_ptr(),
            ContextSize: size_of::<Option<Shared<()>>>(),
            UniqueType: own_address.cast(),
            EvtDriverGetUniqueContextType: None,
        })
    }
}

/// Makes a type a [`Context`], under the name that `!wdfkd.wdfhandle` shows.
macro_rules! context_type {
    ($context:ty, $name:literal) => {
        impl $crate::wdf::object::Context for $context {
            fn context_type() -> &'static $crate::wdf::object::ContextType {
                use $crate::wdf::object::ContextType;
                static TYPE: ContextType = ContextType::new($name, &raw const TYPE);
                &TYPE
            }
        }
    };
}
pub(crate) use context_type;

/// `WDF_OBJECT_ATTRIBUTES_INIT`.
pub(super) fn attributes() -> WDF_OBJECT_ATTRIBUTES {
    sized!(WDF_OBJECT_ATTRIBUTES {
        ExecutionLevel: WdfExecutionLevelInheritFromParent,
        SynchronizationScope: WdfSynchronizationScopeInheritFromParent,
    })
}

/// Attributes of an object that is deleted with `parent`.
pub(super) fn child_attributes(parent: WDFOBJECT) -> WDF_OBJECT_ATTRIBUTES {
    WDF_OBJECT_ATTRIBUTES {
        ParentObject: parent,
        ..attributes()
    }
}

/// Attributes of an object with room for a `T`.
pub(super) fn context_attributes<T: Context>() -> WDF_OBJECT_ATTRIBUTES {
    WDF_OBJECT_ATTRIBUTES {
        ContextTypeInfo: &raw const T::context_type().0,
        EvtDestroyCallback: Some(destroy::<T>),
        ..attributes()
    }
}

/// Where `object` keeps its `T`. The framework zeroes that memory, which reads as `None`.
/// Null unless the object was created with `context_attributes::<T>`.
///
/// # Safety
/// `object` is alive.
unsafe fn place<T: Context>(object: WDFOBJECT) -> *mut Option<Shared<T>> {
    // SAFETY: the caller's promise.
    unsafe {
        wdf!(
            WdfObjectGetTypedContextWorker,
            object,
            &raw const T::context_type().0
        )
    }
    .cast()
}

/// Gives `object` its context.
///
/// # Safety
/// `object` is alive and was created with `context_attributes::<T>`. It has no context yet, and
/// none of its callbacks can run.
pub(super) unsafe fn set_context<T: Context>(object: WDFOBJECT, value: Shared<T>) {
    // SAFETY: the caller's promise.
    unsafe { place(object).write(Some(value)) };
}

/// The context of `object`, unless it has none of that type or was abandoned early. Any IRQL.
///
/// # Safety
/// `object` lives for `'a`.
pub(super) unsafe fn context<'a, T: Context>(object: WDFOBJECT) -> Option<&'a Shared<T>> {
    // SAFETY: the caller's promise. The place is not written between `set_context` and `destroy`.
    unsafe { place(object).as_ref() }?.as_ref()
}

unsafe extern "C" fn destroy<T: Context>(object: WDFOBJECT) {
    // SAFETY: this is the object's last callback, and its context is still there.
    drop(unsafe { place::<T>(object).replace(None) });
}
