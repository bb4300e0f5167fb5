//! The adapter on the card model, without the kernel host.

mod life_cycle;
mod mads;
mod ports;
mod recovery;
mod verbs;

use std::time::Duration;

use ib_mad::Mad;
use ib_wire::{UdAddress, UdHeader};
use mlx4_abi::ioctl::Request;
use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::status::{GetStatus, Port, Status};
use mlx4_adapter::Wake;
use mlx4_adapter::ioctl::{self, Buffer, Call, Outcome, Session};
use mlx4_bare::Rig;
use mlx4_card::{CommandFault, Config, Effect, Event, Trigger};
use mlx4_hca::InterruptKind;

const LID: u16 = 3;
const MOMENT: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);

/// Starts the adapter, and makes port 1 Active.
fn activate(rig: Rig) -> Rig {
    rig.start().unwrap();
    rig.run(SECOND);
    rig.inject(Event::Activate {
        port: 1,
        lid: LID,
        sm_lid: 1,
    });
    rig.run(SECOND);
    rig
}

fn active(config: Config) -> Rig {
    activate(Rig::new(config, InterruptKind::Message))
}

/// The next `command` goes wrong.
fn spoil(rig: &Rig, command: &str, effect: Effect) {
    let trigger = Trigger::Next(command.parse().unwrap());
    rig.host
        .with(|card, _| card.add_fault(CommandFault { trigger, effect }));
}

/// `payload` arrives on port 1, in headers that `from` completes.
fn arrive(rig: &Rig, from: UdAddress, payload: &[u8]) {
    let address = UdAddress {
        destination_lid: if from.destination_lid == 0 {
            LID
        } else {
            from.destination_lid
        },
        pkey: 0xffff,
        ..from
    };
    let mut packet = [0; 512];
    let length = UdHeader::build(&address, payload.len())
        .and_then(|header| header.pack_packet(payload, &mut packet));
    rig.host
        .with(|card, board| card.receive(board, 1, &packet[..length.unwrap()]));
}

fn take_sent(rig: &Rig) -> Vec<(UdHeader, Mad)> {
    let bytes = rig.host.with(|_, board| std::mem::take(&mut board.sent));
    let (mut rest, mut packets) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let (header, payload) = UdHeader::parse(rest).unwrap();
        rest = &rest[4 * usize::from(header.lrh.packet_length)..];
        packets.push((
            header,
            Mad::padded(&payload[..header.payload_len().unwrap()]),
        ));
    }
    packets
}

/// The reply that port 1 gives to a manager's Get.
fn ask(rig: &Rig, attribute: u16) -> Mad {
    let manager = UdAddress {
        virtual_lane: 15,
        source_lid: 1,
        ..UdAddress::default()
    };
    arrive(
        rig,
        manager,
        &Mad::get(ib_mad::class::SUBN_LID_ROUTED, attribute, 0, 7).0,
    );
    rig.run(MOMENT);
    let [(header, reply)] = take_sent(rig).try_into().expect("one reply");
    assert_eq!(
        (
            header.lrh.source_lid,
            header.lrh.destination_lid,
            reply.tid()
        ),
        (LID, 1, 7)
    );
    reply
}

struct NoWindows;

impl ioctl::DriverInfo for NoWindows {
    fn describe(&self, _: &mut Status) {}

    fn set_flags(&self, _: u32) {}

    fn wake(&self) -> Option<Wake> {
        Some(Box::new(|| ()))
    }
}

fn call<R: Request>(rig: &Rig, request: &R) -> (R::Reply, Vec<R::Item>) {
    let (mut bytes, session) = (message::encode(request), Session::default());
    let (input_len, output_len) = (bytes.len(), 1 << 16);
    bytes.resize(output_len, 0);
    let call = Call {
        passive: &rig.passive,
        adapter: &rig.adapter,
        session: &session,
        host: &NoWindows,
    };
    let outcome = ioctl::dispatch(
        &call,
        R::CODE,
        Buffer {
            bytes: &mut bytes,
            input_len,
            output_len,
        },
    );
    let Ok(Outcome::Done(length)) = outcome else {
        panic!("{outcome:?}")
    };
    let reply = Reply::<R>::parse(&bytes[..length]).unwrap();
    let items = reply.items().collect();
    (reply.body, items)
}

fn status(rig: &Rig) -> (Status, Vec<Port>) {
    call(rig, &GetStatus::default())
}
