//! The authorities that servers' certificates are verified against.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

#[derive(Default)]
pub struct Roots {
    files: Vec<PathBuf>,
    /// The only ones for the API of the pod's own cluster.
    pub(crate) of_cluster: Option<Arc<[CertificateDer<'static>]>>,
    /// Parsed when first needed, since many sidecars never use the public roots.
    store: OnceLock<Arc<RootCertStore>>,
}

impl Roots {
    /// The system's roots, and those in `extra`.
    pub fn system(extra: Option<&Path>) -> anyhow::Result<Self> {
        if let Some(path) = extra {
            let found = certificates(&read(path)?).count();
            ensure!(found > 0, "{} holds no PEM certificate", path.display());
        }
        let files = openssl_probe::probe().cert_file.into_iter().chain(extra.map(Path::to_owned));
        Ok(Self { files: files.collect(), ..Self::default() })
    }

    pub fn with_cluster(self, file: Option<&Path>) -> anyhow::Result<Self> {
        let of_cluster = file.map(read).transpose()?.map(|pem| certificates(&pem).collect());
        Ok(Self { of_cluster, ..self })
    }

    pub(super) fn pem(&self) -> anyhow::Result<Vec<u8>> {
        let files =
            self.files.iter().map(|path| read(path).map(|pem| [pem, b"\n".to_vec()].concat()));
        Ok(files.collect::<anyhow::Result<Vec<_>>>()?.concat())
    }

    pub(crate) fn client_config(
        &self,
        only: Option<&[CertificateDer]>,
        http2: bool,
    ) -> Result<Arc<ClientConfig>, rustls::Error> {
        let all = || {
            let pem = self
                .pem()
                .inspect_err(|error| tracing::error!("no server will be trusted: {error:#}"));
            store(certificates(&pem.unwrap_or_default()))
        };
        let roots = only.map_or_else(
            || self.store.get_or_init(all).clone(),
            |only| store(only.iter().cloned()),
        );
        let builder = ClientConfig::builder_with_provider(super::provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols =
            http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        Ok(Arc::new(config))
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn certificates(pem: &[u8]) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten()
}

fn store<'a>(certificates: impl Iterator<Item = CertificateDer<'a>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Arc::new(store)
}
