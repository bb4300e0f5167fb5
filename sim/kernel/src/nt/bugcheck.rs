//! Bug checks, and the callbacks that add to a crash dump.

use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::memory::{self, Purpose};
use crate::{CrashDump, Guid, Irql};

const SECONDARY_DUMP_DATA: u64 = 2;
/// The offset of `State` in a `KBUGCHECK_REASON_CALLBACK_RECORD`.
const RECORD_STATE: u64 = 44;
// KBUGCHECK_SECONDARY_DUMP_DATA.
const REQUEST_SIZE: usize = 48;
const IN_BUFFER_LENGTH: u64 = 8;
const MAXIMUM_ALLOWED: u64 = 12;
const GUID: u64 = 16;
const OUT_BUFFER: u64 = 32;
const OUT_BUFFER_LENGTH: u64 = 40;
const SCRATCH: u32 = 4096;
/// Windows' own limit varies with the kind of dump.
const MOST_DATA: u32 = 4 << 20;

pub const FUNCTIONS: &[Function] = &[
    Function::new("KeBugCheckEx", Irql::HIGH, |_, call| {
        let parameters = [1, 2, 3, 4].map(|index| call.arg(index));
        Err(broken!(
            BugCheck,
            "code {:#010x}, parameters {parameters:x?}",
            call.u32(0)
        ))
    }),
    Function::new("KeRegisterBugCheckReasonCallback", Irql::HIGH, register).fails_with_zero(),
    Function::new("KeDeregisterBugCheckReasonCallback", Irql::HIGH, deregister),
];

pub struct Registration {
    pub record: u64,
    routine: u64,
    pub origin: Backtrace,
}

fn register(state: &mut State, call: &Call) -> Step<u64> {
    let (record, routine, reason) = (call.arg(0), call.arg(1), call.u32(2));
    ensure!(
        u64::from(reason) == SECONDARY_DUMP_DATA,
        Unimplemented,
        "the host lacks reason {reason}"
    );
    if memory::read_u8(record + RECORD_STATE)? != 0 {
        return Ok(0);
    }
    memory::write(record + RECORD_STATE, &[1])?;
    let origin = state.origin(call);
    state.nt.bugcheck_callbacks.push(Registration {
        record,
        routine,
        origin,
    });
    Ok(1)
}

fn deregister(state: &mut State, call: &Call) -> Step<u64> {
    let record = call.arg(0);
    let found = state
        .nt
        .bugcheck_callbacks
        .extract_if(.., |known| known.record == record)
        .count()
        > 0;
    if found {
        memory::write(record + RECORD_STATE, &[0])?;
    }
    Ok(found.into())
}

impl Host {
    /// Asks each callback for its size and then for its data. Runs at `HIGH_LEVEL`.
    pub async fn collect_dump_data(&self) -> Step<CrashDump> {
        let callbacks: Vec<_> = self
            .state()
            .nt
            .bugcheck_callbacks
            .iter()
            .map(|c| (c.record, c.routine))
            .collect();
        let request = self.state().heap.allocate(Purpose::Kernel, REQUEST_SIZE);
        let scratch = self
            .state()
            .heap
            .allocate(Purpose::Kernel, SCRATCH as usize);
        let mut blocks = Vec::new();
        for (record, routine) in callbacks {
            for out_buffer in [0, scratch] {
                memory::write(request, &[0; REQUEST_SIZE])?;
                memory::write_u64(request, scratch)?;
                memory::write_u32(request + IN_BUFFER_LENGTH, SCRATCH)?;
                memory::write_u32(request + MAXIMUM_ALLOWED, MOST_DATA)?;
                memory::write_u64(request + OUT_BUFFER, out_buffer)?;
                let arguments = [SECONDARY_DUMP_DATA, record, request, REQUEST_SIZE as u64];
                self.call("a bug-check callback", routine, &arguments)
                    .await?;
            }
            let length = memory::read_u32(request + OUT_BUFFER_LENGTH)?;
            ensure!(
                length <= MOST_DATA,
                Parameter,
                "a bug-check callback exceeds MaximumAllowed"
            );
            let data = memory::read_vec(memory::read_u64(request + OUT_BUFFER)?, length as usize)?;
            let tag = Guid(memory::read_array(request + GUID)?);
            // A debugger finds only the first block with a given tag.
            let unique = blocks.iter().all(|(other, _)| *other != tag);
            ensure!(
                unique,
                Parameter,
                "two bug-check callbacks use the tag {tag:?}"
            );
            blocks.push((tag, data));
        }
        self.state().heap.free(Purpose::Kernel, scratch)?;
        self.state().heap.free(Purpose::Kernel, request)?;
        Ok(CrashDump { secondary: blocks })
    }
}
