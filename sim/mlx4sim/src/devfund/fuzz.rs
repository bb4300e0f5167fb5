//! Fuzzers for opens, IOCTLs and MADs from the wire.
//!
//! Purely random bytes would all fail the first check, so most inputs start out valid.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ib_mad::service::{self, AgentId};
use ib_mad::{Mad, Rmpp, class, method};
use ib_wire::GlobalRoute;
use mlx4_abi::ioctl::Request;
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::message::{self, Header};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags};
use mlx4_abi::mad::{Address, MadSend, Registration};
use mlx4_card::PortState;
use mlx4_kernel::PnpEvent;

use super::clients::{table, unless_refused, with_rmpp};
use super::{Options, Rig};
use crate::{Adapter, Program, SM_LID, packet};

const OPENS_PER_CYCLE: u64 = 300;
/// How many requests race with each other, and how many MADs arrive together.
const BURST: usize = 16;
const CLASSES: [u8; 14] = [
    0x01, 0x01, 0x81, 0x81, 0x81, 0x03, 0x04, 0x04, 0x05, 0x06, 0x07, 0x09, 0x0a, 0x30,
];
const METHODS: [u8; 12] = [
    0x01, 0x01, 0x01, 0x02, 0x03, 0x05, 0x06, 0x07, 0x12, 0x81, 0x86, 0x92,
];
const EDGES: [u8; 8] = [0, 1, 2, 3, 0x3f, 0x40, 0x80, 0xff];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

/// Changes a few bytes, mostly near the start, where the headers are.
fn mutate(random: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..random.usize(1..=4).min(bytes.len()) {
        let reach = if random.bool() {
            bytes.len().min(40)
        } else {
            bytes.len()
        };
        bytes[random.usize(..reach)] = if random.bool() {
            pick(random, &EDGES)
        } else {
            random.u8(..)
        };
    }
}

fn random_mad(random: &mut Rng) -> Mad {
    let (class, method) = (pick(random, &CLASSES), pick(random, &METHODS));
    let mut mad = Mad::request(
        class,
        method,
        random.u16(..0x40),
        random.u32(..3),
        random.u64(..),
    );
    if random.bool() {
        random.fill(&mut mad.0[40..]);
    }
    if mad.is_directed() {
        // As it looks at the last hop of a request, or of a reply.
        let hops = random.u8(..4);
        mad.set_hop_count(hops);
        mad.set_hop_pointer(if mad.is_response() { 1 } else { hops });
        mad.set_returning(mad.is_response());
    }
    if class == class::SUBN_ADM {
        // Few IDs, so that the packets meet in transfers.
        let segment = random.u32(..4);
        mad.set_tid(random.u64(..2));
        mad.set_method(method::GET_MULTI);
        mad.set_rmpp(Rmpp {
            kind: pick(random, &[1, 1, 1, 1, 2, 4]),
            first: segment == 1,
            last: one_in(random, 3),
            status: 0,
            segment,
            length_or_window: random.u32(..700),
        });
    }
    if random.bool() {
        mutate(random, &mut mad.0);
    }
    mad
}

