//! Handles, contexts, and the tree of objects with its order of deletion.

use std::any::Any;

use super::Structure;
use super::deferred::Deferred;
use crate::Irql;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::memory::{self, Purpose};
use crate::scheduler::Boxed;

// WDF_OBJECT_ATTRIBUTES.
const ATTRIBUTES_SIZE: usize = 56;
const EVT_CLEANUP: usize = 8;
const EVT_DESTROY: usize = 16;
const EXECUTION_LEVEL: usize = 24;
const SYNCHRONIZATION_SCOPE: usize = 28;
const PARENT: usize = 32;
const CONTEXT_SIZE_OVERRIDE: usize = 40;
const CONTEXT_TYPE_INFO: usize = 48;
// WDF_OBJECT_CONTEXT_TYPE_INFO.
const CONTEXT_SIZE: u64 = 16;

const LEVEL_INHERIT: u32 = 1;
const LEVEL_PASSIVE: u32 = 2;
const LEVEL_DISPATCH: u32 = 3;
const SCOPE_INHERIT: u32 = 1;
const SCOPE_NONE: u32 = 4;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfObjectGetTypedContextWorker", Irql::HIGH, typed_context).wdf(202),
    blocking!("WdfObjectDelete", Irql::DISPATCH, delete).wdf(208),
];

/// The part of an object that depends on its type.
pub trait Kind: Any {
    /// The handle's type.
    const NAME: &'static str;
    /// Whether `WdfObjectDelete` may be called on it.
    const DELETABLE: bool = false;

    /// Ends the object's activity. It runs before `EvtCleanupCallback`, and must not wait.
    fn dispose(_state: &mut State, _handle: u64) -> Step<()> {
        Ok(())
    }
}

pub struct Object {
    name: &'static str,
    body: Box<dyn Any>,
    dispose: fn(&mut State, u64) -> Step<()>,
    pub deletable: bool,
    pub parent: Option<u64>,
    pub children: Vec<u64>,
    attributes: Attributes,
    context: u64,
    /// Whether its callbacks run at `PASSIVE_LEVEL`.
    pub passive: bool,
    /// Its deletion has begun.
    pub dying: bool,
    pub deferred: Deferred,
    /// Where it was made, if it will leak unless the driver deletes it.
    pub origin: Option<Backtrace>,
}

/// A checked `WDF_OBJECT_ATTRIBUTES`. The default is `WDF_NO_OBJECT_ATTRIBUTES`.
#[derive(Clone, Default)]
pub struct Attributes(Structure);

impl Attributes {
    pub fn read(address: u64) -> Step<Self> {
        if address == 0 {
            return Ok(Self::default());
        }
        let fields = Structure::read(address, "WDF_OBJECT_ATTRIBUTES", ATTRIBUTES_SIZE)?;
        let (level, scope) = (
            fields.u32(EXECUTION_LEVEL),
            fields.u32(SYNCHRONIZATION_SCOPE),
        );
        let valid = (LEVEL_INHERIT..=LEVEL_DISPATCH).contains(&level) && scope != 0;
        ensure!(
            valid,
            Parameter,
            "ExecutionLevel or SynchronizationScope is invalid"
        );
        let unsynchronized = [SCOPE_INHERIT, SCOPE_NONE].contains(&scope);
        ensure!(
            unsynchronized,
            Unimplemented,
            "the host lacks synchronization scopes"
        );
        Ok(Self(fields))
    }

    /// For an object whose parent is fixed.
    pub fn read_without_parent(address: u64) -> Step<Self> {
        let attributes = Self::read(address)?;
        ensure!(
            attributes.parent().is_none(),
            Parameter,
            "this object takes no ParentObject"
        );
        Ok(attributes)
    }

    pub fn parent(&self) -> Option<u64> {
        Some(self.0.pointer(PARENT)).filter(|&parent| parent != 0)
    }

    /// Whether `ExecutionLevel` says passive, if it does not say to inherit.
    pub fn passive(&self) -> Option<bool> {
        let level = self.0.u32(EXECUTION_LEVEL);
        (level > LEVEL_INHERIT).then_some(level == LEVEL_PASSIVE)
    }
}

