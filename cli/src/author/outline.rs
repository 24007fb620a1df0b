//! Where each field of a YAML or JSON file is.

use callward_engine::policy::documents;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

/// A line and a column, from 1.
pub type Place = (usize, usize);

/// A value's parts. Each has the step that leads to it, such as `.name` or `[2]`, and its place.
#[derive(Default)]
pub struct Outline(Vec<(String, Place, Outline)>);

impl Outline {
    /// The file as a list of its documents.
    pub fn of(text: &str) -> Self {
        Self::list(documents(text).unwrap_or_default())
    }

    fn list(items: Vec<Spanned<Self>>) -> Self {
        let parts = items.into_iter().enumerate();
        Self(parts.map(|(at, it)| (format!("[{at}]"), place(it.referenced), it.value)).collect())
    }

    /// The line and column of a path such as `[0].spec.rules[1]`, or of as much of it as there is.
    pub fn find(&self, path: &str) -> Option<Place> {
        let (place, inner, rest) = self.step(path)?;
        inner.find(rest).or(Some(place))
    }

    /// The parts of the value at a path.
    pub fn places(&self, path: &str) -> Option<Vec<(&str, Place)>> {
        if path.is_empty() {
            return Some(self.0.iter().map(|(step, place, _)| (step.as_str(), *place)).collect());
        }
        self.step(path).and_then(|(_, inner, rest)| inner.places(rest))
    }

    fn step<'a>(&self, path: &'a str) -> Option<(Place, &Self, &'a str)> {
        self.0.iter().find_map(|(step, place, inner)| {
            let rest = path.strip_prefix(step)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((*place, inner, rest))
        })
    }
}

fn place(location: Location) -> Place {
    (location.line() as usize, location.column() as usize)
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })+
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    leaves! {
        visit_unit(), visit_none(), visit_bool(bool), visit_i64(i64), visit_u64(u64),
        visit_f64(f64), visit_str(&str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Self::list)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), place(key.referenced), value));
        }
        Ok(self)
    }
}
