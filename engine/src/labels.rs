//! The closed vocabularies of a policy. Each is ordered from mildest to riskiest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have one spelling in policies, records and metrics.
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
        )]
        pub enum $name {
            $(#[serde(rename = $text)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use vocabulary;

vocabulary!(Decision {
    Allow = "allow",
    Audit = "audit",
    Escalate = "escalate",
    Deny = "deny",
});

vocabulary!(Mode {
    Shadow = "shadow",
    Enforce = "enforce",
});

vocabulary!(Posture {
    None = "none",
    Permissive = "permissive",
    Balanced = "balanced",
    Strict = "strict",
});

vocabulary!(Action {
    Read = "read",
    Create = "create",
    Write = "write",
    External = "external",
    Delete = "delete",
    Grant = "grant",
});

vocabulary!(Environment {
    Development = "development",
    Staging = "staging",
    PreProd = "pre_prod",
    Production = "production",
});

vocabulary!(DataClass {
    Public = "public",
    Internal = "internal",
    Restricted = "restricted",
    CustomerPii = "customer_pii",
});

vocabulary!(AgentClass {
    CiBot = "ci-bot",
    Engineer = "engineer",
    General = "general",
    Analyst = "analyst",
    Sensitive = "sensitive",
});

vocabulary!(Domain {
    Search = "search",
    Fs = "fs",
    Http = "http",
    Git = "git",
    Notify = "notify",
    Db = "db",
    Email = "email",
    Cloud = "cloud",
    Shell = "shell",
    Secrets = "secrets",
    Iam = "iam",
    Payment = "payment",
    Approval = "approval",
});

impl Decision {
    /// Whether the call may reach its server.
    pub fn passes(self) -> bool {
        self <= Self::Audit
    }
}

impl Action {
    /// What an HTTP method does, where the policy does not say.
    pub fn of_method(method: &http::Method) -> Self {
        match *method {
            http::Method::GET | http::Method::HEAD => Self::Read,
            http::Method::DELETE => Self::Delete,
            _ => Self::Write,
        }
    }
}

impl Environment {
    /// Reads the usual spellings. Callers count any other name as production.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "development" | "dev" | "ci" | "sandbox" => Some(Self::Development),
            "staging" | "stage" | "test" | "qa" => Some(Self::Staging),
            "preprod" | "preproduction" => Some(Self::PreProd),
            "production" | "prod" => Some(Self::Production),
            _ => None,
        }
    }
}
