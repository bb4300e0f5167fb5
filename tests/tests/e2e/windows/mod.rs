//! The driver as Windows sees it: loading, settings, Plug and Play, and crash dumps.

mod crash_support;
mod devfund;
mod g_stat;
mod kernel_host;
mod load;
mod settings;
mod shared_printer;
