//! Datagram verbs.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ib_mad::attribute;
use ib_mad::service::Address;
use ib_wire::{GlobalRoute, Lid, QKey, Qpn, UdAddress};
use mlx4_abi::bus::{
    self, DatagramReceive, DatagramSend, Handle, QpRequest, QueuePair, Region, Segment,
    WorkCompletion,
};
use mlx4_abi::counters::AdapterCounter;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::objects::{GetObjects, Object};
use mlx4_abi::mad::PortEvents;
use mlx4_adapter::Error;
use mlx4_bare::{Owner, Rig};
use mlx4_card::{Config, Event, Host, Profile};

use crate::{LID, MOMENT, SECOND, active, arrive, ask, call, take_sent};

const QKEY: u32 = 0xb1b;
const GROUP: [u8; 16] = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes();

fn started() -> Rig {
    active(Config {
        strict_work_requests: false,
        ..Config::new(Profile::Cx3Pro)
    })
}

/// An owner with one of each object.
struct Child {
    owner: kmdf::Arc<Owner>,
    pd: Handle,
    buffer: u64,
    region: Region,
    cq: Handle,
    qp: QueuePair,
    callbacks: Arc<AtomicU32>,
}

impl Child {
    fn new(rig: &Rig) -> Self {
        let (owner, callbacks) = (rig.owner(), Arc::new(AtomicU32::new(0)));
        let (pd, buffer, counter) = (
            owner.create_pd().unwrap(),
            owner.allocate_buffer(8192).unwrap().bus_address,
            callbacks.clone(),
        );
        let callback = move || {
            assert!(
                kmdf::Passive::current().is_none(),
                "a callback runs at DISPATCH_LEVEL"
            );
            counter.fetch_add(1, Relaxed);
        };
        let cq = owner.create_cq(64, Some(Box::new(callback))).unwrap();
        let region = owner.verbs().create_region(pd, buffer).unwrap();
        let qp = owner.verbs().create_qp(&request(pd, cq)).unwrap();
        Self {
            owner,
            pd,
            buffer,
            region,
            cq,
            qp,
            callbacks,
        }
    }

    fn segment(&self, length: u32) -> Segment {
        Segment {
            bus_address: self.buffer,
            length,
            lkey: self.region.lkey,
        }
    }

    fn send(&self, id: u64, payload: Segment) -> Result<(), Error> {
        let address = Address {
            qpn: Qpn::new(0x77).unwrap(),
            qkey: QKey(QKEY),
            ..Address::gsi(Lid(9))
        };
        let to = self.owner.verbs().make_destination(&(&address).into(), 0)?;
        self.owner
            .verbs()
            .post_sends(self.qp.handle, &[DatagramSend { id, payload, to }])
            .map_err(|refused| refused.error)
    }

    fn receive(&self, id: u64) {
        self.owner
            .verbs()
            .post_receives(
                self.qp.handle,
                &[DatagramReceive {
                    id,
                    buffer: self.segment(4136),
                }],
            )
            .unwrap();
    }

    #[allow(unsafe_code)]
    fn poll(&self, rig: &Rig) -> Vec<WorkCompletion> {
        rig.run(MOMENT);
        let mut room = [MaybeUninit::new(WorkCompletion::default()); 64];
        let count = self.owner.verbs().poll(self.cq, &mut room).unwrap();
        // SAFETY: every entry was initialised above.
        room[..count]
            .iter()
            .map(|entry| unsafe { entry.assume_init() })
            .collect()
    }

    fn outcomes(&self, rig: &Rig) -> Vec<(u64, u8)> {
        self.poll(rig)
            .iter()
            .map(|completion| (completion.id, completion.syndrome))
            .collect()
    }

    fn datagram(&self) -> UdAddress {
        UdAddress {
            source_lid: 9,
            source_qpn: 0x77,
            service_level: 2,
            destination_qpn: self.qp.qpn,
            qkey: QKEY,
            ..UdAddress::default()
        }
    }
}