/// A well-formed request: its code, its input, and the size of a reply with `items` items.
fn valid_request(random: &mut Rng, agent: AgentId) -> (u32, Vec<u8>, usize) {
    fn encode<R: Request>(request: R, items: usize) -> (u32, Vec<u8>, usize) {
        (
            R::CODE,
            message::encode(&request),
            message::reply_size::<R>(items),
        )
    }
    let (items, port) = (pick(random, &[0, 1, 2, 2, 8]), pick(random, &[1, 1, 1, 2]));
    match random.u8(..18) {
        0 => encode(GetStatus::default(), items),
        1 => encode(Explain {}, 64 * items),
        2 => encode(GetCounters {}, items),
        3 => encode(
            SetFlags {
                flags: random.u32(..0x4000),
            },
            0,
        ),
        4 => encode(Filter::default(), 0),
        5 => encode(
            Attach {
                options: random.u32(..8),
            },
            0,
        ),
        6 => encode(
            Read {
                wait: random.u32(..2),
            },
            items,
        ),
        7 => encode(Receive {}, 200 * items),
        8 => encode(
            Bind {
                port,
                capabilities: pick(random, &[0, 2, 1 << 16]),
                ..Bind::default()
            },
            0,
        ),
        9 => encode(
            LocalMad {
                port,
                mad: random_mad(random).0,
                ..LocalMad::default()
            },
            0,
        ),
        10 => {
            let (kind, qp, count, id) = (
                random.u8(..10),
                random.u8(..2),
                random.u32(..5),
                random.u64(..0x120),
            );
            encode(
                Dump {
                    kind,
                    port,
                    qp,
                    to_debugger: one_in(random, 8).into(),
                    count,
                    id,
                },
                1024 * items,
            )
        }
        11 => {
            let class = pick(random, &CLASSES);
            let wanted = Registration {
                methods: (1_u128 << random.u8(..24)).to_le_bytes(),
                oui: random.u32(..3),
                management_class: class,
                class_version: random.u8(1..3),
                flags: random.u16(..4),
            };
            encode(Register { wanted }, 0)
        }
        12 => encode(
            Unregister {
                agent: agent.0 + random.u32(1..8),
            },
            0,
        ),
        13 => encode(
            GetPkeys {
                port,
                ..GetPkeys::default()
            },
            64 * items,
        ),
        _ => {
            let (mut bytes, mut agent) = (random_mad(random).0.to_vec(), agent.0);
            if one_in(random, 4) {
                (bytes, agent) = (table(random.u64(..), random.usize(..3000)), agent + 1);
            }
            let send = MadSend {
                id: random.u64(..),
                agent,
                timeout_ms: pick(random, &[0, 1, 5, u32::MAX]),
                retries: pick(random, &[0, 2, 7]),
                flags: random.u32(..2),
                to: Address {
                    lid: pick(random, &[SM_LID, 3, 0xffff]),
                    qpn: (!Mad::padded(&bytes).is_smp()).into(),
                    qkey: packet::GSI_QKEY,
                    has_route: one_in(random, 8).into(),
                    ..Address::default()
                },
            };
            let input = message::encode_with(&SendMad { send }, &bytes);
            (SendMad::CODE, input, message::reply_size::<SendMad>(0))
        }
    }
}

/// A handle that is new, or that is bound and has a second agent, with RMPP, after its first.
fn open(adapter: &Adapter, random: &mut Rng) -> Result<Program> {
    let program = adapter.open()?;
    if !one_in(random, 3) {
        program.bind(1)?;
        program.device().register(&with_rmpp())?;
    }
    Ok(program)
}

/// Queues requests that race with each other. Whichever stay pending end with the handle.
pub fn burst(program: &Program, random: &mut Rng) -> Vec<mlx4_kernel::Request> {
    let one = |_| {
        let (mut code, mut input, mut output) = valid_request(random, program.agent());
        match random.u8(..16) {
            0 => code = random.u32(..),
            1 => code ^= 1 << random.u32(..16),
            2 => (input, output) = (Vec::new(), pick(random, &[0, output])),
            3 => input.resize(random.usize(..2 * input.len()), pick(random, &EDGES)),
            4 => output = random.usize(..2 * output),
            5 => mutate(random, &mut input),
            6 => random.fill(&mut input[size_of::<Header>()..]),
            7..=11 => mutate(random, &mut input[size_of::<Header>()..]),
            _ => {}
        }
        program.handle().submit(code, &input, output)
    };
    (0..BURST).map(one).collect()
}

/// Fuzzed input may have set keys, filters and flags, or switched a port off. A restart undoes that.
fn start_afresh(rig: &mut Rig) -> Result<()> {
    rig.pnp(0, PnpEvent::Disable)?;
    rig.revive()
}

pub fn opens(rig: &mut Rig, options: &Options) -> Result<String> {
    let adapter = rig.adapter(0);
    let (mut held, mut opened) = (Vec::new(), 0);
    let attempts = OPENS_PER_CYCLE * options.cycles;
    for _ in 0..attempts {
        let name: String = (0..rig.random.usize(1..300))
            .map(|_| rig.random.char('\0'..'\u{250}'))
            .collect();
        let sub_open = unless_refused(rig.kernel().open_path(adapter.id(), &format!("\\{name}")))?;
        ensure!(
            sub_open.is_none(),
            "the driver opened {name:?} below its device"
        );
        if let Some(program) = unless_refused(adapter.open())? {
            opened += 1;
            held.push(program);
        }
        if one_in(&mut rig.random, 3) && !held.is_empty() {
            held.swap_remove(rig.random.usize(..held.len()));
        }
        if one_in(&mut rig.random, 16) {
            rig.load()?;
        }
    }
    Ok(format!(
        "{opened} of {attempts} opens granted, {attempts} sub-opens refused"
    ))
}

