//! The multicast table: chains of entries, each headed by the one that the firmware's hash picks.

use connectx::command::{HashEthernetGroup, HashMgid, Opcode, ReadMcg, WriteMcg};
use connectx::field::Layout;
use connectx::icm::Table;
use connectx::mailbox::{Group, Member, MulticastEntry};
use connectx::number::MulticastIndex;
use connectx::query::BadAnswer;
use ib_wire::Qpn;

use crate::commands::Commands;
use crate::fault::Fault;
use crate::numbers::Numbers;
use crate::platform::Platform;

const GROUPS: &str = "multicast groups";

#[derive(Clone, Copy)]
struct Link {
    index: MulticastIndex,
    entry: MulticastEntry,
}

impl Link {
    fn is_unused(&self) -> bool {
        self.entry.members().next().is_none()
    }
}

pub struct MulticastTable {
    /// The hash covers the entries below this; the host allots the others.
    heads: u32,
    overflow: Numbers,
    b0_steering: bool,
}

impl MulticastTable {
    pub fn new(table: &Table, b0_steering: bool) -> Result<Self, Fault> {
        let heads = table.entries() / 2;
        Ok(Self {
            heads,
            overflow: Numbers::new(GROUPS, heads..table.entries())?,
            b0_steering,
        })
    }

    /// Attaching a QP twice is the same as once.
    pub fn attach<P: Platform>(
        &mut self,
        commands: &Commands<P>,
        group: Group,
        member: Member,
    ) -> Result<(), Fault> {
        let full = Fault::Exhausted("queue pairs in one multicast group");
        let (_, last) = self.walk(commands, group)?;
        if last.is_unused() || last.entry.group() == group {
            let entry = if last.is_unused() {
                MulticastEntry::new(group)
            } else {
                last.entry
            };
            let others = entry.members().filter(|other| other.qpn() != member.qpn());
            return write(
                commands,
                last.index,
                entry.with_members(others.chain([member])).ok_or(full)?,
            );
        }

        let entry = MulticastEntry::new(group)
            .with_members([member].into_iter())
            .ok_or(full)?;
        let taken = self.overflow.take(1)?;
        let index = MulticastIndex::new(taken.start).ok_or(Fault::Exhausted(GROUPS))?;
        // The card may walk the chain at any time, so the entry is written before it is linked.
        let mut before = last.entry;
        write(commands, index, entry)
            .and_then(|()| {
                write(
                    commands,
                    last.index,
                    *before.set(MulticastEntry::NEXT, index),
                )
            })
            .inspect_err(|_| self.overflow.give_back(taken))
    }

    pub fn detach<P: Platform>(
        &mut self,
        commands: &Commands<P>,
        group: Group,
        qpn: Qpn,
    ) -> Result<(), Fault> {
        let not_attached = Fault::Invalid("the QP is not attached to this group");
        let (before, Link { index, entry }) = self.walk(commands, group)?;
        if entry.group() != group || entry.members().all(|member| member.qpn() != qpn) {
            return Err(not_attached);
        }
        let others = entry.members().filter(|member| member.qpn() != qpn);
        let freed = match (others.clone().next(), before, entry.next()) {
            (Some(_), ..) => {
                return write(
                    commands,
                    index,
                    entry.with_members(others).ok_or(not_attached)?,
                );
            }
            (None, None, None) => return write(commands, index, MulticastEntry::ZERO),
            // A head cannot be unlinked, so it takes its successor's content.
            (None, None, Some(next)) => {
                write(commands, index, commands.run(&ReadMcg { index: next })?).map(|()| next)
            }
            (None, Some(mut before), _) => {
                before
                    .entry
                    .set(MulticastEntry::NEXT, entry.get(MulticastEntry::NEXT));
                write(commands, before.index, before.entry).map(|()| index)
            }
        }?;
        self.overflow.give_back(freed.get()..freed.get() + 1);
        Ok(())
    }

    /// Follows a chain to the group's entry, or else to its end. Also gives the link before that.
    fn walk<P: Platform>(
        &self,
        commands: &Commands<P>,
        group: Group,
    ) -> Result<(Option<Link>, Link), Fault> {
        let hash = match group.protocol {
            Group::ETHERNET if self.b0_steering => {
                commands.run(&HashEthernetGroup { gid: group.gid })
            }
            _ => commands.run(&HashMgid { gid: group.gid }),
        }? & 0xffff;
        let bad = |opcode, what, value| {
            Fault::from(BadAnswer {
                opcode,
                what,
                value,
            })
        };
        let head = MulticastIndex::new(hash as u32).filter(|head| head.get() < self.heads);
        let mut index = head.ok_or(bad(Opcode::MGID_HASH, "the hash", hash))?;
        let mut before = None;
        // No chain is longer than all the overflow entries and a head.
        for _ in 0..=self.heads {
            let link = Link {
                index,
                entry: commands.run(&ReadMcg { index })?,
            };
            match link.entry.next() {
                Some(next) if !link.is_unused() && link.entry.group() != group => {
                    (before, index) = (Some(link), next)
                }
                _ => return Ok((before, link)),
            }
        }
        Err(bad(
            Opcode::READ_MCG,
            "an entry in a chain that loops",
            index.get().into(),
        ))
    }
}

fn write<P: Platform>(
    commands: &Commands<P>,
    index: MulticastIndex,
    entry: MulticastEntry,
) -> Result<(), Fault> {
    commands.run(&WriteMcg { index, entry })
}
