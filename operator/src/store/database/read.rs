//! Finds lines: first their places, from an index alone, and then as many of them as fit on a page.

use callward_engine::audit::trail::{Count, Cursor, Filed, Filter, MOST_PER_PAGE, Page, Question};
use callward_engine::labels::{Environment, Mode};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::row::field;
use super::sql::{Dialect, Sql};
use super::{Database, MICROS_PER_MINUTE};

const FULL_PAGE_BYTES: usize = 2 << 20;
const LINES_PER_LOAD: usize = 50;
/// How many places one request for lines in stored order looks through.
const WINDOW: i64 = 50_000;
const MOST_COUNTS: i64 = 100_000;

impl Database {
    pub async fn page(&self, filter: &Filter, question: &Question) -> sqlx::Result<Page> {
        let mut sql = self.dialect.sql("SELECT micros, place FROM ");
        let (mut limit, mut window) = (MOST_PER_PAGE, None);
        match question {
            Question::Decisions { before, limit: wanted } => {
                limit = limit.min(*wanted).max(1);
                newest(&mut sql, filter, *before, limit);
            }
            Question::Lines { after } => {
                let (first, last) = self.extent().await?;
                let after = (*after).max(first - 1);
                let end = last.min(after.saturating_add(WINDOW));
                window = Some((end, end < last));
                sql.push("records WHERE place > ").bind(after).push(" AND place <= ").bind(end);
                any_line(&mut sql, filter);
                sql.push(" ORDER BY place");
            }
            Question::Keys { keys, after } if !keys.is_empty() => {
                sql.push("records WHERE call_key IN (").list(keys, |sql, key| sql.bind(field(key)));
                any_line(sql.push(") AND place + 0 > ").bind(*after), filter);
                sql.push(" ORDER BY place + 0");
            }
            Question::Link { source, seq } => {
                sql.push("records WHERE source = ").bind(*source).push(" AND seq = ").bind(*seq);
                any_line(&mut sql, filter);
            }
            Question::End | Question::Keys { .. } | Question::Counts { .. } => {
                let cursor = Cursor { micros: 0, place: self.extent().await?.1 };
                return Ok(Page { cursor, ..Page::default() });
            }
        }
        let found = self.fetch(sql.push(" LIMIT ").bind(limit as i64 + 1)).await?;
        let cursor = |row: &AnyRow| Ok(Cursor { micros: row.try_get(0)?, place: row.try_get(1)? });
        let places = found.iter().take(limit).map(cursor).collect::<sqlx::Result<Vec<_>>>()?;
        let mut page = self.load(&places, filter).await?;
        page.has_more |= found.len() > limit;
        if let Some((end, has_more)) = window.filter(|_| !page.has_more) {
            (page.cursor.place, page.has_more) = (end, has_more);
        }
        Ok(page)
    }

