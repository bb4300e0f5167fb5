//! Integers in the byte order of the machine that wrote a file.

/// The byte order of a pcap file or a pcapng section.
#[derive(Clone, Copy, Default)]
pub(super) enum Order {
    #[default]
    Little,
    Big,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(self, bytes: &[u8], offset: usize) -> Option<$name> {
            let raw = *bytes.get(offset..)?.first_chunk()?;
            Some(match self {
                Self::Little => $name::from_le_bytes(raw),
                Self::Big => $name::from_be_bytes(raw),
            })
        }
    )*};
}

impl Order {
    /// The order in which the first four bytes read as `magic`.
    pub fn of(bytes: &[u8], magic: u32) -> Option<Self> {
        [Self::Little, Self::Big]
            .into_iter()
            .find(|order| order.u32(bytes, 0) == Some(magic))
    }

    integers!(u16, u32, u64);
}
