//! Finds personal data by its shape, and by the name of its field.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::audit::mask::{MASK, overwrite};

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

/// No number above has fewer, but for a phone number after a plus. A date has one less.
const FEWEST_DIGITS: usize = 9;

pub(super) fn text(text: &str) -> Cow<'_, str> {
    if text.len() < "a@b.cd".len() {
        return text.into();
    }
    let Some(numbers) = &*NUMBERS else { return MASK.into() };
    overwrite(overwrite(text.into(), next_email), |text, from| {
        next_number(numbers, text.as_bytes(), from)
    })
}

fn next_email(text: &str, from: usize) -> Option<Range<usize>> {
    memchr::memchr2_iter(b'@', b'%', text.as_bytes().get(from..)?).find_map(|offset| {
        let (before, rest) = text.get(from..)?.split_at_checked(offset)?;
        let after = rest.strip_prefix('@').or(rest.strip_prefix("%40"))?;
        let is_other = |letter: char| !letter.is_alphanumeric() && !matches!(letter, '-' | '.');
        let domain = after.split(is_other).next()?.trim_end_matches(|it: char| !it.is_alphabetic());
        let (_, last) = domain.rsplit_once('.').filter(|(first, _)| !first.is_empty())?;
        let start = before
            .trim_end_matches(|it| !is_other(it) || matches!(it, '_' | '%' | '+' | '\''))
            .len();
        let is_email = start < offset && last.len() >= 2 && last.starts_with(char::is_alphabetic);
        is_email.then(|| from + start..text.len() - after.len() + domain.len())
    })
}

/// Shows the shapes only those stretches of text that have enough digits close together.
fn next_number(shapes: &Regex, text: &[u8], from: usize) -> Option<Range<usize>> {
    let mut at = from;
    loop {
        let first = at + first_digit(text.get(at..)?)?;
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'A'..=b'Z' | b' ' | b'.' | b'(' | b')' | b'+' | b'-');
        let stretch = text.get(first..)?.iter().take_while(is_part);
        let (length, digits) = stretch.fold((0, 0), |(length, digits), it| {
            (length + 1, digits + usize::from(it.is_ascii_digit()))
        });
        // A number can start with a country or a bracket, and its end needs a look at what follows.
        let (mut start, end) =
            (first.saturating_sub(2).max(at), text.len().min(first + length + 1));
        let has_enough = digits >= FEWEST_DIGITS
            || digits == FEWEST_DIGITS - 1 && text.get(start..end)?.contains(&b'+');
        while let Some(found) =
            has_enough.then(|| shapes.find_at(text.get(..end)?, start)).flatten()
        {
            if str::from_utf8(found.as_bytes()).is_ok_and(has_right_checksum) {
                return Some(found.range());
            }
            start = found.end();
        }
        at = first + length;
    }
}

/// Sixteen bytes are tested at once, which the compiler makes one instruction.
fn first_digit(text: &[u8]) -> Option<usize> {
    let has_none =
        |chunk: &&[u8; 16]| !chunk.iter().fold(false, |any, it| any | it.is_ascii_digit());
    let skipped = 16 * text.as_chunks().0.iter().take_while(has_none).count();
    Some(skipped + text.get(skipped..)?.iter().position(u8::is_ascii_digit)?)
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