pub fn ioctls(rig: &mut Rig, options: &Options) -> Result<String> {
    let adapter = rig.adapter(0);
    let mut programs = (0..3)
        .map(|_| open(&adapter, &mut rig.random))
        .collect::<Result<Vec<_>>>()?;
    let (mut sent, mut succeeded) = (0, 0);
    while sent < options.ioctls {
        let program = &mut programs[rig.random.usize(..3)];
        let requests = burst(program, &mut rig.random);
        adapter
            .kernel()
            .advance(Duration::from_micros(rig.random.u64(..2000)))?;
        if one_in(&mut rig.random, 8) {
            *program = open(&adapter, &mut rig.random)?;
        }
        for request in requests {
            if request.completion().is_none() {
                request.cancel()?;
            }
            sent += 1;
            succeeded += u64::from(request.wait()?.status.is_success());
        }
        if one_in(&mut rig.random, 8) {
            rig.load()?;
        }
    }
    drop(programs);
    start_afresh(rig)?;
    Ok(format!("{sent} requests, of which {succeeded} succeeded"))
}

fn random_packet(random: &mut Rng, lid: u16) -> Vec<u8> {
    let mad = random_mad(random);
    let mut address = packet::address(&mad, pick(random, &[SM_LID, SM_LID, lid, 0xbfff]), lid);
    let mut length = mad.0.len();
    match random.u8(..24) {
        0 => length = random.usize(..length),
        1 => address.source_qpn = random.u32(..1 << 24),
        2 => address.source_lid = random.u16(..),
        3 => address.service_level = random.u8(..16),
        4 => address.immediate = Some(random.u32(..)),
        // The wrong QP for its class.
        5 => address = packet::address(&random_mad(random), SM_LID, lid),
        6 | 7 => {
            address.global = Some(GlobalRoute {
                traffic_class: random.u8(..),
                flow_label: random.u32(..1 << 20),
                hop_limit: random.u8(..),
                source_gid: random.u128(..).to_be_bytes(),
                destination_gid: random.u128(..).to_be_bytes(),
            });
        }
        _ => {}
    }
    packet::build(&address, &mad.0[..length])
}

pub fn wire(rig: &mut Rig, options: &Options) -> Result<String> {
    let adapter = rig.adapter(0);
    let statistics = || adapter.with_card(|card, _| card.statistics());
    let before = statistics();
    let (mut delivered, mut revivals) = (0, 0);
    let serve = || -> Result<Program> {
        let program = adapter.open_port(1)?;
        program.handle().close_on_removal();
        program.device().register(&service::Registration {
            class: class::SUBN_ADM,
            class_version: 2,
            methods: 1 << method::GET_MULTI,
            rmpp: true,
            ..Default::default()
        })?;
        Ok(program)
    };
    let mut server = serve()?;
    while delivered < options.mads {
        server.take_received()?;
        let lid = adapter.port(1).map_or(0, |port| port.lid);
        let packets: Vec<_> = (0..BURST)
            .map(|_| random_packet(&mut rig.random, lid))
            .collect();
        let accepted = adapter.with_card(|card, host| {
            let receives = card.statistics().receives;
            packets
                .iter()
                .for_each(|packet| card.receive(host, 1, packet));
            card.statistics().receives - receives
        });
        delivered += accepted;
        rig.kernel().advance(Duration::from_millis(10))?;
        if one_in(&mut rig.random, 8) {
            rig.load()?;
        }
        // A fuzzed Set can take the port down.
        if accepted == 0
            || adapter
                .port(1)
                .is_none_or(|port| port.state != PortState::Active)
        {
            revivals += 1;
            start_afresh(rig)?;
            server = serve()?;
        }
    }
    drop(server);
    let commands = statistics().commands - before.commands;
    start_afresh(rig)?;
    Ok(format!(
        "{delivered} MADs, {commands} firmware commands, {revivals} took the port down"
    ))
}
