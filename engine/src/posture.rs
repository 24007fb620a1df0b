//! The three postures: each gives the strictest of the score's band and every floor that applies.

use crate::labels::Decision::{self, Allow, Audit, Deny, Escalate};
use crate::labels::{Action, Environment, Posture};
use crate::score::Factors;

/// A kind of call that gets at least a certain decision, whatever its score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Floor {
    Sensitive,
    Change,
    Irreversible,
    Delete,
    Grant,
}

impl Floor {
    /// In rising order of how well each explains a decision.
    const ALL: [Self; 5] =
        [Self::Sensitive, Self::Change, Self::Irreversible, Self::Delete, Self::Grant];

    fn applies(self, factors: &Factors) -> bool {
        match self {
            Self::Sensitive => factors.is_sensitive(),
            Self::Change => factors.action != Action::Read,
            Self::Irreversible => factors.irreversible,
            Self::Delete => factors.action == Action::Delete,
            Self::Grant => factors.action == Action::Grant,
        }
    }
}

impl Posture {
    /// The scores from which a call is audited, escalated and denied.
    pub fn bands(self) -> [(Decision, u16); 3] {
        let [audit, escalate, deny] = match self {
            Self::None => [u16::MAX; 3],
            Self::Strict => [25, 75, 125],
            Self::Balanced => [50, 100, 150],
            Self::Permissive => [75, 125, 175],
        };
        [(Audit, audit), (Escalate, escalate), (Deny, deny)]
    }

    /// A floor's decision outside production, and in it.
    fn floor(self, floor: Floor) -> (Decision, Decision) {
        match (floor, self) {
            (_, Self::None) => (Allow, Allow),
            (Floor::Sensitive, _) => (Audit, Audit),
            (Floor::Change, Self::Strict) => (Escalate, Deny),
            (Floor::Change, Self::Balanced) => (Allow, Escalate),
            (Floor::Change, Self::Permissive) => (Allow, Audit),
            (_, Self::Strict) | (Floor::Grant, Self::Balanced) => (Deny, Deny),
            (Floor::Delete, Self::Balanced) => (Audit, Deny),
            (Floor::Irreversible, Self::Balanced) | (Floor::Grant, Self::Permissive) => {
                (Escalate, Escalate)
            }
            (Floor::Delete | Floor::Irreversible, Self::Permissive) => (Audit, Escalate),
        }
    }

    /// The decision, and the floor that made it if the score's band did not.
    pub fn decide(self, factors: &Factors) -> (Decision, Option<Floor>) {
        let score = factors.score();
        let band = self.bands().into_iter().rfind(|&(_, from)| score >= from);
        let mut strictest = (band.map_or(Allow, |(decision, _)| decision), None);
        for floor in Floor::ALL.into_iter().filter(|floor| floor.applies(factors)) {
            let (elsewhere, production) = self.floor(floor);
            let in_production = factors.environment == Environment::Production;
            let decision = if in_production { production } else { elsewhere };
            if decision > Allow && decision >= strictest.0 {
                strictest = (decision, Some(floor));
            }
        }
        strictest
    }
}
