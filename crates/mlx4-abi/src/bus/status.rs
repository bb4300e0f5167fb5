//! What the routines return.

/// An `NTSTATUS`.
pub type Status = i32;

/// `STATUS_SUCCESS`.
pub const SUCCESS: Status = 0;
/// `STATUS_DEVICE_BUSY`: the send queue is full. Fetch completions and try again.
pub const QUEUE_FULL: Status = 0x8000_0011_u32 as i32;
/// `STATUS_NO_MORE_ENTRIES`: there is nothing to fetch.
pub const EMPTY: Status = 0x8000_001a_u32 as i32;
/// `STATUS_INVALID_HANDLE`: the object was destroyed, is of another kind or another client's, or
/// went with a stop of the adapter.
pub const BAD_HANDLE: Status = 0xc000_0008_u32 as i32;
/// `STATUS_INVALID_DEVICE_STATE`: the queue has failed. Destroy it and create it anew.
pub const OBJECT_FAILED: Status = 0xc000_0184_u32 as i32;
/// `STATUS_INVALID_PARAMETER`: a pointer is null or misaligned, or a field is out of range.
pub const INVALID: Status = 0xc000_000d_u32 as i32;
/// `STATUS_BUFFER_TOO_SMALL`: the message is longer than the buffer, and still waits.
pub const TOO_SMALL: Status = 0xc000_0023_u32 as i32;
/// `STATUS_SHARING_VIOLATION`: another agent has one of the methods, another client has IsSM, or an
/// object is still in use.
pub const IN_USE: Status = 0xc000_0043_u32 as i32;
/// `STATUS_QUOTA_EXCEEDED`: a limit on clients, buffers, agents, objects or a message's size.
pub const LIMIT: Status = 0xc000_0044_u32 as i32;
/// `STATUS_INSUFFICIENT_RESOURCES`: memory is short.
pub const NO_MEMORY: Status = 0xc000_009a_u32 as i32;
/// `STATUS_DEVICE_NOT_READY`: the adapter is powered down or has failed.
pub const NOT_RUNNING: Status = 0xc000_00a3_u32 as i32;
/// `STATUS_NOT_FOUND`: the firmware dropped a local MAD without a reply.
pub const NO_REPLY: Status = 0xc000_0225_u32 as i32;
/// `STATUS_IO_DEVICE_ERROR`: a firmware command failed.
pub const CARD_ERROR: Status = 0xc000_0185_u32 as i32;
/// `STATUS_DEVICE_REMOVED`: the adapter is gone for good, and so are the caller's buffers.
pub const REMOVED: Status = 0xc000_02b6_u32 as i32;