fn request(pd: Handle, cq: Handle) -> QpRequest {
    QpRequest {
        pd,
        send_cq: cq,
        receive_cq: cq,
        sends: 15,
        receives: 16,
        qkey: QKEY,
        ..QpRequest::default()
    }
}

fn assert_unharmed(rig: &Rig) {
    assert_eq!(
        (
            ask(rig, attribute::NODE_INFO).status(),
            rig.adapter
                .monitor()
                .totals
                .get(AdapterCounter::FatalErrors)
        ),
        (0, 0)
    );
}

#[test]
fn a_datagram_leaves_and_arrives_as_it_was_posted_and_nothing_is_traced() {
    let rig = started();
    let (child, reader) = (
        Child::new(&rig),
        rig.adapter.monitor().tracer.attach().unwrap(),
    );
    let recorded = rig.adapter.monitor().tracer.recorded();
    rig.host
        .with(|_, board| board.dma_write(child.buffer, b"outgoing"))
        .unwrap();
    child.owner.verbs().arm(child.cq).unwrap();
    child.send(5, child.segment(8)).unwrap();
    assert_eq!(
        (child.outcomes(&rig), child.callbacks.load(Relaxed)),
        (vec![(5, 0)], 1)
    );
    let [(header, payload)] = take_sent(&rig).try_into().unwrap();
    assert_eq!(
        (
            header.lrh.source_lid,
            header.lrh.destination_lid,
            &payload.0[..8]
        ),
        (LID, 9, &b"outgoing"[..])
    );
    assert_eq!(
        (
            header.deth.source_qpn,
            header.bth.destination_qpn,
            header.deth.qkey
        ),
        (child.qp.qpn, 0x77, QKEY)
    );

    child.receive(6);
    arrive(&rig, child.datagram(), b"incoming");
    let expected = WorkCompletion {
        id: 6,
        qpn: child.qp.qpn,
        length: 48,
        source_qpn: 0x77,
        source_lid: 9,
        service_level: 2,
        flags: bus::WORK_RECEIVE,
        ..WorkCompletion::default()
    };
    assert_eq!(
        (child.poll(&rig), child.callbacks.load(Relaxed)),
        (vec![expected], 1)
    );
    let mut bytes = [0; 8];
    rig.host
        .with(|_, board| board.dma_read(child.buffer + 40, &mut bytes))
        .unwrap();
    assert_eq!(
        (&bytes, rig.adapter.monitor().tracer.recorded()),
        (b"incoming", recorded)
    );
    rig.adapter.monitor().tracer.detach(reader);
    child.owner.close(&rig.passive);
    rig.finish();
    assert_eq!(rig.take_log(), [""; 0]);
}

#[test]
fn arming_a_queue_that_has_an_entry_brings_a_callback() {
    let rig = started();
    let child = Child::new(&rig);
    child.send(1, child.segment(8)).unwrap();
    for expected in 1..=5 {
        rig.run(MOMENT);
        child.owner.verbs().arm(child.cq).unwrap();
        rig.run(MOMENT);
        assert_eq!(child.callbacks.load(Relaxed), expected);
    }
}

#[test]
fn only_the_current_q_key_and_attached_groups_get_through() {
    let rig = started();
    let child = Child::new(&rig);
    let (verbs, qp) = (child.owner.verbs(), child.qp.handle);
    (0..4).for_each(|id| child.receive(id));
    let global = Some(GlobalRoute {
        destination_gid: GROUP,
        ..GlobalRoute::default()
    });
    let multicast = UdAddress {
        destination_lid: 0xc000,
        destination_qpn: 0xff_ffff,
        global,
        qkey: 7,
        ..child.datagram()
    };
    let arrivals = |from| {
        arrive(&rig, from, b"data");
        child.poll(&rig).len()
    };
    verbs.set_qkey(qp, QKey(7)).unwrap();
    assert_eq!(
        [
            child.datagram(),
            UdAddress {
                qkey: 7,
                ..child.datagram()
            },
            multicast
        ]
        .map(arrivals),
        [0, 1, 0]
    );
    verbs.attach(qp, GROUP).unwrap();
    assert_eq!(arrivals(multicast), 1);
    verbs.detach(qp, GROUP).unwrap();
    assert_eq!(arrivals(multicast), 0);
}

