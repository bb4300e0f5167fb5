//! The end-to-end tests of the built driver, in one program so that the simulator is linked once.

mod bus_interface;
mod commands;
mod decode;
mod diagnosis;
mod health;
mod mads;
mod miniport;
mod simulator;
mod trace;
mod windows;
