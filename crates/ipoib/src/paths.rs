//! The path queries that are under way.

use alloc::collections::TryReserveError;
use core::time::Duration;

use ib_mad::Mad;

use crate::address::LinkAddress;
use crate::bounded::Bounded;
use crate::sa::{Membership, Path, Transaction, Transactions};
use crate::{Dropped, Port};

const MAX_QUERIES: usize = 128;
/// The next packet starts afresh.
const TRIES: u8 = 2;

struct Query {
    to: LinkAddress,
    transaction: Transaction,
    /// It stays until it is due, so that a stream of packets does not become one of queries.
    is_refused: bool,
}

pub struct PathQueries(Bounded<Query, MAX_QUERIES>);

impl PathQueries {
    pub fn new() -> Result<Self, TryReserveError> {
        Bounded::new().map(Self)
    }

    /// Sees to it that a query is under way.
    pub fn request(&mut self, to: LinkAddress) -> Result<(), Dropped> {
        let new = || Query {
            to,
            transaction: Transaction::default(),
            is_refused: false,
        };
        match self.0.find_or_push(|query| query.to == to, new) {
            Some(query) if query.is_refused => Err(Dropped::Unreachable),
            Some(_) => Ok(()),
            None => Err(Dropped::NoRoom),
        }
    }

    pub fn poll(
        &mut self,
        now: Duration,
        port: &Port,
        broadcast: &Membership,
        transactions: &mut Transactions,
    ) -> Option<Mad> {
        let is_last_try = |query: &Query| query.is_refused || query.transaction.tries == TRIES;
        (self.0).retain(|query| !(is_last_try(query) && query.transaction.is_due(now)));
        let query = (self.0.iter_mut()).find(|query| query.transaction.is_due(now))?;
        let tid = query.transaction.next_try(now, transactions);
        Some(Path::query(port, query.to.gid, broadcast, tid))
    }

    /// If `reply` answers a query: whom that was for, and the path if there is one.
    pub fn answer(&mut self, reply: &Mad) -> Option<(LinkAddress, Option<Path>)> {
        let query = (self.0.iter_mut()).find(|query| query.transaction.is_answered_by(reply))?;
        let (to, path) = (query.to, Path::from_reply(reply, query.to.gid));
        match path {
            Some(_) => _ = self.0.retain(|query| query.to != to),
            None => query.is_refused = true,
        }
        Some((to, path))
    }

    /// Asks again, and ignores what an earlier manager may still answer.
    pub fn restart(&mut self) {
        for query in self.0.iter_mut() {
            (query.transaction, query.is_refused) = (Transaction::default(), false);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
