//! Reads a reply whole, within a bound.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body, Frame};

use super::{BoxError, Decoder, ReplyBody, forget_bytes};
use crate::Sidecar;
use crate::memory::{MODEST, Reservation, SMALL};

pub(crate) enum Gathered {
    Whole(Whole),
    /// All of it still, as a stream.
    TooLarge(ReplyBody),
}

pub(crate) struct Whole {
    pub bytes: Bytes,
    pub trailers: Option<HeaderMap>,
    _reservation: Option<Reservation>,
}

impl Whole {
    pub fn into_body(self) -> ReplyBody {
        let Some(trailers) = self.trailers else { return ReplyBody::whole(self.bytes) };
        let frames = stream::iter([Ok(Frame::data(self.bytes)), Ok(Frame::trailers(trailers))]);
        ReplyBody::rewritten(StreamBody::new(frames).boxed_unsync())
    }
}

impl ReplyBody {
    pub async fn gather(mut self, sidecar: &Sidecar, limit: usize) -> Result<Gathered, BoxError> {
        let (mut bytes, mut trailers, mut reservation) = (Vec::new(), None, None);
        let mut room = SMALL;
        loop {
            let hint = self.size_hint();
            let at_least =
                bytes.len().saturating_add(usize::try_from(hint.lower()).unwrap_or(usize::MAX));
            if at_least > limit {
                let read = stream::iter([Ok(Frame::data(bytes.into()))]);
                let frames = StreamBody::new(read.chain(BodyStream::new(self)));
                return Ok(Gathered::TooLarge(Self::rewritten(frames.boxed_unsync())));
            }
            if at_least > room {
                reservation = Some(sidecar.memory.reserve_reply(at_least).await);
                room = if at_least <= MODEST { MODEST } else { usize::MAX };
                bytes.reserve(at_least - bytes.len());
            }
            match self.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => bytes.extend_from_slice(&data),
                Some(Err(frame)) => trailers = frame.into_trailers().ok(),
                None => {
                    return Ok(Gathered::Whole(Whole {
                        bytes: bytes.into(),
                        trailers,
                        _reservation: reservation,
                    }));
                }
            }
        }
    }
}

/// The reply uncompressed, if the server compressed it though asked not to. Absent if that cannot
/// be undone. `limit` bounds what one piece may expand to.
pub(crate) fn decoded(reply: Response<ReplyBody>, limit: usize) -> Option<Response<ReplyBody>> {
    let Some(mut decoder) = Decoder::of(reply.headers(), limit).ok()? else { return Some(reply) };
    let (mut head, body) = reply.into_parts();
    head.headers.remove(CONTENT_ENCODING);
    forget_bytes(&mut head.headers);
    let pieces = body.into_data_stream().and_then(move |piece| {
        std::future::ready(decoder.push(&piece).map(Bytes::from).map_err(Into::into))
    });
    Some(Response::from_parts(head, ReplyBody::of_stream(pieces)))
}
