//! Names that differ for us and are the same to some server.

/// The parts of a field's name: form parsers read `card[number]` as a field inside `card`, and
/// `amount[]` as `amount`. C strings end at NUL.
fn parts(name: &str) -> impl Iterator<Item = &str> {
    let name = name.split('\0').next().unwrap_or(name).trim_start_matches([' ', '[', ']']);
    let parts = name.split('[').map(|part| part.split(']').next().unwrap_or(part));
    parts.enumerate().map_while(|(index, part)| (index == 0 || !part.is_empty()).then_some(part))
}

/// The letters of a name that every server cares about.
///
/// Go and .NET ignore case, protobuf reads `dry_run` as `dryRun`, CGI reads `-` as `_`, and PHP
/// reads `.` as `_`. A leading `_` stays: `_id` is nowhere `id`.
fn essence(name: &str) -> impl Iterator<Item = char> {
    name.chars().enumerate().filter_map(|(index, letter)| match letter {
        '_' | '-' | '.' | ' ' => (index == 0).then_some('_'),
        letter => Some(fold_case(letter)),
    })
}

/// Goes through upper case first, which makes the long s an s, as Go and Java do.
pub(crate) fn fold_case(letter: char) -> char {
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    letter.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(letter)
}

/// Whether some server would take one field for the other, or for a part of it.
pub(crate) fn alike(a: &str, b: &str) -> bool {
    // Most pairs differ in their first letters, which are quick to find.
    let initial = |name: &str| {
        let is_plain = name.starts_with(|it: char| it.is_ascii_graphic() && it != '[' && it != ']');
        essence(name).next().filter(|_| is_plain)
    };
    if initial(a).zip(initial(b)).is_some_and(|(a, b)| a != b) {
        return false;
    }
    parts(a).zip(parts(b)).all(|(a, b)| essence(a).eq(essence(b)))
}

/// A tool's name as a person sees it: apart from case, spaces and look-alike letters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outline(String);

impl Outline {
    pub fn of(name: &str) -> Self {
        let letters = name.chars().take(256).filter(|letter| letter.is_alphanumeric());
        let lower: String = letters.map(fold_case).collect();
        Self(unicode_security::skeleton(&lower).collect())
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        !other.0.is_empty() && self.0.starts_with(&other.0)
    }
}
