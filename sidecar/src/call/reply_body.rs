//! A reply's body on its way to the agent. When it ends, the call's outcome is recorded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::{BoxFuture, select};
use futures::{FutureExt, Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use super::flight::Flight;
use crate::upstream::{Lease, root_cause};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct ReplyBody {
    source: Source,
    /// Ends the body early, with the reason.
    cut_off: Option<BoxFuture<'static, &'static str>>,
    flight: Option<Flight>,
    ended: bool,
    /// Held back for one turn, in which the pieces before it are written if the agent has room for them.
    error: Option<BoxError>,
    /// An HTTP/2 stream counts as a connection until its reply ends.
    pub permit: Option<OwnedSemaphorePermit>,
}

enum Source {
    Bytes(Bytes),
    Server(Incoming, Lease),
    Rewritten(UnsyncBoxBody<Bytes, BoxError>),
}

impl ReplyBody {
    fn new(source: Source) -> Self {
        Self { source, cut_off: None, flight: None, ended: false, error: None, permit: None }
    }

    pub fn empty() -> Self {
        Self::whole(Bytes::new())
    }

    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::new(Source::Bytes(bytes.into()))
    }

    pub fn from_server(body: Incoming, lease: Lease) -> Self {
        Self::new(Source::Server(body, lease))
    }

    pub fn rewritten(body: UnsyncBoxBody<Bytes, BoxError>) -> Self {
        Self::new(Source::Rewritten(body))
    }

    pub fn of_stream(pieces: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Self {
        Self::rewritten(StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync())
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.source, Source::Bytes(_))
    }

    pub(super) fn cut_off_when(&mut self, reason: BoxFuture<'static, &'static str>) {
        self.cut_off = Some(match self.cut_off.take() {
            Some(other) => select(other, reason).map(|first| first.factor_first().0).boxed(),
            None => reason,
        });
    }

    pub(super) fn report_to(&mut self, flight: Flight) {
        self.flight = Some(flight);
    }

    fn poll_source(
        &mut self,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(Poll::Ready(reason)) =
            self.cut_off.as_mut().map(|reason| reason.as_mut().poll(context))
        {
            self.cut_off = None;
            return Poll::Ready(Some(Err(reason.into())));
        }
        match &mut self.source {
            Source::Bytes(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Source::Server(body, lease) => {
                let mut frame = Pin::new(&mut *body).poll_frame(context);
                if frame.is_pending() {
                    lease.hurry();
                    frame = Pin::new(body).poll_frame(context);
                }
                frame.map_err(Into::into)
            }
            Source::Rewritten(body) => Pin::new(body).poll_frame(context),
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        match ready!(self.poll_source(context)).transpose() {
            Ok(frame) => {
                self.ended = frame.as_ref().is_none_or(Frame::is_trailers);
                Poll::Ready(frame.map(Ok))
            }
            Err(error) => {
                if let Some(flight) = &mut self.flight {
                    flight.end(Err(root_cause(error.as_ref()).to_string()));
                }
                self.error = Some(error);
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none()
            && match &self.source {
                Source::Bytes(bytes) => bytes.is_empty(),
                Source::Server(body, _) => body.is_end_stream(),
                Source::Rewritten(body) => self.ended || body.is_end_stream(),
            }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Server(body, _) => body.size_hint(),
            Source::Rewritten(body) => body.size_hint(),
        }
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        if !self.ended && self.size_hint().exact() != Some(0) && !self.is_end_stream() {
            return;
        }
        if let Source::Server(_, lease) = &mut self.source {
            lease.release();
        }
        if let Some(flight) = &mut self.flight {
            flight.end(Ok(()));
        }
    }
}
