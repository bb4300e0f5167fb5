//! The interface against a model of the SA, the RFCs' layouts and tshark.

mod exercise;
mod frames;
mod fuzz;
mod limits;
mod link;
mod multicast;
mod rig;
mod unicast;
mod wireshark;
