//! The end user, from a JWT that the agent passes on and cannot forge.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};
use jiff::Timestamp;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ledger::later;
use crate::compile::{Compiled, header_name};
use crate::fault::{Fault, Reason};
use crate::normalize::{Json, Origin};
use crate::policy::{self, FieldError};
use crate::set::PolicySet;

/// The header that holds the token unless a policy names another. No server gets it.
pub const USER_TOKEN: HeaderName = HeaderName::from_static("callward-user-token");
/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: f64 = 30.0;
const MOST_REMEMBERED: usize = 128;
const LONGEST_TOKEN: usize = 16 * 1024;

pub struct Verifier {
    /// Where the sidecar gets the keys, if the policy does not hold them.
    pub keys_url: Option<Uri>,
    issuer: String,
    audience: String,
    header: HeaderName,
    required: bool,
    trust: Mutex<Trust>,
}

/// `None` is a request with no token.
type Identified = Result<Option<Arc<Identity>>, Fault>;

#[derive(Default)]
struct Trust {
    keys: Vec<(Option<String>, DecodingKey)>,
    /// A signature takes far longer to check than a call to decide.
    verified: HashMap<HeaderValue, Arc<Identity>>,
    /// When the keys were last asked for.
    read: Option<Timestamp>,
    /// A token has failed to verify since.
    is_in_doubt: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Identity {
    issuer: String,
    pub subject: String,
    #[serde(skip)]
    pub claims: Json,
    #[serde(skip)]
    valid: std::ops::Range<f64>,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.issuer)
    }
}

fn invalid(why: &str) -> Fault {
    let detail = "The user's token is not valid, so ask them to sign in again.";
    Fault::new(Reason::InvalidUser, detail).noting(format!("The user's token {why}."))
}

impl Verifier {
    pub(crate) fn compile(written: &policy::User) -> Result<Self, FieldError> {
        let header = written.header.as_deref().map_or(Ok(USER_TOKEN), header_name);
        let keys_url = written.keys_url.as_ref().map(|text| {
            let is_safe = |origin: Origin| origin.tls || origin.destination.host.is_loopback();
            (text.parse::<Uri>().ok().filter(|url| Origin::of_url(url).is_some_and(is_safe)))
                .ok_or_else(|| FieldError::new("keysUrl", "must be an https:// address"))
        });
        let verifier = Self {
            keys_url: keys_url.transpose()?,
            issuer: written.issuer.clone(),
            audience: written.audience.clone(),
            header: header.map_err(|cause| FieldError::new("header", cause))?,
            required: written.required,
            trust: Mutex::default(),
        };
        match (&written.keys, &verifier.keys_url) {
            (Some(keys), None) => {
                verifier.trust(keys.as_bytes()).map_err(|it| FieldError::new("keys", it))?
            }
            (None, Some(_)) => {}
            _ => return Err(FieldError::new("keys", "give either keys or keysUrl")),
        }
        Ok(verifier)
    }

    /// Replaces the keys with those of a JSON Web Key Set.
    pub fn trust(&self, key_set: &[u8]) -> Result<(), &'static str> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let KeySet { keys } =
            serde_json::from_slice(key_set).map_err(|_| "is not a JSON Web Key Set")?;
        if keys.iter().any(|key| key.get("d").is_some()) {
            return Err("holds a private key; give public keys only");
        }
        // Whoever can read a shared secret can sign with it, so only public keys count.
        let usable = (keys.iter().filter(|key| key.get("use").is_none_or(|it| it == "sig")))
            .filter_map(|key| Jwk::deserialize(key).ok())
            .filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)));
        let keys: Vec<_> = usable.collect();
        if keys.is_empty() {
            return Err("holds no RSA, ECDSA or Ed25519 key for signatures");
        }
        *self.trust.lock() = Trust { keys, ..Trust::default() };
        Ok(())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.keys_url.is_some() && self.trust.lock().is_in_doubt
    }

    pub fn is_due(&self, now: Timestamp, unless_within: Duration) -> bool {
        self.trust.lock().read.is_none_or(|read| later(read, unless_within) <= now)
    }

    /// Whether or not the keys could be read.
    pub fn note_reading(&self, now: Timestamp) {
        let trust = &mut *self.trust.lock();
        (trust.read, trust.is_in_doubt) = (Some(now), false);
    }

    fn identify(&self, head: &Parts, now: Timestamp) -> Identified {
        let mut tokens = head.headers.get_all(&self.header).into_iter();
        let Some(token) = tokens.next() else { return Ok(None) };
        if tokens.next().is_some() || token.len() > LONGEST_TOKEN {
            return Err(invalid("is given twice or is too long"));
        }
        let trust = &mut *self.trust.lock();
        let identity = match trust.verified.get(token) {
            Some(identity) => identity.clone(),
            None => {
                let verified = self.verify(token, &trust.keys);
                trust.is_in_doubt |= verified.is_err();
                let identity = Arc::new(verified?);
                if trust.verified.len() == MOST_REMEMBERED {
                    trust.verified.clear();
                }
                // The header is a slice of its connection's buffer, and would keep all of it.
                let copy = HeaderValue::from_bytes(token.as_bytes());
                trust.verified.extend(copy.map(|token| (token, identity.clone())));
                identity
            }
        };
        let is_current = identity.valid.contains(&(now.as_second() as f64));
        is_current
            .then_some(Some(identity))
            .ok_or_else(|| invalid("has expired or is not valid yet"))
    }

    fn verify(
        &self,
        token: &HeaderValue,
        keys: &[(Option<String>, DecodingKey)],
    ) -> Result<Identity, Fault> {
        let token = token.to_str().unwrap_or_default();
        let token = match token.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => token,
        };
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid("is not a signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "sub"]);
        validation.validate_exp = false;
        let mut why = String::from("names no key that is known");
        for (_, key) in
            keys.iter().filter(|(id, _)| id.is_none() || header.kid.is_none() || *id == header.kid)
        {
            match jsonwebtoken::decode::<Value>(token, key, &validation) {
                Ok(token) => {
                    return Identity::of(&token.claims)
                        .ok_or_else(|| invalid("has no exp or no sub"));
                }
                Err(error) => why = format!("does not verify: {error}"),
            }
        }
        Err(invalid(&why))
    }
}

