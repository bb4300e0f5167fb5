//! The small driver. It runs QP0 and QP1 of port 1, and on request a UD QP, on one CQ.

use std::time::Duration;

use mlx4_card::{Assignment, Card, Config, Event, MsixMessage, Opcode, Profile, Rule, be::put16};

use crate::host::{BASE, TestHost, bytes};

pub const HCR: u64 = 0x80680;
pub const EQN: u32 = 28;
pub const CQN: u32 = 128;
pub const LKEY: u32 = 0x0001_0000;
/// The third has a tag above its index, 72.
pub const QPN: [u32; 3] = [64, 66, 0x5a_0048];
pub const UAR: u64 = 128 * 4096;
pub const LID: u16 = 8;

pub const INPUT: u64 = BASE;
pub const OUTPUT: u64 = BASE + 0x1000;
/// 64 entries each.
pub const EQ_RING: u64 = BASE + 0x2000;
pub const CQ_RING: u64 = BASE + 0x3000;
/// The CQ's doorbell record, then one for each QP.
pub const RECORDS: u64 = BASE + 0x4000;
pub const PAYLOAD: u64 = BASE + 0x5000;
pub const LANDING: u64 = BASE + 0x6000;
/// A page with 32 send entries of 128 bytes, and one with 16 receive entries of 16 bytes.
pub const QP_RINGS: [u64; 3] = [BASE + 0x8000, BASE + 0xa000, BASE + 0xc000];
/// 1 MiB of tables, at ICM address 4 GiB.
pub const TABLES: u64 = BASE + 0x10_0000;
pub const MTTS: u64 = TABLES + 0xa_0000;

pub const ASSIGNMENT: Assignment = Assignment {
    bar0: 0xf000_0000,
    bar2: 0x38_0000_0000,
    msix: Some(MsixMessage {
        address: 0xfee0_0000,
        data: 0x41,
    }),
};

/// A mailbox, as the words that are not zero.
pub type Words = Vec<(u64, u32)>;
/// Changes one word of one command's mailbox on its way to the card.
pub type Slip = (Opcode, u64, u32);

