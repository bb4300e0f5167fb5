//! The envelope of every input and output: a [`Header`], a body, then a list of items.
//!
//! Bodies and items grow at their end without a new [`Request::VERSION`]. The header gives their sizes, so
//! a program skips reply fields that it does not know and reads missing ones as zero. The driver
//! accepts a longer request only if the fields that it does not know are zero.

use core::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ioctl::{Error, Request};

/// A type that can be copied to and from any bytes of its size.
pub trait Plain: FromBytes + IntoBytes + Immutable {}
impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

layouts! {
    /// The start of every input and output.
    pub struct Header {
        /// The request's version.
        pub version: u32,
        /// Bytes in the body.
        pub body_size: u32,
        /// Bytes in each item.
        pub item_size: u32,
        /// Items after the body.
        pub item_count: u32,
    }
}

impl Header {
    fn describing<Body, Item>(version: u32, item_count: usize) -> Self {
        Self {
            version,
            body_size: size_of::<Body>() as u32,
            item_size: size_of::<Item>() as u32,
            item_count: item_count as u32,
        }
    }

    /// Splits a message into its header, body and items, which must account for every byte.
    fn split(message: &[u8], version: u32) -> Result<(Self, &[u8], &[u8]), Error> {
        let (header, rest) = Self::read_from_prefix(message).map_err(|_| Error::BAD_LENGTH)?;
        if header.version != version {
            return Err(Error::BAD_VERSION);
        }
        let item_bytes = u64::from(header.item_size) * u64::from(header.item_count);
        match rest.split_at_checked(header.body_size as usize) {
            Some((body, items)) if items.len() as u64 == item_bytes => Ok((header, body, items)),
            _ => Err(Error::BAD_LENGTH),
        }
    }
}

/// The input buffer for `request`.
#[cfg(feature = "std")]
pub fn encode<R: Request>(request: &R) -> Vec<u8> {
    encode_with(request, &[])
}

/// The input buffer for a request that lists `bytes`.
#[cfg(feature = "std")]
pub fn encode_with<R: Request>(request: &R, bytes: &[u8]) -> Vec<u8> {
    let header = Header {
        item_size: R::TAKES_BYTES.into(),
        ..Header::describing::<R, ()>(R::VERSION, bytes.len())
    };
    [header.as_bytes(), request.as_bytes(), bytes].concat()
}

/// Checks an input buffer and copies the request out of it. Also returns the bytes it lists.
pub fn request<R: Request>(input: &[u8]) -> Result<(R, &[u8]), Error> {
    let (header, body, bytes) = Header::split(input, R::VERSION)?;
    let (request, newer_fields) = R::read_from_prefix(body).map_err(|_| Error::BAD_LENGTH)?;
    let lists_bytes = R::TAKES_BYTES && header.item_size == 1;
    if header.item_count != 0 && !lists_bytes || newer_fields.iter().any(|&byte| byte != 0) {
        return Err(Error::NOT_SUPPORTED);
    }
    if !request.reserved_is_zero() {
        return Err(Error::BAD_PARAMETER);
    }
    Ok((request, bytes))
}

/// The size of a reply to `R` that lists `items` items.
pub const fn reply_size<R: Request>(items: usize) -> usize {
    size_of::<Header>() + size_of::<R::Reply>() + items * size_of::<R::Item>()
}

/// Builds the reply to `R` in an output buffer. Every byte that it reports has been written.
pub struct Writer<'a, R> {
    output: &'a mut [u8],
    items: usize,
    request: PhantomData<R>,
}

impl<'a, R: Request> Writer<'a, R> {
    /// Starts a reply, if `output` can hold its body. Nothing is written yet.
    pub fn new(output: &'a mut [u8]) -> Result<Self, Error> {
        let writer = Self {
            output,
            items: 0,
            request: PhantomData,
        };
        writer.require(0).map(|()| writer)
    }

    /// Fails unless `items` more items fit.
    pub fn require(&self, items: usize) -> Result<(), Error> {
        if self.output.len() < reply_size::<R>(self.items + items) {
            return Err(Error::OUTPUT_TOO_SMALL);
        }
        Ok(())
    }

    /// How many items have been added.
    pub fn len(&self) -> usize {
        self.items
    }

    /// Whether no item has been added.
    pub fn is_empty(&self) -> bool {
        self.items == 0
    }

    /// The bytes that are left for items.
    pub fn room(&self) -> usize {
        self.output
            .len()
            .saturating_sub(reply_size::<R>(self.items))
    }

    /// Whether one more item fits.
    pub fn has_room(&self) -> bool {
        self.require(1).is_ok()
    }

    /// Adds an item.
    pub fn push(&mut self, item: &R::Item) -> Result<(), Error> {
        self.write_at(reply_size::<R>(self.items), item)?;
        self.items += 1;
        Ok(())
    }

    /// Lets `fill` write items in place. It gets all the room, and returns the bytes it filled.
    pub fn extend_with<E>(
        &mut self,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<&[u8], E> {
        let room = self
            .output
            .get_mut(reply_size::<R>(self.items)..)
            .unwrap_or_default();
        let filled = fill(room)?.min(room.len());
        self.items += filled.checked_div(size_of::<R::Item>()).unwrap_or(0);
        Ok(room.get(..filled).unwrap_or_default())
    }

    /// Writes the header and the body, and returns the length of the reply.
    pub fn finish(mut self, body: &R::Reply) -> Result<usize, Error> {
        self.write_at(
            0,
            &Header::describing::<R::Reply, R::Item>(R::VERSION, self.items),
        )?;
        self.write_at(size_of::<Header>(), body)?;
        Ok(reply_size::<R>(self.items))
    }

    fn write_at(&mut self, offset: usize, value: &impl Plain) -> Result<(), Error> {
        let rest = self.output.get_mut(offset..).unwrap_or_default();
        value
            .write_to_prefix(rest)
            .map_err(|_| Error::OUTPUT_TOO_SMALL)
    }
}

/// A reply to `R`, as a program reads it.
pub struct Reply<'a, R: Request> {
    /// The fixed part.
    pub body: R::Reply,
    item_size: usize,
    items: &'a [u8],
}

impl<'a, R: Request> Reply<'a, R> {
    /// Checks the bytes that an IOCTL returned.
    pub fn parse(output: &'a [u8]) -> Result<Self, Error> {
        let (header, body, items) = Header::split(output, R::VERSION)?;
        Ok(Self {
            body: resized(body),
            item_size: header.item_size as usize,
            items,
        })
    }

    /// The items as they are in the output.
    pub fn item_bytes(&self) -> &'a [u8] {
        self.items
    }

    /// The items after the body.
    pub fn items(&self) -> impl Iterator<Item = R::Item> + use<'a, R> {
        self.items.chunks_exact(self.item_size.max(1)).map(resized)
    }
}

/// Reads a `T` that an older or a newer driver wrote.
pub(super) fn resized<T: Plain>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    for (to, from) in value.as_mut_bytes().iter_mut().zip(bytes) {
        *to = *from;
    }
    value
}
