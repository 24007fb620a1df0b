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
use crate::{Operator, Settings, Tasks};

pub const CHECK_EVERY: Duration = Duration::from_secs(2);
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

    /// Serves what the operator keeps in a Secret, for the store.
    pub async fn copy(&self, secrets: &Api<Secret>, name: &str) -> anyhow::Result<()> {
        let secret = tokio::time::timeout(PATIENCE, secrets.get(name)).await??;
        self.load(&material_in(Some(&secret)))
    }

    fn load(&self, material: &Material) -> anyhow::Result<()> {
        let chain = CertificateDer::pem_slice_iter(entry(material, CERTIFICATE)?.as_bytes())
            .collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(entry(material, KEY)?.as_bytes())?;
        *self.0.write() = Some(Arc::new(CertifiedKey::from_der(chain, key, &provider())?));
        Ok(())
    }
}

/// The Secret that cert-manager writes.
pub fn issued_secret(operator: &str) -> String {
    format!("{operator}-issued")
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
    let settings = &operator.settings;
    let secrets = Api::<Secret>::namespaced(operator.client.clone(), &settings.namespace);
    let own = own_material(&secrets, settings).await?;
    let issued = material_in(secrets.get_opt(&issued_secret(&settings.name)).await?.as_ref());
    // Both are trusted while both exist, so that sidecars follow a move to or from cert-manager.
    let authorities = [&own, &issued].into_iter().filter_map(|material| material.get(TRUST));
    let trust: String = authorities.map(|pem| format!("{}\n", pem.trim_end())).collect();
    let served = if settings.cert_manager { &issued } else { &own };
    entry(served, TRUST)?;
    // Trust goes out before the certificate that needs it is served.
    if *operator.world.read().trust != trust {
        operator.update(|world| world.set_trust(&trust));
    }
    let injector = ApiResource::erase::<MutatingWebhookConfiguration>(&());
    let injector = publish(operator, &injector, &trust).await?;
    if operator.world.read().injector != injector {
        operator.update(|world| world.injector = injector);
    }
    publish(operator, &ApiResource::erase::<ValidatingWebhookConfiguration>(&()), &trust).await?;
    operator.serving.load(served)
}

fn material_in(secret: Option<&Secret>) -> Material {
    let entries = secret.into_iter().flat_map(|secret| secret.data.iter().flatten());
    entries.map(|(name, bytes)| (name.clone(), String::from_utf8_lossy(&bytes.0).into())).collect()
}

/// Renews it first, if that is due.
async fn own_material(secrets: &Api<Secret>, settings: &Settings) -> anyhow::Result<Material> {
    let secret = secrets.get_opt(&settings.name).await?;
    let material = material_in(secret.as_ref());
    if settings.cert_manager {
        return Ok(material);
    }
    let mut secret =
        secret.context("its Secret is gone; upgrade the Helm release to put it back")?;
    let Some(renewed) = renewal::next(&material, settings, Timestamp::now())? else {
        return Ok(material);
    };
    secret.data = Some(
        renewed
            .iter()
            .map(|(name, text)| (name.clone(), ByteString(text.clone().into())))
            .collect(),
    );
    secrets.replace(&settings.name, &Default::default(), &secret).await?;
    tracing::info!("moved the certificate's renewal on by one step");
    Ok(renewed)
}

/// Sets every webhook's `caBundle`, which the chart leaves out. Gives the configuration's UID.
///
/// The configuration may have been removed in an emergency, and sidecars still need their feed then.
async fn publish(
    operator: &Operator,
    resource: &ApiResource,
    trust: &str,
) -> anyhow::Result<Option<String>> {
    let (api, name) = (
        Api::<DynamicObject>::all_with(operator.client.clone(), resource),
        &operator.settings.name,
    );
    let Some(configuration) = api.get_opt(name).await? else { return Ok(None) };
    let bundle = json!(ByteString(trust.into()));
    let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
    let stale: Vec<_> = (webhooks.filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle))
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
        .collect();
    if !stale.is_empty() {
        api.patch(name, &Default::default(), &Patch::Strategic(json!({"webhooks": stale}))).await?;
    }
    Ok(configuration.metadata.uid)
}