#[test]
fn one_owner_reaches_neither_the_handles_nor_the_memory_of_another() {
    let rig = started();
    let [child, other] = [(); 2].map(|()| Child::new(&rig));
    let verbs = child.owner.verbs();
    for handle in [other.pd, other.region.handle, other.cq, other.qp.handle, 0] {
        assert_eq!(
            [
                verbs.destroy(handle),
                verbs.arm(handle),
                verbs.attach(handle, GROUP)
            ],
            [Err(Error::BadHandle); 3]
        );
    }
    assert_eq!(
        verbs.create_qp(&request(child.cq, child.pd)),
        Err(Error::BadHandle)
    );
    assert!(matches!(
        verbs.create_region(child.pd, other.buffer),
        Err(Error::Invalid(_))
    ));
    let all_memory = Segment {
        lkey: crate::status(&rig).0.lkey,
        ..other.segment(8)
    };
    for stolen in [
        other.segment(8),
        all_memory,
        Segment {
            bus_address: other.buffer,
            ..child.segment(8)
        },
    ] {
        child
            .send(1, stolen)
            .and(child.send(2, child.segment(8)))
            .unwrap();
        assert_eq!(
            child.outcomes(&rig),
            [(1, 0x04), (2, 0x05)],
            "a protection error, then a flush"
        );
        rig.run(MOMENT);
    }
    assert_eq!(take_sent(&rig).len(), 0);
    child.send(3, child.segment(8)).unwrap();
    assert_eq!(
        (child.outcomes(&rig), take_sent(&rig).len()),
        (vec![(3, 0)], 1)
    );
    assert_unharmed(&rig);
}

#[test]
fn a_failed_or_stalled_queue_is_reported_to_its_owner_alone() {
    type Provoke = fn(&Rig, &Child);
    let cq_error: Provoke = |rig, child| {
        let ((), objects) = call(rig, &GetObjects {});
        let qp = objects
            .iter()
            .find(|object| (object.kind, object.number) == (Object::QP, child.qp.qpn));
        rig.inject(Event::CqError {
            cqn: qp.unwrap().cqns[0],
        });
    };
    let qp_error: Provoke = |rig, child| rig.inject(Event::QpError { qpn: child.qp.qpn });
    let stall: Provoke = |rig, child| {
        rig.inject(Event::StallSends);
        child.send(1, child.segment(8)).unwrap();
        rig.run(31 * SECOND);
    };
    for provoke in [cq_error, qp_error, stall] {
        let rig = started();
        let [child, other] = [(); 2].map(|()| Child::new(&rig));
        provoke(&rig, &child);
        rig.run(SECOND);
        assert_eq!(
            [&child, &other].map(|child| child.owner.take_events().unwrap()),
            [PortEvents::OBJECT_FAILED, PortEvents::empty()]
        );
        assert_eq!(child.send(1, child.segment(8)), Err(Error::ObjectFailed));
        assert_eq!(
            [child.qp.handle, child.cq].map(|handle| child.owner.verbs().destroy(handle)),
            [Ok(()); 2]
        );
        assert_eq!(
            rig.adapter
                .monitor()
                .totals
                .get(AdapterCounter::FatalErrors),
            0
        );
    }
}

