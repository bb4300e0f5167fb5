//! File objects: one for each open handle.

use triomphe::Arc;
use wdk_sys::WDFFILEOBJECT;

use super::object::Handle;
use crate::sync::Revocable;

/// Names an open handle to [`ManualQueue::take_from`](super::queue::ManualQueue::take_from). It may be
/// kept after the handle has gone.
#[derive(Clone)]
pub struct FileObject(pub(super) Arc<Revocable<Handle<WDFFILEOBJECT>>>);

/// What the framework keeps for a file object.
pub(super) struct Context<F> {
    pub value: Arc<F>,
    pub object: FileObject,
}
