//! The MAD service, and the IOCTLs that reach it.

mod agent;
mod ioctl;
mod service;
mod waiting_requests;
