//! When and how the operator's own certificate is replaced.
//!
//! Each certificate has an authority of its own, whose key is thrown away at once. A new pair is
//! trusted for a while before it is served, and the old one stays trusted until the next renewal.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::Settings;

/// The entries of the Secret.
pub type Material = BTreeMap<String, String>;

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
/// Every authority to trust.
pub const TRUST: &str = "ca.crt";
const AUTHORITY: &str = "issuer.crt";
const ISSUED: &str = "issued";
const PAIR: [&str; 4] = [CERTIFICATE, KEY, AUTHORITY, ISSUED];
/// Marks the entries of the pair that is trusted but not yet served.
const NEXT: &str = "next.";

/// What the Secret should hold now, if not what it holds.
pub fn next(
    material: &Material,
    settings: &Settings,
    now: Timestamp,
) -> anyhow::Result<Option<Material>> {
    let entry = |name: &str| material.get(name).cloned().unwrap_or_default();
    let age = |prefix: &str| {
        let is_whole = PAIR.iter().all(|name| material.contains_key(&format!("{prefix}{name}")));
        let issued = entry(&format!("{prefix}{ISSUED}")).parse().ok().filter(|_| is_whole);
        issued.map(|issued| now.duration_since(issued))
    };
    let mut renewed = material.clone();
    match (age("").filter(|_| material.contains_key(TRUST)), age(NEXT)) {
        (None, _) => {
            renewed = issue(settings, now)?;
            renewed.insert(TRUST.into(), renewed.get(AUTHORITY).cloned().unwrap_or_default());
        }
        (Some(served), None) if served >= settings.renew_every => {
            let pair = issue(settings, now)?;
            renewed.insert(
                TRUST.into(),
                entry(AUTHORITY) + pair.get(AUTHORITY).map_or("", String::as_str),
            );
            renewed.extend(pair.into_iter().map(|(name, text)| (format!("{NEXT}{name}"), text)));
        }
        (Some(_), Some(waiting)) if waiting >= settings.overlap => {
            for name in PAIR {
                let text = renewed.remove(&format!("{NEXT}{name}")).unwrap_or_default();
                renewed.insert(name.into(), text);
            }
        }
        _ => return Ok(None),
    }
    Ok(Some(renewed))
}

fn issue(settings: &Settings, now: Timestamp) -> anyhow::Result<Material> {
    // Far longer than it is used for, so that an operator that was down for months still comes back.
    let lifetime = settings.renew_every + settings.overlap + SignedDuration::from_hours(24 * 365);
    let parameters = |name: String, hosts: Vec<String>| -> anyhow::Result<_> {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - 3600)?;
        params.not_after =
            OffsetDateTime::from_unix_timestamp(now.as_second() + lifetime.as_secs())?;
        params.use_authority_key_identifier_extension = true;
        Ok(params)
    };
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let mut authority =
        parameters(format!("Callward operator authority {}", now.as_second()), Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let mut certificate = parameters("Callward operator".into(), vec![settings.host()])?;
    certificate.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let authority_pem = authority.self_signed(&authority_key)?.pem();
    let certificate = certificate.signed_by(&key, &Issuer::new(authority, authority_key))?.pem();
    Ok(PAIR
        .map(String::from)
        .into_iter()
        .zip([certificate, key.serialize_pem(), authority_pem, now.to_string()])
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_trusted_before_it_is_served_and_after() {
        let settings = Settings::for_tests(&["--renew-every=100h", "--overlap=10h"]);
        let at = |material: &Material, hours| {
            next(material, &settings, Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours))
                .unwrap()
        };
        let first = at(&Material::new(), 0).unwrap();
        assert_eq!(first[TRUST], first[AUTHORITY]);
        assert_eq!(at(&first, 99), None);

        let announced = at(&first, 100).unwrap();
        assert_eq!(announced[CERTIFICATE], first[CERTIFICATE]);
        assert_eq!(at(&announced, 109), None);

        let second = at(&announced, 110).unwrap();
        assert_ne!(second[CERTIFICATE], first[CERTIFICATE]);
        assert_eq!(second[TRUST], announced[TRUST]);
        assert_eq!(second[TRUST], first[AUTHORITY].clone() + &second[AUTHORITY]);

        let third = at(&second, 200).unwrap();
        assert!(
            third[TRUST].contains(&second[AUTHORITY]) && !third[TRUST].contains(&first[AUTHORITY])
        );
    }

    #[test]
    fn a_secret_that_lost_an_entry_starts_afresh() {
        let (settings, now) = (Settings::for_tests(&[]), Timestamp::UNIX_EPOCH);
        let mut material = next(&Material::new(), &settings, now).unwrap().unwrap();
        material.remove(KEY);
        assert!(next(&material, &settings, now).unwrap().unwrap().contains_key(KEY));
    }
}
