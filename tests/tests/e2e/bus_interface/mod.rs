//! The C interface of the ports' child devices, used as a child driver would use it.

mod c_client;
mod life_cycle;
mod port;
mod post;
mod sample;

use ib_mad::{Mad, class};
use mlx4_abi::bus::{Completion, SEND_SIGNALED, Segment};
use mlx4_abi::mad::Address;
use mlx4sim::{Buffer, ChildDriver, Machine, Work};

const PEER: u16 = 9;

/// An active adapter, and a child of port 1 with one buffer that starts with a MAD.
struct Bench {
    // Released before the machine is dropped.
    child: ChildDriver,
    machine: Machine,
    buffer: Buffer,
    mad: Mad,
}

impl Bench {
    fn new() -> Self {
        let machine = mlx4_tests::active(Machine::builder());
        let child = machine.adapter(0).child_driver(1).unwrap();
        let buffer = child.allocate_buffer(1000).unwrap();
        let mut mad = Mad::get(class::PERFORMANCE, 0x12, 0, 0x77);
        mad.0[24..]
            .iter_mut()
            .zip(1..)
            .for_each(|(byte, value)| *byte = value);
        child.stage(buffer, 0, &mad.0).unwrap();
        child.take_events().unwrap();
        Self {
            child,
            machine,
            buffer,
            mad,
        }
    }

    fn segment(&self, offset: u64, length: u32) -> Segment {
        Segment {
            bus_address: self.buffer.bus_address + offset,
            length,
            lkey: self.buffer.lkey,
        }
    }

    /// A signalled send of the MAD to the peer's QP1.
    fn work(&self, id: u64) -> Work {
        let to = Address {
            lid: PEER,
            qpn: 1,
            qkey: 0x8001_0000,
            ..Address::default()
        };
        Work {
            id,
            options: SEND_SIGNALED,
            immediate: 0,
            to,
            segments: vec![self.segment(0, 256)],
        }
    }

    fn completions(&self) -> Vec<Completion> {
        std::iter::from_fn(|| self.child.next_completion().unwrap()).collect()
    }

    fn completed_ids(&self) -> Vec<u64> {
        self.completions()
            .iter()
            .map(|completion| completion.id)
            .collect()
    }

    /// Releases the interface and unloads the driver, which checks for leaks.
    fn finish(self) -> anyhow::Result<()> {
        drop(self.child);
        Ok(self.machine.finish()?)
    }
}

/// The status of a call that must be refused.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: mlx4_kernel::Result<T>) -> i32 {
    let error = result.unwrap_err();
    error
        .status()
        .unwrap_or_else(|| panic!("{error}"))
        .0
        .cast_signed()
}
