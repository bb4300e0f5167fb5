//! Fabric diagnosis.

#![forbid(unsafe_code)]

pub mod link;
