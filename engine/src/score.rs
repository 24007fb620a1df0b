//! Stage 2: a call's risk, as points that add up, so that one bad factor is never averaged away.

use crate::labels::{Action, AgentClass, DataClass, Domain, Environment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factors {
    pub action: Action,
    pub environment: Environment,
    pub data_class: DataClass,
    pub agent_class: AgentClass,
    pub domain: Option<Domain>,
    pub irreversible: bool,
}

/// One factor's share of a score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub factor: &'static str,
    pub label: &'static str,
    pub points: u16,
}

impl Factors {
    pub const MILDEST: Self = Self {
        action: Action::Read,
        environment: Environment::Development,
        data_class: DataClass::Public,
        agent_class: AgentClass::CiBot,
        domain: None,
        irreversible: false,
    };

    pub fn score(&self) -> u16 {
        self.shares().iter().map(|share| share.points).sum()
    }

    pub fn domain_name(&self) -> &'static str {
        self.domain.map_or("none", Domain::as_str)
    }

    pub fn shares(&self) -> [Share; 5] {
        let share = |factor, label, points| Share { factor, label, points };
        [
            share("action", self.action.as_str(), self.action.points()),
            share("environment", self.environment.as_str(), self.environment.points()),
            share("data_class", self.data_class.as_str(), self.data_class.points()),
            share("agent_class", self.agent_class.as_str(), self.agent_class.points()),
            share("domain", self.domain_name(), self.domain.map_or(0, Domain::points)),
        ]
    }

    /// The riskier label for each factor.
    pub fn max(self, other: Self) -> Self {
        Self {
            action: self.action.max(other.action),
            environment: self.environment.max(other.environment),
            data_class: self.data_class.max(other.data_class),
            agent_class: self.agent_class.max(other.agent_class),
            domain: self.domain.max(other.domain),
            irreversible: self.irreversible || other.irreversible,
        }
    }

    /// Whether the call touches guarded data or one of the riskiest domains.
    pub fn is_sensitive(&self) -> bool {
        self.data_class >= DataClass::Restricted || self.domain >= Some(Domain::Shell)
    }
}

impl Action {
    fn points(self) -> u16 {
        match self {
            Self::Read => 0,
            Self::Create => 5,
            Self::Write => 10,
            Self::External => 25,
            Self::Delete => 45,
            Self::Grant => 60,
        }
    }
}

impl Environment {
    fn points(self) -> u16 {
        match self {
            Self::Development => 0,
            Self::Staging => 5,
            Self::PreProd => 15,
            Self::Production => 25,
        }
    }
}

impl DataClass {
    fn points(self) -> u16 {
        match self {
            Self::Public => 0,
            Self::Internal => 10,
            Self::Restricted => 25,
            Self::CustomerPii => 40,
        }
    }
}

impl AgentClass {
    fn points(self) -> u16 {
        match self {
            Self::CiBot => 0,
            Self::Engineer => 5,
            Self::General => 10,
            Self::Analyst => 20,
            Self::Sensitive => 35,
        }
    }
}

impl Domain {
    fn points(self) -> u16 {
        match self {
            Self::Search => 0,
            Self::Fs | Self::Http | Self::Git | Self::Notify => 15,
            Self::Db | Self::Email | Self::Cloud => 20,
            Self::Shell | Self::Secrets | Self::Iam | Self::Payment | Self::Approval => 30,
        }
    }
}
