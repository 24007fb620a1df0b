//! How an approval stands, in the words that the terminal and the console share.

use callward_engine::approval::{Entry, Phase, Terms};
use jiff::{SignedDuration, Timestamp};

/// What happens next, or what did.
pub fn outlook(entry: &Entry, now: Timestamp) -> String {
    let (quorum, votes) = (usize::from(entry.spec.call.terms.quorum), entry.spec.votes.len());
    let left = span(entry.spec.expires_at.duration_since(now));
    match entry.phase(now) {
        Phase::Pending if votes == 0 => "It waits for an answer.".into(),
        Phase::Pending if quorum == 2 => "A second person must approve before it runs.".into(),
        Phase::Pending => match quorum.saturating_sub(votes) {
            1 => "One more person must approve before it runs.".into(),
            more => format!("{more} more people must approve before it runs."),
        },
        Phase::Approved => format!(
            "It runs once: now if the agent is still waiting, or when it asks again within {left}."
        ),
        Phase::Rejected if entry.is_open(now) => {
            format!("The agent is told, and the same call is refused for the next {left}.")
        }
        Phase::Rejected => "The call was refused.".into(),
        Phase::Spent => "The call was let through, once.".into(),
        Phase::Expired => "Time ran out, and the call did not run.".into(),
    }
}

/// Who must approve.
pub fn terms(terms: &Terms) -> String {
    let people = match terms.quorum {
        ..=1 => "One person".into(),
        quorum => format!("{quorum} different people"),
    };
    let groups: Vec<_> = terms.groups.iter().map(|groups| groups.join(" or ")).collect();
    if groups.is_empty() { people } else { format!("{people} in {}", groups.join(", and in ")) }
}

/// As short as kubectl's ages.
pub fn span(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
