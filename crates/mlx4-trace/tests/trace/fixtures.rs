//! Records written out word by word, and a debugger with a clock of its own.

use ib_mad::{Mad, attribute, class, method};
use mlx4_trace::{
    Arrival, Debugger, MAX_CALL_LEN, Origin, PrintQueue, Printer, Record, StatFlags, Step, Tracer,
    WorkRequest,
};

/// A directed-route SMP on QP0.
pub const PLAIN_WQE: &str = "0000000a 00000005 0003000c ffff0000 \
    8000001c f002ffff 0048ffff 6400ffff 00000000 00000000 00000000 00000000 \
    00000100 00010001 00000001 2f4a1000 80000004 00000000 00000000 00000000";

/// A MAD with a GRH on QP1, to LID 5.
pub const GRH_WQE: &str = "0000000a 00000008 0000040c 00050000 \
    8000002c 00430005 00520000 643f4ca1 01181b83 fe800000 00000000 0002c903 \
    00000101 fe800000 00000000 0002c903 80000018 00000201 6400ffff 00000001 \
    00000010 80010000 00000001 00000000 00000100 00010001 00000001 2f4a1000 \
    80000004 00000000 00000000 00000000";

pub const REQUEST: WorkRequest = WorkRequest {
    wr_id: 0x2a,
    wr_type: 0,
    send_opt: 4,
    immediate_data: 0,
};

pub fn bytes(words: &str) -> Vec<u8> {
    let word = |text| u32::from_str_radix(text, 16).unwrap().to_be_bytes();
    words.split_whitespace().flat_map(word).collect()
}

pub fn origin(flags: u32, uptime_ns: u64) -> Origin {
    Origin {
        flags: StatFlags::from_bits(flags).unwrap(),
        uptime_ns,
        port: 1,
        qp: 1,
        real_qpn: 0x42,
        lid: 8,
    }
}

pub fn get(tid: u64) -> Mad {
    let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, tid);
    assert!(mad.set_route(&[1, 10, 19]));
    mad
}

pub fn reply_to(request: &Mad) -> Mad {
    let mut mad = request.clone();
    mad.set_method(request.method() | method::RESPONSE);
    mad
}

pub fn sent(origin: Origin, wqe: &str, mad: &Mad) -> Record {
    Record::send(&origin, &REQUEST, &bytes(wqe), &mad.0)
}

pub fn received(origin: Origin, mad: &Mad) -> Record {
    let arrival = Arrival {
        source_lid: 5,
        source_qpn: 1,
        service_level: 4,
        pkey: Some(0x8123),
        ..Arrival::default()
    };
    Record::receive(&origin, &arrival, None, &mad.0)
}

#[derive(Default)]
pub struct FakeDebugger {
    pub now_ns: u64,
    pub ns_per_byte: u64,
    pub printing_ns: u64,
    pub calls: Vec<String>,
}

impl Debugger for FakeDebugger {
    fn uptime_ns(&self) -> u64 {
        self.now_ns
    }

    fn print(&mut self, text: &str) {
        assert!(
            text.len() <= MAX_CALL_LEN && text.ends_with('\n'),
            "{text:?}"
        );
        let spent_ns = self.ns_per_byte * text.len() as u64;
        self.now_ns += spent_ns;
        self.printing_ns += spent_ns;
        self.calls.push(text.to_owned());
    }
}

/// One adapter's tracer with a printer.
pub struct Rig {
    pub tracer: Tracer,
    pub queue: PrintQueue,
    pub printer: Printer,
    pub debugger: FakeDebugger,
}

impl Rig {
    pub fn new(records: u32) -> Self {
        let tracer = Tracer::new(records).unwrap();
        Self {
            queue: PrintQueue::new(&tracer).unwrap(),
            printer: Printer::new().unwrap(),
            debugger: FakeDebugger::default(),
            tracer,
        }
    }

    /// Does what the adapter does with a record.
    pub fn trace(&mut self, mut record: Record) {
        if self.tracer.wants(record.origin().flags, record.direction()) {
            self.tracer.push(&mut record);
            mlx4_trace::text::print_sync(&record, &mut |text| self.debugger.print(text));
        }
    }

    pub fn step(&mut self) -> Step {
        (self.printer).step(&self.tracer, &mut self.queue, &mut self.debugger)
    }

    /// Runs the printer until it is idle, and returns all the text so far.
    pub fn print(&mut self) -> String {
        loop {
            match self.step() {
                Step::Again => {}
                Step::Rest(ns) => self.debugger.now_ns += ns,
                Step::IdleFor(_) | Step::Idle => return self.debugger.calls.concat(),
            }
        }
    }

    pub fn drain(&mut self) -> String {
        (self.printer).drain(&self.tracer, &mut self.queue, &mut self.debugger);
        self.debugger.calls.concat()
    }
}

/// The debugger calls for one record.
pub fn calls_for(record: Record) -> Vec<String> {
    let mut rig = Rig::new(4);
    rig.trace(record);
    rig.print();
    rig.debugger.calls
}
