//! Finds personal data by its shape, and by the name of its field.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::audit::mask::MASK;

static EMAIL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"[\p{L}0-9._%+'-]+(?:@|%40)[\p{L}0-9-]+(?:\.[\p{L}0-9-]+)*\.\p{L}{2,}").ok()
});

static NUMBERS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let shapes = [
        r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b",
        r"\b\d{4}[ -]?\d{4}[ -]?\d{4}[ -]?\d{1,7}\b",
        r"\b\d{4}[ -]\d{6}[ -]\d{4,5}\b",
        r"\+\d(?:[ .()-]{0,2}\d){7,14}\b",
        r"(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b",
        r"\b\d{3}-\d{2}-\d{4}\b",
    ];
    Regex::new(&format!("(?-u){}", shapes.join("|"))).ok()
});

/// No number above has fewer.
const FEWEST_DIGITS: usize = 8;

pub(super) fn text(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let may_have_email = memchr::memchr2(b'@', b'%', bytes).is_some();
    let may_have_number =
        bytes.iter().filter(|it| it.is_ascii_digit()).nth(FEWEST_DIGITS - 1).is_some();
    let text = if may_have_email { mask(text.into(), &EMAIL, |_| true) } else { text.into() };
    if may_have_number { mask(text, &NUMBERS, has_right_checksum) } else { text }
}

fn mask<'t>(text: Cow<'t, str>, shapes: &Option<Regex>, counts: fn(&str) -> bool) -> Cow<'t, str> {
    let Some(shapes) = shapes else { return MASK.into() };
    let (mut masked, mut done) = (String::new(), 0);
    for found in shapes.find_iter(&text).filter(|found| counts(found.as_str())) {
        masked.extend([text.get(done..found.start()).unwrap_or_default(), MASK]);
        done = found.end();
    }
    if done == 0 { text } else { (masked + text.get(done..).unwrap_or_default()).into() }
}

/// Ids and timestamps look like card numbers and IBANs, but seldom add up like them.
fn has_right_checksum(number: &str) -> bool {
    let digits = number.chars().filter_map(|letter| letter.to_digit(36));
    match number.as_bytes().first() {
        Some(b'A'..=b'Z') => {
            let rotated = digits.clone().skip(4).chain(digits.take(4));
            rotated.fold(0, |rest, digit| (rest * if digit > 9 { 100 } else { 10 } + digit) % 97)
                == 1
        }
        Some(first @ b'0'..=b'9') if digits.clone().count() >= 13 => {
            let doubled = |(index, digit): (usize, u32)| {
                if index % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }
            };
            (b'2'..=b'6').contains(first)
                && digits.rev().enumerate().map(doubled).sum::<u32>() % 10 == 0
        }
        _ => true,
    }
}

pub(super) fn is_personal(name: &str) -> bool {
    const ENDINGS: [&str; 14] = [
        "email",
        "emails",
        "emailaddress",
        "phone",
        "phones",
        "phonenumber",
        "mobile",
        "cardnumber",
        "creditcard",
        "iban",
        "socialsecuritynumber",
        "dateofbirth",
        "birthdate",
        "passportnumber",
    ];
    let letters: String = name
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|it| it.to_ascii_lowercase())
        .collect();
    ENDINGS.iter().any(|ending| letters.ends_with(ending))
        || ["ssn", "dob", "tel"].contains(&letters.as_str())
}
