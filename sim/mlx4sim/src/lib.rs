//! Runs mlx4_bus.sys against modelled cards and a simulated fabric.
