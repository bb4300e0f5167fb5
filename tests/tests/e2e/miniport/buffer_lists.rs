//! Sends and receives through full rings, pauses and cancellation.

use std::time::Duration;

use anyhow::Result;
use mlx4_card::Event;
use mlx4_kernel::{Fault, Nic};
use mlx4sim::Machine;
use mlx4sim::ipoib_peer::Peer;

use super::{completed, connected, statistic};

const MOMENT: Duration = Duration::from_millis(100);
/// The slots of the miniport's send ring.
const RING: u64 = 128;

fn numbered(peer: &Peer, count: u16) -> Vec<Vec<u8>> {
    (0..count)
        .map(|number| peer.frame(&number.to_be_bytes().repeat(20)).unwrap())
        .collect()
}

fn outstanding(nic: &Nic) -> u64 {
    let counts = nic.counts();
    counts.sent - counts.completed.values().sum::<u64>()
}

/// A machine whose card has stopped sending, with a full ring and at least 50 frames queued behind it.
fn backed_up() -> Result<(Machine, Nic, Peer)> {
    let (machine, nic, peer) = connected(Machine::builder());
    machine.adapter(0).inject(Event::StallSends);
    nic.send_all(&numbered(&peer, RING as u16 + 50))?;
    assert!(outstanding(&nic) >= 50);
    Ok((machine, nic, peer))
}

#[test]
fn a_chain_longer_than_the_ring_is_sent_whole_and_in_order() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let frames = numbered(&peer, 1000);
    nic.send_all(&frames)?;
    peer.run(MOMENT)?;
    let echoes = peer.take_frames();
    assert!(
        echoes
            .iter()
            .map(|echo| &echo[42..])
            .eq(frames.iter().map(|frame| &frame[42..]))
    );
    assert_eq!((outstanding(&nic), nic.counts().completed.len()), (0, 1));
    Ok(machine.finish()?)
}

#[test]
fn queued_sends_end_with_a_pause_a_cancellation_or_the_link() -> Result<()> {
    type Ending = fn(&Machine, &Nic) -> mlx4_kernel::Result<()>;
    let endings: [(&str, Ending); 3] = [
        ("NDIS_STATUS_PAUSED", |_, nic| nic.begin_pause().wait()),
        ("NDIS_STATUS_SEND_ABORTED", |_, nic| nic.cancel_sends()),
        ("NDIS_STATUS_MEDIA_DISCONNECTED", |machine, _| {
            machine.adapter(0).inject(Event::LinkDown { port: 1 });
            machine.kernel().advance(MOMENT)
        }),
    ];
    for (status, end) in endings {
        let (machine, nic, _) = backed_up()?;
        let queued = outstanding(&nic);
        end(&machine, &nic)?;
        // A list of which a frame is already in the ring is not cancelled.
        let ended = queued - outstanding(&nic);
        assert!(ended >= 40, "{status}: {ended} of {queued}");
        assert_eq!(
            (completed(&nic, status), statistic(&nic, "ifOutDiscards")),
            (ended, ended),
            "{status}"
        );
        machine.finish()?;
    }
    Ok(())
}

#[test]
fn a_pause_waits_for_the_lists_that_a_protocol_holds() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    nic.hold_receives(true);
    peer.deliver(&Peer::datagram(b"held"));
    let pause = nic.begin_pause();
    machine.kernel().advance(Duration::from_millis(5))?;
    assert!(!pause.is_done());
    pause.wait()?;

    peer.take_frames();
    peer.load()?;
    peer.run(MOMENT)?;
    assert_eq!(
        (
            peer.take_frames().len(),
            completed(&nic, "NDIS_STATUS_PAUSED")
        ),
        (0, 2)
    );
    nic.restart()?;
    peer.check_echoes()?;
    Ok(machine.finish()?)
}

#[test]
fn a_protocol_that_never_returns_lists_still_gets_every_frame() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    nic.hold_receives(true);
    for _ in 0..300 {
        peer.deliver(&Peer::datagram(b"held"));
    }
    peer.run(MOMENT)?;
    assert_eq!(peer.take_frames().len(), 300);
    assert!(nic.counts().received_without_resources >= 200);
    Ok(machine.finish()?)
}

#[test]
fn a_frame_that_cannot_be_mapped_fails_alone() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    machine
        .kernel()
        .inject(Fault::Function("NdisGetDataBuffer", 2));
    nic.send_all(&[20, 30, 40].map(|length| peer.frame(&vec![0; length]).unwrap()))?;
    peer.run(MOMENT)?;
    assert_eq!(
        peer.take_frames().iter().map(Vec::len).collect::<Vec<_>>(),
        [62, 82]
    );
    assert_eq!(
        (
            completed(&nic, "NDIS_STATUS_RESOURCES"),
            statistic(&nic, "ifOutErrors")
        ),
        (1, 1)
    );
    Ok(machine.finish()?)
}

#[test]
fn pauses_race_with_sends_and_receives_on_several_processors() -> Result<()> {
    let (machine, nic, mut peer) =
        connected(Machine::builder().kernel(|kernel| kernel.settling_time = Duration::ZERO));
    let frames = numbered(&peer, 20);
    let packet = peer.packet(&Peer::datagram(b"racing")).unwrap();
    for _ in 0..100 {
        let sends = [(); 3].map(|()| nic.begin_send(&frames));
        let pause = nic.begin_pause();
        machine
            .adapter(0)
            .with_card(|card, host| (0..5).for_each(|_| card.receive(host, 1, &packet)));
        pause.wait()?;
        sends.into_iter().try_for_each(|send| send.wait())?;
        assert_eq!(outstanding(&nic), 0);
        nic.restart()?;
        machine.adapter(0).take_sent();
    }
    assert!(
        completed(&nic, "NDIS_STATUS_PAUSED") > 0 && completed(&nic, "NDIS_STATUS_SUCCESS") > 20
    );
    peer.check_echoes()?;
    Ok(machine.finish()?)
}
