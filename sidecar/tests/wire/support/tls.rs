//! TLS for the agent and for a server.

#![expect(deprecated, reason = "the one provider that is compiled in will do")]

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use super::{Program, Wire};

/// A self-signed server for `localhost` that speaks only HTTP/1.1.
pub struct Identity {
    pub pem: String,
    config: Arc<ServerConfig>,
}

impl Identity {
    pub fn new() -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let builder = ServerConfig::builder().with_no_client_auth();
        let chain = vec![issued.cert.der().clone()];
        let mut config = builder.with_single_cert(chain, issued.signing_key.into()).unwrap();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Self { pem: issued.cert.pem(), config: config.into() }
    }

    pub fn serve(&self, wire: Wire) -> StreamOwned<ServerConnection, TcpStream> {
        StreamOwned::new(ServerConnection::new(self.config.clone()).unwrap(), wire.into_socket())
    }
}

pub fn trusting(sidecar: &Program) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(sidecar.path("state/ca.pem")).unwrap()).unwrap();
    ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
}

fn connection(sidecar: &Program, name: &str) -> ClientConnection {
    ClientConnection::new(trusting(sidecar).into(), name.to_owned().try_into().unwrap()).unwrap()
}

/// Works only if it is the sidecar that answers.
pub fn client(
    sidecar: &Program,
    name: &str,
    wire: Wire,
) -> Wire<StreamOwned<ClientConnection, TcpStream>> {
    Wire::new(StreamOwned::new(connection(sidecar, name), wire.into_socket()))
}

pub fn hello(sidecar: &Program, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    connection(sidecar, name).write_tls(&mut bytes).unwrap();
    bytes
}
