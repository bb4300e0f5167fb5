//! The driver under load. Both tests print their figures; `MLX4_LOAD_MADS` makes them longer.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::bus::{COMPLETION_SENT, SEND_SIGNALED, status};
use mlx4_abi::ioctl::trace::{Attach, Read};
use mlx4_abi::mad::{Address, MAD_SIZE};
use mlx4_kernel::Longest;
use mlx4_tests::{LID, active};
use mlx4sim::{Adapter, ChildDriver, Machine, Program, Work, packet};

const ADAPTERS: usize = 8;
const POSTERS: usize = 4;
const READERS: usize = 2;
const CHAIN: u64 = 16;
/// Memory is measured after each.
const STAGES: u64 = 5;
const PEER: u16 = 100;

fn mads() -> u64 {
    std::env::var("MLX4_LOAD_MADS").map_or(20_000, |count| count.parse().expect("MLX4_LOAD_MADS"))
}

/// Counts what the card sends.
fn count_sends(adapter: &Adapter) -> Arc<AtomicU64> {
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    adapter.on_send(move |_, _| {
        counter.fetch_add(1, Relaxed);
    });
    count
}

/// One thread's client of one adapter. Its sends are numbered from 0.
struct Poster {
    child: ChildDriver,
    qp: u32,
    template: Work,
    posted: u64,
    completed: u64,
}

impl Poster {
    fn new(adapter: &Adapter, qp: u32) -> Self {
        let child = adapter.child_driver(1).unwrap();
        let class = [class::SUBN_LID_ROUTED, class::PERFORMANCE][qp as usize];
        let mad = Mad::request(class, method::GET_RESP, attribute::NOTICE, 0, 0);
        let buffer = child.allocate_buffer(MAD_SIZE as u32).unwrap();
        let template = Work {
            options: SEND_SIGNALED,
            to: Address {
                qpn: qp,
                qkey: qp * packet::GSI_QKEY,
                lid: PEER,
                ..Address::default()
            },
            segments: vec![child.stage(buffer, 0, &mad.0).unwrap()],
            ..Work::default()
        };
        Self {
            child,
            qp,
            template,
            posted: 0,
            completed: 0,
        }
    }

    fn post(&mut self) {
        let numbered = |id| Work {
            id,
            ..self.template.clone()
        };
        let chain: Vec<Work> = (self.posted..self.posted + CHAIN).map(numbered).collect();
        assert_eq!(
            self.child.post(self.qp, &chain).unwrap().status,
            status::SUCCESS
        );
        self.posted += CHAIN;
    }

    /// A completion that is missing, repeated or out of order breaks the numbering.
    fn collect(&mut self) {
        while let Some(completion) = self.child.next_completion().unwrap() {
            assert_eq!(
                (completion.id, completion.outcome),
                (self.completed, COMPLETION_SENT)
            );
            self.completed += 1;
        }
    }
}

/// One thread's reader of one adapter's trace.
struct Reader {
    program: Program,
    read: u64,
    lost: u64,
}

impl Reader {
    fn new(adapter: &Adapter) -> Self {
        let program = adapter.open().unwrap();
        let options = Attach::FOLLOW;
        program.call(&Attach { options }).unwrap();
        Self {
            program,
            read: 0,
            lost: 0,
        }
    }

    /// Says whether there was anything to read.
    fn take_batch(&mut self) -> bool {
        let (batch, records) = self
            .program
            .list(&Read { wait: 0 }, Read::MAX_BATCH)
            .unwrap();
        self.read += records.len() as u64;
        self.lost += batch.lost;
        !records.is_empty()
    }
}

/// Pool, framework objects and DMA memory.
fn driver_memory(machine: &Machine) -> (usize, usize, usize) {
    let (kernel, adapters) = (machine.kernel(), machine.adapters().iter());
    let dma = adapters.map(|adapter| kernel.device_statistics(adapter.id()).dma_bytes);
    let statistics = kernel.statistics();
    (statistics.pool_bytes, statistics.objects, dma.sum())
}

fn resident_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    size.unwrap().trim().into()
}

fn run_stage(posters: &mut [Vec<Poster>], readers: &mut [Vec<Reader>], rounds: u64) {
    thread::scope(|scope| {
        let posting = posters.iter_mut().map(|clients| {
            scope.spawn(move || {
                for _ in 0..rounds {
                    clients.iter_mut().for_each(Poster::post);
                    clients.iter_mut().for_each(Poster::collect);
                }
            })
        });
        let posting = Arc::new(posting.collect::<Vec<_>>());
        for handles in readers {
            let posting = posting.clone();
            scope.spawn(move || {
                while !posting.iter().all(|thread| thread.is_finished()) {
                    let busy = handles.iter_mut().map(Reader::take_batch);
                    if busy.filter(|&was_busy| was_busy).count() == 0 {
                        thread::sleep(Duration::from_millis(1));
                    }
                }
            });
        }
    });
}

