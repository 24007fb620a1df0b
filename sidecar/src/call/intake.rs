//! Reads as much of a request's body as its decision and its record need. The rest streams.

use bytes::{Bytes, BytesMut};
use callward_engine::fault::Fault;
use callward_engine::normalize::{Body as View, FormWatch, MediaType};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::{Decoder, RequestBody, too_slow};
use crate::Sidecar;
use crate::memory::{Reservation, SMALL, overloaded};
use crate::net::is_shed;

/// Up to this size a body is read for its record even if it does not claim to hold fields.
const WORTH_A_LOOK: usize = 1024 * 1024;

pub(super) struct Intake {
    read: Bytes,
    trailers: Option<HeaderMap>,
    /// Absent once the end has been read.
    rest: Option<Incoming>,
    decoded: Option<Bytes>,
    state: State,
    reservation: Option<Reservation>,
}

enum State {
    /// With the fault to report if the body turns out to be needed.
    Unread(Option<Fault>),
    Whole,
    Failed(Fault),
}

/// Gives a reservation back only when the last of its bytes has been sent on.
struct Reserved(Bytes, #[expect(dead_code, reason = "held to be dropped")] Reservation);

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Intake {
    pub fn new(body: Incoming) -> Self {
        let rest = Some(body).filter(|body| !body.is_end_stream());
        let state = if rest.is_some() { State::Unread(None) } else { State::Whole };
        Self { read: Bytes::new(), trailers: None, rest, decoded: None, state, reservation: None }
    }

    pub fn whole(read: Bytes) -> Self {
        Self {
            read,
            trailers: None,
            rest: None,
            decoded: None,
            state: State::Whole,
            reservation: None,
        }
    }

    /// With a body that is not compressed, in place of one that was read whole.
    pub fn replace(&mut self, head: &mut Parts, body: Bytes) {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        (self.read, self.decoded, self.trailers) = (body, None, None);
    }

    pub fn view(&self) -> View<'_> {
        match &self.state {
            State::Unread(_) => View::Unread,
            State::Whole => View::Whole(self.decoded.as_ref().unwrap_or(&self.read)),
            State::Failed(fault) => View::Failed(fault),
        }
    }

    /// A larger body has a buffer of its own already.
    pub fn release_read_buffer(&mut self) {
        if self.read.len() <= SMALL {
            self.read = Bytes::copy_from_slice(&self.read);
        }
    }

    pub fn streams(&self) -> bool {
        self.rest.is_some()
    }

    pub async fn read_if_useful(&mut self, sidecar: &Sidecar, head: &Parts) {
        let Some(rest) = &self.rest else { return };
        let is_short = rest.size_hint().exact().is_some_and(|length| length <= WORTH_A_LOOK as u64);
        if head.headers.contains_key(CONTENT_ENCODING) && FormWatch::of(head).is_some() {
            // A compressed form cannot be watched as it streams.
            self.read_all(sidecar, head).await;
        } else if is_short
            || matches!(MediaType::of(&head.headers), MediaType::Json | MediaType::Form)
        {
            self.read(sidecar, head).await;
        }
    }

    pub async fn read_all(&mut self, sidecar: &Sidecar, head: &Parts) {
        if let State::Unread(None) = self.state {
            self.read(sidecar, head).await;
        }
        if let State::Unread(fault) = &mut self.state {
            self.state = State::Failed(fault.take().unwrap_or_else(Fault::internal));
        }
    }

    async fn read(&mut self, sidecar: &Sidecar, head: &Parts) {
        let mut buffer = BytesMut::new();
        let filled = timeout(sidecar.read_timeout(), self.fill(sidecar, &mut buffer)).await;
        if !buffer.is_empty() {
            self.read = buffer.freeze();
        }
        let is_queued = self.reservation.is_none()
            && self.rest.as_ref().is_some_and(|rest| rest.size_hint().lower() > SMALL as u64);
        self.state = match filled {
            Ok(State::Whole) => self.decode(sidecar, head),
            Ok(state) => state,
            // Streaming it instead would let a slow sender keep its arguments out of the record.
            Err(_) => State::Failed(if is_queued { overloaded() } else { too_slow() }),
        };
    }

    /// A body that comes in one piece stays in `self.read` uncopied; a longer one gathers in `buffer`.
    async fn fill(&mut self, sidecar: &Sidecar, buffer: &mut BytesMut) -> State {
        let limit = sidecar.limits.body_bytes;
        while let Some(rest) = &mut self.rest {
            let hint = rest.size_hint();
            let at_least =
                buffer.len().saturating_add(usize::try_from(hint.lower()).unwrap_or(usize::MAX));
            if at_least > limit {
                return State::Unread(Some(Fault::too_large("The body", limit, "bytes")));
            }
            if at_least > SMALL && self.reservation.is_none() {
                let most = if hint.exact().is_some() { at_least } else { limit };
                self.reservation = Some(sidecar.memory.reserve(most).await);
                // Untouched pages cost nothing, and growing by doubling would copy and overshoot.
                buffer.reserve(most + SMALL - buffer.len());
            }
            match rest.frame().await.map(|frame| frame.map(|frame| frame.into_data())) {
                Some(Ok(Ok(data)))
                    if buffer.is_empty() && rest.is_end_stream() && data.len() <= limit =>
                {
                    (self.read, self.rest) = (data, None);
                }
                Some(Ok(Ok(data))) => {
                    buffer.reserve(at_least - buffer.len());
                    buffer.extend_from_slice(&data);
                }
                Some(Ok(Err(frame))) => self.trailers = frame.into_trailers().ok(),
                Some(Err(error)) if is_shed(&error) => return State::Failed(overloaded()),
                Some(Err(_)) => {
                    return State::Failed(Fault::malformed(
                        "The body broke off or is badly framed.",
                    ));
                }
                None => self.rest = None,
            }
        }
        State::Whole
    }

    fn decode(&mut self, sidecar: &Sidecar, head: &Parts) -> State {
        // S3's framing of an upload is no compression, and leaves a body with no fields to read.
        let is_framed = head.headers.get(CONTENT_ENCODING).is_some_and(|it| it == "aws-chunked")
            && MediaType::of(&head.headers) != MediaType::Form;
        let decoder = if is_framed {
            Ok(None)
        } else {
            Decoder::of(&head.headers, sidecar.limits.body_bytes)
        };
        let decoded = decoder
            .and_then(|decoder| decoder.map(|mut decoder| decoder.push(&self.read)).transpose());
        let length = match &decoded {
            Ok(Some(decoded)) => decoded.len(),
            Ok(None) => self.read.len(),
            Err(fault) => return State::Unread(Some(fault.clone())),
        };
        if !sidecar.memory.has_room_to_parse(length) {
            return State::Failed(overloaded());
        }
        self.decoded = decoded.ok().flatten().map(|decoded| decoded.into_boxed_slice().into());
        State::Whole
    }

    /// What to send to the server. `watched` bodies are checked as they stream.
    pub fn into_body(self, head: &mut Parts, watched: bool) -> RequestBody {
        let is_read = matches!(self.state, State::Whole);
        let mut bytes = self.read;
        // A server that ignores the encoding could find other fields of a form in the compressed bytes.
        if let Some(decoded) =
            self.decoded.filter(|_| MediaType::of(&head.headers) == MediaType::Form)
        {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
            bytes = decoded;
        }
        if let Some(reservation) = self.reservation {
            bytes = Bytes::from_owner(Reserved(bytes, reservation));
        }
        let watch = (watched && !is_read).then(|| FormWatch::of(head)).flatten();
        RequestBody::new(bytes, self.rest, self.trailers, watch)
    }

    /// Many clients read no reply until they have sent everything, and would see only a reset.
    pub fn discard(self, sidecar: &Sidecar, head: &Parts) {
        let waits_for_leave = head.headers.contains_key(EXPECT) && self.read.is_empty();
        if let Some(mut rest) = self.rest.filter(|_| !waits_for_leave) {
            tokio::spawn(timeout(sidecar.read_timeout(), async move {
                while let Some(Ok(_)) = rest.frame().await {}
            }));
        }
    }
}
