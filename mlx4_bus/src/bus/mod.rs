//! The child device of each InfiniBand port, and the drivers that connect to it.

mod convert;
mod routines;

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use mlx4_abi::bus::{HARDWARE_ID, Status, status};
use mlx4_adapter::{Adapter, ClientId, ClientSlot, Error, LinkLayer, Platform, Severity};
use wdk_sys::GUID;

use self::routines::Callback;
use crate::device::DeviceContext;
use crate::host::Host;
use crate::nt::guid;
use crate::nt::rundown::Rundown;
use crate::nt::shared::Shared;
use crate::nt::status::{Failure, Result};
use crate::wdf::child::{self, Identity};
use crate::wdf::device::Device;
use crate::wdf::object::context_type;
use crate::wdf::wait_lock::WaitLock;
use crate::wdf::work_item::{Job, WorkItem};

const BUS_TYPE: GUID = guid(0x9a41c6e8_27d5_4f03_b6c9_58e0a7d3142f);
/// A class of our own. The security descriptor of an existing class would override the child's.
const PORT_CLASS: GUID = guid(0x62f5d9b3_e81a_47c4_a05e_7b3c94d6f821);

const _: () = assert!(ClientSlot::COUNT <= u64::BITS as usize);

/// The child drivers of one adapter.
pub struct Children {
    /// Every call from a child passes through it. It closes before the device is deleted.
    door: Rundown,
    /// Held while a callback runs, so that none runs after it has been withdrawn.
    clients: WaitLock<Vec<Client>>,
    /// By client slot: those that are children, and those that are due a callback.
    connected: AtomicU64,
    due: AtomicU64,
    callbacks: WorkItem,
}

struct Client {
    id: ClientId,
    callback: Option<Callback>,
}

fn bit(slot: ClientSlot) -> u64 {
    1 << slot.index()
}

impl Children {
    pub fn new(device: Device) -> Result<Self> {
        child::describe_bus(device, BUS_TYPE);
        Ok(Self {
            door: Rundown::new()?,
            clients: WaitLock::new(Vec::new())?,
            connected: AtomicU64::new(0),
            due: AtomicU64::new(0),
            callbacks: WorkItem::new::<Callbacks>(device)?,
        })
    }

    /// Arranges a callback, and returns whether the client is a child.
    ///
    /// A direct call could recurse through the child's next post, on a stack of 12 KiB.
    pub fn notify(&self, slot: ClientSlot) -> bool {
        let is_child = self.connected.load(SeqCst) & bit(slot) != 0;
        if is_child && self.due.fetch_or(bit(slot), SeqCst) == 0 {
            self.callbacks.request();
        }
        is_child
    }
}

struct Callbacks;

impl Job for Callbacks {
    type Owner = DeviceContext;

    fn item(owner: &DeviceContext) -> &WorkItem {
        &owner.host().children.callbacks
    }

    fn run(owner: &DeviceContext) {
        let children = &owner.host().children;
        let due = children.due.swap(0, SeqCst);
        children.clients.with(|clients| {
            let due = clients
                .iter()
                .filter(|client| due & bit(client.id.slot()) != 0);
            due.filter_map(|client| client.callback.as_ref())
                .for_each(Callback::call);
        });
    }
}

/// Reports a child for each InfiniBand port.
pub fn enumerate(device: &Shared<DeviceContext>) -> Result {
    let is_infiniband = |&port: &u8| {
        device
            .adapter
            .port_status(port)
            .is_ok_and(|status| status.link_layer == LinkLayer::InfiniBand)
    };
    for number in (1..=device.adapter.identity().port_count).filter(is_infiniband) {
        let identity = Identity {
            class: &PORT_CLASS,
            id: HARDWARE_ID,
            address: number.into(),
            description: format_args!("ConnectX InfiniBand port {number}"),
            location: format_args!("Port {number}"),
        };
        child::add(
            device.host().device,
            &identity,
            Shared::new(Port {
                device: device.clone(),
                number,
            })?,
        )?;
    }
    device.host().children.callbacks.enable();
    Ok(())
}

/// Cuts off the children that still hold the interface, and frees their buffers.
pub fn disconnect_all(device: &DeviceContext) {
    let children = &device.host().children;
    children.callbacks.disable();
    children.door.close();
    for client in children.clients.with(core::mem::take) {
        device.adapter.close_client(client.id);
    }
}

/// The context of a port's child device.
struct Port {
    device: Shared<DeviceContext>,
    number: u8,
}

context_type!(Port, c"MLX4_PORT");

/// One child's use of a port. It keeps the device's context alive, but not the device.
struct Connection {
    device: Shared<DeviceContext>,
    id: ClientId,
}

impl Connection {
    fn open(port: &Port) -> Result<Self> {
        let (adapter, children) = (&port.device.adapter, &port.device.host().children);
        let open = |clients: &mut Vec<Client>| {
            clients.try_reserve(1).map_err(|_| Error::NoMemory)?;
            let id = adapter.open_client(port.number)?;
            clients.push(Client { id, callback: None });
            children.connected.fetch_or(bit(id.slot()), SeqCst);
            Ok(id)
        };
        let opened = enter(&port.device, || children.clients.with(open));
        let id = opened.map_err(|status| Failure::new("connecting a child", status))?;
        Ok(Self {
            device: port.device.clone(),
            id,
        })
    }

    /// Runs `call` unless the device is gone.
    fn enter<R>(
        &self,
        call: impl FnOnce(&Adapter<Host>, ClientId) -> core::result::Result<R, Error>,
    ) -> core::result::Result<R, Status> {
        enter(&self.device, || call(&self.device.adapter, self.id))
    }

    fn set_callback(&self, callback: Option<Callback>) -> core::result::Result<(), Status> {
        self.enter(|adapter, id| {
            let children = &adapter.platform().children;
            children.clients.with(|clients| {
                let client = clients.iter_mut().find(|client| client.id == id);
                client
                    .map(|client| client.callback = callback)
                    .ok_or(Error::NoSuchClient)
            })?;
            if adapter.has_news(id) {
                children.notify(id.slot());
            }
            Ok(())
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Behind a closed door, `disconnect_all` does this.
        let _ = self.enter(|adapter, id| {
            let children = &adapter.platform().children;
            children
                .clients
                .with(|clients| clients.retain(|client| client.id != id));
            children.connected.fetch_and(!bit(id.slot()), SeqCst);
            adapter.close_client(id);
            Ok(())
        });
    }
}

fn enter<R>(
    device: &DeviceContext,
    call: impl FnOnce() -> core::result::Result<R, Error>,
) -> core::result::Result<R, Status> {
    let explain = |error: Error| {
        // A status cannot say which field was wrong.
        if let Error::Invalid(_) | Error::Limit(_) = error {
            device.host().log(
                Severity::Debug,
                format_args!("refused a child's call: {error}"),
            );
        }
        convert::status(error)
    };
    device
        .host()
        .children
        .door
        .enter(|| call().map_err(explain))
        .unwrap_or(Err(status::REMOVED))
}