#[test]
fn quotas_hold_and_an_object_in_use_stays() {
    let rig = started();
    let child = Child::new(&rig);
    let (owner, verbs) = (&child.owner, child.owner.verbs());
    let made = |create: &dyn Fn(u8) -> Result<(), Error>| {
        let (count, refusal) = (1..=u8::MAX)
            .find_map(|count| Some((count, create(count).err()?)))
            .unwrap();
        assert!(matches!(refusal, Error::Limit(_)), "{refusal}");
        u32::from(count)
    };
    assert_eq!(made(&|_| owner.create_pd().map(drop)), bus::MAX_PDS);
    assert_eq!(
        made(&|_| owner.create_cq(bus::MAX_CQ_ENTRIES, None).map(drop)),
        bus::MAX_CQS
    );
    assert_eq!(
        made(&|_| verbs.create_region(child.pd, child.buffer).map(drop)),
        bus::MAX_REGIONS
    );
    let largest = QpRequest {
        sends: bus::MAX_SENDS,
        receives: bus::MAX_RECEIVES,
        ..request(child.pd, child.cq)
    };
    assert_eq!(made(&|_| verbs.create_qp(&largest).map(drop)), bus::MAX_QPS);
    assert_eq!(
        made(&|last| verbs.attach(
            child.qp.handle,
            (u128::MAX - u128::from(last)).to_be_bytes()
        )),
        bus::MAX_GROUPS + 1
    );
    for refusal in [
        verbs.destroy(child.pd),
        verbs.destroy(child.cq),
        owner.free_buffer(child.buffer),
    ] {
        assert!(matches!(refusal, Err(Error::InUse(_))), "{refusal:?}");
    }
    assert_unharmed(&rig);
    owner.close(&rig.passive);
    assert_eq!(
        rig.host
            .with(|card, _| (card.qps().len(), card.cqs().len(), card.regions().len())),
        (4, 2, 1)
    );
    rig.finish();
}

#[test]
fn objects_go_with_sleep_or_a_restart_and_the_next_qp_has_the_same_number() {
    for dies in [false, true] {
        let rig = started();
        let child = Child::new(&rig);
        child.receive(1);
        if dies {
            rig.inject(Event::Fatal);
            rig.run(20 * SECOND);
        } else {
            rig.adapter.stop(&rig.passive);
            assert_eq!(child.owner.create_pd(), Err(Error::NotRunning));
            rig.start().unwrap();
        }
        assert_eq!(
            [
                child.send(1, child.segment(8)),
                child.owner.verbs().destroy(child.cq)
            ],
            [Err(Error::BadHandle); 2]
        );
        let (pd, cq) = (
            child.owner.create_pd().unwrap(),
            child.owner.create_cq(64, None).unwrap(),
        );
        child.owner.verbs().create_region(pd, child.buffer).unwrap();
        assert_eq!(
            child.owner.verbs().create_qp(&request(pd, cq)).unwrap().qpn,
            child.qp.qpn
        );
        child.owner.close(&rig.passive);
        rig.finish();
    }
}

#[test]
fn every_object_is_listed_under_its_owner_and_dumps_as_the_card_has_it() {
    let rig = started();
    let child = Child::new(&rig);
    child.receive(1);
    child.send(2, child.segment(8)).unwrap();
    child.poll(&rig);
    let ((), objects) = call(&rig, &GetObjects {});
    let numbers = |kind| {
        objects
            .iter()
            .filter(|object| object.kind == kind)
            .map(|object| object.number)
            .collect::<Vec<_>>()
    };
    assert_eq!(numbers(Object::CQ), rig.host.with(|card, _| card.cqs()));
    let owned: Vec<_> = objects
        .iter()
        .filter(|object| object.owner_name.starts_with(b"test\0"))
        .collect();
    let [_, region, _, qp] = owned[..] else {
        panic!("{owned:?}")
    };
    assert_eq!((region.number, region.size), (child.region.lkey, 8192));
    assert_eq!(
        (qp.number, qp.qkey, qp.outstanding, qp.sent),
        (child.qp.qpn, QKEY, [0, 1], 1)
    );

    let dump = |kind: connectx::dump::Kind, id| {
        call(
            &rig,
            &Dump {
                kind: kind as u8,
                count: 1,
                id,
                ..Dump::default()
            },
        )
        .1
    };
    let (context, wqe) = rig.host.with(|card, board| {
        (
            card.qp_context(qp.number).unwrap(),
            card.send_entry(board, qp.number, 0).unwrap(),
        )
    });
    assert_eq!(
        dump(connectx::dump::Kind::Qp, qp.number.into()),
        context[..248]
    );
    assert_eq!(
        dump(connectx::dump::Kind::Wqe, u64::from(qp.number) << 32),
        wqe[..80]
    );
}
