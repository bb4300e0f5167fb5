//! Domains, regions, queues and groups.

use alloc::vec::Vec;

use connectx::command::Opcode;
use connectx::context::Transport;
use connectx::entry::{Cqe, Event};
use connectx::field::Uint;
use connectx::mailbox::MulticastEntry;
use connectx::number::{Lkey, PortNumber, RingSize, SpecialQp};
use connectx::wqe::{DataSegment, DatagramSource};
use ib_wire::{Gid, QKey};
use kmdf::Passive;

use super::fake::Fake;
use crate::platform::{DmaAllocator, DmaBuffer};
use crate::{Arc, Cq, DATAGRAM_WORDS, Fault, Hca, Mr, Pd, Qp, QpSpec, Release};

const DATAGRAM: Transport = Transport::Datagram {
    pkey_index: Uint::of::<0>(),
    qkey: QKey(0xb1b),
};

struct Rig {
    fake: Fake,
    hca: Arc<Hca<Fake>>,
    pd: Arc<Pd<Fake>>,
    cq: Arc<Cq<Fake>>,
}

impl Rig {
    fn new() -> Self {
        let (fake, hca) = Fake::started();
        let (pd, (cq, _)) = (
            Pd::create(&hca).unwrap(),
            Cq::create(&hca, RingSize::of::<16>()).unwrap(),
        );
        fake.take_commands();
        Self { fake, hca, pd, cq }
    }

    fn qp(&self, transport: Transport) -> Result<Qp<Fake>, Fault> {
        let (pd, cq) = (&self.pd, &self.cq);
        Qp::create(&QpSpec {
            pd,
            port: PortNumber::Two,
            transport,
            send_cq: cq,
            receive_cq: cq,
            sends: 15,
            receives: 4,
        })
    }

    /// The last byte of each GID in the chain that starts at entry 0, with its number of members.
    fn chain(&self) -> Vec<(u8, usize)> {
        let state = self.fake.state();
        let entry = |index| MulticastEntry(state.multicast[&index].clone().try_into().unwrap());
        let entries = core::iter::successors(Some(entry(0)), |before| {
            before.next().map(|next| entry(next.get()))
        });
        entries
            .map(|entry| (entry.group().gid[15], entry.members().count()))
            .collect()
    }
}

fn gid(last: u8) -> Gid {
    (0xff12 << 112 | u128::from(last)).to_be_bytes()
}

#[test]
fn objects_go_only_after_those_that_refer_to_them_and_then_no_reset_is_needed() {
    let rig = Rig::new();
    let mut qp = rig.qp(DATAGRAM).unwrap();
    qp.open::<(), (), DATAGRAM_WORDS>().unwrap();
    let Rig { fake, hca, pd, cq } = rig;
    let pd = Pd::destroy(pd).unwrap_err();
    assert!(Cq::destroy(cq.clone()).is_err());

    qp.destroy().unwrap();
    Cq::destroy(cq).unwrap();
    assert!(Pd::destroy(pd).is_ok());
    assert_eq!(
        (hca.stop(&Passive::current().unwrap()), fake.state().resets),
        (Release::Done, 1)
    );
}

#[test]
fn a_region_lists_its_pages_keeps_its_buffer_and_never_has_its_predecessor_s_key() {
    let rig = Rig::new();
    let buffer = Arc::new(
        rig.fake
            .allocate_dma(&Passive::current().unwrap(), 3 * 4096)
            .unwrap(),
    );
    let (address, first) = (buffer.bus_address(), rig.hca.translations().unwrap().end);
    let region = Mr::over(&rig.pd, &buffer).unwrap();
    drop(buffer);

    let mut entries = [[0; 8]; 3];
    rig.hca
        .read_translations(first, entries.as_flattened_mut())
        .unwrap();
    assert_eq!(
        entries.map(u64::from_be_bytes),
        [address + 1, address + 0x1001, address + 0x2001]
    );
    assert_eq!(
        (region.lkey(), rig.fake.has_memory_at(address)),
        (Lkey(0x1_0000), true)
    );
    region.destroy().unwrap();
    assert!(!rig.fake.has_memory_at(address));

    assert_eq!(Mr::all_memory(&rig.pd).unwrap().lkey(), Lkey(0x5_0000));
    assert_eq!(
        rig.fake.take_commands().last(),
        Some(&(Opcode::SW2HW_MPT, 256))
    );
}

#[test]
fn a_refused_hand_over_gives_back_number_and_memory_and_a_refused_destroy_keeps_them() {
    let rig = Rig::new();
    let create = || Cq::create(&rig.hca, RingSize::of::<16>()).map(|(cq, _)| cq);
    let buffers = || rig.fake.state().memory.len();
    let before = buffers();
    rig.fake.state().refuses = Some(Opcode::SW2HW_CQ);
    assert!(create().is_err() && buffers() == before);

    rig.fake.state().refuses = Some(Opcode::HW2SW_CQ);
    let cq = create().unwrap();
    assert_eq!(cq.number().get(), 129);
    assert!(Cq::destroy(cq).is_err() && buffers() == before + 1);
    assert_eq!(create().unwrap().number().get(), 130);
}

#[test]
fn icm_is_mapped_as_the_tables_fill_until_they_are_full() {
    let rig = Rig::new();
    let mut mapping = Vec::new();
    let full = loop {
        match rig.qp(DATAGRAM) {
            Ok(qp) if rig.fake.take_opcodes().contains(&Opcode::MAP_ICM) => {
                mapping.push(qp.setup().qpn.get())
            }
            Ok(_) => {}
            Err(fault) => break fault,
        }
    };
    // RDMARC has the largest entries: 512 bytes, or 64 QPs to a chunk.
    let expected: Vec<u32> = [72].into_iter().chain((128..1024).step_by(64)).collect();
    assert_eq!((mapping, full), (expected, Fault::Exhausted("queue pairs")));
}

