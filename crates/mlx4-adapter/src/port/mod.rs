//! One port: what its spin lock protects. Nothing here waits or sends a firmware command.

mod buffers;
mod clients;
mod complete;
mod link;
mod mad_service;
mod post;
mod queues;
mod state;
mod trace;
mod unanswered;

pub use self::clients::{Client, ClientId, Wake};
pub use self::link::LinkLayer;
pub use self::post::RawSend;
pub use self::queues::{
    CQ_SIZE, FirstError, MadQueue, Queues, RECEIVES, SENDS, STAGING_BYTES, Traffic,
};
pub use self::state::{Port, SharedPort, Task, free_unused_buffers};
pub use self::trace::Received;
