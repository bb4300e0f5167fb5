//! The trace, in the debugger, the ring and ETW.

mod etw;
mod laps;
mod readers;
mod sweep;
mod trace_bits;
mod trace_faults;
mod verdicts;