#[test]
fn a_qp_has_the_special_number_of_its_port_or_a_freshly_tagged_one() {
    let rig = Rig::new();
    let numbers = [Transport::Mlx(SpecialQp::Gsi), DATAGRAM, DATAGRAM].map(|transport| {
        let qp = rig.qp(transport).unwrap();
        let qpn = qp.setup().qpn.get();
        qp.destroy().unwrap();
        qpn
    });
    assert_eq!(numbers, [67, 0x048, 0x448]);
}

#[test]
fn a_send_ring_keeps_its_headroom_and_flips_the_owner_bit_on_the_second_lap() {
    let rig = Rig::new();
    let mut qp = rig.qp(DATAGRAM).unwrap();
    let mut sends = qp.open::<u32, (), DATAGRAM_WORDS>().unwrap().sends;
    let post = |sends: &mut crate::SendQueue<Fake, u32, DATAGRAM_WORDS>| {
        let source = DatagramSource::new(PortNumber::One, qp.setup().pd);
        let payload = DataSegment::new(0, 1, Lkey(0)).unwrap();
        sends.post_datagram(source, &[0; _], &payload, sends.posted())
    };
    // 32 entries of 128 bytes, of which 2 KiB and one more stay free.
    assert_eq!((0..20).take_while(|_| post(&mut sends).is_ok()).count(), 15);
    assert_eq!(
        [14, 15].map(|counter| sends.named_by(counter)),
        [Some((14, 14)), None]
    );
    for count in 0..18 {
        assert_eq!((sends.retire(), post(&mut sends)), (Some(count), Ok(())));
    }
    let first_bytes = [0, 1].map(|index| {
        let mut wqe = [0; 128];
        qp.read_send(index, &mut wqe).unwrap();
        wqe[0]
    });
    assert_eq!(first_bytes, [0x80, 0]);
    sends.ring_doorbell();
    assert_eq!(rig.fake.state().doorbells, [72 << 8]);
}

#[test]
fn a_receive_ring_counts_in_its_record_and_refuses_one_too_many() {
    let rig = Rig::new();
    let mut qp = rig.qp(DATAGRAM).unwrap();
    let mut receives = qp.open::<(), u8, DATAGRAM_WORDS>().unwrap().receives;
    let buffer = DataSegment::new(0x1000, 2088, Lkey(7)).unwrap();
    assert_eq!(
        [1, 2, 3, 4, 5].map(|id| receives.post(&buffer, id).is_ok()),
        [true, true, true, true, false]
    );
    assert_eq!(
        rig.fake.state().read(qp.setup().memory.doorbell_record, 4),
        [0, 0, 0, 4]
    );
    assert_eq!(receives.retire(), Some(1));
}

#[test]
fn a_completion_is_taken_once_and_arming_names_what_was_taken() {
    let (fake, hca) = Fake::started();
    let (cq, mut ring) = Cq::create(&hca, RingSize::of::<2>()).unwrap();
    assert_eq!(ring.take(), None);
    fake.state().write(cq.entry(0).unwrap().1, &[0; 64]);
    assert_eq!(
        [(); 3].map(|()| ring.take()),
        [Some(Cqe([0; _])), Some(Cqe([0; _])), None]
    );
    ring.note_event();
    ring.arm().unwrap();
    assert_eq!(fake.state().doorbells, [0x2200_0080_0000_0002]);
}

#[test]
fn an_error_on_one_cq_is_an_event_for_its_owner_and_no_fault_of_the_card() {
    let rig = Rig::new();
    let mut first_page = [0; 8];
    rig.hca
        .read_translations(rig.hca.translations().unwrap().start, &mut first_page)
        .unwrap();
    let mut entry = [0; 32];
    (entry[1], entry[7]) = (0x04, 128);
    rig.fake
        .state()
        .write(u64::from_be_bytes(first_page) - 1, &entry);

    let mut events = Vec::new();
    rig.hca.events().poll(|_, event| events.push(event));
    assert_eq!(
        (events, rig.hca.commands().fault()),
        ([Event::CqError(rig.cq.number())].into(), None)
    );
}

#[test]
fn colliding_groups_are_chained_and_leave_from_any_place() {
    let rig = Rig::new();
    let [mut first, mut second] = [(); 2].map(|()| rig.qp(DATAGRAM).unwrap());
    for last in [1, 2, 3, 4, 1] {
        first.attach(gid(last)).unwrap();
    }
    second.attach(gid(3)).unwrap();
    assert_eq!(rig.chain(), [(1, 1), (2, 1), (3, 2), (4, 1)]);

    first.detach(gid(2)).unwrap();
    first.detach(gid(1)).unwrap();
    assert_eq!(rig.chain(), [(3, 2), (4, 1)]);
    assert!(second.detach(gid(4)).is_err());
    first.destroy().unwrap();
    assert_eq!(rig.chain(), [(3, 1)]);
    second.destroy().unwrap();
    assert_eq!(rig.chain(), [(0, 0)]);
}

#[test]
fn a_ninth_qp_in_one_group_is_refused() {
    let rig = Rig::new();
    let attached = (0..9).take_while(|_| rig.qp(DATAGRAM).unwrap().attach(gid(1)).is_ok());
    assert_eq!((attached.count(), rig.chain()), (8, [(1, 8)].into()));
}
