//! Seeded traffic whose true outcomes are known, because each is chosen before its packets are made.
//!
//! It writes the bytes of each MAD at the specification's offsets, and uses nothing of `ib-mad`.

use std::collections::BTreeSet;

pub const MS: u64 = 1_000_000;
const PERMISSIVE: u16 = 0xffff;

pub type Bytes = [u8; 256];

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let value = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (value ^ value >> 31) % limit
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// One packet on the wire.
#[derive(Clone)]
pub struct Sent {
    pub time_ns: u64,
    pub lids: (u16, u16),
    pub mad: Bytes,
    /// The index of the truth about the request that this is a try of.
    pub opens: Option<usize>,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truth {
    /// `answered`, `late`, `refused`, `incomplete` or `unanswered`; `None` for a trap without a reply.
    pub outcome: Option<&'static str>,
    /// How often it was on the wire.
    pub tries: u32,
}

/// Overlapping exchanges between six ports that share eight TIDs.
pub struct Traffic {
    /// In order of time.
    pub packets: Vec<Sent>,
    pub truths: Vec<Truth>,
    random: Random,
    taken: BTreeSet<(u8, u16, u16, u64)>,
    now_ns: u64,
    /// The requester and the responder of the exchange that is being made.
    ends: (u16, u16),
}

fn with(mut mad: Bytes, offset: usize, bytes: &[u8]) -> Bytes {
    mad[offset..][..bytes.len()].copy_from_slice(bytes);
    mad
}

fn method(mad: Bytes, method: u8) -> Bytes {
    with(mad, 3, &[method])
}

fn attribute(mad: Bytes, attribute: u16) -> Bytes {
    with(mad, 16, &attribute.to_be_bytes())
}

fn rmpp(mad: Bytes, [kind, flags, status]: [u8; 3], segment: u32, length: u32) -> Bytes {
    let header = [
        [1, kind, 1 | flags, status],
        segment.to_be_bytes(),
        length.to_be_bytes(),
    ];
    with(mad, 24, header.as_flattened())
}

fn segment(mad: Bytes, number: u32, total: u32) -> Bytes {
    let (flags, length) = match (number == 1, number == total) {
        (true, true) => (6, 84),
        (true, false) => (2, (total - 1) * 220 + 84),
        (false, true) => (4, 84),
        (false, false) => (0, 0),
    };
    rmpp(mad, [1, flags, 0], number, length)
}

/// What the receiver of `data` sends: an acknowledgement, a Stop or an Abort.
fn from_receiver(data: Bytes, kind: u8, status: u8, segment: u32) -> Bytes {
    rmpp(
        method(data, data[3] ^ 0x80),
        [kind, 0, status],
        segment,
        segment + 64,
    )
}

fn connection(mad: Bytes, message: u16, local: u32, remote: u32) -> Bytes {
    with(
        attribute(mad, message),
        24,
        [local.to_be_bytes(), remote.to_be_bytes()].as_flattened(),
    )
}

impl Traffic {
    pub fn new(seed: u64, exchanges: usize) -> Self {
        let mut traffic = Self {
            packets: Vec::new(),
            truths: Vec::new(),
            random: Random(seed),
            taken: BTreeSet::new(),
            now_ns: 0,
            ends: (0, 0),
        };
        while traffic.truths.len() < exchanges {
            traffic.add_exchange();
        }
        traffic.packets.sort_by_key(|packet| packet.time_ns);
        traffic
    }

