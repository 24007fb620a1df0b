//! What a person is asked about an escalated call, and the rules by which their answer counts.
//! The operator keeps approvals as resources, and a sidecar outside a cluster keeps them as files.

mod entry;
mod escalation;
mod protocol;
mod terms;

pub use self::entry::{
    Answer, Approval, BINDING_IN_NAME, Caller, Choice, Entry, Phase, Placement, Spent, Vote, Voter,
    place,
};
pub use self::escalation::{Escalation, Factor};
pub use self::protocol::{Board, PATH, Redemption, Settlement, State, Ticket};
pub(crate) use self::terms::Stated;
pub use self::terms::Terms;
