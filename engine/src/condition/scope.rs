//! The variables that an expression may read, which depend on where it stands in a policy.

const ALL: [&str; 11] = [
    "args", "path", "query", "headers", "call", "agent", "session", "now", "user", "results",
    "result",
];

/// One bit for each of [`ALL`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope(u16);

impl Scope {
    /// What there is before it is known which tool is called.
    pub const REQUEST: Self = Self(0b1111);

    pub fn call(has_user: bool) -> Self {
        let call = ["call", "agent", "session", "now"].into_iter().fold(Self::REQUEST, Self::with);
        if has_user { call.with("user") } else { call }
    }

    pub fn with(self, variable: &str) -> Self {
        Self(self.0 | ALL.iter().position(|name| *name == variable).map_or(0, |index| 1 << index))
    }

    pub(super) fn variables(self) -> impl Iterator<Item = &'static str> {
        ALL.into_iter()
            .enumerate()
            .filter(move |(index, _)| self.0 & 1 << index != 0)
            .map(|(_, name)| name)
    }
}