    fn add_exchange(&mut self) {
        let class = self
            .random
            .pick(&[0x01, 0x81, 0x03, 0x03, 0x03, 0x04, 0x05, 0x07, 0x07]);
        let [from, to] = [(); 2].map(|()| 1 + self.random.below(6) as u16);
        let tid = self.random.below(8);
        // CM tells connections apart by their IDs, so it may share everything else.
        if from == to || (class != 0x07 && !self.taken.insert((class, from, to, tid))) {
            return;
        }
        (self.now_ns, self.ends) = (self.random.below(5000 * MS), (from, to));
        let version = if matches!(class, 0x03 | 0x07) { 2 } else { 1 };
        let mad = with(
            with([0; 256], 0, &[1, class, version]),
            8,
            &tid.to_be_bytes(),
        );
        let get_or_set = self.random.pick(&[0x01, 0x02]);
        match (class, self.random.below(4)) {
            (0x01, 0) => self.trap(attribute(method(mad, 0x05), 0x02)),
            (0x81, _) => {
                self.ends = (PERMISSIVE, PERMISSIVE);
                let mad = with(with(attribute(mad, 0x15), 7, &[2]), 32, &[0xff; 4]);
                let mad = with(mad, 129, &[from as u8, to as u8]);
                self.simple(method(mad, get_or_set), with(mad, 3, &[0x81, 0x80, 0, 1]));
            }
            (0x03, 0) => {
                let mad = attribute(mad, 0x35);
                self.table(method(mad, 0x12), method(mad, 0x92), 0);
            }
            (0x03, 1) => {
                let segments = 1 + self.random.below(3) as u32;
                let request = attribute(method(mad, 0x14), 0x3a);
                self.table(request, attribute(method(mad, 0x94), 0x35), segments);
            }
            (0x03, 2) => {
                let (asking, answering, about) =
                    self.random.pick(&[(0x06, 0x86, 0x02), (0x15, 0x95, 0x38)]);
                let mad = attribute(mad, about);
                self.simple(method(mad, asking), method(mad, answering));
            }
            (0x05, _) => {
                let mad = attribute(method(mad, 0x03), 0x20);
                self.simple(mad, with(mad, 23, &[1]));
            }
            (0x07, kind) => self.communication(method(mad, 0x03), kind),
            _ => {
                let mad = attribute(mad, 0x12);
                self.simple(method(mad, get_or_set), method(mad, 0x81));
            }
        }
    }

    /// Puts a packet on the wire after `delay_ns`, and now and then a copy. Returns how many.
    fn send(&mut self, delay_ns: u64, is_back: bool, mad: Bytes, opens: Option<usize>) -> u32 {
        let (from, to) = self.ends;
        let lids = if is_back { (to, from) } else { (from, to) };
        let copies = 1 + u32::from(self.random.one_in(12));
        self.now_ns += delay_ns;
        for _ in 0..copies {
            self.now_ns += 1000 + self.random.below(50_000);
            self.packets.push(Sent {
                time_ns: self.now_ns,
                lids,
                mad,
                opens,
            });
        }
        copies
    }

    /// Sends a request, of which up to three tries get lost. Returns the index of its truth.
    fn request(&mut self, mad: Bytes, outcome: Option<&'static str>) -> usize {
        let (index, interval_ns) = (self.truths.len(), self.random.pick(&[200, 1000, 4300]) * MS);
        let mut tries = self.send(0, false, mad, Some(index));
        for _ in 0..self.random.pick(&[0, 0, 0, 1, 3]) {
            tries += self.send(interval_ns, false, mad, Some(index));
        }
        self.truths.push(Truth { outcome, tries });
        index
    }

