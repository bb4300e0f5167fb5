//! Datagram verbs for child drivers: checked handles and quotas on top of the card's objects.

mod control;
mod handles;
mod queues;
mod table;

pub use self::control::Verbs;
pub use self::queues::CqCallback;
pub use self::table::VerbsTable;
