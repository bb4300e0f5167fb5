//! Each object by itself, on a fake card.

mod fake;
mod life_cycle;
mod objects;