    /// Chooses an outcome, and lets as much time pass as the responder takes for it.
    fn respond(&mut self, index: usize, outcomes: &[&'static str]) -> &'static str {
        let outcome = self.random.pick(outcomes);
        self.truths[index].outcome = Some(outcome);
        self.now_ns += match outcome {
            "late" => 2100 * MS + self.random.below(100_000 * MS),
            _ => self.random.below(1900 * MS),
        };
        outcome
    }

    fn simple(&mut self, request: Bytes, reply: Bytes) {
        self.refusable(request, reply, Some(with(reply, 5, &[0x1c])));
    }

    fn refusable(&mut self, request: Bytes, reply: Bytes, refusal: Option<Bytes>) {
        let index = self.request(request, None);
        let outcomes = ["answered", "answered", "late", "unanswered", "refused"];
        let outcome = self.respond(index, &outcomes[..4 + usize::from(refusal.is_some())]);
        if outcome != "unanswered" {
            self.send(
                0,
                true,
                refusal.filter(|_| outcome == "refused").unwrap_or(reply),
                None,
            );
        }
    }

    fn trap(&mut self, trap: Bytes) {
        let index = self.request(trap, None);
        if self.random.one_in(2) {
            self.respond(index, &["answered"]);
            self.send(0, true, method(trap, 0x07), None);
        }
    }

    /// A query, itself a transfer if it has `segments`, and the table that answers it.
    fn table(&mut self, query: Bytes, reply: Bytes, segments: u32) {
        let first = if segments == 0 {
            query
        } else {
            segment(query, 1, segments)
        };
        let index = self.request(first, None);
        for number in 1..=segments {
            if number > 1 {
                self.send(0, false, segment(query, number, segments), None);
            }
            self.send(0, true, from_receiver(query, 2, 0, number), None);
        }
        let outcome = self.respond(
            index,
            &["answered", "late", "refused", "incomplete", "unanswered"],
        );
        if outcome == "unanswered" {
            return;
        }
        let total = 2 + self.random.below(90) as u32;
        // The segment that never arrives. A refused transfer may lack only its last acknowledgement.
        let fatal = match outcome {
            "incomplete" => 2 + self.random.below(u64::from(total) - 1) as u32,
            "refused" => 2 + self.random.below(total.into()) as u32,
            _ => u32::MAX,
        };
        let mut acknowledged = 0;
        while acknowledged < total {
            let end = total.min(if acknowledged == 0 {
                1
            } else {
                acknowledged + 64
            });
            let mut window: Vec<u32> = (acknowledged + 1..=end).collect();
            for place in 1..window.len() {
                if self.random.one_in(8) {
                    window.swap(place - 1, place);
                }
            }
            let (lost, first): (Vec<u32>, _) =
                window.into_iter().partition(|_| self.random.one_in(15));
            let is_cut = self.random.one_in(2);
            for number in first.into_iter().chain(lost) {
                if number != fatal && !(is_cut && number > fatal) {
                    self.send(0, true, segment(reply, number, total), None);
                }
            }
            if fatal <= end || (end == total && outcome == "refused") {
                break;
            }
            self.send(0, false, from_receiver(reply, 2, 0, end), None);
            acknowledged = end;
        }
        match (outcome, self.random.below(3)) {
            ("refused", 0) => self.send(MS, false, from_receiver(reply, 3, 1, 0), None),
            ("refused", 1) => self.send(MS, false, from_receiver(reply, 4, 118, 0), None),
            ("refused", _) => self.send(5000 * MS, true, rmpp(reply, [4, 0, 126], 0, 0), None),
            _ => 0,
        };
    }

    fn communication(&mut self, mad: Bytes, kind: u64) {
        let ours = 1 + 2 * self.truths.len() as u32;
        let theirs = ours + 1;
        match kind {
            0 => self.refusable(
                connection(mad, 0x15, ours, theirs),
                connection(mad, 0x16, theirs, ours),
                None,
            ),
            1 => {
                let reply = connection(mad, 0x18, ours, 0);
                self.refusable(
                    connection(mad, 0x17, ours, 0),
                    reply,
                    Some(with(reply, 28, &[2])),
                );
            }
            _ => self.connect(mad, ours, theirs),
        }
    }

    fn connect(&mut self, mad: Bytes, ours: u32, theirs: u32) {
        let index = self.request(connection(mad, 0x10, ours, 0), None);
        let outcome = self.respond(
            index,
            &["answered", "answered", "late", "refused", "unanswered"],
        );
        if outcome != "late" && self.random.one_in(3) {
            // A receipt that asks for 4.096 us << 22, which is 17 s.
            self.send(
                0,
                true,
                with(connection(mad, 0x11, theirs, ours), 33, &[22 << 3]),
                None,
            );
            self.now_ns += 10_000 * MS;
        }
        let reject = |local, remote, about: u8| {
            with(
                connection(mad, 0x12, local, remote),
                32,
                &[about << 6, 0, 0, 28],
            )
        };
        match outcome {
            "unanswered" => {}
            "refused" => _ = self.send(0, true, reject(theirs, ours, 0), None),
            _ => {
                self.ends = (self.ends.1, self.ends.0);
                let ready = connection(mad, 0x14, ours, theirs);
                self.refusable(
                    connection(mad, 0x13, theirs, ours),
                    ready,
                    Some(reject(ours, theirs, 1)),
                );
            }
        }
    }
}
