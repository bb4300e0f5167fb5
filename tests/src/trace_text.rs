//! Reads the driver's debugger text back, as a person would.

/// One packet of the trace.
#[derive(Debug)]
pub struct Traced {
    /// The `g_stat` slot.
    pub slot: u8,
    /// 1 or 2.
    pub port: u8,
    /// 0 or 1.
    pub qp: u8,
    /// Whether the heading says `send`.
    pub is_send: bool,
    /// The record's sequence number.
    pub sequence: u64,
    /// Seconds since boot.
    pub seconds: f64,
    /// The lines after the heading, without their indentation.
    pub lines: Vec<String>,
}

impl Traced {
    /// The titles of its blocks, such as `LRH`, in order.
    pub fn banners(&self) -> Vec<&str> {
        self.lines.iter().filter_map(|line| banner(line)).collect()
    }

    /// What follows `name` in the block whose title starts with `block`.
    #[track_caller]
    pub fn text(&self, block: &str, name: &str) -> &str {
        let is_wanted = |line: &str| banner(line).is_some_and(|title| title.starts_with(block));
        let from_banner = self.lines.iter().skip_while(|line| !is_wanted(line));
        let mut body = from_banner
            .skip(1)
            .take_while(|line| banner(line).is_none());
        match body.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')) {
            Some(text) => text,
            None => panic!("no {name} in the {block} block of {self:#?}"),
        }
    }

    /// The same, read as hex.
    #[track_caller]
    pub fn hex(&self, block: &str, name: &str) -> u64 {
        u64::from_str_radix(self.text(block, name), 16).expect("a field in hex")
    }
}

/// The packets in a debug log. Other messages are left out.
pub fn packets(log: &str) -> Vec<Traced> {
    let mut packets = Vec::new();
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some(mut packet) = heading(line) {
            while let Some(line) = lines.next_if(|line| line.starts_with("\t ")) {
                packet.lines.push(line[2..].into());
            }
            packets.push(packet);
        }
    }
    packets
}

/// The sequence numbers of the log's events.
pub fn events(log: &str) -> Vec<u64> {
    let sequence = |line: &str| {
        line.split_once("] event #")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    };
    log.lines().filter_map(sequence).collect()
}

/// The sum of the log's `lost N records` messages.
pub fn lost(log: &str) -> u64 {
    let count = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, "lost", count, "records" | "record"] => count.parse::<u64>().ok(),
        _ => None,
    };
    log.lines().filter_map(count).sum()
}

/// Reads `mlx4_bus[0] port 1 QP1 send #17 at 12.345678`.
fn heading(line: &str) -> Option<Traced> {
    let words: Vec<&str> = line.strip_prefix("mlx4_bus[")?.split(' ').collect();
    let [
        slot,
        "port",
        port,
        qp,
        direction @ ("send" | "recv"),
        sequence,
        "at",
        seconds,
        ..,
    ] = words[..]
    else {
        return None;
    };
    Some(Traced {
        slot: slot.strip_suffix(']')?.parse().ok()?,
        port: port.parse().ok()?,
        qp: qp.strip_prefix("QP")?.parse().ok()?,
        is_send: direction == "send",
        sequence: sequence.strip_prefix('#')?.parse().ok()?,
        seconds: seconds.parse().ok()?,
        lines: Vec::new(),
    })
}

fn banner(line: &str) -> Option<&str> {
    Some(line.strip_prefix("==========")?.trim_matches([' ', '=']))
}
