//! The pod's own certificate authority. Only this pod's agent trusts it, and only the sidecar has its key.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use callward_engine::fault::Fault;
use callward_engine::normalize::Host;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;

use crate::state;

const MOST_CERTIFICATES: usize = 256;
const RENEW_AFTER: Duration = Duration::days(1);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    /// All hosts' configurations share this one's session cache.
    template: ServerConfig,
    issued: Mutex<HashMap<Host, (OffsetDateTime, Arc<ServerConfig>)>>,
}

impl Authority {
    /// Keeps the same key across restarts, since a running agent does not read its roots again.
    pub fn load_or_create(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join("ca-key.pem");
        let key = if path.exists() {
            let unreadable = || format!("cannot read the key in {}", path.display());
            KeyPair::from_pem(&std::fs::read_to_string(&path).with_context(unreadable)?)
                .with_context(unreadable)?
        } else {
            let key = new_key()?;
            state::save(&path, key.serialize_pem().as_bytes(), state::PRIVATE)?;
            key
        };
        let mut params = parameters("Callward pod authority", Vec::new(), Duration::days(3650))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let pem = params.self_signed(&key)?.pem();
        let no_certificate = Arc::new(ResolvesServerCertUsingSni::new());
        // The library picks P-384 whenever a client offers it, and it is much the slowest.
        let mut provider = super::provider();
        provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let mut template = builder.with_no_client_auth().with_cert_resolver(no_certificate);
        template.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { issuer: Issuer::new(params, key), pem, template, issued: Mutex::default() })
    }

    pub(super) fn pem(&self) -> &str {
        &self.pem
    }

    pub(crate) fn acceptor(&self, host: &Host) -> Result<TlsAcceptor, Fault> {
        let (mut issued, now) = (self.issued.lock(), OffsetDateTime::now_utc());
        if let Some((_, config)) = issued.get(host).filter(|(since, _)| now - *since < RENEW_AFTER)
        {
            return Ok(config.clone().into());
        }
        let config = self.issue(host).map_err(|error| {
            tracing::error!("cannot make a certificate for {host}: {error}");
            Fault::internal()
        })?;
        if issued.len() == MOST_CERTIFICATES {
            issued.clear();
        }
        issued.insert(host.clone(), (now, config.clone()));
        Ok(config.into())
    }

    fn issue(&self, host: &Host) -> anyhow::Result<Arc<ServerConfig>> {
        let mut params =
            parameters("Callward sidecar", vec![host.to_string()], Duration::days(30))?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let mut config = self.template.clone();
        let certified = CertifiedKey::from_der(chain, key.into(), config.crypto_provider())?;
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        Ok(Arc::new(config))
    }
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    lifetime: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + lifetime;
    // Strict X.509 checks, as in Python 3.13, want it.
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Every handshake signs with it, and the library's default, P-384, is far slower.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
