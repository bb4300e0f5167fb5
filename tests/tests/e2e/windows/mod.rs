//! The driver as Windows sees it: loading, settings, Plug and Play, and crash dumps.

mod crash_support;
mod devfund;
mod failed_starts;
mod g_stat;
mod inert_device;
mod kernel_host;
mod load;
mod settings;
mod shared_printer;
mod wrappers;
