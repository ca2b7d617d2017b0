//! Inflates a gzipped body as its frames arrive, a bounded piece at a time.

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use std::io::{self, BufRead, Read};

/// However well a frame is compressed, no more than this is made of it at once.
const PIECE_LEN: usize = 32 << 10;

pub(crate) struct Inflater(MultiGzDecoder<Feed>);

#[derive(Debug)]
pub(crate) enum Inflated {
    Piece(Bytes),
    NeedsFrame,
    /// The body has ended, and its checksum is right.
    Verified,
    /// The body has ended before its checksum.
    Truncated,
    Corrupt(io::Error),
}

impl Inflater {
    pub fn new() -> Self {
        Self(MultiGzDecoder::new(Feed { frame: Bytes::new(), is_last: false }))
    }

    /// Takes the next frame, after [`Inflated::NeedsFrame`].
    pub fn push(&mut self, frame: Bytes) {
        debug_assert!(self.0.get_ref().frame.is_empty());
        self.0.get_mut().frame = frame;
    }

    /// Says that no more frames will come.
    pub fn finish(&mut self) {
        self.0.get_mut().is_last = true;
    }

    pub fn next(&mut self) -> Inflated {
        let mut piece = vec![0; PIECE_LEN];
        match self.0.read(&mut piece) {
            Ok(0) => Inflated::Verified,
            Ok(len) => {
                piece.truncate(len);
                Inflated::Piece(piece.into_boxed_slice().into())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Inflated::NeedsFrame,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Inflated::Truncated,
            Err(error) => Inflated::Corrupt(error),
        }
    }
}

/// A reader that would block between frames.
struct Feed {
    frame: Bytes,
    is_last: bool,
}

impl BufRead for Feed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.frame.is_empty() && !self.is_last { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(&self.frame) }
    }

    fn consume(&mut self, len: usize) {
        self.frame.advance(len);
    }
}

impl Read for Feed {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}
