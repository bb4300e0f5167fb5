//! A buffered byte stream that undoes gzip.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use crate::Error;

/// Small enough to stay in the processor's cache between the read and the parse.
const READ_SIZE: usize = 128 << 10;

const GZIP: &[u8] = b"\x1f\x8b\x08";
const OTHER_COMPRESSIONS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"BZh91AY", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

/// The bytes of a file or a pipe, decompressed if they are gzip. It never seeks.
pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
    /// The gzip stream ended without its trailer.
    cut_off: bool,
}

impl<'a> Input<'a> {
    /// Reads the first bytes of `source` to see whether it is compressed.
    pub fn new(source: impl Read + 'a) -> Result<Self, Error> {
        let mut input = Self::plain(source);
        let head = input.peek(8)?;
        if let Some((_, name)) = OTHER_COMPRESSIONS
            .iter()
            .find(|(magic, _)| head.starts_with(magic))
        {
            return Err(Error::Compressed(name));
        }
        if head.starts_with(GZIP) {
            input.buffer.truncate(input.end);
            let whole = Cursor::new(input.buffer).chain(input.source);
            input = Self::plain(MultiGzDecoder::new(whole));
        }
        Ok(input)
    }

    fn plain(source: impl Read + 'a) -> Self {
        Self {
            source: Box::new(source),
            buffer: vec![0; READ_SIZE],
            start: 0,
            end: 0,
            offset: 0,
            cut_off: false,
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

    /// How many bytes have been read.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// The header of the next record, which stays unread, or `None` at a clean end.
    #[inline]
    pub(crate) fn header<const N: usize>(&mut self) -> Result<Option<[u8; N]>, Error> {
        let head = self.peek(N)?;
        match (head.first_chunk().copied(), head.len()) {
            (Some(header), _) => Ok(Some(header)),
            (None, 0) if !self.cut_off => Ok(None),
            (None, _) => Err(self.cut_off_here()),
        }
    }

    /// Reads a whole record.
    #[inline]
    pub(crate) fn record(&mut self, length: usize) -> Result<&[u8], Error> {
        if self.peek(length)?.len() < length {
            return Err(self.cut_off_here());
        }
        self.advance(length);
        Ok(self.last(length))
    }

    /// The last `length` bytes of the record just read.
    #[inline]
    pub(crate) fn last(&self, length: usize) -> &[u8] {
        &self.buffer[self.start - length..self.start]
    }

    /// Passes over a record of any size without holding it in memory.
    pub(crate) fn skip(&mut self, length: u64) -> Result<(), Error> {
        let cut_off = self.cut_off_here();
        let skipped = io::copy(&mut self.take(length), &mut io::sink())?;
        if skipped < length {
            Err(cut_off)
        } else {
            Ok(())
        }
    }

    pub(crate) fn cut_off_here(&self) -> Error {
        Error::CutOff {
            offset: self.offset,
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
        while self.end < length && !self.cut_off {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.cut_off = true,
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
