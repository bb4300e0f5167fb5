//! Bringing the link up, and keeping it up through changes of the subnet.

use core::time::Duration;

use ib_mad::{Mad, class, method, status};
use ib_wire::Gid;

use super::{Error, Interface};
use crate::held::Target;
use crate::sa::Membership;
use crate::{Action, Cast, Dropped, HEADER_SIZE, Link, LinkDown, MAX_MULTICAST_LIST, Mac, Port};

/// The link goes down if this many joins of the broadcast group, over 7 seconds, get no answer.
const SILENT_JOINS: u8 = 3;

impl Interface {
    /// Gives the port's present state: `None` unless it is Active and there is a QP. Repeating a
    /// state does nothing, so give `None` before a QP that may have its predecessor's number.
    pub fn set_port(&mut self, port: Option<Port>) {
        if port == self.port || self.is_closed {
            return;
        }
        self.port = port;
        self.qkey = None;
        self.groups.reset();
        self.neighbours.forget_paths();
        self.subscriptions_changed = true;
        self.disconnect(port.map_or(LinkDown::NoPort, |_| LinkDown::Joining));
    }

    /// The subnet manager is another, or has asked clients to register again. Any LID may have
    /// changed, so paths are queried and groups joined anew. The link stays up meanwhile.
    pub fn reregister(&mut self) {
        self.groups.rejoin();
        self.neighbours.forget_paths();
        self.paths.restart();
        self.wants_poll = true;
    }

    /// Replaces the multicast addresses that the host listens to.
    pub fn set_multicast_list(&mut self, list: &[Mac]) -> Result<(), Error> {
        if list.len() > MAX_MULTICAST_LIST {
            return Err(Error::ListTooLong);
        }
        if let Some(mac) = list.iter().find(|mac| mac.cast() == Cast::Unicast) {
            return Err(Error::Mac(*mac));
        }
        self.subscriptions.set_list(list);
        (self.subscriptions_changed, self.wants_poll) = (true, true);
        Ok(())
    }

    /// Takes the link down for good. [`Self::poll`] then detaches and leaves every group; nobody
    /// need wait for the replies.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.groups.leave_all();
        self.disconnect(LinkDown::NoPort);
    }

    /// Takes a reply to an [`Action::Query`]. Any other MAD is ignored.
    pub fn sa_response(&mut self, reply: &Mad) {
        let is_busy = reply.status() & status::BUSY != 0;
        if reply.class() != class::SUBN_ADM || reply.method() & method::RESPONSE == 0 || is_busy {
            return;
        }
        (self.wants_poll, self.may_release) = (true, true);
        if let Some((mgid, membership)) = self.groups.answer(reply) {
            if self.port.is_some_and(|port| port.broadcast_mgid() == mgid) && !self.is_closed {
                self.check_broadcast(mgid, membership.ok_or(reply.status()));
            }
            if membership.is_none() {
                self.unreachable(Target::Group(mgid));
            }
        } else if let Some((address, path)) = self.paths.answer(reply) {
            match (self.neighbours.by_address(address), path) {
                (Some(neighbour), Some(_)) => neighbour.path = path,
                _ => self.unreachable(Target::Neighbour(address)),
            }
        }
    }

    /// Reports that an action could not be carried out. It will be asked for again, later.
    pub fn failed(&mut self, action: &Action) {
        let Some(broadcast) = self.port.map(|port| port.broadcast_mgid()) else {
            return;
        };
        match *action {
            Action::SetQKey(_) => {
                self.qkey = None;
                self.groups.reject(broadcast);
                self.disconnect(LinkDown::QueuePair);
            }
            Action::Attach(mgid, _) => {
                self.groups.attach_failed(mgid);
                if mgid == broadcast {
                    self.disconnect(LinkDown::QueuePair);
                }
            }
            _ => {}
        }
    }

    /// The next thing to do. `now` is the time on any clock that does not go back.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        let action = self.next_action(now);
        self.wants_poll = action.is_some();
        action
    }

    fn next_action(&mut self, now: Duration) -> Option<Action> {
        let expired = self.held.expire(now);
        self.transmit_drops.add(Dropped::Unreachable, expired);
        let open_port = self.port.filter(|_| !self.is_closed);
        if let Some(port) = &open_port {
            self.update_groups(port);
        }
        if self.reported_link != self.link {
            self.reported_link = self.link;
            return Some(Action::Link(self.link));
        }
        let broadcast = open_port.and_then(|port| self.groups.membership(port.broadcast_mgid()));
        if let Some(qkey) = broadcast.map(|group| group.qkey())
            && self.qkey.replace(qkey) != Some(qkey)
        {
            return Some(Action::SetQKey(qkey));
        }
        if let Some(action) = (self.groups).poll(now, self.port.as_ref(), &mut self.transactions) {
            return Some(action);
        }
        // With nothing left to do for the groups, the QP is attached to those that are joined.
        let (port, broadcast) = open_port.zip(broadcast)?;
        if self.link != Link::Up {
            (self.link, self.reported_link) = (Link::Up, Link::Up);
            return Some(Action::Link(Link::Up));
        }
        let query = self
            .paths
            .poll(now, &port, &broadcast, &mut self.transactions);
        query.map(Action::Query)
    }

    fn update_groups(&mut self, port: &Port) {
        let broadcast = port.broadcast_mgid();
        if self.subscriptions_changed {
            let others = self.subscriptions.groups().map(|group| port.mgid(group));
            let all_fit = (self.groups).set_received([broadcast].into_iter().chain(others));
            self.subscriptions_changed = !all_fit;
        }
        if self.groups.is_unanswered(broadcast, SILENT_JOINS) {
            self.disconnect(LinkDown::NoAnswer);
        }
    }

    /// The host has been told an MTU already, so a group with a smaller one is of no use.
    fn check_broadcast(&mut self, mgid: Gid, joined: Result<Membership, u16>) {
        match joined.map(|group| group.mtu() - HEADER_SIZE as u16) {
            Ok(mtu) if mtu >= self.config.mtu => {}
            Ok(mtu) => {
                self.groups.reject(mgid);
                self.disconnect(LinkDown::MtuTooSmall(mtu));
            }
            Err(status) => self.disconnect(LinkDown::Refused(status)),
        }
    }

    fn disconnect(&mut self, why: LinkDown) {
        self.link = Link::Down(why);
        self.paths.clear();
        let discarded = self.held.discard(|_| true);
        self.transmit_drops.add(Dropped::LinkDown, discarded);
        self.wants_poll = true;
    }

    fn unreachable(&mut self, target: Target) {
        let discarded = self.held.discard(|held| held == target);
        self.transmit_drops.add(Dropped::Unreachable, discarded);
    }
}
