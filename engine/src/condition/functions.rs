//! The functions that conditions can call.
//!
//! In plain CEL `args.force == true` is false for `"true"` or `1`, which many servers take for true.
//! Here, comparing values of different types is an error.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use cel::common::ast::operators;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelString, CelUInt, DYN_TYPE, Kind, STRING_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::{Regex, RegexBuilder};

pub(super) const MATCHES: &str = "matches";
const EQUALS: &str = "@equals";
const DIFFERS: &str = "@differs";
const WITHIN: &str = "@within";
const DOUBLE: &str = "@double";

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) fn environment() -> Result<Arc<Env>, String> {
    static SHARED: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
        let mut env = Env::stdlib();
        cel::extensions::strings(&mut env)?;
        env.add_overload(EQUALS, EQUALS, vec![DYN_TYPE, DYN_TYPE], |pair| compare(&pair, true))?;
        env.add_overload(DIFFERS, DIFFERS, vec![DYN_TYPE, DYN_TYPE], |pair| compare(&pair, false))?;
        env.add_overload(WITHIN, WITHIN, vec![DYN_TYPE, DYN_TYPE], within)?;
        env.add_overload(DOUBLE, DOUBLE, vec![DYN_TYPE], double)?;
        env.add_overload(MATCHES, "matches", vec![STRING_TYPE, DYN_TYPE], matches)?;
        env.add_member_overload(MATCHES, "string_matches", STRING_TYPE, vec![DYN_TYPE], matches)?;
        Ok(Arc::new(env))
    });
    SHARED.clone().map_err(|error| error.to_string())
}

/// The function to call in place of `name`.
pub(super) fn strict(name: &str) -> &str {
    match name {
        operators::EQUALS => EQUALS,
        operators::NOT_EQUALS => DIFFERS,
        operators::IN => WITHIN,
        "double" => DOUBLE,
        other => other,
    }
}

fn answer<'b, 'v>(answer: Option<bool>) -> Outcome<'b, 'v> {
    (answer.map(|answer| CowVal::owned(CelBool::from(answer))))
        .ok_or_else(|| ExecutionError::function_error("compare", "different types"))
}

fn comparable(a: &dyn Val, b: &dyn Val) -> bool {
    let family = |value: &dyn Val| match value.get_type().kind() {
        Kind::UInt | Kind::Double => Kind::Int,
        kind => kind,
    };
    family(a) == family(b) || family(a) == Kind::NullType || family(b) == Kind::NullType
}

fn compare<'b, 'v>(pair: &[CowVal<'b, 'v>], wanted: bool) -> Outcome<'b, 'v> {
    answer(match pair {
        [a, b] if comparable(a.as_ref(), b.as_ref()) => Some((a == b) == wanted),
        _ => None,
    })
}

fn within<'b, 'v>(pair: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [item, collection] = pair.as_slice() else { return answer(None) };
    let items = collection.downcast_ref::<CelList>().map(CelList::inner).unwrap_or_default();
    let found = collection
        .as_container()
        .map(|collection| collection.contains(item.as_ref()))
        .transpose()?;
    let fits =
        items.is_empty() || items.iter().any(|other| comparable(item.as_ref(), other.as_ref()));
    answer(found.filter(|_| fits))
}

/// Refuses the text `NaN`, which would be neither above a limit nor below it.
fn double<'b, 'v>(one: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let number = one.first().and_then(|value| {
        (value.downcast_ref::<CelString>().and_then(|text| text.inner().parse().ok()))
            .or_else(|| value.downcast_ref::<CelDouble>().map(|it| *it.inner()))
            .or_else(|| value.downcast_ref::<CelInt>().map(|it| *it.inner() as f64))
            .or_else(|| value.downcast_ref::<CelUInt>().map(|it| *it.inner() as f64))
    });
    (number.filter(|number| !number.is_nan()).map(|it| CowVal::owned(CelDouble::from(it))))
        .ok_or_else(|| ExecutionError::function_error("double", "not a number"))
}

fn matches<'b, 'v>(pair: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [text, pattern] = pair.as_slice() else { return answer(None) };
    let both = text.downcast_ref::<CelString>().zip(pattern.downcast_ref::<Pattern>());
    answer(both.map(|(text, pattern)| pattern.0.is_match(text.inner())))
}

/// A regular expression that was compiled with its policy.
#[derive(Clone, Debug)]
pub(super) struct Pattern(Arc<Regex>);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let regex = RegexBuilder::new(text).size_limit(1 << 20).dfa_size_limit(1 << 18).build();
        regex.map(|regex| Self(Arc::new(regex))).map_err(|error| {
            let cause = error.to_string();
            format!(
                "{text:?} is not a usable pattern: {}",
                cause.lines().last().unwrap_or_default()
            )
        })
    }
}

impl StaticVal for Pattern {}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static PATTERN: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("pattern"));
        &PATTERN
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
