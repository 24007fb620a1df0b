//! The audit trail as the page gets it. Arguments stay text, since JavaScript would round their numbers.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use callward_engine::audit::trail::{Cursor, Filed};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::audit::{Filter, Trail};
use crate::layout::indented;

const ROWS_PER_PAGE: usize = 50;
const LONGEST_TEXT: usize = 64 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Question {
    Decisions { filter: Filter, before: Option<Cursor> },
    Counts { filter: Filter, step_minutes: NonZeroU16 },
    Story { id: String },
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Row,
    Whole,
}

pub async fn ask(trail: Trail, question: Question) -> anyhow::Result<Value> {
    if matches!(trail, Trail::Store(_)) {
        return answer(trail, question).await;
    }
    // Reading a long file must not hold up approvals.
    tokio::task::spawn_blocking(|| Handle::current().block_on(answer(trail, question))).await?
}

async fn answer(trail: Trail, question: Question) -> anyhow::Result<Value> {
    Ok(match question {
        Question::Decisions { filter, before } => {
            let page = trail.decisions(&filter, before, ROWS_PER_PAGE).await?;
            let rows: Vec<_> = page.lines.iter().map(|it| decision(it, Detail::Row)).collect();
            json!({"rows": rows, "older": page.has_more.then_some(page.cursor)})
        }
        Question::Counts { filter, step_minutes } => {
            json!(trail.counts(&filter, step_minutes.get().into()).await?)
        }
        Question::Story { id } => {
            let story = trail.story(&id).await?;
            let whole = |filed: &Filed| fields(&filed.line, Detail::Whole);
            json!({
                "decision": decision(&story.decision, Detail::Whole),
                "approval": story.approval.iter().map(whole).collect::<Vec<_>>(),
                "outcome": story.outcome.as_ref().map(whole),
            })
        }
    })
}

/// Whose it is comes from the store, and not from what the line says.
fn decision(Filed { namespace, workload, pod, line, .. }: &Filed, detail: Detail) -> Value {
    json!({"namespace": namespace, "workload": workload, "pod": pod, "line": fields(line, detail)})
}

fn fields(object: &RawValue, detail: Detail) -> Value {
    let parts = |object| serde_json::from_str::<BTreeMap<&str, &RawValue>>(object);
    let field = |(name, json): (&str, &RawValue)| {
        let value = match name {
            "arguments" | "query" | "headers" if detail == Detail::Row => return None,
            "arguments" | "query" | "headers" => bounded(indented(json.get())).into(),
            _ => serde_json::from_str(json.get()).ok()?,
        };
        Some((name.to_owned(), value))
    };
    let mut all = parts(object.get()).unwrap_or_default();
    let compensation = all.remove("compensation").and_then(|it| parts(it.get()).ok()).map(|it| {
        ("compensation".to_owned(), Value::Object(it.into_iter().filter_map(field).collect()))
    });
    Value::Object(all.into_iter().filter_map(field).chain(compensation).collect())
}

fn bounded(mut text: String) -> String {
    if text.len() > LONGEST_TEXT {
        text.truncate(text.floor_char_boundary(LONGEST_TEXT));
        text.push_str("… [cut: callward audit export has all of it]");
    }
    text
}
