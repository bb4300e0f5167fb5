//! Tests of the crate through its public interface.

mod events;
mod filter;
mod fixtures;
mod printer;
mod ring;
mod settings;
mod text;
