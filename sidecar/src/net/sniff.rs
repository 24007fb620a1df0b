//! Tells what a client speaks from its first bytes, however slowly they come.

use callward_engine::fault::Fault;
use rustls::server::Acceptor;

use super::{Stream, is_shed};
use crate::memory::overloaded;

/// The first byte of every TLS connection.
pub(super) const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Tls { name: Option<String> },
    Http1,
    Http2,
    Other,
    Nothing,
}

/// Reads a growing prefix of a stream, and looks at each byte once.
#[derive(Default)]
pub struct Sniffer {
    seen: usize,
    hello: Option<Box<Acceptor>>,
}

impl Sniffer {
    /// Absent while `bytes` could still become more than one thing.
    pub fn classify(&mut self, bytes: &[u8]) -> Option<Result<Greeting, Fault>> {
        let fresh = bytes.get(std::mem::replace(&mut self.seen, bytes.len())..).unwrap_or_default();
        match bytes {
            [] | [TLS_HANDSHAKE] => self.seen = 0,
            [TLS_HANDSHAKE, 0x03, ..] => return self.read_hello(fresh),
            [first, ..] if !first.is_ascii_alphabetic() => return Some(Ok(Greeting::Other)),
            _ => {
                let end =
                    fresh.iter().position(|&byte| byte.is_ascii_control() && byte != b'\r')?;
                let line = bytes.get(..bytes.len() - fresh.len() + end)?.trim_ascii_end();
                return Some(Ok(match line {
                    b"PRI * HTTP/2.0" => Greeting::Http2,
                    [.., b'H', b'T', b'T', b'P', b'/', b'1', b'.', _] => Greeting::Http1,
                    _ => Greeting::Other,
                }));
            }
        }
        None
    }

    fn read_hello(&mut self, mut fresh: &[u8]) -> Option<Result<Greeting, Fault>> {
        let malformed = || Some(Err(Fault::malformed("The TLS handshake could not be read.")));
        let acceptor = self.hello.get_or_insert_default();
        while !fresh.is_empty() {
            if acceptor.read_tls(&mut fresh).is_err() {
                return malformed();
            }
            match acceptor.accept() {
                Ok(Some(hello)) => {
                    return Some(Ok(Greeting::Tls {
                        name: hello.client_hello().server_name().map(Into::into),
                    }));
                }
                Ok(None) => {}
                Err(_) => return malformed(),
            }
        }
        None
    }
}

/// What was read stays in the stream.
pub(super) async fn read(client: &mut Stream, limit: usize) -> Result<Greeting, Fault> {
    let mut sniffer = Sniffer::default();
    loop {
        match sniffer.classify(&client.unread) {
            Some(greeting) => return greeting,
            // The HTTP server has the right refusal for a first line that never ends.
            None if client.unread.len() > limit => return Ok(Greeting::Http1),
            None => {}
        }
        match client.look_further().await {
            Ok(true) => {}
            Err(error) if is_shed(&error) => return Err(overloaded()),
            _ if client.unread.is_empty() => return Ok(Greeting::Nothing),
            _ => return Ok(Greeting::Other),
        }
    }
}
