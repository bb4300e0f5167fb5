//! What `mlx4_bus` offers to programs ([`ioctl`]) and to child drivers ([`bus`]).

#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]

pub mod bus;
pub mod ioctl;
