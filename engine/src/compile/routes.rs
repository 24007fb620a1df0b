//! A tree of path templates that offers its matches from the most specific to the least.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use super::template::{Affixes, Segment};
use super::{Server, Tool};

#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub server: Arc<Server>,
    pub tool: Arc<Tool>,
}

#[derive(Debug, Default)]
pub(super) struct Routes {
    here: Vec<Route>,
    literal: HashMap<String, Self>,
    /// Those with the most literal text come first.
    parameters: Vec<(Affixes, Self)>,
    rest: Vec<Route>,
}

impl Routes {
    pub fn insert(&mut self, segments: &[Segment], route: Route) {
        let equals = match segments.split_first() {
            None => &mut self.here,
            Some((Segment::Rest(_), _)) => &mut self.rest,
            Some((Segment::Literal(text), more)) => {
                return self.literal.entry(text.clone()).or_default().insert(more, route);
            }
            Some((Segment::One(affixes, _), more)) => {
                if self.parameters.iter().all(|(other, _)| other != affixes) {
                    self.parameters.push((affixes.clone(), Self::default()));
                    self.parameters.sort_by_key(|(affixes, _)| Reverse(affixes.length()));
                }
                let below = self.parameters.iter_mut().find(|(other, _)| other == affixes);
                return below.into_iter().for_each(|(_, it)| it.insert(more, route.clone()));
            }
        };
        equals.push(route);
        equals.sort_by(|a, b| Tool::by_precedence(&a.tool, &b.tool));
    }

    /// What `accept` first says something to. `path` is what follows a slash, if one does.
    pub fn find<'r, T>(
        &'r self,
        path: Option<&str>,
        accept: &mut impl FnMut(&'r Route) -> Option<T>,
    ) -> Option<T> {
        let found = match path {
            None => self.here.iter().find_map(&mut *accept),
            Some(path) => {
                let (segment, more) =
                    path.split_once('/').map_or((path, None), |(first, more)| (first, Some(more)));
                let parameters = (self.parameters.iter())
                    .filter_map(|(affixes, below)| affixes.value(segment).map(|_| below));
                (self.literal.get(segment).into_iter().chain(parameters))
                    .find_map(|below| below.find(more, accept))
            }
        };
        found.or_else(|| self.rest.iter().find_map(accept))
    }
}