impl super::Framework {
    pub fn object(&mut self, handle: u64) -> Step<&mut Object> {
        self.objects.get_mut(&handle).ok_or_else(|| match handle {
            0 => broken!(Handle, "the handle is null"),
            _ => broken!(
                Handle,
                "{handle:#x} is not a handle, or its object has been deleted"
            ),
        })
    }

    pub fn get<K: Kind>(&mut self, handle: u64) -> Step<&mut K> {
        let Object { body, name, .. } = self.object(handle)?;
        body.downcast_mut()
            .ok_or_else(|| broken!(Handle, "{handle:#x} is a {name}, not a {}", K::NAME))
    }

    /// The object, if it is alive and of this type.
    pub fn find<K: Kind>(&self, handle: u64) -> Option<&K> {
        self.objects.get(&handle)?.body.downcast_ref()
    }

    /// The children of `parent` that are of this type.
    pub fn children<K: Kind>(&self, parent: u64) -> Vec<u64> {
        let children = self
            .objects
            .get(&parent)
            .into_iter()
            .flat_map(|object| &object.children);
        children
            .copied()
            .filter(|&child| self.find::<K>(child).is_some())
            .collect()
    }

    /// The parent of an object of this type.
    pub fn parent<K: Kind>(&mut self, handle: u64) -> Step<u64> {
        self.get::<K>(handle)?;
        Ok(self.object(handle)?.parent.unwrap_or_default())
    }
}

impl State {
    pub fn create_object<K: Kind>(
        &mut self,
        body: K,
        parent: Option<u64>,
        attributes: Attributes,
    ) -> Step<u64> {
        let handle = self.wdf.new_handle();
        let mut inherited = false;
        if let Some(parent) = parent {
            let parent = self.wdf.object(parent)?;
            ensure!(
                !parent.dying,
                Sequence,
                "the parent, a {}, is being deleted",
                parent.name
            );
            parent.children.push(handle);
            inherited = parent.passive;
        }
        let context = match attributes.0.pointer(CONTEXT_TYPE_INFO) {
            0 => 0,
            info => {
                let size = memory::read_u64(info + CONTEXT_SIZE)?
                    .max(attributes.0.pointer(CONTEXT_SIZE_OVERRIDE));
                ensure!(size <= 1 << 24, Parameter, "a context of {size} bytes");
                self.heap.allocate(Purpose::ObjectContext, size as usize)
            }
        };
        let object = Object {
            name: K::NAME,
            body: Box::new(body),
            dispose: K::dispose,
            deletable: K::DELETABLE,
            parent,
            children: Vec::new(),
            passive: attributes.passive().unwrap_or(inherited),
            attributes,
            context,
            dying: false,
            deferred: Deferred::default(),
            origin: None,
        };
        self.wdf.objects.insert(handle, object);
        Ok(handle)
    }

    /// Creates an object whose parent is the driver unless its attributes name another.
    ///
    /// The framework deletes those only at unload. So one that was made for a device and is still
    /// there by then has leaked, once for every time that the device was added.
    pub(super) fn create_loose_object<K: Kind>(
        &mut self,
        body: K,
        call: &Call,
        attributes: u64,
    ) -> Step<u64> {
        let attributes = Attributes::read(attributes)?;
        let service = self.wdf_caller(call);
        let may_leak = attributes.parent().is_none() && !self.services[service].loader_busy;
        let parent = attributes.parent().or(self.driver(service)?.handle);
        ensure!(
            parent.is_some(),
            Sequence,
            "WdfDriverCreate must come first"
        );
        let handle = self.create_object(body, parent, attributes)?;
        self.wdf.object(handle)?.origin = may_leak.then(|| self.origin(call));
        Ok(handle)
    }

    pub(super) fn check_object_leaks(&self, service: usize) -> Step<()> {
        let leaks = self
            .wdf
            .objects
            .values()
            .filter_map(|o| Some((o.name, o.origin.as_ref()?)))
            .filter(|(_, origin)| origin.service() == service);
        match leaks.min_by_key(|&(name, _)| name) {
            Some((name, origin)) => {
                Err(self.blame(broken!(Leak, "a {name} was never deleted"), origin))
            }
            None => Ok(()),
        }
    }

