//! Overwrites a credential wherever a reply echoes it. Lengths stay the same, so framing does too.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::{Bytes, BytesMut};
use callward_engine::compile::Server;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use memchr::memmem::Finder;

use super::vault::Secret;
use crate::Sidecar;
use crate::call::{BoxError, ReplyBody, decoded};

/// Below this, a value's base64 would be found in ordinary text.
const SHORTEST_ENCODED: usize = 8;

/// The spellings under which a value can come back.
pub(super) struct Echoes(Vec<Finder<'static>>);

impl Echoes {
    pub fn of(value: &[u8]) -> Self {
        let escaped = |which: &dyn Fn(u8) -> bool, escape: &dyn Fn(u8) -> String| -> Vec<u8> {
            let each =
                |&byte: &u8| if which(byte) { escape(byte).into_bytes() } else { vec![byte] };
            value.iter().flat_map(each).collect()
        };
        let is_reserved = |byte: u8| !byte.is_ascii_alphanumeric() && !b"-._~".contains(&byte);
        let backslashed = |byte: u8| format!("\\{}", char::from(byte));
        let mut all = vec![
            value.to_vec(),
            escaped(&|byte| b"\"\\".contains(&byte), &backslashed),
            // PHP, Go, Gson and .NET each escape more than JSON asks for.
            escaped(&|byte| b"\"\\/".contains(&byte), &backslashed),
            escaped(&|byte| b"<>&".contains(&byte), &|byte| format!("\\u{byte:04x}")),
            escaped(&|byte| b"<>&='".contains(&byte), &|byte| format!("\\u{byte:04x}")),
            escaped(&|byte| b"<>&+'\"`".contains(&byte), &|byte| format!("\\u{byte:04X}")),
            escaped(&is_reserved, &|byte| format!("%{byte:02X}")),
            escaped(&is_reserved, &|byte| format!("%{byte:02x}")),
            escaped(&|byte| is_reserved(byte) && byte != b'/', &|byte| format!("%{byte:02X}")),
            escaped(&is_reserved, &|byte| {
                if byte == b' ' { "+".into() } else { format!("%{byte:02X}") }
            }),
        ];
        // JSON text inside an MCP result is escaped a second time.
        let doubled =
            |text: &Vec<u8>| serde_json::to_vec(&String::from_utf8_lossy(text)).unwrap_or_default();
        let twice: Vec<_> = all
            .iter()
            .map(doubled)
            .filter_map(|it| Some(it.get(1..it.len() - 1)?.to_vec()))
            .collect();
        all.extend(twice);
        // Base64 depends on where the value starts. Letters that its neighbours share are left out.
        for offset in (0..3).filter(|_| value.len() >= SHORTEST_ENCODED) {
            let padded = [&vec![0; offset], value].concat();
            let own = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
            for text in
                [BASE64_STANDARD_NO_PAD.encode(&padded), BASE64_URL_SAFE_NO_PAD.encode(&padded)]
            {
                all.extend(text.as_bytes().get(own.clone()).map(Vec::from));
            }
        }
        all.sort();
        all.dedup();
        Self(all.iter().map(|echo| Finder::new(echo).into_owned()).collect())
    }
}

pub(crate) struct Scrubber {
    sidecar: Arc<Sidecar>,
    servers: Vec<Arc<Server>>,
    secrets: Vec<Arc<Secret>>,
}

impl Scrubber {
    /// Absent if none of the servers has a credential.
    pub fn new(sidecar: &Arc<Sidecar>, servers: Vec<Arc<Server>>) -> Option<Self> {
        let mut scrubber = (!servers.is_empty()).then(|| Self {
            sidecar: sidecar.clone(),
            servers,
            secrets: Vec::new(),
        })?;
        scrubber.renew();
        Some(scrubber)
    }

    fn renew(&mut self) {
        for credential in self.servers.iter().flat_map(|server| &server.credentials) {
            self.sidecar.contracts.vault.collect(credential, &mut self.secrets);
        }
    }

    fn echoes(&self) -> impl Iterator<Item = &Finder<'static>> {
        self.secrets.iter().flat_map(|secret| &secret.echoes.0)
    }

    /// Absent if the bytes hold no echo.
    fn scrubbed(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut copy: Option<Vec<u8>> = None;
        for echo in self.echoes().filter(|echo| echo.needle().len() <= bytes.len()) {
            for start in echo.find_iter(bytes) {
                let found = copy
                    .get_or_insert_with(|| bytes.into())
                    .get_mut(start..start + echo.needle().len());
                found.unwrap_or_default().fill(b'*');
            }
        }
        copy
    }

    /// How many of the last bytes could be the start of an echo.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let longest = |echo: &[u8]| {
            let tail = bytes.get(bytes.len().saturating_sub(echo.len() - 1)..)?;
            let mut starts = memchr::memchr_iter(*echo.first()?, tail);
            starts.find_map(|start| {
                tail.get(start..).filter(|end| echo.starts_with(end)).map(<[u8]>::len)
            })
        };
        self.echoes().filter_map(|echo| longest(echo.needle())).max().unwrap_or(0)
    }

    fn scrub_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(scrubbed) = self.scrubbed(value.as_bytes()) {
                *value = HeaderValue::try_from(scrubbed).unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }

    /// Absent if the reply is compressed in a way that cannot be undone.
    pub fn apply(self, reply: Response<ReplyBody>) -> Option<Response<ReplyBody>> {
        let (mut head, body) = decoded(reply, self.sidecar.limits.event_bytes)?.into_parts();
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        self.scrub_headers(&mut head.headers);
        let body =
            Scrubbed { scrubber: self, body, held: Bytes::new(), last: None, has_ended: false };
        Some(Response::from_parts(head, ReplyBody::rewritten(body.boxed_unsync())))
    }
}

struct Scrubbed {
    scrubber: Scrubber,
    body: ReplyBody,
    held: Bytes,
    /// Trailers, which wait for what is held.
    last: Option<Frame<Bytes>>,
    has_ended: bool,
}

impl Scrubbed {
    fn pass(&mut self, mut data: Bytes) -> Bytes {
        if !self.held.is_empty() {
            let mut joined = BytesMut::from(std::mem::take(&mut self.held));
            joined.extend_from_slice(&data);
            data = joined.freeze();
        }
        // A stream can outlast a rotation.
        if self.body.size_hint().exact().is_none() {
            self.scrubber.renew();
        }
        data = self.scrubber.scrubbed(&data).map_or(data, Into::into);
        if !self.body.is_end_stream() {
            self.held = data.split_off(data.len() - self.scrubber.open_end(&data));
        }
        data
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.has_ended {
            match ready!(Pin::new(&mut self.body).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => match self.pass(data) {
                    data if data.is_empty() => {}
                    data => return Poll::Ready(Some(Ok(Frame::data(data)))),
                },
                Some(Err(mut frame)) => {
                    frame.trailers_mut().into_iter().for_each(|it| self.scrubber.scrub_headers(it));
                    (self.last, self.has_ended) = (Some(frame), true);
                }
                None => self.has_ended = true,
            }
        }
        let held = Some(std::mem::take(&mut self.held)).filter(|held| !held.is_empty());
        Poll::Ready(held.map(Frame::data).or_else(|| self.last.take()).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.last.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|rest| SizeHint::with_exact(rest + self.held.len() as u64)).unwrap_or_default()
    }
}
