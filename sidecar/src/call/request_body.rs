//! A request's body on its way to the server: what was read already, then the rest as it comes.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use callward_engine::fault::Fault;
use callward_engine::normalize::FormWatch;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::BoxError;

#[derive(Default)]
pub(crate) struct RequestBody {
    read: Bytes,
    /// Boxed to keep small the common body, which is read whole and has no trailers.
    more: Option<Box<More>>,
}

struct More {
    rest: Option<Incoming>,
    trailers: Option<HeaderMap>,
    watch: Option<(FormWatch, Alarm)>,
}

/// Set when a body is stopped on its way. HTTP/2 would not pass the fault on in its error.
pub(super) type Alarm = Arc<OnceLock<Fault>>;

impl RequestBody {
    pub fn new(
        read: Bytes,
        rest: Option<Incoming>,
        trailers: Option<HeaderMap>,
        watch: Option<FormWatch>,
    ) -> Self {
        let watch = watch.map(|watch| (watch, Alarm::default()));
        let has_more = rest.is_some() || trailers.is_some() || watch.is_some();
        Self { read, more: has_more.then(|| Box::new(More { rest, trailers, watch })) }
    }

    pub(super) fn alarm(&self) -> Option<Alarm> {
        self.more.as_ref()?.watch.as_ref().map(|(_, alarm)| alarm.clone())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let read =
            Some(std::mem::take(&mut self.read)).filter(|read| !read.is_empty()).map(Frame::data);
        let Some(more) = &mut self.more else { return Poll::Ready(read.map(Ok)) };
        let frame = match (read, &mut more.rest) {
            (Some(frame), _) => Some(frame),
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(context)).transpose()?,
            (None, None) => more.trailers.take().map(Frame::trailers),
        };
        if let Some(((watch, alarm), data)) =
            more.watch.as_mut().zip(frame.as_ref().and_then(Frame::data_ref))
        {
            watch.check(data).map_err(|fault| alarm.get_or_init(|| fault).clone())?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && self.more.as_ref().is_none_or(|more| {
                more.trailers.is_none() && more.rest.as_ref().is_none_or(Body::is_end_stream)
            })
    }

    fn size_hint(&self) -> SizeHint {
        let more = self.more.as_ref().map_or(Some(0), |more| match &more.rest {
            _ if more.trailers.is_some() => None,
            Some(rest) => rest.size_hint().exact(),
            None => Some(0),
        });
        more.map(|more| SizeHint::with_exact(self.read.len() as u64 + more)).unwrap_or_default()
    }
}
