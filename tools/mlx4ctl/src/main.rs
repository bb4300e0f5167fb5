//! The command line of mlx4_bus.

fn main() {}
