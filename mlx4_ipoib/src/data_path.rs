//! Frames between NDIS and the rings. Nothing here allocates or waits.

use alloc::boxed::Box;

use ipoib::{Cast, Config, DEFAULT_MTU, Dropped, ETHERNET_HEADER_SIZE, Interface, Mac};
use kmdf::sync::{Event, SpinLock};
use kmdf::{Arc, Error, Passive, Result, boxed, shared};

use crate::bus::{Bus, Completions, RECEIVE_BATCH, Rings};
use crate::ndis::sys::*;
use crate::ndis::{Handle, Indication, Pause, ReceivePool, Returned, SendQueue, Sends};
use crate::statistics::{Counts, destination};

pub const LONGEST_FRAME: usize = ETHERNET_HEADER_SIZE + DEFAULT_MTU as usize;
const RECEIVE_LISTS: usize = 128;
/// The batches that one callback receives before it lets other DPCs run.
const RECEIVE_BUDGET: usize = 2;

#[derive(PartialEq)]
enum Phase {
    Running,
    Pausing,
    Paused,
}

pub struct DataPath {
    pub handle: Handle,
    pub state: SpinLock<State>,
    /// Set when the control thread has work.
    pub wake: Arc<Event>,
}

pub struct State {
    pub interface: Box<Interface>,
    pub rings: Rings,
    /// `NDIS_PACKET_TYPE_` bits.
    pub packet_filter: u32,
    pub sent: Counts,
    pub received: Counts,
    phase: Phase,
    /// Sends for which the ring has no room yet.
    queue: SendQueue,
    scratch: Box<[u8; LONGEST_FRAME]>,
    lists: ReceivePool,
    /// Threads that have left the lock with something for NDIS. A pause waits for them.
    upcalls: usize,
}

/// What is gathered under the lock, and given to NDIS outside it.
#[derive(Default)]
struct Upcall {
    done: Sends,
    frames: Indication,
}

impl DataPath {
    // Kept out of line, so that the copies of the state leave the stack when it returns.
    #[inline(never)]
    pub fn new(
        passive: &Passive,
        handle: &Handle,
        bus: &Arc<Bus>,
        wake: Arc<Event>,
        config: Config,
    ) -> Result<Arc<Self>> {
        let interface = Interface::new(config)
            .map_err(|_| Error::no_memory("allocating the interface's tables"))?;
        let state = State {
            interface: boxed(interface)?,
            rings: Rings::new(passive, bus)?,
            packet_filter: 0,
            sent: Counts::default(),
            received: Counts::default(),
            phase: Phase::Paused,
            queue: SendQueue::default(),
            scratch: boxed([0; LONGEST_FRAME])?,
            lists: ReceivePool::new(handle, RECEIVE_LISTS, LONGEST_FRAME)?,
            upcalls: 0,
        };
        shared(Self {
            handle: handle.clone(),
            state: SpinLock::new(state),
            wake,
        })
    }

    /// Runs `work` under the lock, and then gives NDIS what it has gathered.
    fn run<R>(&self, work: impl FnOnce(&mut State, &mut Upcall) -> R + Send) -> R {
        let mut upcall = Upcall::default();
        let (result, is_upcall, wants_control) = self.state.with(|state| {
            let wanted = |state: &State| state.interface.wants_poll() || state.rings.has_failed;
            let wanted_before = wanted(state);
            let result = work(state, &mut upcall);
            let is_upcall = !(upcall.done.is_empty() && upcall.frames.is_empty());
            state.upcalls += usize::from(is_upcall);
            (result, is_upcall, wanted(state) && !wanted_before)
        });
        if wants_control {
            self.wake.set();
        }
        if is_upcall {
            upcall.done.complete(&self.handle);
            let lists = upcall.frames.indicate(&self.handle);
            self.settle(1, lists);
        }
        result
    }

    /// Takes back `lists` and ends `upcalls`, and with the last of both ends a pause.
    fn settle(&self, upcalls: usize, lists: Returned) {
        let ends_pause = self.state.with(|state| {
            state.upcalls -= upcalls;
            state.lists.reclaim(lists);
            state.try_end_pause()
        });
        if ends_pause {
            self.handle.complete_pause();
        }
    }

    pub fn reclaim(&self, lists: Returned) {
        self.settle(0, lists);
    }

    pub fn restart(&self) {
        self.state.with(|state| state.phase = Phase::Running);
    }

    pub fn pause(&self) -> Pause {
        self.run(|state, upcall| {
            // This keeps anyone else from ending the pause before its handler has decided how to return.
            state.upcalls += 1;
            state.phase = Phase::Pausing;
            state.sent.discards += state
                .queue
                .take_all()
                .fail(NDIS_STATUS_PAUSED, &mut upcall.done);
        });
        self.state.with(|state| {
            state.upcalls -= 1;
            if state.try_end_pause() {
                Pause::Complete
            } else {
                Pause::Pending
            }
        })
    }

