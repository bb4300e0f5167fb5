//! Multicast groups: each one's membership at the SA, and its attachment to the QP.

use alloc::collections::TryReserveError;
use core::time::Duration;

use ib_mad::Mad;
use ib_wire::{Gid, Lid};

use crate::bounded::Bounded;
use crate::sa::{Membership, Transaction, Transactions};
use crate::subscriptions::MAX_SUBSCRIPTIONS;
use crate::{Action, Dropped, Port};

/// Groups that the interface only sends to. Neighbour discovery takes one for each peer.
const MAX_SEND_ONLY: usize = 128;
/// With room for a whole set of subscriptions that is being left.
const MAX_GROUPS: usize = 2 * MAX_SUBSCRIPTIONS + MAX_SEND_ONLY;
/// Such a group is left after this long without a packet.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const LEAVE_TRIES: u8 = 2;

#[derive(Clone, Copy)]
enum State {
    Out,
    Joining(Transaction),
    /// The join is tried again when it is due.
    Refused(Transaction),
    /// The transaction keeps the back-off, in case the attachment fails.
    Joined(Membership, Transaction),
    Leaving(Transaction),
}

struct Group {
    mgid: Gid,
    state: State,
    receives: bool,
    /// The time of the last poll before the last packet to it.
    last_sent: Option<Duration>,
    attached: Option<Lid>,
    /// The attachment dates from before a change of the port or QP.
    must_detach: bool,
}

impl Group {
    fn new(mgid: Gid) -> Self {
        Self {
            mgid,
            state: State::Out,
            receives: false,
            last_sent: None,
            attached: None,
            must_detach: false,
        }
    }

    fn is_wanted(&self) -> bool {
        self.receives || self.last_sent.is_some()
    }

    fn membership(&self) -> Option<&Membership> {
        match &self.state {
            State::Joined(membership, _) => Some(membership),
            _ => None,
        }
    }

    /// An attachment stays during a new join, since the LID seldom changes.
    fn update_attachment(&mut self) -> Option<Action> {
        let joined = self.membership().map(Membership::lid);
        if let Some(lid) = self.attached {
            let is_right =
                self.receives && !self.must_detach && joined.is_none_or(|new| new == lid);
            (self.attached, self.must_detach) = (is_right.then_some(lid), false);
            return (!is_right).then_some(Action::Detach(self.mgid, lid));
        }
        self.attached = joined.filter(|_| self.receives);
        self.attached.map(|lid| Action::Attach(self.mgid, lid))
    }

    fn update_membership(&mut self, sa: &mut Querier<'_>) -> Option<Mad> {
        self.state = match (self.state, self.is_wanted()) {
            (State::Out | State::Leaving(_), true) => State::Joining(Transaction::default()),
            (State::Joining(_) | State::Refused(_) | State::Joined(..), false) => {
                State::Leaving(Transaction::default())
            }
            (state, _) => state,
        };
        match &mut self.state {
            State::Joining(join) | State::Refused(join) if join.is_due(sa.now) => {
                let template = match self.mgid == sa.port.broadcast_mgid() {
                    true => None,
                    false => Some(sa.broadcast.as_ref()?),
                };
                let tid = join.next_try(sa.now, sa.transactions);
                Some(Membership::join(sa.port, self.mgid, template, tid))
            }
            State::Leaving(leave) if leave.is_due(sa.now) => {
                if leave.tries == LEAVE_TRIES {
                    self.state = State::Out;
                    return None;
                }
                let tid = leave.next_try(sa.now, sa.transactions);
                Some(Membership::leave(sa.port, self.mgid, tid))
            }
            _ => None,
        }
    }
}

/// What a query needs.
struct Querier<'a> {
    now: Duration,
    port: &'a Port,
    broadcast: Option<Membership>,
    transactions: &'a mut Transactions,
}

pub struct Groups {
    groups: Bounded<Group, MAX_GROUPS>,
    now: Duration,
}

impl Groups {
    pub fn new() -> Result<Self, TryReserveError> {
        Ok(Self {
            groups: Bounded::new()?,
            now: Duration::ZERO,
        })
    }

    fn get(&self, mgid: Gid) -> Option<&Group> {
        self.groups.iter().find(|group| group.mgid == mgid)
    }

    fn entry(&mut self, mgid: Gid) -> Option<&mut Group> {
        (self.groups).find_or_push(|group| group.mgid == mgid, || Group::new(mgid))
    }

    pub fn membership(&self, mgid: Gid) -> Option<Membership> {
        self.get(mgid)?.membership().copied()
    }

