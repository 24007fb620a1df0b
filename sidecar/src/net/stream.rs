//! A TCP connection whose first bytes can be looked at, and which gives way when memory runs out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::memory::Memory;

/// A peer that has sent this much with no answer is making the HTTP library's buffers grow.
const BULK: usize = 8 * 1024;
const SMALL_WRITE: usize = 2 * 1024;

pub(crate) struct Stream {
    /// Bytes that were looked at and are still to be read.
    pub unread: BytesMut,
    pub socket: TcpStream,
    memory: Memory,
    read_since_write: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Stream {
    pub fn new(socket: TcpStream, memory: Memory, permit: Option<OwnedSemaphorePermit>) -> Self {
        // Without it, small replies can wait 40 ms for an acknowledgement.
        let _ = socket.set_nodelay(true);
        Self { unread: BytesMut::new(), socket, memory, read_since_write: 0, _permit: permit }
    }

    /// Adds to `unread`. False at the end of the stream.
    pub async fn look_further(&mut self) -> io::Result<bool> {
        self.socket.readable().await?;
        self.check_room(self.unread.len())?;
        self.unread.reserve(2048);
        Ok(self.socket.read_buf(&mut self.unread).await? > 0)
    }

    fn check_room(&self, held: usize) -> io::Result<()> {
        if held < BULK || self.memory.has_room_for_bulk() {
            Ok(())
        } else {
            Err(io::ErrorKind::OutOfMemory.into())
        }
    }
}

/// Whether a failure comes from a stream that gave way.
pub(crate) fn is_shed(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::OutOfMemory)
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            self.unread.copy_to_slice(buffer.initialize_unfilled_to(count));
            buffer.advance(count);
            if self.unread.is_empty() {
                self.unread = BytesMut::new();
            }
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        let count = buffer.filled().len() - before;
        self.read_since_write = self.read_since_write.saturating_add(count);
        Poll::Ready(
            self.check_room(self.read_since_write).inspect_err(|_| buffer.set_filled(before)),
        )
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.read_since_write = 0;
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        // For a small head and body, one copy and `send` cost less than the kernel's `writev`.
        let mut joined = [0; SMALL_WRITE];
        let length = slices.iter().map(|slice| slice.len()).sum();
        if let Some(joined) = joined.get_mut(..length) {
            let mut rest = &mut *joined;
            slices.iter().for_each(|slice| rest.put_slice(slice));
            return self.poll_write(context, joined);
        }
        self.read_since_write = 0;
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
