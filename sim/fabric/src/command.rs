//! Commands that change a fabric: those of ibsim's console, and a few more.

use ib_topology::{End, Lids, Rate, parse_number};

use crate::{
    node::Garble,
    packet::FIRST_MULTICAST_LID,
    port::Loss,
    rate::Rates,
    subnet::{Impairment, Subnet},
};

/// The form and the effect of each command. Without `[PORT]`, a command acts on the whole node.
pub const COMMANDS: [(&str, &str); 13] = [
    (r#"Unlink "NODE"[PORT]"#, "Pulls the cable"),
    (r#"ReLink "NODE"[PORT]"#, "Puts it back"),
    (r#"Link "NODE"[PORT] "NODE"[PORT]"#, "Cables two free ports"),
    (
        r#"Clear "NODE"[PORT]"#,
        "Pulls the cable, and forgets the LID and the counters",
    ),
    (
        r#"Cable "NODE"[PORT] RATE"#,
        "The cable carries no more than a rate such as 1xSDR",
    ),
    (
        r#"Error "NODE"[PORT] PERCENT [ATTRIBUTE]"#,
        "Drops what arrives, or MADs of one attribute ID",
    ),
    (
        r#"Baselid "NODE"[PORT] LID [LMC]"#,
        "Changes a LID, also to one that is in use",
    ),
    (
        r#"Guid "NODE"[PORT] GUID"#,
        "Changes a GUID, also to one that is in use",
    ),
    (
        r#"MKey "NODE"[PORT] KEY LEVEL"#,
        "Sets the M_Key and its level, 0 to 3, and checks keys from now on",
    ),
    (
        r#"PerformanceSet "NODE"[PORT] ATTRIBUTE.COUNTER=N"#,
        "Sets a counter",
    ),
    (
        r#"Garble "NODE" [ATTRIBUTE]"#,
        "The node answers with random data",
    ),
    (
        "Impair LOSS DUPLICATION REORDERING SEED",
        "Percentages of all packets but SMPs",
    ),
    (
        "After COUNT COMMAND",
        "Runs COMMAND once hosts and cards have sent COUNT more packets",
    ),
];

/// These only made ibsim's console print or wait, so a file may hold them.
const IGNORED: [&str; 6] = ["start", "verbose", "dump", "route", "attached", "wait"];

/// A node, or one port of it.
#[derive(Clone, Copy)]
struct Target {
    node: usize,
    port: Option<u8>,
}

enum Command {
    Nothing,
    Unlink(Target),
    Relink(Target),
    Link(End, End),
    Clear(Target),
    Cable(Target, Rate),
    Error(Target, Loss),
    Lid(End, u16, Option<u8>),
    Guid(Target, u64),
    MKey(Target, u64, u8),
    Counter(Target, String, u64),
    Garble(usize, Garble),
    Impair(Impairment, u64),
    After(u64, String),
}

/// The rest of a command's line.
struct Arguments<'a> {
    subnet: &'a Subnet,
    text: &'a str,
}

impl<'a> Arguments<'a> {
    fn word(&mut self) -> Option<&'a str> {
        let text = self.text.trim_start();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        self.text = if word.starts_with('#') { "" } else { rest };
        (!word.is_empty() && !word.starts_with('#')).then_some(word)
    }

    fn optional<T: TryFrom<u64>>(&mut self) -> Result<Option<T>, String> {
        self.word().map(parse_number).transpose()
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Result<T, String> {
        parse_number(self.word().unwrap_or_default())
    }

    fn percent(&mut self) -> Result<f64, String> {
        let word = self.word().unwrap_or_default();
        let value = word.trim_end_matches('%').parse().ok();
        (value.filter(|value| (0.0..=100.0).contains(value)))
            .ok_or_else(|| format!("expected a percentage from 0 to 100, not {word:?}"))
    }

    /// `"name"[port]`. A shell takes quotes away, so a name without spaces needs none.
    fn target(&mut self) -> Result<Target, String> {
        let text = self.text.trim_start();
        let (name, rest) = match text.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or("a quote is not closed")?,
            None => text.split_at(text.find(['[', ' ', '\t']).unwrap_or(text.len())),
        };
        let node = (self.subnet.find(name)).map_err(|error| format!("{name:?}: {error}"))?;
        let (port, rest) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((number, rest)) => (Some(parse_number(number)?), rest),
            None => (None, rest),
        };
        self.text = rest;
        let found = &self.subnet.nodes[node];
        match port {
            Some(port) if !(*found.end_ports().start()..=found.port_count()).contains(&port) => {
                Err(format!("{name:?} has no port {port}"))
            }
            _ => Ok(Target { node, port }),
        }
    }

    /// A target whose state the fabric holds, and no card.
    fn simulated_target(&mut self) -> Result<Target, String> {
        let target = self.target()?;
        match self.subnet.nodes[target.node].is_card() {
            true => Err("an adapter stands for that node, and keeps its own state".into()),
            false => Ok(target),
        }
    }

    /// A target that can take cables.
    fn cable_target(&mut self) -> Result<Target, String> {
        match self.target()? {
            Target { port: Some(0), .. } => Err("port 0 takes no cable".into()),
            target => Ok(target),
        }
    }

    fn cable_end(&mut self) -> Result<End, String> {
        let Target { node, port } = self.cable_target()?;
        let port = port.ok_or("a port is missing")?;
        Ok(End { node, port })
    }

    fn command(&mut self, name: &str) -> Result<Command, String> {
        let command = match &*name.to_ascii_lowercase() {
            ignored if IGNORED.contains(&ignored) => return Ok(Command::Nothing),
            "unlink" => Command::Unlink(self.cable_target()?),
            "relink" => Command::Relink(self.cable_target()?),
            "link" => Command::Link(self.cable_end()?, self.cable_end()?),
            "clear" => Command::Clear(self.cable_target()?),
            "cable" => {
                let target = self.cable_target()?;
                let rate = self.word().and_then(Rate::from_word);
                Command::Cable(target, rate.ok_or("the rate is missing or unknown")?)
            }
            "error" => {
                let (target, percent) = (self.target()?, self.percent()?);
                let attribute = self.optional()?.filter(|&id| id != 0);
                Command::Error(target, Loss { percent, attribute })
            }
            "baselid" => {
                let Target { node, port } = self.simulated_target()?;
                let owner = &self.subnet.nodes[node];
                let port = owner.end_port(port.unwrap_or(1));
                match (self.number()?, self.optional()?) {
                    (lid @ 1..FIRST_MULTICAST_LID, lmc @ (None | Some(0..8))) => {
                        Command::Lid(End { node, port }, lid, lmc)
                    }
                    _ => return Err("a LID is 1 to 0xbfff, and an LMC 0 to 7".into()),
                }
            }
            "guid" => Command::Guid(self.simulated_target()?, self.number()?),
            "mkey" => match (self.simulated_target()?, self.number()?, self.number()?) {
                (target, key, level @ 0..4) => Command::MKey(target, key, level),
                _ => return Err("a level is 0 to 3".into()),
            },
            "performanceset" => {
                let target = self.simulated_target()?;
                let assignment = std::mem::take(&mut self.text).split_once('=');
                let (name, value) = assignment.ok_or("the value is missing")?;
                // A scheduled command must fail when it is given, not when it runs.
                crate::counters::Counters::default().set(name.trim(), 0)?;
                Command::Counter(target, name.trim().into(), parse_number(value)?)
            }
            "garble" => {
                let (target, attribute) = (self.simulated_target()?, self.optional()?);
                Command::Garble(
                    target.node,
                    attribute.map_or(Garble::Everything, Garble::Attribute),
                )
            }
            "impair" => {
                let impairment = Impairment {
                    loss: self.percent()?,
                    duplication: self.percent()?,
                    reordering: self.percent()?,
                };
                Command::Impair(impairment, self.number()?)
            }
            "after" => {
                let (count, line) = (self.number()?, std::mem::take(&mut self.text));
                parse(self.subnet, line)?;
                Command::After(count, line.into())
            }
            _ => {
                let names = COMMANDS.map(|(form, _)| name_of(form)).join(", ");
                return Err(format!("no such command; there are {names}"));
            }
        };
        match self.word() {
            Some(extra) => Err(format!("{extra:?} is one word too many")),
            None => Ok(command),
        }
    }
}

