//! The connections of child drivers to an adapter.

use alloc::vec::Vec;
use core::ffi::c_void;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use connectx::number::PortNumber;
use kmdf::sync::{Rundown, WaitLock};
use kmdf::wdf::device::Device;
use kmdf::wdf::work_item::WorkItem;
use kmdf::{Arc, Passive, boxed, shared};
use mlx4_abi::bus::{Status, status};
use mlx4_adapter::{Error, Severity};
use mlx4_hca::passive;

use crate::host::{Adapter, Owner};

/// A child's callback and its argument.
pub struct Callback(pub unsafe extern "C" fn(*mut c_void), pub *mut c_void);

// SAFETY: the interface's contract lets any thread make the call.
#[allow(unsafe_code)]
unsafe impl Send for Callback {}
// SAFETY: as for `Send`.
#[allow(unsafe_code)]
unsafe impl Sync for Callback {}

impl Callback {
    #[allow(unsafe_code)]
    pub fn call(&self) {
        // SAFETY: the child keeps a callback valid until it is withdrawn, which drops this value.
        unsafe { self.0(self.1) };
    }
}

/// The child drivers of one adapter.
pub struct Children {
    pub adapter: Arc<Adapter>,
    pub device: Device,
    /// Runs the callbacks. A direct call could recurse through the child's next post, on a stack of
    /// 12 KiB.
    pub callbacks: WorkItem,
    /// Protects every call from a child, until the device is removed.
    rundown: Rundown,
    /// Held while a callback runs, so that none runs after it has been withdrawn.
    clients: WaitLock<Vec<Client>>,
}

struct Client {
    owner: Arc<Owner>,
    is_due: Arc<AtomicBool>,
    callback: Option<Callback>,
}

impl Children {
    pub fn new(
        passive: &Passive,
        device: &Device,
        adapter: &Arc<Adapter>,
    ) -> kmdf::Result<Arc<Self>> {
        let this = shared(Self {
            adapter: adapter.clone(),
            device: device.clone(),
            callbacks: WorkItem::new(device)?,
            rundown: Rundown::opened(),
            clients: WaitLock::new(Vec::new()).ok_or(kmdf::Error::no_memory("creating a lock"))?,
        })?;
        let children = this.clone();
        this.callbacks
            .connect(passive, move |passive| children.call_back(passive))?;
        Ok(this)
    }

    /// Cuts off the children that still hold the interface, and frees their buffers.
    pub fn disconnect_all(&self, passive: &Passive) {
        self.callbacks.disable(passive);
        self.rundown.close(passive);
        for client in self.clients.with(passive, core::mem::take) {
            client.owner.close(passive);
        }
    }

    fn call_back(&self, passive: &Passive) {
        self.clients.with(passive, |clients| {
            let due = clients
                .iter()
                .filter(|client| client.is_due.swap(false, SeqCst));
            due.filter_map(|client| client.callback.as_ref())
                .for_each(Callback::call);
        });
    }

    #[inline(always)]
    fn enter<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Status> {
        let _protection = self.rundown.acquire().ok_or(status::REMOVED)?;
        call().map_err(|error| self.refuse(error))
    }

    #[cold]
    fn refuse(&self, error: Error) -> Status {
        // A status cannot say which field was wrong.
        if let Error::Invalid(_) | Error::Limit(_) = error {
            self.adapter.monitor().log(
                Severity::Debug,
                format_args!("refused a child's call: {error}"),
            );
        }
        match error {
            Error::NotRunning => status::NOT_RUNNING,
            Error::InUse(_) => status::IN_USE,
            Error::Limit(_) => status::LIMIT,
            Error::NoMemory => status::NO_MEMORY,
            Error::QueueFull => status::QUEUE_FULL,
            Error::NoReply => status::NO_REPLY,
            Error::Card(_) => status::CARD_ERROR,
            Error::BadHandle => status::BAD_HANDLE,
            Error::ObjectFailed => status::OBJECT_FAILED,
            Error::Invalid(_) | Error::NoSuchPort | Error::EthernetPort | Error::Closed => {
                status::INVALID
            }
        }
    }
}

/// The context of a port's child device.
pub struct Port {
    pub children: Arc<Children>,
    pub number: PortNumber,
    /// What `mlx4ctl objects` calls the drivers that connect through it.
    pub name: &'static str,
}

/// One child's use of a port. It keeps the adapter alive, but not the device.
pub struct Connection {
    children: Arc<Children>,
    owner: Arc<Owner>,
}

impl Connection {
    pub fn open(passive: &Passive, port: &Port) -> kmdf::Result<Self> {
        let (children, is_due) = (&port.children, shared(AtomicBool::new(false))?);
        let (flag, callbacks) = (is_due.clone(), children.callbacks.clone());
        let wake = boxed(move || {
            if !flag.swap(true, SeqCst) {
                callbacks.request();
            }
        })?;
        let open = |clients: &mut Vec<Client>| {
            clients.try_reserve(1)?;
            let owner = Owner::open(passive, &children.adapter, port.number, port.name, wake)?;
            clients.push(Client {
                owner: owner.clone(),
                is_due,
                callback: None,
            });
            Ok(owner)
        };
        let opened = children.enter(|| children.clients.with(passive, open));
        Ok(Self {
            owner: opened.map_err(|status| kmdf::Error::new("connecting a child", status))?,
            children: children.clone(),
        })
    }

    /// Runs `call` unless the device is gone.
    #[inline(always)]
    pub fn enter<R>(&self, call: impl FnOnce(&Owner) -> Result<R, Error>) -> Result<R, Status> {
        self.children.enter(|| call(&self.owner))
    }

    pub fn set_callback(&self, callback: Option<Callback>) -> Result<(), Status> {
        self.enter(|owner| {
            self.children.clients.with(&passive()?, |clients| {
                let client = clients.iter_mut().find(|client| self.is(client));
                client
                    .map(|client| client.callback = callback)
                    .ok_or(Error::Closed)
            })?;
            owner.wake_if_anything_waits();
            Ok(())
        })
    }

    fn is(&self, client: &Client) -> bool {
        Arc::ptr_eq(&client.owner, &self.owner)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // If this is refused, `disconnect_all` does it.
        let _ = self.enter(|owner| {
            let passive = passive()?;
            self.children.clients.with(&passive, |clients| {
                clients.retain(|client| !self.is(client))
            });
            owner.close(&passive);
            Ok(())
        });
    }
}
