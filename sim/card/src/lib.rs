//! A strict model of a ConnectX adapter.
