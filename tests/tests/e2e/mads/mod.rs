//! The MAD service, and the IOCTLs that reach it.

mod agent;
mod ioctl;
mod waiting_requests;
