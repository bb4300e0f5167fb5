//! libibumad on `mlx4_bus`: the library through which OpenSM and the InfiniBand diagnostic programs
//! send and receive MADs.
//!
//! On Windows it is `libibumad.dll`, with WinOFED's ABI. On Linux it is `libibumad.so.3`, with
//! rdma-core's, and reaches the driver in the simulator. The two have the same functions, but differ
//! in every structure and in some results; `abi` holds those differences.
//!
//! Transaction IDs, timeouts, retries and RMPP are the driver's work.

#[cfg_attr(unix, path = "abi/linux.rs")]
#[cfg_attr(windows, path = "abi/windows.rs")]
mod abi;
mod adapter;
mod error;
mod exports;
mod port;
mod queue;