pub struct Rig {
    pub card: Card,
    pub host: TestHost,
    pub slip: Option<Slip>,
    toggle: u32,
    pub sent: [u32; 3],
    pub receives: [u32; 3],
    pub completions: u32,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let mut card = Card::new(config);
        card.assign(&ASSIGNMENT);
        Self {
            card,
            host: TestHost::new(),
            slip: None,
            toggle: 0,
            sent: [0; 3],
            receives: [0; 3],
            completions: 0,
        }
    }

    pub fn powered() -> Self {
        Self::new(Config {
            early_interrupt_every: 0,
            ..Config::default()
        })
    }

    /// Up, with port 1 in Init.
    pub fn up(self) -> Self {
        let mut rig = self;
        rig.bring_up().unwrap();
        rig
    }

    pub fn active(profile: Profile) -> Self {
        Self::active_with(Config::new(profile))
    }

    pub fn active_with(config: Config) -> Self {
        let mut rig = Self::new(Config {
            early_interrupt_every: 0,
            ..config
        })
        .up();
        rig.inject(Event::Activate {
            port: 1,
            lid: LID,
            sm_lid: 1,
        });
        rig
    }

    /// The rules broken since the last call.
    pub fn broken(&mut self) -> Vec<Rule> {
        self.host
            .violations
            .drain(..)
            .map(|violation| violation.rule)
            .collect()
    }

    pub fn inject(&mut self, event: Event) {
        self.card.inject(&mut self.host, event);
    }

    pub fn wait(&mut self, time: Duration) {
        self.host.now += time;
        self.card.poll(&mut self.host);
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        (self.card.bar_read(&mut self.host, 0, offset, 4) as u32).swap_bytes()
    }

    pub fn write(&mut self, bar: u8, offset: u64, value: u32) {
        self.card
            .bar_write(&mut self.host, bar, offset, 4, value.swap_bytes().into());
    }

    pub fn reset(&mut self) {
        self.write(0, 0xf0010, 1);
        self.toggle = 0;
    }

    /// `control` is the opcode with its modifier, and the event bit.
    pub fn post(&mut self, control: u32, in_mod: u32, in_param: u64) {
        self.toggle ^= 1 << 21;
        let words = [
            (in_param >> 32) as u32,
            in_param as u32,
            in_mod,
            (OUTPUT >> 32) as u32,
            OUTPUT as u32,
            0x1234_0000,
        ];
        for (index, word) in (0..).zip(words.into_iter().chain([control | 1 << 23 | self.toggle])) {
            self.write(0, HCR + 4 * index, word);
        }
    }

    pub fn is_idle(&mut self) -> bool {
        self.read(HCR + 0x18) & (1 << 23 | 1 << 21) == self.toggle
    }

    /// Fails with the status, or with 0xff after ten seconds.
    pub fn command(
        &mut self,
        opcode: Opcode,
        op_mod: u32,
        in_mod: u32,
        in_param: u64,
    ) -> Result<(), u8> {
        self.post(op_mod << 12 | u32::from(opcode.0), in_mod, in_param);
        let limit = self.host.now + Duration::from_secs(10);
        while !self.is_idle() {
            self.host.now = self
                .card
                .next_deadline()
                .filter(|&deadline| deadline < limit)
                .ok_or(0xff)?;
        }
        match self.read(HCR + 0x18) >> 24 {
            0 => Ok(()),
            status => Err(status as u8),
        }
    }

    pub fn mailbox(&mut self, opcode: Opcode, in_mod: u32, words: &[(u64, u32)]) -> Result<(), u8> {
        self.host.at(INPUT, 4096).fill(0);
        let slip = self
            .slip
            .filter(|slip| slip.0 == opcode)
            .map(|(_, offset, word)| (offset, word));
        for &(offset, word) in words.iter().chain(&slip) {
            self.host.store(INPUT + offset, &[word]);
        }
        self.command(opcode, 0, in_mod, INPUT)
    }

    /// Each block is an ICM address in GiB, an offset in the host's memory and a log of pages.
    pub fn map(&mut self, opcode: Opcode, blocks: &[(u64, u32, u32)]) -> Result<(), u8> {
        let entry = |(index, &(gibibytes, offset, log)): (u64, &(u64, u32, u32))| {
            let words = [
                (gibibytes >> 2) as u32,
                (gibibytes << 30) as u32,
                (BASE >> 32) as u32,
                offset | log,
            ];
            (0..)
                .zip(words)
                .map(move |(word, value)| (16 * index + 4 * word, value))
        };
        let words: Words = (0..).zip(blocks).flat_map(entry).collect();
        self.mailbox(opcode, blocks.len() as u32, &words)
    }

    pub fn bring_up(&mut self) -> Result<(), u8> {
        self.map(Opcode::MAP_FA, &[(0, 0x80_0000, 11)])?;
        self.command(Opcode::RUN_FW, 0, 0, 0)?;
        self.command(Opcode::SET_ICM_SIZE, 0, 0, 0x1_0010_0000)?;
        self.map(Opcode::MAP_ICM_AUX, &[(0, 0x100_0000, 12)])?;
        let cmpts = [0, 1, 2, 3].map(|kind| (kind, 0x20_0000 + 0x4000 * kind as u32, 2));
        self.map(Opcode::MAP_ICM, &cmpts)?;
        self.map(Opcode::MAP_ICM, &[(4, 0x10_0000, 8)])?;
        // Each table's place in the mailbox, and its offset above 4 GiB with the log of its entries.
        let tables = [
            (0x30, 7),
            (0x48, 0x1_0006),
            (0x50, 0x2_0008),
            (0x60, 0x3_0000),
            (0x70, 0x4_0000),
            (0x80, 0x5_0005),
            (0x90, 0x6_0000),
            (0xc0, 0x7_0000),
            (0xf0, 0x8_0000),
            (0x100, 0xa_0000),
        ];
        let mut init: Words = tables
            .into_iter()
            .flat_map(|(place, low)| [(place, 1), (place + 4, low)])
            .collect();
        init.extend([
            (0, 0x0200_0000),
            (0x14, 1),
            (0xd0, 6),
            (0xd4, 6),
            (0xd8, 7),
            (0xf8, 9),
            (0x128, 0x0800),
        ]);
        self.mailbox(Opcode::INIT_HCA, 0, &init)?;

        let pages = [
            EQ_RING,
            CQ_RING,
            QP_RINGS[0],
            QP_RINGS[0] + 4096,
            QP_RINGS[1],
            QP_RINGS[1] + 4096,
            QP_RINGS[2],
            QP_RINGS[2] + 4096,
        ];
        for (index, page) in (64..).zip(pages) {
            self.host
                .store(MTTS + 8 * index, &[(page >> 32) as u32, page as u32 | 1]);
        }
        self.mailbox(
            Opcode::SW2HW_MPT,
            256,
            &[(0, 0xf002_0f00), (8, 256), (0xc, 4), (0x18, !0), (0x1c, !0)],
        )?;
        self.mailbox(
            Opcode::SW2HW_EQ,
            EQN,
            &[(0, 0x900), (0xc, 6 << 24), (0x1c, 64 * 8)],
        )?;
        self.command(Opcode::MAP_EQ, 0, EQN, 1 << 4 | 1 << 9 | 1 << 0xe)?;
        let high = (BASE >> 32) as u32;
        self.mailbox(
            Opcode::SW2HW_CQ,
            CQN,
            &[
                (0xc, 6 << 24 | 128),
                (0x14, EQN),
                (0x1c, 65 * 8),
                (0x38, high),
                (0x3c, RECORDS as u32),
            ],
        )?;
        self.command(Opcode::CONF_SPECIAL_QP, 0, 64, 0)?;
        self.start_qp(0)?;
        self.start_qp(1)?;
        self.command(Opcode::INIT_PORT, 0, 1, 0)?;
        self.wait(Duration::from_millis(100));
        Ok(())
    }

    pub fn start_qp(&mut self, qp: usize) -> Result<(), u8> {
        self.host.at(QP_RINGS[qp], 4096).fill(0xff);
        let record = RECORDS + 8 + 4 * qp as u64;
        self.host.store(record, &[0]);
        (self.sent[qp], self.receives[qp]) = (0, 0);
        let context = [
            (0x00, [0x0007_1800, 0x0007_1800, 0x0003_1800][qp]),
            (0x04, 4),
            (0x08, 0xab20_2b10),
            (0x0c, 128),
            (0x38, [0x3f00_0000, 0x8300_0000, 0x8300_0000][qp]),
            (0x7c, CQN),
            (0x9c, CQN),
            (0xa0, (BASE >> 32) as u32),
            (0xa4, record as u32),
            (0xa8, [0, 0x8001_0000, 0x0b1b][qp]),
            (0xcc, (66 + 2 * qp as u32) * 8),
        ];
        let transitions = [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP];
        transitions.into_iter().try_for_each(|opcode| {
            self.mailbox(
                opcode,
                QPN[qp],
                &context.map(|(offset, word)| (offset + 8, word)),
            )
        })
    }

    /// The WQE of a directed-route SMP on the first lap, as Linux's rules give it.
    pub fn smp_wqe() -> [u32; 18] {
        let (high, low) = ((PAYLOAD >> 32) as u32, PAYLOAD as u32);
        let pieces = [
            [0xa, 5, 0x0003_000c, 0xffff_0000],
            [0x8000_001c, 0xf002_ffff, 0x0048_ffff, 0x6400_ffff],
            [0; 4],
            [0x100, LKEY, high, low],
            [0x8000_0004, 0, 0, 0],
        ];
        std::array::from_fn(|index| pieces.as_flattened()[index])
    }

    /// Writes the next send entry with its owner bit, and stamps the one 17 further on.
    pub fn write_wqe<const N: usize>(&mut self, qp: usize, mut wqe: [u32; N]) {
        let entry = |count: u32| QP_RINGS[qp] + u64::from(count % 32) * 128;
        let count = self.sent[qp];
        wqe[0] |= (count / 32) << 31;
        self.host.store(entry(count), &wqe);
        self.host.store(entry(count + 17) + 64, &[!0]);
        self.sent[qp] += 1;
    }

    pub fn ring(&mut self, qp: usize) {
        self.write(2, UAR + 0x14, QPN[qp] << 8);
    }

    pub fn send<const N: usize>(&mut self, qp: usize, wqe: [u32; N]) {
        self.write_wqe(qp, wqe);
        self.ring(qp);
    }

    pub fn post_receive(&mut self, qp: usize, length: u32) {
        let entry = QP_RINGS[qp] + 4096 + u64::from(self.receives[qp] % 16) * 16;
        self.host.store(
            entry,
            &[length, LKEY, (LANDING >> 32) as u32, LANDING as u32],
        );
        self.receives[qp] += 1;
        self.host
            .store(RECORDS + 8 + 4 * qp as u64, &[self.receives[qp] & 0xffff]);
    }

    /// A MAD from QP 0x48 of LID 0x30 arrives for QP1.
    pub fn arrive(&mut self, pkey: u32, qkey: u32) {
        let mut packet = bytes(&[
            0x0052_0000 | u32::from(LID),
            0x0048_0030,
            0x6400_0000 | pkey,
            1,
            0,
            qkey,
            0x48,
        ]);
        packet.extend((0..=255).chain([0; 4]));
        mlx4_card::seal(&mut packet);
        self.card.receive(&mut self.host, 1, &packet);
    }

    /// Takes the next CQE, if the card has written it.
    pub fn completion(&mut self) -> Option<[u32; 8]> {
        let entry = CQ_RING + u64::from(self.completions % 64) * 32;
        let words: [u32; 8] = std::array::from_fn(|index| self.host.load(entry + 4 * index as u64));
        (words[7] >> 7 & 1 == self.completions / 64 % 2).then(|| {
            self.completions += 1;
            self.host.store(RECORDS, &[self.completions & 0xff_ffff]);
            words
        })
    }

    pub fn arm_cq(&mut self, sequence: u32) {
        let request = sequence << 28 | 2 << 24;
        self.host.store(RECORDS + 4, &[request | self.completions]);
        let value = u64::from(request | CQN) << 32 | u64::from(self.completions);
        self.card
            .bar_write(&mut self.host, 2, UAR + 0x20, 8, value.swap_bytes());
    }

    pub fn arm_eq(&mut self, consumed: u32) {
        self.write(2, 7 * 4096 + 0x800, 1 << 31 | consumed);
    }

    /// The first word of each EQE of the first lap: its type and subtype.
    pub fn events(&mut self) -> Vec<u32> {
        let entries = (0..64).map(|index| {
            (
                self.host.load(EQ_RING + 32 * index),
                self.host.load(EQ_RING + 32 * index + 28),
            )
        });
        entries
            .take_while(|(_, last)| last & 0x80 == 0)
            .map(|(first, _)| first)
            .collect()
    }

    /// Gives MAD_IFC a MAD from LID 0x30, and returns the status and the data of the response.
    pub fn ask(
        &mut self,
        class: u8,
        method: u8,
        attribute: u16,
        data: &[u8],
    ) -> Result<(u16, Vec<u8>), u8> {
        let mailbox = self.host.at(INPUT, 512);
        mailbox.fill(0);
        mailbox[..4].copy_from_slice(&[1, class, 1, method]);
        put16(mailbox, 16, attribute);
        mailbox[64..][..data.len()].copy_from_slice(data);
        mailbox[0x103] = (class == 4).into();
        self.command(Opcode::MAD_IFC, 4, 0x30 << 16 | 1, INPUT)?;
        Ok((
            (self.host.load(OUTPUT + 4) >> 16) as u16,
            self.host.at(OUTPUT + 64, 192).to_vec(),
        ))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.host.violations, []);
        }
    }
}
