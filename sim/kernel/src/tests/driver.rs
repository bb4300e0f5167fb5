//! A small, correct KMDF driver, any callback of which a test can replace.
//!
//! Structures are arrays of words. Nothing here may panic: it runs on the driver's stack.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::device::{ACKNOWLEDGE, BAR_SIZE};
use crate::functions::{self, CALLBACKS};
use crate::{Config, Image, Kernel, cpu};

pub type Hook = fn(&Driver, [u64; 4]) -> u64;

pub const NON_PAGED: u64 = 0x40;
pub const FAILURE: u64 = 0xC000_0001;
/// `ExecutionLevel` and `SynchronizationScope`, both inherited.
const INHERIT: u64 = 1 | 1 << 32;

/// The first fourteen are in the order of `WDF_PNPPOWER_EVENT_CALLBACKS`.
const HOOKS: [&str; 24] = [
    "D0Entry",
    "PostInterruptsEnabled",
    "D0Exit",
    "PreInterruptsDisabled",
    "PrepareHardware",
    "ReleaseHardware",
    "IoCleanup",
    "IoFlush",
    "IoInit",
    "IoSuspend",
    "IoRestart",
    "SurpriseRemoval",
    "QueryRemove",
    "QueryStop",
    "DeviceAdd",
    "Added",
    "Isr",
    "Dpc",
    "DeviceControl",
    "Deferred",
    "Cleanup",
    "Destroy",
    "Unload",
    "Thread",
];

/// A word that driver code and its test share.
#[derive(Default)]
pub struct Word(AtomicU64);

impl Word {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) -> u64 {
        self.0.store(value, Relaxed);
        0
    }

    /// Appends a decimal digit, to record an order of events.
    pub fn push(&self, digit: u64) -> u64 {
        self.set(10 * self.get() + digit)
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

#[derive(Default)]
pub struct Driver {
    hooks: Vec<(&'static str, Hook)>,
    globals: Word,
    framework_unload: Word,
    pub table: Word,
    pub object: Word,
    pub driver: Word,
    pub device: Word,
    pub interrupt: Word,
    pub enabler: Word,
    pub manual_queue: Word,
    pub registers: Word,
    /// For the test's own use.
    pub words: [Word; 4],
}

pub fn at<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>() as u64
}

pub fn at_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).cast::<u8>() as u64
}

/// Loads a word. Tests pass bad addresses on purpose, and the host catches the fault.
pub fn peek(address: u64) -> u64 {
    let value;
    // SAFETY: see above.
    unsafe { std::arch::asm!("mov {}, qword ptr [{}]", out(reg) value, in(reg) address) };
    value
}

pub fn poke(address: u64, value: u64) -> u64 {
    // SAFETY: as for `peek`.
    unsafe { std::arch::asm!("mov qword ptr [{}], {}", in(reg) address, in(reg) value) };
    0
}

pub fn call(function: u64, arguments: &[u64]) -> u64 {
    let mut a = [0; 8];
    a[..arguments.len()].copy_from_slice(arguments);
    // SAFETY: the address is a win64 function, which ignores the arguments that it does not take.
    let function: extern "win64" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u64 =
        unsafe { std::mem::transmute(function) };
    function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7])
}

/// Calls one of the host's functions by name.
pub fn nt(name: &str, arguments: &[u64]) -> u64 {
    call(functions::address_of(name), arguments)
}

/// Calls `action` with a `UNICODE_STRING`.
pub fn with_string(text: &str, action: impl FnOnce(u64) -> u64) -> u64 {
    let mut units = [0; 24];
    units
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(unit, byte)| *unit = u16::from(byte));
    action(at(&[0x2_0002 * text.len() as u64, at(&units)]))
}

/// The address of the callback that runs the hook of this name.
pub fn callback(name: &str) -> u64 {
    macro_rules! each {
        ($($index:literal)*) => { [$(hook::<$index> as *const () as u64),*] };
    }
    let all = each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
    HOOKS
        .iter()
        .position(|&hook| hook == name)
        .map_or(0, |index| all[index])
}

