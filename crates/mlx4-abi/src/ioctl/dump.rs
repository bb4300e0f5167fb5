//! Reading the card's contexts and queue entries.

use crate::ioctl::{Request, code};

layouts! {
    /// Lists the bytes of an object, as the card has them. The output must have room for
    /// [`Self::MAX_BYTES`].
    pub struct Dump {
        /// The number of a `connectx::dump::Kind`, which says how the other fields are used.
        pub kind: u8,
        /// 1 or 2.
        pub port: u8,
        /// 0 or 1.
        pub qp: u8,
        /// 1 to print the dump to the kernel debugger as well.
        pub to_debugger: u8,
        /// How many entries.
        pub count: u32,
        /// Which object.
        pub id: u64,
    }

    /// The reply to [`Dump`].
    pub struct Dumped {
        /// The bus address of a ring's entry, or the ICM address of a table's.
        pub address: u64,
    }
}

impl Dump {
    /// No dump is longer.
    pub const MAX_BYTES: usize = 4096;
}

impl Request for Dump {
    const CODE: u32 = code(0x31);
    type Reply = Dumped;
    type Item = u8;

    fn reserved_is_zero(&self) -> bool {
        self.to_debugger <= 1
    }
}