#[test]
fn soak() {
    let machine = active(Machine::builder().adapters(ADAPTERS));
    let adapters = machine.adapters();
    let sent: Vec<_> = adapters.iter().map(count_sends).collect();
    let posters = |thread: u32| {
        adapters
            .iter()
            .map(|adapter| Poster::new(adapter, thread % 2))
            .collect()
    };
    let mut posters: Vec<Vec<Poster>> = (0..POSTERS as u32).map(posters).collect();
    let readers = |_| adapters.iter().map(Reader::new).collect();
    let mut readers: Vec<Vec<Reader>> = (0..READERS).map(readers).collect();

    let rounds = mads().div_ceil(STAGES * CHAIN * (ADAPTERS * POSTERS) as u64);
    let (began, memory) = (Instant::now(), driver_memory(&machine));
    println!("soak: pool bytes, objects and DMA bytes of the driver at the start: {memory:?}");
    for stage in 1..=STAGES {
        run_stage(&mut posters, &mut readers, rounds);
        machine.kernel().advance(Duration::from_secs(1)).unwrap();
        assert_eq!(driver_memory(&machine), memory);
        println!(
            "soak: the same after stage {stage}; the simulator holds {}",
            resident_memory()
        );
    }

    let per_poster = STAGES * rounds * CHAIN;
    let per_adapter = per_poster * POSTERS as u64;
    for poster in posters.iter_mut().flatten() {
        poster.collect();
        assert_eq!(poster.completed, per_poster);
    }
    for count in &sent {
        assert_eq!(count.load(Relaxed), per_adapter);
    }
    for reader in readers.iter_mut().flatten() {
        while reader.take_batch() {}
        assert_eq!(reader.read + reader.lost, per_adapter);
    }
    println!(
        "soak: {} MADs, each completed once, in {:.0?}; the {READERS} readers of each adapter lost {} in all",
        per_adapter * ADAPTERS as u64,
        began.elapsed(),
        readers
            .iter()
            .flatten()
            .map(|reader| reader.lost)
            .sum::<u64>()
    );
    drop((posters, readers));
    machine.finish().unwrap();
}

/// More than a port's receive queues hold. They all arrive before the driver runs.
const BURST: u64 = 1024;

#[test]
fn flood() {
    for (interrupt, intx) in [("MSI-X", false), ("INTx", true)] {
        // The flight recorder is on, so the DPC records every MAD too.
        let machine = active(Machine::builder().intx(intx).set("StatFlags", 0x2400));
        let adapter = machine.adapter(0);
        let replies = count_sends(adapter);
        let from_peer = |mad: Mad| packet::build(&packet::address(&mad, PEER, LID), &mad.0);
        let kinds = [
            Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1),
            Mad::get(class::DEVICE, attribute::CLASS_PORT_INFO, 0, 2),
            Mad::request(
                class::SUBN_LID_ROUTED,
                method::GET_RESP,
                attribute::NODE_INFO,
                0,
                3,
            ),
            Mad::request(class::SUBN_ADM, method::GET_RESP, attribute::NOTICE, 0, 4),
        ]
        .map(from_peer);
        let _listener = adapter.open_port(1).unwrap();
        for _ in 0..mads().div_ceil(BURST) {
            adapter.with_card(|card, host| {
                for packet in kinds.iter().cycle().take(BURST as usize) {
                    card.receive(host, 1, packet);
                }
            });
            machine
                .kernel()
                .advance(Duration::from_millis(100))
                .unwrap();
        }

        // The flood must have filled the queues, and the agent must have survived it.
        let card = adapter.with_card(|card, _| card.statistics());
        assert!(card.receives_without_buffer > 0);
        let before = replies.load(Relaxed);
        adapter.receive(1, &kinds[0]);
        machine
            .kernel()
            .advance(Duration::from_millis(100))
            .unwrap();
        assert_eq!(replies.load(Relaxed), before + 1);

        let statistics = machine.kernel().statistics();
        println!("flood, {interrupt}: {} MADs received", card.receives);
        report(interrupt, "ISR", statistics.isr);
        report(interrupt, "DPC", statistics.dpc);
        assert!(statistics.isr.register_accesses <= 2 && statistics.isr.kernel_calls <= 4);
        assert!(statistics.dpc.register_accesses <= 16 && statistics.dpc.kernel_calls <= 64);
        machine.finish().unwrap();
    }
}

fn report(interrupt: &str, routine: &str, longest: Longest) {
    println!(
        "flood, {interrupt}: {} runs of the {routine}; 99.9% under {:.1?}, longest {:.1?}; at most {} register accesses and {} kernel calls",
        longest.runs,
        longest.time_p999,
        longest.time,
        longest.register_accesses,
        longest.kernel_calls
    );
}

#[test]
fn status_names_the_running_image_as_a_symbol_server_does() -> anyhow::Result<()> {
    let mut readobj = std::process::Command::new(mlx4_tests::tool("llvm-readobj"));
    readobj
        .arg("--file-headers")
        .arg(mlx4sim::built_driver_path());
    let headers = mlx4_tests::finish(readobj).success().stdout;
    let field = |name| headers.split_once(name).unwrap().1.lines().next().unwrap();
    let (_, stamp) = field("TimeDateStamp: ")
        .trim_end_matches(')')
        .split_once("(0x")
        .unwrap();
    let size: u32 = field("SizeOfImage: ").parse()?;

    let machine = Machine::builder().start()?;
    let status = mlx4_tests::Mlx4ctl::on(&machine)
        .run("status --json")
        .success()
        .json("-");
    assert_eq!(
        status["adapters"][0]["image"],
        format!("{stamp:0>8}{size:x}")
    );
    Ok(())
}
