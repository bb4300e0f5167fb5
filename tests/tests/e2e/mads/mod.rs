//! The MAD service, and the IOCTLs that reach it.

mod agent;
mod burst;
mod ioctl;
mod programs;
mod service;
mod waiting_requests;
