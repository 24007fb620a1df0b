//! A request's path, and every other way in which a server might read it.
//!
//! The path is forwarded as it came, so signatures stay valid. That is safe only if no other
//! reading of it leads somewhere else.

use percent_encoding::percent_decode_str;

use crate::fault::Fault;

#[derive(Debug)]
pub struct Path {
    /// Escapes are decoded, except `%2F` and `%25`, so that segments stay as they were sent.
    pub plain: String,
    /// What lenient servers make of it. Empty for most paths.
    pub others: Vec<String>,
}

/// What servers do to a path before they route it. A chain of them may do any of these, in any order.
const LENIENCIES: [fn(&str) -> String; 6] = [
    decode,
    |path| path.replace('\\', "/"),
    |path| path.split(['?', '#', '\0']).next().unwrap_or(path).to_owned(),
    |path| each_segment(path, |segment| segment.split(';').next().unwrap_or(segment)),
    |path| each_segment(path, trim),
    drop_empty_segments,
];

/// Each reading is routed and shown to conditions, so their number bounds the work.
const MOST_READINGS: usize = 64;

impl Path {
    pub fn parse(raw: &str) -> Result<Self, Fault> {
        if !raw.starts_with('/') {
            return Err(Fault::malformed("The path does not start with a slash."));
        }
        let is_simple = |byte: u8| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte);
        if raw.bytes().all(is_simple) && !raw.contains("//") && !raw.ends_with('/') {
            return Ok(Self { plain: raw.to_owned(), others: Vec::new() });
        }
        let mut readings = all_readings(decode_segments(raw)?)?;
        let mut segments = readings.iter().flat_map(|reading| reading.split('/'));
        if segments.any(|segment| segment == "." || segment == "..") {
            return Err(Fault::malformed("The path has a . or .. segment, so write it without."));
        }
        Ok(Self { plain: readings.remove(0), others: readings })
    }

    pub fn readings(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.plain).chain(&self.others).map(String::as_str)
    }

    /// The readings, also without an extension, which Rails and Spring take for a format.
    pub(crate) fn routable_readings(&self) -> impl Iterator<Item = &str> {
        let stems = self.readings().filter_map(|reading| {
            reading.rsplit_once('.').filter(|(_, end)| !end.contains('/')).map(|(stem, _)| stem)
        });
        self.readings().chain(stems)
    }
}

/// `plain` comes first.
fn all_readings(plain: String) -> Result<Vec<String>, Fault> {
    let mut readings = vec![plain];
    for next in 0..MOST_READINGS {
        let Some(path) = readings.get(next) else { return Ok(readings) };
        for reading in LENIENCIES.map(|leniency| leniency(path)) {
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
    }
    Err(Fault::malformed("The path could be read in too many ways, so write it plainly."))
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn decode_segments(raw: &str) -> Result<String, Fault> {
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
    if !raw.split('%').skip(1).all(is_escape) {
        return Err(Fault::malformed(
            "The path has a % that starts no escape, so write it as %25.",
        ));
    }
    let segments = raw.split('/').map(|segment| {
        let text = percent_decode_str(segment).decode_utf8().ok();
        let text = text.filter(|text| !text.contains(|letter: char| letter.is_ascii_control()));
        text.map(|text| text.replace('%', "%25").replace('/', "%2F"))
    });
    (segments.collect::<Option<Vec<_>>>().map(|segments| segments.join("/")))
        .ok_or(Fault::malformed("The path has a control character or is not UTF-8."))
}

fn each_segment(path: &str, change: fn(&str) -> &str) -> String {
    path.split('/').map(change).collect::<Vec<_>>().join("/")
}

/// Spring can trim spaces, and Windows drops final dots.
fn trim(segment: &str) -> &str {
    let segment = segment.trim();
    Some(segment.trim_end_matches('.')).filter(|rest| !rest.is_empty()).unwrap_or(segment)
}

fn drop_empty_segments(path: &str) -> String {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    format!("/{}", segments.join("/"))
}
