//! Names that differ for us and are the same to some server.

/// The letters of a field's name that every server cares about.
///
/// Go and .NET ignore case, protobuf reads `dry_run` as `dryRun`, CGI reads `-` as `_`, form
/// parsers read `amount[]` as `amount`, and C strings end at NUL. A leading `_` stays: `_id` is
/// nowhere `id`.
fn essence(name: &str) -> impl Iterator<Item = char> {
    let name = name.trim_start_matches([' ', '[', ']']);
    let name = name.split(['[', ']', '\0']).next().unwrap_or(name);
    (name.chars().enumerate())
        .filter(|&(index, letter)| index == 0 || !matches!(letter, '_' | '-' | '.' | ' '))
        .map(|(_, letter)| fold_case(letter))
}

/// Goes through upper case first, which makes the long s an s, as Go and Java do.
pub(crate) fn fold_case(letter: char) -> char {
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    letter.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(letter)
}

/// Whether some server would take one field's name for the other.
pub(crate) fn alike(a: &str, b: &str) -> bool {
    essence(a).eq(essence(b))
}

/// The declared tool that a person might take `name` for: the longest that it starts with, apart
/// from case, spaces and look-alike letters.
pub(crate) fn resembled<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let outline = |name: &str| -> String {
        let letters = name.chars().take(256).filter(|letter| letter.is_alphanumeric());
        let lower: String = letters.map(fold_case).collect();
        unicode_security::skeleton(&lower).collect()
    };
    let name = outline(name);
    known
        .filter(|known| name.starts_with(&outline(known)))
        .max_by_key(|known| (known.len(), *known))
}
