//! The model against a small driver whose numbers are written out, so that it shares no layout with
//! the model or with the real driver.

mod agents;
mod datagrams;
mod faults;
mod host;
mod junk;
mod queues;
mod rig;
mod rules;
mod variants;