    pub fn send(&self, sends: Sends) {
        // A pause does not wait for these, or a stream of sends could hold it up for ever.
        let mut refused = Sends::default();
        self.run(|state, upcall| {
            if state.phase == Phase::Running {
                state.queue.add(sends);
                state.transmit(&mut upcall.done);
            } else {
                state.sent.discards += sends.fail(NDIS_STATUS_PAUSED, &mut refused);
            }
        });
        refused.complete(&self.handle);
    }

    pub fn cancel_sends(&self, id: usize) {
        self.run(|state, upcall| {
            let cancelled = state.queue.take_cancelled(id);
            state.sent.discards += cancelled.fail(NDIS_STATUS_SEND_ABORTED, &mut upcall.done);
        });
    }

    /// Sends what has been waiting for room, a path or a group, or fails it if the link has gone.
    pub fn flush(&self) {
        self.run(|state, upcall| state.transmit(&mut upcall.done));
    }
}

impl Completions for DataPath {
    fn sent(&self) {
        self.flush();
    }

    fn received(&self) {
        for _ in 0..RECEIVE_BUDGET {
            if self.run(|state, upcall| state.receive(&mut upcall.frames)) < RECEIVE_BATCH {
                break;
            }
        }
        self.run(|state, _| state.rings.arm_receives());
    }
}

impl State {
    fn try_end_pause(&mut self) -> bool {
        let ends = self.phase == Phase::Pausing && self.upcalls == 0 && self.lists.is_idle();
        if ends {
            self.phase = Phase::Paused;
        }
        ends
    }

    /// Moves frames from the queue to the ring. A send is complete once it has been copied, so the
    /// card need interrupt for sends only when the ring is full.
    fn transmit(&mut self, done: &mut Sends) {
        let Self {
            interface,
            rings,
            queue,
            scratch,
            sent,
            phase,
            ..
        } = self;
        rings.reap_sends();
        while *phase == Phase::Running && rings.stage(|slot| interface.next_held(slot)) {}
        while !queue.is_empty() && rings.has_room() {
            queue.send_one(&mut **scratch, done, |frame| match frame {
                Ok(frame) => transmit_frame(interface, rings, sent, frame),
                Err(status) => {
                    sent.errors += 1;
                    status
                }
            });
        }
        if !rings.post_sends() || !rings.has_room() {
            rings.arm_sends();
        }
        if !rings.is_usable() || interface.link() != ipoib::Link::Up {
            sent.discards += queue.take_all().fail(NDIS_STATUS_MEDIA_DISCONNECTED, done);
        }
    }

    /// Converts a batch of datagrams, and returns how many there were.
    fn receive(&mut self, frames: &mut Indication) -> usize {
        let Self {
            interface,
            rings,
            lists,
            received,
            phase,
            packet_filter,
            ..
        } = self;
        rings.receive(|from, datagram| {
            if *phase != Phase::Running {
                received.discards += 1;
                return;
            }
            // With a batch in reserve there is always a list, whatever the protocols hold on to.
            lists.fill(frames, RECEIVE_BATCH, |buffer| {
                let length = interface.receive(from, datagram, buffer).ok()?;
                let frame = buffer.get(..length)?;
                is_wanted(
                    destination(frame)?,
                    *packet_filter,
                    interface.multicast_list(),
                )
                .then(|| {
                    received.add(frame);
                    length
                })
            });
        })
    }
}

/// Returns the send's status.
fn transmit_frame(
    interface: &mut Interface,
    rings: &mut Rings,
    sent: &mut Counts,
    frame: &[u8],
) -> u32 {
    let mut outcome = Err(Dropped::NoRoom);
    rings.stage(|slot| {
        outcome = interface.transmit(frame, slot);
        outcome.ok()?
    });
    match outcome {
        Ok(_) => {
            sent.add(frame);
            NDIS_STATUS_SUCCESS
        }
        Err(Dropped::LinkDown) => NDIS_STATUS_MEDIA_DISCONNECTED,
        Err(Dropped::Malformed | Dropped::TooLong) => NDIS_STATUS_INVALID_PACKET,
        Err(Dropped::NoRoom) => NDIS_STATUS_RESOURCES,
        // On Ethernet such a frame is sent, and nobody takes it.
        Err(
            Dropped::Unsupported | Dropped::UnknownNeighbour | Dropped::Unreachable | Dropped::Own,
        ) => NDIS_STATUS_SUCCESS,
    }
}

fn is_wanted(to: Mac, packet_filter: u32, multicast_list: &[Mac]) -> bool {
    match to.cast() {
        Cast::Unicast => packet_filter & NDIS_PACKET_TYPE_DIRECTED != 0,
        Cast::Broadcast => packet_filter & NDIS_PACKET_TYPE_BROADCAST != 0,
        Cast::Multicast => {
            packet_filter & NDIS_PACKET_TYPE_MULTICAST != 0 && multicast_list.contains(&to)
        }
    }
}
