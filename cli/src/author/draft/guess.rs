//! Labels from a tool's name. A guess may raise the risk unasked, but one that lowers it is marked.

use std::collections::HashSet;

use callward_engine::labels::{Action, Domain};

const READS: &str = "get list read search find query describe show fetch lookup count view";
const ACTIONS: [(Action, &str); 4] = [
    (Action::Grant, "grant impersonate elevate sudo"),
    (Action::Delete, "delete remove drop destroy purge erase truncate wipe terminate"),
    (Action::External, "send publish notify invite broadcast"),
    (Action::Write, "create update write modify exec execute"),
];
const DOMAINS: [(Domain, &str); 6] = [
    (Domain::Payment, "payment refund charge payout"),
    (Domain::Iam, "iam rbac role permission"),
    (Domain::Secrets, "secret credential password"),
    (Domain::Shell, "exec shell bash"),
    (Domain::Email, "email"),
    (Domain::Db, "sql database"),
];

/// The lower-case words of `deleteUser`, `delete_user` or `/users/delete`.
pub fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        if letter.is_uppercase() && !previous.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The riskiest action that the name spells out.
pub fn risky_action(name: &str) -> Option<Action> {
    let words = words(name);
    let is_named = |list: &str| list.split(' ').any(|known| words.iter().any(|word| word == known));
    ACTIONS.into_iter().find(|(_, list)| is_named(list)).map(|(action, _)| action)
}

pub fn sounds_like_a_read(name: &str) -> bool {
    words(name).first().is_some_and(|first| READS.split(' ').any(|known| first == known))
}

pub fn domain(name: &str) -> Option<Domain> {
    let words = words(name);
    let is_named =
        |known: &str| words.iter().any(|word| word.strip_suffix('s').unwrap_or(word) == known);
    DOMAINS.into_iter().find(|(_, list)| list.split(' ').any(is_named)).map(|(domain, _)| domain)
}

/// The name, with a number after it if it is taken.
pub fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}_{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// Such as `get_orders_id`.
pub fn route_name(method: &str, path: &str) -> String {
    words(&format!("{method} {path}")).join("_").chars().take(120).collect()
}

/// A path with a parameter in place of each segment that looks like an id.
pub fn template(path: &str) -> String {
    let mut names = HashSet::new();
    let segments = path.split('/').map(|segment| {
        let digits = segment.bytes().filter(u8::is_ascii_digit).count();
        let is_id = digits > 2
            || segment
                .split(['-', '_'])
                .any(|part| part.starts_with(|it: char| it.is_ascii_digit()))
            || segment.contains(|it: char| !it.is_ascii_alphanumeric() && !"-_.~:".contains(it));
        if is_id { format!("{{{}}}", unique("id", &mut names)) } else { segment.to_owned() }
    });
    Some(segments.collect::<Vec<_>>().join("/")).filter(|it| !it.is_empty()).unwrap_or("/".into())
}
