//! Either end of a connection, with just enough HTTP/1.1 to read what arrives.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use super::{PATIENCE, wait_for};

pub struct Wire<S = TcpStream>(BufReader<S>);

#[derive(Debug, Default)]
pub struct Message {
    pub line: String,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
    pub trailers: Vec<String>,
}

pub struct Server {
    pub address: String,
    pub port: u16,
    listener: TcpListener,
}

impl Server {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        Self { address: address.to_string(), port: address.port(), listener }
    }

    #[track_caller]
    pub fn accept(&self) -> Wire {
        Wire::of_socket(wait_for("a connection to the server", || self.listener.accept().ok()).0)
    }

    /// The next connection on which the peer says something.
    pub fn accept_speaking(&self) -> Wire {
        wait_for("a connection with data", || {
            let mut wire = self.accept();
            wire.0.fill_buf().is_ok_and(|bytes| !bytes.is_empty()).then_some(wire)
        })
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        assert!(self.listener.accept().is_err(), "the server was reached");
    }
}

impl Wire {
    pub fn connect(address: &str) -> Self {
        Self::of_socket(TcpStream::connect(address).unwrap())
    }

    fn of_socket(socket: TcpStream) -> Self {
        socket.set_nonblocking(false).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self::new(socket)
    }

    pub fn into_socket(self) -> TcpStream {
        assert!(self.0.buffer().is_empty());
        self.0.into_inner()
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    /// The sidecar may close the connection before it has read everything.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let stream = self.0.get_mut();
        let _ = stream.write_all(bytes.as_ref()).and_then(|()| stream.flush());
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
        assert_eq!(shown(&self.take(bytes.as_ref().len())), shown(bytes.as_ref()));
    }

    /// What arrives until the connection is closed or reset.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into()
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the connection closed");
        line.trim_end().into()
    }

    fn fields(&mut self) -> Vec<String> {
        std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty()).collect()
    }

    #[track_caller]
    pub fn head(&mut self) -> Message {
        Message { line: self.line(), headers: self.fields(), ..Message::default() }
    }

    /// Absent after the last one.
    #[track_caller]
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.line(), 16).unwrap();
        (size > 0).then(|| self.take(size + 2)[..size].to_vec())
    }

    #[track_caller]
    pub fn message(&mut self) -> Message {
        let mut message = self.head();
        if message.header("transfer-encoding").is_some() {
            message.body = std::iter::from_fn(|| self.chunk()).flatten().collect();
            message.trailers = self.fields();
        } else if let Some(length) = message.header("content-length") {
            message.body = self.take(length.parse().unwrap());
        }
        message
    }
}

impl Message {
    pub fn status(&self) -> u16 {
        self.line[9..12].parse().unwrap()
    }

    /// `name` is in lower case, as the sidecar writes names.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|header| header.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}