fn name_of(form: &str) -> &str {
    form.split(' ').next().unwrap_or(form)
}

fn parse(subnet: &Subnet, text: &str) -> Result<Command, String> {
    let mut arguments = Arguments { subnet, text };
    let name = arguments.word().unwrap_or_default();
    let form = (COMMANDS.iter()).find(|(form, _)| name_of(form).eq_ignore_ascii_case(name));
    arguments.command(name).map_err(|cause| match form {
        Some((form, _)) => format!("{cause}; the form is {form}"),
        None => cause,
    })
}

impl Subnet {
    /// Counts a packet from a host or a card, after running the commands that waited for it.
    pub fn count_towards_scheduled_commands(&mut self) {
        let due = self.scheduled.extract_if(.., |(left, _)| *left == 0);
        for (_, line) in due.collect::<Vec<_>>() {
            // It was well formed, so only a cable that has moved since can make it fail.
            if let Err(cause) = self.run_command(&line) {
                eprintln!("mlx4sim: {line:?}: {cause}");
            }
        }
        for (left, _) in &mut self.scheduled {
            *left = left.saturating_sub(1);
        }
    }

    pub fn run_command(&mut self, line: &str) -> Result<(), String> {
        match parse(self, line)? {
            Command::Nothing => {}
            Command::Unlink(target) => self.cabled(target)?.for_each(|end| self.unplug(end)),
            Command::Relink(target) => self.relink(target)?,
            Command::Link(one, other) => {
                if one == other || self.port(one).peer.or(self.port(other).peer).is_some() {
                    return Err("a port has a cable already".into());
                }
                self.plug(one, other);
            }
            Command::Clear(target) => {
                for end in self.selected(target, 1) {
                    self.unplug(end);
                    self.port_mut(end).set_lids(Lids::default());
                    self.port_mut(end).counters = Default::default();
                }
            }
            Command::Cable(target, rate) => {
                for end in self.cabled(target)? {
                    for end in self.both_ends(end) {
                        self.port_mut(end).cable = Rates::up_to(rate);
                    }
                    self.retrain(end);
                }
            }
            Command::Error(target, loss) => {
                (self.selected(target, 0)).for_each(|end| self.port_mut(end).loss = loss);
            }
            Command::Lid(end, base, lmc) => {
                let port = self.port_mut(end);
                let lmc = lmc.unwrap_or(port.lids().lmc);
                port.set_lids(Lids { base, lmc });
                // So that the manager's next light sweep looks again.
                let neighbour = port.peer.unwrap_or(end).node;
                if let Some(switch) = &mut self.nodes[neighbour].switch {
                    switch.port_state_change = true;
                }
            }
            Command::Guid(Target { node, port }, guid) => match port {
                Some(port) => {
                    let port = self.nodes[node].end_port(port);
                    self.port_mut(End { node, port }).guid = guid;
                }
                None => self.nodes[node].set_guid(guid),
            },
            Command::MKey(Target { node, port }, key, level) => {
                let port = port.map(|port| self.nodes[node].end_port(port));
                let ends = self.nodes[node].end_ports();
                for port in port.map_or(ends, |port| port..=port) {
                    self.port_mut(End { node, port }).set_mkey(key, level);
                }
            }
            Command::Counter(target, name, value) => {
                for end in self.selected(target, 1) {
                    self.port_mut(end).counters.set(&name, value)?;
                }
            }
            Command::Garble(node, garble) => self.nodes[node].garble = garble,
            Command::Impair(impairment, seed) => {
                self.impairment = impairment;
                self.random.seed(seed);
            }
            Command::After(count, line) => self.scheduled.push((count, line)),
        }
        self.settle();
        Ok(())
    }

    /// The target's port, or else all of the node's from `first` on.
    fn selected(&self, target: Target, first: u8) -> impl Iterator<Item = End> + use<> {
        let all = first..=self.nodes[target.node].port_count();
        (target.port.map_or(all, |port| port..=port)).map(move |port| End {
            node: target.node,
            port,
        })
    }

    fn cabled(&self, target: Target) -> Result<std::vec::IntoIter<End>, String> {
        let has_cable = |end: &End| self.port(*end).peer.is_some();
        let ends: Vec<_> = self.selected(target, 1).filter(has_cable).collect();
        match ends.is_empty() {
            true => Err("there is no cable".into()),
            false => Ok(ends.into_iter()),
        }
    }

    fn relink(&mut self, target: Target) -> Result<(), String> {
        let mut outcome = Err("no cable was pulled there, or its other port is in use".into());
        for end in self.selected(target, 1) {
            let last_peer = self.port(end).last_peer;
            if let Some(peer) = last_peer.filter(|&peer| self.port(peer).peer.is_none()) {
                self.plug(end, peer);
                outcome = Ok(());
            }
        }
        outcome
    }
}
