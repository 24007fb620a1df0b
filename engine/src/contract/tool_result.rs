//! Shapes the answer to an MCP tool call, in one pass.

use std::ops::Range;

use jiter::{Jiter, Peek};
use uuid::Uuid;

use super::shape::{Fields, Shape, Unshapeable};
use super::shape_json::Writer;

type Shaped<T = ()> = Result<T, Unshapeable>;

impl Shape {
    /// A whole JSON-RPC response. `mark` is an id that its writer cannot know.
    pub fn answer(&self, message: &str, mark: Uuid) -> Shaped<String> {
        let reader = Jiter::new(message.as_bytes()).with_allow_inf_nan();
        let mut answer = Answer { writer: Writer::new(self, message), reader, mark };
        answer.members(|answer, key, peek| match key {
            "id" | "jsonrpc" => answer.copy(peek),
            "result" => answer.result(),
            _ => answer.part(peek),
        })?;
        answer.reader.finish()?;
        String::from_utf8(answer.writer.out).map_err(|_| Unshapeable)
    }
}

struct Answer<'a> {
    writer: Writer<'a>,
    reader: Jiter<'a>,
    mark: Uuid,
}

impl Answer<'_> {
    /// Writes an object. A member for which `value` writes nothing is left out.
    fn members(&mut self, mut value: impl FnMut(&mut Self, &str, Peek) -> Shaped) -> Shaped {
        self.writer.out.push(b'{');
        let mut next = self.reader.next_object()?.map(String::from);
        while let Some(key) = next {
            let start = self.writer.out.len();
            self.writer.string(&key)?;
            self.writer.out.push(b':');
            let (empty, peek) = (self.writer.out.len(), self.reader.peek()?);
            value(self, &key, peek)?;
            if self.writer.out.len() == empty {
                self.writer.out.truncate(start)
            } else {
                self.writer.out.push(b',')
            }
            next = self.reader.next_key()?.map(String::from);
        }
        self.writer.close(b'}');
        Ok(())
    }

    fn copy(&mut self, peek: Peek) -> Shaped {
        let start = self.reader.current_index();
        self.reader.known_skip(peek)?;
        self.writer.out.extend_from_slice(self.reader.slice_to_current(start));
        Ok(())
    }

    fn part(&mut self, peek: Peek) -> Shaped {
        self.writer.part(&mut self.reader, peek)
    }

    fn text(&mut self, fields: Option<&Fields>) -> Shaped {
        let shaped = self.writer.shape.text(self.reader.next_str()?, fields, self.mark, true)?;
        self.writer.string(&shaped)
    }

    /// Whether the object that comes next has a member whose key and value both fit.
    fn has(&self, key_fits: fn(&str) -> bool, value_fits: fn(Peek) -> bool) -> Shaped<bool> {
        let mut ahead = self.reader.clone();
        let mut next = ahead.next_object()?.map(key_fits);
        while let Some(fits) = next {
            let peek = ahead.peek()?;
            if fits && value_fits(peek) {
                return Ok(true);
            }
            ahead.known_skip(peek)?;
            next = ahead.next_key()?.map(key_fits);
        }
        Ok(false)
    }

    fn result(&mut self) -> Shaped {
        let fields = match &self.writer.shape.fields {
            Some(_) if self.has(|key| key == "isError", |value| value == Peek::True)? => None,
            fields => fields.as_ref(),
        };
        let (mut structured, mut gap): (Option<Range<usize>>, _) = (None, None);
        self.members(|answer, key, peek| {
            let start = answer.writer.out.len();
            match key {
                "content" => {
                    let before = answer.reader.clone();
                    if answer.blocks(fields).is_err() {
                        fields.ok_or(Unshapeable)?;
                        (answer.reader, gap) = (before, Some(start));
                        answer.reader.known_skip(peek)?;
                        answer.writer.out.truncate(start);
                        answer.writer.out.extend(b"[]");
                    }
                }
                "structuredContent" if peek != Peek::Null => {
                    answer.structured(peek, fields)?;
                    structured = Some(start..answer.writer.out.len());
                }
                // The client has to send this one back as it is.
                "requestState" => answer.copy(peek)?,
                "isError" | "resultType" | "inputRequests" => answer.part(peek)?,
                _ if fields.is_some() => answer.reader.known_skip(peek)?,
                _ => answer.part(peek)?,
            }
            Ok(())
        })?;
        // Prose has no fields to pick, but it only repeats the structured result.
        let Some(gap) = gap else { return Ok(()) };
        let text = structured.and_then(|span| str::from_utf8(self.writer.out.get(span)?).ok());
        let block =
            serde_json::json!({"type": "text", "text": text.ok_or(Unshapeable)?}).to_string();
        self.writer.out.splice(gap + 1..gap + 1, block.into_bytes());
        Ok(())
    }

    fn structured(&mut self, peek: Peek, fields: Option<&Fields>) -> Shaped {
        // The SDKs wrap a result that is not an object as {"result": …}, and clients unwrap that.
        let is_wrapper = peek == Peek::Object
            && fields.is_none_or(|fields| !fields.has("result"))
            && !self.has(|key| key != "result", |_| true)?;
        if !is_wrapper {
            return self.writer.document(&mut self.reader, peek, fields);
        }
        self.members(|answer, _, peek| match peek {
            Peek::String => answer.text(fields),
            _ => answer.writer.document(&mut answer.reader, peek, fields),
        })
    }

    fn blocks(&mut self, fields: Option<&Fields>) -> Shaped {
        self.writer.out.push(b'[');
        let mut next = self.reader.next_array()?;
        while next.is_some() {
            self.block(fields, true)?;
            self.writer.out.push(b',');
            next = self.reader.array_step()?;
        }
        self.writer.close(b']');
        Ok(())
    }

    /// A block of content, or the resource embedded in one.
    fn block(&mut self, fields: Option<&Fields>, may_embed: bool) -> Shaped {
        let mut has_text = false;
        self.members(|answer, key, peek| {
            has_text |= key == "text" || key == "resource";
            match key {
                "text" => answer.text(fields),
                "resource" if may_embed => answer.block(fields, false),
                "resource" => Err(Unshapeable),
                "data" | "blob" if answer.writer.shape.hides() => Err(Unshapeable),
                _ => answer.part(peek),
            }
        })?;
        if has_text || fields.is_none() { Ok(()) } else { Err(Unshapeable) }
    }
}
