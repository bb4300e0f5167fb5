//! Standard input or a named pipe, read by a thread so that Ctrl-C ends a wait for more.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use crate::stop;

const CHUNK_SIZE: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 4;

/// Ends at the end of its source, or once it is time to stop.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Pipe {
    /// The thread also calls `open`, which for a FIFO waits for a writer.
    pub fn new<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::spawn(move || {
            let mut source = match open() {
                Ok(source) => source,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let mut buffer = vec![0; CHUNK_SIZE];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    result => result.map(|count| buffer[..count].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        });
        Self {
            chunks,
            current: Cursor::default(),
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            match self.chunks.recv_timeout(stop::CHECK_INTERVAL) {
                Ok(chunk) => self.current = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) if !stop::requested() => {}
                Err(_) => return Ok(0),
            }
        }
        self.current.read(buffer)
    }
}
