//! A buffered, decompressed byte stream that is read one record at a time.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};

use pcap_parser::nom::{self, IResult, Needed};

use crate::Error;
use crate::decompress::Compression;

/// Small enough to stay in the processor's cache between the read and the parse.
const READ_SIZE: usize = 128 << 10;

/// What a parser makes of the bytes that have arrived.
pub(crate) enum Parsed<T> {
    /// A record of this length.
    Record(usize, T),
    /// The record has at least this length.
    Incomplete(usize),
    Damaged(&'static str),
}

impl<T> Parsed<T> {
    /// Runs one of `pcap_parser`'s parsers on `bytes`, and takes what is wanted from its result.
    #[inline(always)]
    pub fn by<'a, R, E>(
        parser: impl FnOnce(&'a [u8]) -> IResult<&'a [u8], R, E>,
        bytes: &'a [u8],
        take: impl FnOnce(R) -> T,
    ) -> Self {
        match parser(bytes) {
            Ok((rest, record)) => Self::Record(bytes.len() - rest.len(), take(record)),
            Err(nom::Err::Incomplete(Needed::Size(more))) => {
                Self::Incomplete(bytes.len().saturating_add(more.get()))
            }
            Err(nom::Err::Incomplete(Needed::Unknown)) => Self::Incomplete(bytes.len() + 1),
            Err(_) => Self::Damaged("a record's header is not valid"),
        }
    }
}

/// The bytes of a file or a pipe, decompressed if they are gzip, zstd or lz4. It never seeks.
pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
    /// The compressed stream ended before its trailer.
    is_cut_off: bool,
}

impl<'a> Input<'a> {
    /// Reads the first bytes of `source` to see whether it is compressed.
    pub fn new(source: impl Read + 'a) -> Result<Self, Error> {
        let mut input = Self::plain(Box::new(source));
        let Some(compression) = Compression::recognise(input.peek(Compression::MAGIC_SIZE)?) else {
            return Ok(input);
        };
        input.buffer.truncate(input.end);
        let rest = BufReader::with_capacity(READ_SIZE, input.source);
        let decoder = compression.decoder(Cursor::new(input.buffer).chain(rest));
        Ok(Self::plain(decoder.map_err(Error::Compressed)?))
    }

    fn plain(source: Box<dyn Read + 'a>) -> Self {
        Self {
            source,
            buffer: vec![0; READ_SIZE],
            start: 0,
            end: 0,
            offset: 0,
            is_cut_off: false,
        }
    }

    /// The next `length` bytes, which stay unread; fewer only at the end of the input.
    #[inline]
    pub fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.buffered() < length {
            self.fill(length)?;
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + length)])
    }

    /// How many bytes can be read without waiting for the source.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.end - self.start
    }

    /// Whether a compressed stream has ended before its trailer.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// Reads the next record, of at most `limit` bytes. Returns its length and what `parse` made of
    /// it, or `None` at a clean end.
    #[inline(always)]
    pub(crate) fn record<T>(
        &mut self,
        limit: usize,
        mut parse: impl FnMut(&[u8]) -> Parsed<T>,
    ) -> Result<Option<(usize, T)>, Error> {
        loop {
            let offset = self.offset;
            let cause = match parse(&self.buffer[self.start..self.end]) {
                Parsed::Record(length, record) => {
                    self.advance(length);
                    return Ok(Some((length, record)));
                }
                Parsed::Incomplete(length) if length <= limit => {
                    match self.peek(length)?.len() {
                        arrived if arrived == length => continue,
                        0 if !self.is_cut_off => return Ok(None),
                        _ => return Err(Error::CutOff { offset }),
                    };
                }
                Parsed::Incomplete(_) => format!("a record has more than {} MiB", limit >> 20),
                Parsed::Damaged(cause) => cause.into(),
            };
            return Err(Error::Damaged { offset, cause });
        }
    }

    /// The last `length` bytes of the record just read.
    #[inline]
    pub(crate) fn last(&self, length: usize) -> &[u8] {
        &self.buffer[self.start - length..self.start]
    }

    /// The error for the record just read, which has `length` bytes.
    pub(crate) fn damaged(&self, length: usize, cause: &str) -> Error {
        Error::Damaged {
            offset: self.offset - length as u64,
            cause: cause.into(),
        }
    }

    #[inline]
    fn advance(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    #[cold]
    fn fill(&mut self, length: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.buffered());
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
        while self.end < length && !self.is_cut_off {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.is_cut_off = true,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Read for Input<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.peek(1)?;
        let count = out.len().min(self.buffered());
        self.advance(count);
        out[..count].copy_from_slice(self.last(count));
        Ok(count)
    }
}
