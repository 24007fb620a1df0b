//! Tells apart the tools that share a route or a name.

use http::request::Parts;
use jiff::Timestamp;

use super::Arguments;
use crate::compile::{Server, Tool};
use crate::condition::Inputs;
use crate::needs::Halt;

#[derive(Clone, Copy, Default)]
pub(crate) struct Chooser<'a> {
    /// What a tool's `when` is asked about. Without it, none holds.
    pub head: Option<&'a Parts>,
    /// The tool to take, whatever its `when` and those of its server's other tools say.
    pub meant: Option<(&'a Server, &'a Tool)>,
}

impl Chooser<'_> {
    pub(super) fn fits(
        self,
        tool: &Tool,
        path: &str,
        arguments: impl Fn() -> Arguments,
    ) -> Result<bool, Halt> {
        let Some(when) = &tool.when else { return Ok(true) };
        if let Some((server, meant)) = self.meant
            && server.tools.all.iter().any(|own| std::ptr::eq(&**own, tool))
        {
            return Ok(std::ptr::eq(tool, meant));
        }
        let Some(head) = self.head else { return Ok(false) };
        let (arguments, now) = (&arguments(), Timestamp::UNIX_EPOCH);
        let inputs =
            Inputs { head, arguments, is_joined: false, query: None, path, now, lookup: &|_| None };
        when.holds(&inputs).map_err(|error| error.halt(&format!("tool {}", tool.name)))
    }
}
