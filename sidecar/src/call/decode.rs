//! Undoes a `Content-Encoding`, within a bound.

use std::io::{self, Write};

use callward_engine::fault::Fault;
use flate2::write::{GzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

pub(crate) enum Decoder {
    Gzip(GzDecoder<Bounded>),
    Deflate(ZlibDecoder<Bounded>),
}

pub(crate) struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    /// Absent for a body that is not encoded. `limit` bounds what one piece may expand to.
    pub fn of(headers: &HeaderMap, limit: usize) -> Result<Option<Self>, Fault> {
        let mut encodings = headers.get_all(CONTENT_ENCODING).into_iter();
        let Some(encoding) = encodings.next() else { return Ok(None) };
        if encodings.next().is_some() {
            return Err(Fault::malformed("The body must be compressed no more than once."));
        }
        let out = Bounded { bytes: Vec::new(), limit };
        match encoding.as_bytes().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip(GzDecoder::new(out)))),
            b"deflate" => Ok(Some(Self::Deflate(ZlibDecoder::new(out)))),
            _ => Err(Fault::malformed("The body must be uncompressed, or use gzip or deflate.")),
        }
    }

    /// Bytes after the end of the compressed stream are a fault: some servers would read on.
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, Fault> {
        let (result, out) = match self {
            Self::Gzip(decoder) => {
                (decoder.write_all(piece).and_then(|()| decoder.flush()), decoder.get_mut())
            }
            Self::Deflate(decoder) => {
                (decoder.write_all(piece).and_then(|()| decoder.flush()), decoder.get_mut())
            }
        };
        match result {
            Ok(()) => Ok(std::mem::take(&mut out.bytes)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(Fault::too_large("The decompressed body", out.limit, "bytes"))
            }
            Err(_) => Err(Fault::malformed("The body could not be decompressed.")),
        }
    }
}
