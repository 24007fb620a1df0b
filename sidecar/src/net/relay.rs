//! Passes bytes between the agent and a destination that is not a tool.

use std::io;
use std::time::Duration;

use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::reach::Opening;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Passage, Stream};
use crate::Sidecar;
use crate::upstream::dial;

impl Sidecar {
    /// Waits until either side speaks. Gives the server's connection if the server did, as MySQL does,
    /// or if it could not be reached.
    pub(super) async fn first_word(
        &self,
        client: &mut Stream,
        passage: &Passage,
        head_start: Duration,
    ) -> Option<io::Result<TcpStream>> {
        let server_speaks = async {
            tokio::time::sleep(head_start).await;
            let server = dial(&passage.addresses).await?;
            server.peek(&mut [0]).await?;
            Ok(server)
        };
        if !client.unread.is_empty() {
            return None;
        }
        tokio::select! {
            biased;
            _ = client.look_further() => None,
            server = Box::pin(server_speaks) => Some(server),
        }
    }

    pub(super) async fn relay(
        &self,
        client: Stream,
        server: Option<io::Result<TcpStream>>,
        passage: &Passage,
    ) -> Result<(), Fault> {
        if passage.opening == Opening::Shadow {
            let attempt = Attempt::connection(Some(passage.destination.clone()));
            let mut judgement = passage.engine.would_refuse(
                attempt,
                &Fault::unknown_destination(),
                Timestamp::now(),
            );
            self.record(&passage.engine, &mut judgement).await;
            if !judgement.passes() {
                return Ok(());
            }
        }
        self.metrics.relayed(&passage.opening);
        let server = match server {
            Some(server) => server,
            None => Box::pin(dial(&passage.addresses)).await,
        };
        let Ok(server) = server
            .inspect_err(|error| tracing::warn!("cannot reach {}: {error}", passage.destination))
        else {
            // A reset is the nearest thing to the refusal that the agent would have got.
            let _ = client.socket.set_zero_linger();
            return Ok(());
        };
        let peer = server.peer_addr().ok();
        tokio::select! {
            _ = copy_both_ways(client, Stream::new(server, self.memory.clone(), None)) => Ok(()),
            () = Box::pin(self.passage_closed(passage.clone(), peer)) => Err(Fault::unknown_destination()),
        }
    }
}

/// Like Tokio's own, with buffers that are small for a quiet connection and grow for a busy one.
pub(crate) async fn copy_both_ways(
    a: impl AsyncRead + AsyncWrite,
    b: impl AsyncRead + AsyncWrite,
) -> io::Result<()> {
    let ((from_a, to_a), (from_b, to_b)) = (tokio::io::split(a), tokio::io::split(b));
    tokio::try_join!(copy(from_a, to_b), copy(from_b, to_a)).map(drop)
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    const LARGEST: usize = 128 * 1024;
    let mut buffer = Vec::with_capacity(2048);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        if buffer.len() == buffer.capacity() && buffer.len() < LARGEST {
            buffer = Vec::with_capacity(4 * buffer.len());
        }
        buffer.clear();
    }
    to.shutdown().await
}