    /// The first and the last place.
    async fn extent(&self) -> sqlx::Result<(i64, i64)> {
        let sql = "SELECT COALESCE((SELECT MIN(place) FROM records), place + 1), place FROM head";
        let row = sqlx::query(sql).fetch_one(&self.readers).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    async fn load(&self, places: &[Cursor], filter: &Filter) -> sqlx::Result<Page> {
        let (mut page, mut bytes) = (Page::default(), 0);
        for piece in places.chunks(LINES_PER_LOAD) {
            let mut sql = self.dialect.sql("SELECT place, namespace, pod, workload, source, line");
            sql.push(" FROM records WHERE place IN (").list(piece, |sql, at| sql.bind(at.place));
            equal(sql.push(")"), [(" AND namespace = ", filter.namespace.as_deref())]);
            let rows = self.fetch(&mut sql).await?;
            for cursor in piece {
                if bytes >= FULL_PAGE_BYTES {
                    return Ok(Page { has_more: true, ..page });
                }
                page.cursor = *cursor;
                let is_it = |row: &&AnyRow| row.try_get(0).is_ok_and(|at: i64| at == cursor.place);
                let Some(row) = rows.iter().find(is_it) else { continue };
                let line = RawValue::from_string(row.try_get(5)?).map_err(sqlx::Error::decode)?;
                bytes += line.get().len();
                page.lines.push(Filed {
                    namespace: row.try_get(1)?,
                    pod: row.try_get(2)?,
                    workload: row.try_get(3)?,
                    source: row.try_get(4)?,
                    line,
                });
            }
        }
        Ok(page)
    }

    pub async fn counts(&self, filter: &Filter, step_minutes: u32) -> sqlx::Result<Vec<Count>> {
        let step = i64::from(step_minutes.max(1));
        let mut sql = self.dialect.sql("SELECT minute / ");
        sql.bind(step).push(", mode, decision, CAST(SUM(total) AS BIGINT) FROM ");
        if is_narrow(filter) {
            sql.push("(SELECT micros / 60000000 AS minute, series, 1 AS total FROM records");
            narrow(sql.push(" WHERE series IS NOT NULL"), filter);
            times(&mut sql, filter);
            sql.push(") AS counts");
        } else {
            sql.push("counts");
        }
        let minute = |time: Timestamp| time.as_microsecond() / MICROS_PER_MINUTE;
        sql.push(" CROSS JOIN series WHERE series.id = counts.series AND minute >= ");
        sql.bind(filter.since.map_or(0, minute));
        sql.push(" AND minute < ").bind(minute(filter.until.unwrap_or(Timestamp::MAX)));
        series(&mut sql, filter);
        sql.push(" GROUP BY 1, 2, 3 ORDER BY 1 DESC LIMIT ").bind(MOST_COUNTS);
        let count = |row: &AnyRow| {
            let time = Timestamp::from_second(row.try_get::<i64, _>(0)? * step * 60);
            let time = time.map_err(sqlx::Error::decode)?;
            Ok(Count { time, mode: word(row, 1)?, decision: word(row, 2)?, count: row.try_get(3)? })
        };
        let rows = self.fetch(&mut sql).await?;
        let mut counts = rows.iter().map(count).collect::<sqlx::Result<Vec<_>>>()?;
        counts.sort_by_key(|count| (count.time, count.mode, count.decision));
        Ok(counts)
    }

    /// Planned anew each time, since the best plan depends on the values.
    async fn fetch(&self, sql: &mut Sql) -> sqlx::Result<Vec<AnyRow>> {
        sql.query()?.persistent(false).fetch_all(&self.readers).await
    }
}

fn word<T: DeserializeOwned>(row: &AnyRow, column: usize) -> sqlx::Result<T> {
    let text: String = row.try_get(column)?;
    serde_json::from_value(text.into()).map_err(sqlx::Error::decode)
}

/// Reads the newest few of each matching series, and keeps the newest of those.
fn newest(sql: &mut Sql, filter: &Filter, before: Option<Cursor>, limit: usize) {
    let in_order = |sql: &mut Sql| {
        times(sql, filter);
        if let Some(Cursor { micros, place }) = before {
            sql.push(" AND micros <= ").bind(micros);
            sql.push(" AND (micros + 0 < ")
                .bind(micros)
                .push(" OR place + 0 < ")
                .bind(place)
                .push(")");
        }
        sql.push(" ORDER BY micros DESC, place DESC");
    };
    if is_narrow(filter) {
        narrow(sql.push("records WHERE series IS NOT NULL"), filter);
        // Adding 0 keeps the planner from the index of series.
        series(sql.push(" AND series + 0 IN (SELECT id FROM series WHERE TRUE"), filter);
        in_order(sql.push(")"));
    } else if sql.dialect == Dialect::Sqlite {
        series(sql.push("records WHERE series IN (SELECT id FROM series WHERE TRUE"), filter);
        in_order(sql.push(")"));
    } else {
        // SQLite stops early in each series by itself. Here the series with the newest lines are picked first.
        let (of_series, few) =
            ("LATERAL (SELECT micros, place FROM records WHERE series = id", limit as i64 + 1);
        in_order(sql.push("(SELECT id FROM series, ").push(of_series));
        series(sql.push(" LIMIT 1) AS latest WHERE TRUE"), filter);
        sql.push(" ORDER BY micros DESC, place DESC LIMIT ").bind(few);
        in_order(sql.push(") AS picked, ").push(of_series));
        sql.push(" LIMIT ").bind(few).push(") AS newest");
        sql.push(" ORDER BY micros DESC, place DESC");
    }
}

/// Conditions on lines of any type, none of which uses an index.
fn any_line(sql: &mut Sql, filter: &Filter) {
    let columns = [
        (" AND namespace = ", &filter.namespace),
        (" AND workload = ", &filter.workload),
        (" AND pod || '' = ", &filter.pod),
        (" AND session || '' = ", &filter.session),
        (" AND person || '' = ", &filter.user),
    ];
    equal(sql, columns.map(|(column, text)| (column, text.as_deref())));
    times(sql, filter);
    if filter.is_for_decisions() {
        series(sql.push(" AND series + 0 IN (SELECT id FROM series WHERE TRUE"), filter);
        sql.push(")");
    }
}

/// Whether the filter names something that has an index of its own.
fn is_narrow(filter: &Filter) -> bool {
    filter.session.is_some() || filter.user.is_some() || filter.pod.is_some()
}

fn narrow(sql: &mut Sql, Filter { session, user, pod, .. }: &Filter) {
    let columns = [(" AND session = ", session), (" AND person = ", user), (" AND pod = ", pod)];
    equal(sql, columns.map(|(column, text)| (column, text.as_deref())));
}

fn series(sql: &mut Sql, filter: &Filter) {
    let columns = [
        (" AND namespace = ", filter.namespace.as_deref()),
        (" AND workload = ", filter.workload.as_deref()),
        (" AND environment = ", filter.environment.map(Environment::as_str)),
        (" AND mode = ", filter.mode.map(Mode::as_str)),
        (" AND reason = ", filter.reason.as_deref()),
        (" AND server = ", filter.server.as_deref()),
        (" AND tool = ", filter.tool.as_deref()),
    ];
    equal(sql, columns);
    if !filter.decisions.is_empty() {
        sql.push(" AND decision IN (");
        sql.list(&filter.decisions, |sql, decision| sql.bind(decision.as_str())).push(")");
    }
}

fn times(sql: &mut Sql, filter: &Filter) {
    for (test, time) in [(" AND micros >= ", filter.since), (" AND micros < ", filter.until)] {
        if let Some(time) = time {
            sql.push(test).bind(time.as_microsecond());
        }
    }
}

fn equal<const N: usize>(sql: &mut Sql, columns: [(&'static str, Option<&str>); N]) {
    for (test, text) in columns {
        if let Some(text) = text {
            sql.push(test).bind(field(text));
        }
    }
}
