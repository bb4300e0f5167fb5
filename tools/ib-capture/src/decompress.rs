//! The compressions that Wireshark reads. Each decoder reads one frame after another, as joined
//! files hold them, and reports a stream that is cut off as [`ErrorKind::UnexpectedEof`].

use std::io::{self, BufRead, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// What the first bytes of a file say about it.
pub(crate) enum Compression {
    Gzip,
    Lz4,
    Zstd,
    Unsupported(&'static str),
}

impl Compression {
    pub const MAGIC_SIZE: usize = 8;

    pub fn recognise(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ if head.starts_with(b"\xfd7zXZ\0") => Self::Unsupported("xz"),
            _ if head.starts_with(b"BZh91AY") => Self::Unsupported("bzip2"),
            _ if head.starts_with(b"PK\x03\x04") => Self::Unsupported("zip"),
            _ => return None,
        })
    }

    /// The decompressed bytes of `source`, or the name of a compression that is not read.
    pub fn decoder<'a>(
        self,
        source: impl BufRead + 'a,
    ) -> Result<Box<dyn Read + 'a>, &'static str> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Lz4 => Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(source))),
            Self::Zstd => Box::new(Zstd {
                source,
                frame: FrameDecoder::new(),
                is_cut_off: false,
            }),
            Self::Unsupported(name) => return Err(name),
        })
    }
}

struct Lz4<R: Read>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            // The decoder gives 0 at the end of every frame.
            let count = self.0.read(out)?;
            if count > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}

struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
    is_cut_off: bool,
}

impl<R: BufRead> Zstd<R> {
    /// An empty last block, and a checksum.
    const END_OF_FRAME: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

    /// Decodes the next frame's header or the next block.
    fn step(&mut self) -> io::Result<()> {
        let result = if self.frame.is_finished() {
            self.frame.reset(&mut self.source)
        } else {
            let one_block = BlockDecodingStrategy::UptoBlocks(1);
            (self.frame.decode_blocks(&mut self.source, one_block)).map(drop)
        };
        match result {
            Ok(()) => {}
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                let mut skipped = self.source.by_ref().take(length.into());
                self.is_cut_off = io::copy(&mut skipped, &mut io::sink())? < length.into();
            }
            Err(_) if self.source.fill_buf()?.is_empty() => {
                self.is_cut_off = true;
                // The decoder holds back a window of megabytes until its frame ends.
                if !self.frame.is_finished() {
                    let end = &Self::END_OF_FRAME[..];
                    (self.frame.decode_blocks(end, BlockDecodingStrategy::All))
                        .map_err(io::Error::other)?;
                }
            }
            Err(error) => return Err(io::Error::other(format!("zstd: {error}"))),
        }
        Ok(())
    }

    fn verify_checksum(&self) -> io::Result<()> {
        match self.frame.get_checksum_from_data() {
            Some(stored) if self.frame.get_calculated_checksum() != Some(stored) => {
                Err(io::Error::other("zstd: a frame's checksum is wrong"))
            }
            _ => Ok(()),
        }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if self.is_cut_off {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if self.frame.is_finished() {
                self.verify_checksum()?;
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
            }
            self.step()?;
        }
        self.frame.read(out)
    }
}