    /// Frees an object that has no children, and whose callbacks have run.
    pub(super) fn forget_object(&mut self, handle: u64) -> Step<()> {
        let Some(object) = self.wdf.objects.remove(&handle) else {
            return Ok(());
        };
        if let Some(parent) = object
            .parent
            .and_then(|parent| self.wdf.objects.get_mut(&parent))
        {
            parent.children.retain(|&child| child != handle);
        }
        if object.context != 0 {
            self.heap.free(Purpose::ObjectContext, object.context)?;
        }
        Ok(())
    }
}

impl Host {
    /// Cleans up a tree of objects, children first, and then destroys it in the same order.
    pub async fn delete_object(&self, handle: u64) -> Step<()> {
        let mut doomed = Vec::new();
        self.clean_up(handle, &mut doomed).await?;
        for handle in doomed {
            self.destroy(handle).await?;
        }
        Ok(())
    }

    /// Deletes a device that has had children, but leaves its destruction to
    /// [`Self::destroy_late_device`]. A child references its parent until its own destructor, which
    /// the framework may run on a worker thread while the driver unloads.
    pub async fn delete_parent_device(&self, service: usize, device: u64) -> Step<()> {
        let mut doomed = Vec::new();
        self.clean_up(device, &mut doomed).await?;
        for handle in doomed.into_iter().filter(|&handle| handle != device) {
            self.destroy(handle).await?;
        }
        let earlier = self.state().driver(service)?.late_device.replace(device);
        match earlier {
            Some(earlier) => self.destroy(earlier).await,
            None => Ok(()),
        }
    }

    pub async fn destroy_late_device(&self, service: usize) -> Step<()> {
        let device = self.state().driver(service)?.late_device.take();
        match device {
            Some(device) => self.destroy(device).await,
            None => Ok(()),
        }
    }

    async fn destroy(&self, handle: u64) -> Step<()> {
        let destroy = (self.state().wdf.object(handle)?.attributes.0).pointer(EVT_DESTROY);
        self.call_optional("EvtDestroyCallback", destroy, &[handle])
            .await?;
        self.state().forget_object(handle)
    }

    fn clean_up<'a>(&'a self, handle: u64, doomed: &'a mut Vec<u64>) -> Boxed<'a, ()> {
        Box::pin(async move {
            let (children, dispose, cleanup) = match self.state().wdf.objects.get_mut(&handle) {
                Some(object) if !object.dying => {
                    object.dying = true;
                    (
                        object.children.clone(),
                        object.dispose,
                        object.attributes.0.pointer(EVT_CLEANUP),
                    )
                }
                // Someone else is deleting it.
                _ => return Ok(()),
            };
            for child in children {
                self.clean_up(child, doomed).await?;
            }
            dispose(&mut self.state(), handle)?;
            self.flush(handle).await?;
            self.call_optional("EvtCleanupCallback", cleanup, &[handle])
                .await?;
            doomed.push(handle);
            Ok(())
        })
    }
}

fn typed_context(state: &mut State, call: &Call) -> Step<u64> {
    let object = state.wdf.object(call.arg(0))?;
    ensure!(call.arg(1) != 0, Parameter, "TypeInfo is null");
    let matches = object.attributes.0.pointer(CONTEXT_TYPE_INFO) == call.arg(1);
    Ok(if matches { object.context } else { 0 })
}

async fn delete(host: &Host, call: &Call<'_>) -> Step<u64> {
    let handle = call.arg(0);
    {
        let mut state = host.state();
        let object = state.wdf.object(handle)?;
        ensure!(
            object.deletable,
            Handle,
            "this {} is not the driver's to delete, or not again",
            object.name
        );
        object.deletable = false;
        object.origin = None;
        if state.scheduler.task().irql > Irql::PASSIVE
            || state.scheduler.task().thread.serving == Some(handle)
        {
            // Deletion may have to wait, so the framework hands it to a worker thread.
            state.spawn(async move |host| host.delete_object(handle).await);
            return SUCCESS;
        }
    }
    host.delete_object(handle).await.and(SUCCESS)
}
