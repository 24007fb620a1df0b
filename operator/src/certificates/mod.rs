//! Keeps the operator's certificate fresh, served, and trusted by the API server and the sidecars.
//!
//! Every replica does this. The Secret's resource version settles who renews.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

mod renewal;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch};
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;

use self::renewal::{CERTIFICATE, KEY, Material, TRUST};
use crate::{Operator, Tasks};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// The certificate in use. Each new connection gets the latest.
#[derive(Debug, Default)]
pub struct Serving(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

#[expect(deprecated, reason = "kube's client brings ring, and one provider is enough")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Serving {
    pub fn server_config(self: Arc<Self>) -> Result<Arc<ServerConfig>, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        // Connections last for hours, so there is nothing to gain from resuming them.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    fn load(&self, material: &Material) -> anyhow::Result<()> {
        let chain = CertificateDer::pem_slice_iter(entry(material, CERTIFICATE)?.as_bytes())
            .collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(entry(material, KEY)?.as_bytes())?;
        *self.0.write() = Some(Arc::new(CertifiedKey::from_der(chain, key, &provider())?));
        Ok(())
    }
}

fn entry<'a>(material: &'a Material, name: &str) -> anyhow::Result<&'a str> {
    material
        .get(name)
        .map(String::as_str)
        .filter(|text| !text.is_empty())
        .with_context(|| format!("the Secret has no {name}"))
}

/// Returns once there is a certificate that the API server trusts, and keeps it so.
pub async fn maintain(operator: &Arc<Operator>, tasks: &mut Tasks) {
    while !check(operator).await {
        tokio::time::sleep(CHECK_EVERY / 4).await;
    }
    let operator = operator.clone();
    tasks.spawn(async move {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            check(&operator).await;
        }
    });
}

async fn check(operator: &Operator) -> bool {
    let checked = tokio::time::timeout(PATIENCE, reconcile(operator))
        .await
        .context("the API server does not answer");
    checked
        .flatten()
        .inspect_err(|error| tracing::warn!("cannot check the certificate: {error:#}"))
        .is_ok()
}

async fn reconcile(operator: &Operator) -> anyhow::Result<()> {
    let material = current_material(operator).await?;
    let trust = entry(&material, TRUST)?;
    // Trust goes out before the certificate that needs it is served.
    operator.update(|world| world.set_trust(trust));
    if !operator.settings.bypass {
        let injector =
            publish(operator, &ApiResource::erase::<MutatingWebhookConfiguration>(&()), trust)
                .await;
        operator.update(|world| world.injector = injector.as_ref().ok().cloned());
        injector?;
        publish(operator, &ApiResource::erase::<ValidatingWebhookConfiguration>(&()), trust)
            .await?;
    }
    operator.serving.load(&material)
}

async fn current_material(operator: &Operator) -> anyhow::Result<Material> {
    let settings = &operator.settings;
    let secrets = Api::<Secret>::namespaced(operator.client.clone(), &settings.namespace);
    let name = settings.external_secret.as_ref().unwrap_or(&settings.name);
    let mut secret = secrets.get(name).await?;
    let entries = secret.data.take().into_iter().flatten();
    let material = entries
        .map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes.0).into_owned()))
        .collect();
    if settings.external_secret.is_some() {
        return Ok(material);
    }
    let Some(renewed) = renewal::next(&material, settings, Timestamp::now())? else {
        return Ok(material);
    };
    secret.data = Some(
        renewed
            .iter()
            .map(|(name, text)| (name.clone(), ByteString(text.clone().into())))
            .collect(),
    );
    secrets.replace(name, &Default::default(), &secret).await?;
    tracing::info!("moved the certificate's renewal on by one step");
    Ok(renewed)
}

/// Sets every webhook's `caBundle`, which the chart leaves out. Gives the configuration's UID.
async fn publish(
    operator: &Operator,
    resource: &ApiResource,
    trust: &str,
) -> anyhow::Result<String> {
    let (api, name) = (
        Api::<DynamicObject>::all_with(operator.client.clone(), resource),
        &operator.settings.name,
    );
    let configuration = api.get(name).await?;
    let bundle = json!(ByteString(trust.into()));
    let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
    let stale: Vec<_> = (webhooks.filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle))
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
        .collect();
    if !stale.is_empty() {
        api.patch(name, &Default::default(), &Patch::Strategic(json!({"webhooks": stale}))).await?;
    }
    Ok(configuration.metadata.uid.unwrap_or_default())
}