extern "win64" fn hook<const INDEX: usize>(a: u64, b: u64, c: u64, d: u64) -> u64 {
    this().dispatch(HOOKS[INDEX], [a, b, c, d])
}

pub extern "win64" fn run(body: usize) -> u64 {
    // SAFETY: `begin` passes a function of this type.
    let body: fn(&Driver) -> u64 = unsafe { std::mem::transmute(body) };
    body(this())
}

/// The machine's first callback returns its driver.
pub fn this() -> &'static Driver {
    // SAFETY: `install` made that callback, which owns the driver for as long as the machine runs.
    unsafe { &*(call(cpu::thunk(CALLBACKS.start), &[]) as *const Driver) }
}

pub fn install(config: Config, hooks: &[(&'static str, Hook)]) -> Kernel {
    assert!(hooks.iter().all(|(name, _)| HOOKS.contains(name)));
    // Builds the table now, and not on the driver's stack.
    functions::address_of("DbgPrint");
    let kernel = Kernel::new(&Image::native(entry as *const () as u64), config).unwrap();
    let driver = Box::new(Driver {
        hooks: hooks.to_vec(),
        ..Driver::default()
    });
    kernel.callback(move |_| at(&*driver)).unwrap();
    kernel
}

extern "win64" fn entry(object: u64, path: u64) -> u64 {
    let d = this();
    let component = b"KmdfLibrary\0".map(u16::from);
    let info = [
        48,
        at(&component),
        1 | 31 << 32,
        458 << 32,
        d.table.address(),
        0,
    ];
    nt(
        "WdfVersionBind",
        &[object, path, at(&info), d.globals.address()],
    );
    let config = [32, callback("DeviceAdd"), callback("Unload"), 0];
    d.object.set(object);
    d.wdf(
        "WdfDriverCreate",
        &[object, path, 0, at(&config), d.driver.address()],
    );
    d.framework_unload.set(peek(object + 104));
    poke(object + 104, unload as *const () as u64)
}

extern "win64" fn unload(object: u64) {
    call(this().framework_unload.get(), &[object]);
    nt("WdfVersionUnbind", &[0, 0, this().globals.get()]);
}

impl Driver {
    pub fn wdf(&self, name: &str, arguments: &[u64]) -> u64 {
        let mut all = [self.globals.get(); 8];
        all[1..=arguments.len()].copy_from_slice(arguments);
        nt(name, &all)
    }

    /// Calls a function whose last argument receives a handle, and returns that.
    pub fn create(&self, name: &str, arguments: &[u64]) -> u64 {
        let handle = Word::default();
        let mut all = [handle.address(); 7];
        all[..arguments.len()].copy_from_slice(arguments);
        self.wdf(name, &all);
        handle.get()
    }

    /// Attributes with the "Cleanup" and "Destroy" hooks.
    pub fn attributes(&self, parent: u64) -> [u64; 7] {
        [
            56,
            callback("Cleanup"),
            callback("Destroy"),
            INHERIT,
            parent,
            0,
            0,
        ]
    }

    pub fn work_item(&self) -> u64 {
        let config = [24, callback("Deferred"), 0];
        self.create(
            "WdfWorkItemCreate",
            &[at(&config), at(&self.attributes(self.device.get()))],
        )
    }

    pub fn timer(&self, period_ms: u64) -> u64 {
        let config = [40, callback("Deferred"), period_ms, 0, 0];
        self.create(
            "WdfTimerCreate",
            &[at(&config), at(&self.attributes(self.device.get()))],
        )
    }

    pub fn common_buffer(&self, length: u64, alignment: u64) -> u64 {
        let config = 8 | (alignment - 1) << 32;
        self.create(
            "WdfCommonBufferCreateWithConfig",
            &[self.enabler.get(), length, at(&config), 0],
        )
    }

    pub fn bus_address(&self, buffer: u64) -> u64 {
        self.wdf("WdfCommonBufferGetAlignedLogicalAddress", &[buffer])
    }

    pub fn pool(&self, length: u64) -> u64 {
        nt("ExAllocatePool2", &[NON_PAGED, length, 1])
    }

    /// An initialized notification event, in pool.
    pub fn event(&self) -> u64 {
        let event = self.pool(24);
        nt("KeInitializeEvent", &[event, 0, 0]);
        event
    }

    pub fn delay(&self, microseconds: u64) -> u64 {
        nt(
            "KeDelayExecutionThread",
            &[0, 0, at(&(10 * microseconds).wrapping_neg())],
        )
    }

    pub fn write(&self, register: u64, value: u64) -> u64 {
        poke(self.registers.get() + register, value)
    }

    /// A request's output buffer.
    pub fn output(&self, request: u64) -> u64 {
        let buffer = Word::default();
        self.wdf(
            "WdfRequestRetrieveOutputBuffer",
            &[request, 1, buffer.address(), 0],
        );
        buffer.get()
    }

    pub fn complete(&self, request: u64, information: u64) -> u64 {
        self.wdf(
            "WdfRequestCompleteWithInformation",
            &[request, 0, information],
        )
    }

    pub fn set_policy(&self, mask: u64) -> u64 {
        self.wdf(
            "WdfInterruptSetExtendedPolicy",
            &[self.interrupt.get(), at(&[32 | 4 << 32, 0, mask, 0])],
        )
    }

    fn dispatch(&self, name: &str, arguments: [u64; 4]) -> u64 {
        if let Some((_, hook)) = self.hooks.iter().find(|(hooked, _)| *hooked == name) {
            return hook(self, arguments);
        }
        match name {
            "DeviceAdd" => self.add(arguments[1]),
            "PrepareHardware" => {
                let bar = self.wdf("WdfCmResourceListGetDescriptor", &[arguments[2], 0]);
                self.registers
                    .set(nt("MmMapIoSpaceEx", &[peek(bar + 4), BAR_SIZE, 0x204]))
            }
            "ReleaseHardware" if self.registers.get() != 0 => {
                nt("MmUnmapIoSpace", &[self.registers.get(), BAR_SIZE])
            }
            "Isr" => {
                self.write(ACKNOWLEDGE, 0);
                self.wdf("WdfInterruptQueueDpcForIsr", &[arguments[0]])
            }
            "DeviceControl" => self.wdf(
                "WdfRequestForwardToIoQueue",
                &[arguments[1], self.manual_queue.get()],
            ),
            _ => 0,
        }
    }

    fn add(&self, init: u64) -> u64 {
        let mut words = [0; 18];
        words[0] = 144;
        words[1..15]
            .iter_mut()
            .zip(HOOKS)
            .for_each(|(word, name)| *word = callback(name));
        self.wdf(
            "WdfDeviceInitSetPnpPowerEventCallbacks",
            &[init, at(&words)],
        );
        let device = self.create(
            "WdfDeviceCreate",
            &[at_mut(&mut [init]), at(&self.attributes(0))],
        );
        self.device.set(device);
        self.registers.set(0);

        words = [0; 18];
        words[..5].copy_from_slice(&[104, 0, 0, callback("Isr"), callback("Dpc")]);
        self.interrupt
            .set(self.create("WdfInterruptCreate", &[device, at(&words), 0]));
        words[..5].copy_from_slice(&[80 | 4 << 32, 4096, 0, 0, 0]);
        self.enabler
            .set(self.create("WdfDmaEnablerCreate", &[device, at(&words), 0]));
        words[..2].copy_from_slice(&[96 | 3 << 32, 0]);
        self.manual_queue
            .set(self.create("WdfIoQueueCreate", &[device, at(&words), 0]));
        words[..2].copy_from_slice(&[96 | 2 << 32, 1 << 40]);
        (words[5], words[10]) = (callback("DeviceControl"), u32::MAX.into());
        self.create("WdfIoQueueCreate", &[device, at(&words), 0]);
        self.dispatch("Added", [0; 4])
    }
}
