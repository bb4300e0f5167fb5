//! Misuse that the compiler refuses. Each marked line must give that error, and no other line any.

#![allow(unused, reason = "none of it is called")]

use core::sync::atomic::AtomicU64;
use core::time::Duration;

use kmdf::nt::crash_dump::DumpSource;
use kmdf::sync::{SpinLock, WaitLock};
use kmdf::wdf::device::Device;
use kmdf::wdf::dma::{CommonBuffer, DmaEnabler};
use kmdf::wdf::init::{Added, DeviceInit};
use kmdf::wdf::queue::ManualQueue;
use kmdf::wdf::request::Request;
use kmdf::wdf::resources::Resources;
use kmdf::wdf::timer::Timer;
use kmdf::{Arc, Passive};

fn keep<T: 'static>(_: T) {}

fn an_event_log_outlives_its_device(device: &Device) {
    device.with_event_log(|log| keep(log)); //~ E0521
}

fn a_device_description_outlives_its_callback(init: DeviceInit<'_>) {
    keep(init); //~ E0521
}

fn dma_memory_outlives_its_buffer(buffer: CommonBuffer) {
    let words = buffer.words();
    drop(buffer); //~ E0505
    words.len();
}

fn a_request_is_completed_twice(request: Request<()>) {
    request.complete(0);
    request.complete(0); //~ E0382
}

fn a_buffer_outlives_its_request(mut request: Request<()>) {
    let call = request.buffered();
    request.complete(0); //~ E0505
    call.is_ok();
}

fn a_file_context_is_read_as_another_type(request: Request<u8>) -> Option<Arc<u64>> {
    request.file() //~ E0308
}

fn a_queue_changes_a_file_context_type(request: Request<u8>, queue: &ManualQueue<u64>) {
    queue.park(request); //~ E0308
}

struct Dangling;

impl DumpSource for Dangling {
    fn prepare(&self) -> &[AtomicU64] {
        let memory = [AtomicU64::new(0)];
        &memory //~ E0515
    }
}

fn a_bar_outlives_its_resources(resources: &Resources<'_>) {
    keep(resources.memory().next()); //~ E0521
}

fn an_interrupt_waits(added: &Added<'_, ()>, passive: Passive) {
    let wait = move || passive.sleep(Duration::ZERO);
    added.create_interrupt(None, || true, wait); //~ E0277
}

fn a_timer_waits(timer: &Timer, passive: &Passive, another: Passive) {
    timer.connect(passive, move || another.sleep(Duration::ZERO)); //~ E0277
}

fn a_wait_lock_is_taken_under_a_spin_lock(lock: &WaitLock<()>, passive: &Passive) {
    SpinLock::new(()).with(|()| lock.with(passive, |()| ())); //~ E0277
}

fn dma_memory_is_allocated_under_a_spin_lock(dma: &DmaEnabler, passive: &Passive) {
    SpinLock::new(()).with(|()| dma.allocate(passive, 1)); //~ E0277
}

fn passive_level_is_assumed() {
    Passive::assume(); //~ E0133
}
