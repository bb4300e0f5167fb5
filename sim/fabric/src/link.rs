//! The cable between a card's port and ibsim.

use std::{
    io,
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::Duration,
};

use crate::{
    DUT, Datagram, Error, Fabric, PortStatus,
    client::Client,
    lock,
    mad::{self, HOP_COUNT, HOP_POINTER, METHOD, Mad, RETURN_PATH, TID, TRAP_REPRESS},
    placeholder::Placeholder,
    spawn, tunnel,
    wire::{self, Service},
};

/// How soon the fabric notices a change of state on a port that sends nothing.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// Packets on their way to ibsim. More are dropped, as on a congested link.
const BACKLOG: usize = 16384;

/// A card's end of the cable.
///
/// It is called on the fabric's threads, never from inside [`Link::transmit`], so it may take a
/// lock that is held while transmitting.
pub trait Port: Send + Sync + 'static {
    /// A packet arrives: from the LRH to an ICRC of zero, without a VCRC.
    fn receive(&self, packet: &[u8]);
    /// The port's present state and addresses.
    fn status(&self) -> PortStatus;
}

/// Carries packets between a [`Port`] and port 1 of the node `dut`.
///
/// Like a real fabric, it silently drops what it cannot deliver, and that includes a directed
/// route with the wrong hop pointer. Dropping it waits for calls into the port to return.
pub struct Link {
    cable: Arc<Cable>,
    outgoing: Option<mpsc::SyncSender<(Datagram, Service)>>,
    threads: Vec<JoinHandle<()>>,
}

pub struct Cable {
    // The link connects first, which makes it ibsim's choice for requests to `dut`.
    client: Client,
    placeholder: Mutex<Placeholder>,
    requests: Mutex<Requests>,
    port: Box<dyn Port>,
    pub fabric: Fabric,
}

impl Link {
    /// Plugs the port in.
    pub fn connect(fabric: &Fabric, port: impl Port) -> Result<Self, Error> {
        let cable = Arc::new(Cable {
            client: fabric.attach(DUT, true)?,
            placeholder: Mutex::new(Placeholder::attach(fabric)?),
            requests: Mutex::default(),
            port: Box::new(port),
            fabric: fabric.clone(),
        });
        let (outgoing, queue) = mpsc::sync_channel(BACKLOG);
        let (sender, receiver) = (cable.clone(), cable.clone());
        let mut link = Self {
            cable,
            outgoing: Some(outgoing),
            threads: Vec::new(),
        };
        // Either fails only when ibsim has gone, and then the cable is as good as pulled.
        link.threads
            .push(spawn("link-send", move || drop(sender.send_all(&queue)))?);
        link.threads
            .push(spawn("link-receive", move || receiver.receive_all())?);
        Ok(link)
    }

    /// Sends a packet that starts at its LRH; the CRCs may be missing. Never blocks.
    pub fn transmit(&self, packet: &[u8]) {
        if let (Some(outgoing), Some(unpacked)) = (&self.outgoing, wire::unpack(packet)) {
            let _ = outgoing.try_send(unpacked);
        }
    }

    pub(crate) fn cable(&self) -> Arc<Cable> {
        self.cable.clone()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.outgoing = None;
        self.cable.client.stop_receiving();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Cable {
    /// Readies ibsim for a datagram from the node `from`, and the datagram for ibsim.
    pub fn prepare(&self, datagram: &mut Datagram, from: &str) -> io::Result<()> {
        let card = self.follow_card()?;
        tunnel::enter(datagram, from, self.fabric.topology(), card);
        Ok(())
    }

    fn follow_card(&self) -> io::Result<PortStatus> {
        let mut placeholder = lock(&self.placeholder);
        let card = self.port.status();
        placeholder.follow(card)?;
        Ok(card)
    }

    fn send_all(&self, queue: &mpsc::Receiver<(Datagram, Service)>) -> io::Result<()> {
        loop {
            match queue.recv_timeout(STATUS_INTERVAL) {
                Ok((datagram, service)) => self.send(datagram, service)?,
                Err(RecvTimeoutError::Timeout) => drop(self.follow_card()?),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    fn send(&self, mut datagram: Datagram, service: Service) -> io::Result<()> {
        let mad = &mut datagram.mad;
        if mad::is_directed(mad) && !leave_first_hop(mad) {
            return Ok(());
        }
        if !mad::is_response(mad) {
            lock(&self.requests).remember(mad, service);
        }
        self.prepare(&mut datagram, DUT)?;
        self.client.send(&datagram)
    }

    fn receive_all(&self) {
        while let Ok(mut datagram) = self.client.receive() {
            if datagram.timed_out {
                continue;
            }
            let mad = &mut datagram.mad;
            tunnel::leave(mad);
            let service = if mad::is_response(mad) || mad[METHOD] == TRAP_REPRESS {
                lock(&self.requests).restore(mad)
            } else {
                Service::default()
            };
            if mad::is_directed(mad) {
                arrive_from_last_hop(mad);
            }
            self.port.receive(&wire::pack(&datagram, service));
        }
    }
}

/// Checks the hop pointer as the first switch would, then zeroes it: ibsim walks a whole route at once.
fn leave_first_hop(mad: &mut Mad) -> bool {
    let expected = if mad::is_response(mad) {
        mad[HOP_COUNT]
    } else {
        1
    };
    let pointer = std::mem::take(&mut mad[HOP_POINTER]);
    pointer == expected && mad::route(mad).is_some_and(|route| !route.is_empty())
}

/// Leaves the route as the last switch would have.
fn arrive_from_last_hop(mad: &mut Mad) {
    if mad::is_response(mad) {
        mad[HOP_POINTER] = 1;
    } else {
        let hops = mad[HOP_COUNT];
        mad[HOP_POINTER] = hops;
        // Recording the port of arrival is the receiver's job.
        if let Some(arrival) = mad.get_mut(RETURN_PATH + usize::from(hops)) {
            *arrival = 0;
        }
    }
}

/// What ibsim would lose of the last 65,536 requests.
///
/// It overwrites the top 16 bits of a transaction ID. The 16 below them carry an index into this table.
struct Requests {
    table: Vec<([u8; 4], Service)>,
    next: u16,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            table: vec![Default::default(); 1 << u16::BITS],
            next: 0,
        }
    }
}

impl Requests {
    fn remember(&mut self, mad: &mut Mad, service: Service) {
        self.table[usize::from(self.next)] = (mad::field(mad, TID), service);
        mad::put(mad, TID + 2, &self.next.to_be_bytes());
        self.next = self.next.wrapping_add(1);
    }

    fn restore(&self, mad: &mut Mad) -> Service {
        let (high_half, service) = self.table[usize::from(mad::word(mad, TID + 2))];
        mad::put(mad, TID, &high_half);
        service
    }
}
