//! The connections of child drivers to an adapter.

use alloc::vec::Vec;
use core::ffi::c_void;
use core::sync::atomic::Ordering::SeqCst;

use kmdf::sync::{Rundown, WaitLock};
use kmdf::{Arc, Passive, shared};
use mlx4_abi::bus::{Status, status};
use mlx4_adapter::{Adapter, ClientId, Error, Platform, Severity};

use super::convert;
use crate::host::Host;
use crate::wake::bit;

/// A child's callback and its argument.
pub struct Callback(pub unsafe extern "C" fn(*mut c_void), pub *mut c_void);

// SAFETY: the interface's contract lets any thread make the call.
#[allow(unsafe_code)]
unsafe impl Send for Callback {}

/// The child drivers of one adapter.
pub struct Children {
    pub adapter: Arc<Adapter<Host>>,
    /// Protects every call from a child, until the device is removed.
    rundown: Rundown,
    /// Held while a callback runs, so that none runs after it has been withdrawn.
    clients: WaitLock<Vec<Client>>,
}

struct Client {
    id: ClientId,
    callback: Option<Callback>,
}

impl Children {
    pub fn new(passive: &Passive, adapter: &Arc<Adapter<Host>>) -> kmdf::Result<Arc<Self>> {
        let this = shared(Self {
            adapter: adapter.clone(),
            rundown: Rundown::opened(),
            clients: WaitLock::new(Vec::new()).ok_or(kmdf::Error::no_memory("creating a lock"))?,
        })?;
        let children = this.clone();
        let callbacks = &adapter.platform().children.callbacks;
        callbacks.connect(passive, move |passive| children.call_back(passive))?;
        Ok(this)
    }

    #[allow(unsafe_code)]
    fn call_back(&self, passive: &Passive) {
        let due = self.adapter.platform().children.due.swap(0, SeqCst);
        self.clients.with(passive, |clients| {
            let due = clients
                .iter()
                .filter(|client| due & bit(client.id.slot()) != 0);
            for Callback(function, argument) in due.filter_map(|client| client.callback.as_ref()) {
                // SAFETY: the child keeps the callback valid until it withdraws it, under this lock.
                unsafe { function(*argument) };
            }
        });
    }

    /// Cuts off the children that still hold the interface, and frees their buffers.
    pub fn disconnect_all(&self, passive: &Passive) {
        self.adapter.platform().children.callbacks.disable(passive);
        self.rundown.close(passive);
        for client in self.clients.with(passive, core::mem::take) {
            self.adapter.close_client(client.id);
        }
    }

    fn enter<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Status> {
        let explain = |error: Error| {
            // A status cannot say which field was wrong.
            if let Error::Invalid(_) | Error::Limit(_) = error {
                let message = format_args!("refused a child's call: {error}");
                self.adapter.platform().log(Severity::Debug, message);
            }
            convert::status(error)
        };
        self.rundown
            .with(|| call().map_err(explain))
            .unwrap_or(Err(status::REMOVED))
    }

    fn with_clients<R>(
        &self,
        work: impl FnOnce(&mut Vec<Client>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let passive = Passive::current().ok_or(Error::Invalid("the call needs PASSIVE_LEVEL"))?;
        self.clients.with(&passive, work)
    }
}

/// The context of a port's child device.
pub struct Port {
    pub children: Arc<Children>,
    pub number: u8,
}

/// One child's use of a port. It keeps the adapter alive, but not the device.
pub struct Connection {
    children: Arc<Children>,
    id: ClientId,
}

impl Connection {
    pub fn open(port: &Port) -> kmdf::Result<Self> {
        let (children, adapter) = (&port.children, &port.children.adapter);
        let open = |clients: &mut Vec<Client>| {
            clients.try_reserve(1).map_err(|_| Error::NoMemory)?;
            let id = adapter.open_client(port.number)?;
            clients.push(Client { id, callback: None });
            adapter
                .platform()
                .children
                .connected
                .fetch_or(bit(id.slot()), SeqCst);
            Ok(id)
        };
        let opened = children.enter(|| children.with_clients(open));
        Ok(Self {
            id: opened.map_err(|status| kmdf::Error::new("connecting a child", status))?,
            children: children.clone(),
        })
    }

    /// Runs `call` unless the device is gone.
    pub fn enter<R>(
        &self,
        call: impl FnOnce(&Adapter<Host>, ClientId) -> Result<R, Error>,
    ) -> Result<R, Status> {
        self.children
            .enter(|| call(&self.children.adapter, self.id))
    }

    pub fn set_callback(&self, callback: Option<Callback>) -> Result<(), Status> {
        self.enter(|adapter, id| {
            self.children.with_clients(|clients| {
                let client = clients.iter_mut().find(|client| client.id == id);
                client
                    .map(|client| client.callback = callback)
                    .ok_or(Error::NoSuchClient)
            })?;
            if adapter.has_news(id) {
                adapter.platform().children.notify(id.slot());
            }
            Ok(())
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // If this is refused, `disconnect_all` does it.
        let _ = self.enter(|adapter, id| {
            self.children.with_clients(|clients| {
                clients.retain(|client| client.id != id);
                Ok(())
            })?;
            adapter
                .platform()
                .children
                .connected
                .fetch_and(!bit(id.slot()), SeqCst);
            adapter.close_client(id);
            Ok(())
        });
    }
}