impl Identity {
    fn of(claims: &Value) -> Option<Self> {
        let text = |name| claims.get(name)?.as_str().map(String::from);
        let starts = claims.get("nbf").map_or(Some(f64::MIN), Value::as_f64)?;
        Some(Self {
            issuer: text("iss")?,
            subject: text("sub")?,
            claims: Json::of(claims),
            valid: starts - LEEWAY_SECONDS..claims.get("exp")?.as_f64()? + LEEWAY_SECONDS,
        })
    }
}

/// What each policy that verifies users makes of one request. A guardrail takes no namespace's word.
#[derive(Default)]
pub(crate) struct Users(Vec<(Arc<Compiled>, Identified)>);

impl Users {
    pub fn of(set: &PolicySet, head: &Parts, now: Timestamp) -> Self {
        Self::by(set, |verifier| verifier.identify(head, now))
    }

    /// Takes claims as verified, for a rehearsal.
    pub fn assumed(set: &PolicySet, claims: &Json) -> Self {
        let subject = claims.get("sub").map(|it| it.as_field().into_owned()).unwrap_or_default();
        Self::by(set, |verifier| {
            let (issuer, subject, claims) =
                (verifier.issuer.clone(), subject.clone(), claims.clone());
            Ok(Some(Arc::new(Identity { issuer, subject, claims, valid: 0.0..0.0 })))
        })
    }

    fn by(set: &PolicySet, identify: impl Fn(&Verifier) -> Identified) -> Self {
        let policies = set.policies().take_while(|_| set.has_terms);
        Self(policies.filter_map(|it| Some((it.clone(), identify(it.user.as_ref()?)))).collect())
    }

    pub fn identity(&self, policy: &Compiled) -> Option<&Arc<Identity>> {
        let (_, found) = self.0.iter().find(|(own, _)| std::ptr::eq(&**own, policy))?;
        found.as_ref().ok()?.as_ref()
    }

    /// Whether a token that failed might verify with the issuer's present keys.
    pub fn doubt_keys(&self) -> bool {
        let is_in_doubt =
            |policy: &Compiled| policy.user.as_ref().is_some_and(Verifier::is_in_doubt);
        self.0.iter().any(|(policy, found)| found.is_err() && is_in_doubt(policy))
    }

    pub fn first(&self) -> Option<&Arc<Identity>> {
        self.0.iter().find_map(|(_, found)| found.as_ref().ok()?.as_ref())
    }

    /// The first policy, of those that `counts`, whose user is invalid or is required and missing.
    pub fn objection(&self, counts: impl Fn(&Compiled) -> bool) -> Option<(&Arc<Compiled>, Fault)> {
        self.0.iter().filter(|(policy, _)| counts(policy)).find_map(|(policy, found)| match found {
            Err(fault) => Some((policy, fault.clone())),
            Ok(None) if policy.user.as_ref().is_some_and(|user| user.required) => {
                let detail = "This tool can only be used on behalf of a user who has signed in.";
                Some((policy, Fault::new(Reason::UserRequired, detail)))
            }
            Ok(_) => None,
        })
    }
}