    /// Whether the group's join has been sent more than `tries` times without any answer.
    pub fn is_unanswered(&self, mgid: Gid, tries: u8) -> bool {
        (self.get(mgid))
            .is_some_and(|it| matches!(it.state, State::Joining(join) if join.tries > tries))
    }

    /// Replaces the groups to receive from. Returns whether all found room.
    pub fn set_received(&mut self, mgids: impl Iterator<Item = Gid>) -> bool {
        self.groups
            .iter_mut()
            .for_each(|group| group.receives = false);
        let mut all_fit = true;
        for mgid in mgids {
            match self.entry(mgid) {
                Some(group) => group.receives = true,
                None => all_fit = false,
            }
        }
        all_fit
    }

    /// The membership with which to send, or `None` while the group is being joined.
    pub fn for_sending(&mut self, mgid: Gid) -> Result<Option<Membership>, Dropped> {
        if self.get(mgid).is_none() {
            self.limit_send_only();
        }
        let now = self.now;
        let group = self.entry(mgid).ok_or(Dropped::NoRoom)?;
        group.last_sent = Some(now);
        match group.state {
            State::Refused(_) => Err(Dropped::Unreachable),
            _ => Ok(group.membership().copied()),
        }
    }

    /// Gives up the group that has been idle longest, if there is no room for another.
    fn limit_send_only(&mut self) {
        let is_send_only = |group: &Group| !group.receives && group.last_sent.is_some();
        if self
            .groups
            .iter()
            .filter(|group| is_send_only(group))
            .count()
            >= MAX_SEND_ONLY
        {
            let send_only = self.groups.iter_mut().filter(|group| is_send_only(group));
            if let Some(oldest) = send_only.min_by_key(|group| group.last_sent) {
                oldest.last_sent = None;
            }
        }
    }

    pub fn poll(
        &mut self,
        now: Duration,
        port: Option<&Port>,
        transactions: &mut Transactions,
    ) -> Option<Action> {
        self.now = now;
        self.groups.retain(|group| {
            (group.last_sent).take_if(|sent| now.saturating_sub(*sent) > IDLE_LIMIT);
            group.is_wanted() || group.attached.is_some() || !matches!(group.state, State::Out)
        });
        if let Some(action) = self.groups.iter_mut().find_map(Group::update_attachment) {
            return Some(action);
        }
        let port = port?;
        let mut sa = Querier {
            now,
            port,
            broadcast: self.membership(port.broadcast_mgid()),
            transactions,
        };
        let mut groups = self.groups.iter_mut();
        groups.find_map(|group| group.update_membership(&mut sa).map(Action::Query))
    }

    /// If `reply` answers a join: the group, and the membership if it was granted.
    pub fn answer(&mut self, reply: &Mad) -> Option<(Gid, Option<Membership>)> {
        for group in self.groups.iter_mut() {
            match group.state {
                State::Joining(join) | State::Refused(join) if join.is_answered_by(reply) => {
                    let membership = Membership::from_reply(reply, group.mgid);
                    group.state =
                        membership.map_or(State::Refused(join), |it| State::Joined(it, join));
                    return Some((group.mgid, membership));
                }
                State::Leaving(leave) if leave.is_answered_by(reply) => group.state = State::Out,
                _ => {}
            }
        }
        None
    }

    /// Treats a membership that is of no use like a refusal.
    pub fn reject(&mut self, mgid: Gid) {
        for group in self.groups.iter_mut().filter(|group| group.mgid == mgid) {
            if let State::Joined(_, join) = group.state {
                group.state = State::Refused(join);
            }
        }
    }

    pub fn attach_failed(&mut self, mgid: Gid) {
        self.reject(mgid);
        for group in self.groups.iter_mut().filter(|group| group.mgid == mgid) {
            (group.attached, group.must_detach) = (None, false);
        }
    }

    /// A manager has forgotten the memberships.
    pub fn rejoin(&mut self) {
        for group in self.groups.iter_mut() {
            if !matches!(group.state, State::Out | State::Leaving(_)) {
                group.state = State::Joining(Transaction::default());
            }
        }
    }

    /// Nothing is wanted any more.
    pub fn leave_all(&mut self) {
        for group in self.groups.iter_mut() {
            (group.receives, group.last_sent) = (false, None);
        }
    }

    /// The port or the QP is no longer what it was.
    pub fn reset(&mut self) {
        self.leave_all();
        for group in self.groups.iter_mut() {
            (group.state, group.must_detach) = (State::Out, group.attached.is_some());
        }
    }
}
