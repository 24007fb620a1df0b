//! Adds rows, each once, and deletes old ones.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use sqlx::{Any, Row as _, Transaction};

use super::row::field;
use super::{Database, MICROS_PER_MINUTE, Row};

const MOST_PER_STATEMENT: usize = 128;
/// Few enough that new records do not wait long behind them.
const MOST_PER_DELETE: i64 = 2000;

type Writing = Transaction<'static, Any>;

impl Database {
    /// Takes the write lock and `count` places. Gives the last place before them.
    async fn begin(&self, count: usize) -> sqlx::Result<(Writing, i64)> {
        let (mut writing, count) = (self.writer.begin().await?, count as i64);
        let mut sql = self.dialect.sql("UPDATE head SET place = place + ");
        let query = sql.bind(count).push(" RETURNING place").query()?;
        let head = query.fetch_all(&mut *writing).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok((writing, head.try_get::<i64, _>(0)? - count))
    }

    /// Gives the rows that were new.
    pub async fn add(&self, mut rows: Vec<Row>) -> sqlx::Result<Vec<Row>> {
        if rows.is_empty() {
            return Ok(rows);
        }
        let (mut writing, before) = self.begin(rows.len()).await?;
        let (mut places, mut added, now) = (before + 1.., 0, Timestamp::now().as_microsecond());
        for piece in pieces(&rows) {
            let mut sql = self.dialect.sql("INSERT INTO records VALUES ");
            sql.list(piece.iter().zip(&mut places), |sql, (row, place)| {
                let record = &row.record;
                let numbers = [place, row.source, record.seq, row.hash, now, micros(row)];
                let searched = [record.claimed.session.as_deref(), record.user()];
                sql.push("(").list(numbers, |sql, number| sql.bind(number));
                sql.push(",").bind(row.series).push(",");
                sql.list([&row.namespace, &row.pod, &row.workload], |sql, name| {
                    sql.bind(name.as_str())
                });
                sql.push(",").bind(field(record.key())).push(",");
                sql.list(searched, |sql, text| sql.bind(text.map(field)));
                sql.push(",").bind(row.line.as_str()).push(")")
            });
            let query = sql.push(" ON CONFLICT (source, seq, hash) DO NOTHING").query()?;
            added += query.execute(&mut *writing).await?.rows_affected();
        }
        if added < rows.len() as u64 {
            let mut sql = self.dialect.sql("SELECT place FROM records WHERE place > ");
            let new = sql.bind(before).query()?.fetch_all(&mut *writing).await?;
            let new = new.iter().map(|row| row.try_get(0)).collect::<Result<HashSet<i64>, _>>()?;
            let mut places = before + 1..;
            rows.retain(|_| places.next().is_some_and(|place| new.contains(&place)));
        }
        self.count(&mut writing, &rows).await?;
        writing.commit().await.map(|()| rows)
    }

    async fn count(&self, writing: &mut Writing, rows: &[Row]) -> sqlx::Result<()> {
        let (mut series, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for (id, row) in rows.iter().filter_map(|row| Some((row.series?, row))) {
            series.insert(id, row);
            *counts.entry([micros(row) / MICROS_PER_MINUTE, id]).or_insert(0_i64) += 1;
        }
        let (series, counts) = (Vec::from_iter(series), Vec::from_iter(counts));
        for piece in pieces(&series) {
            let mut sql = self.dialect.sql("INSERT INTO series VALUES ");
            sql.list(piece, |sql, (id, row)| {
                sql.push("(").bind(*id).push(",");
                sql.list(row.labels(), |sql, label| sql.bind(field(label))).push(")")
            });
            sql.push(" ON CONFLICT DO NOTHING").query()?.execute(&mut **writing).await?;
        }
        for piece in pieces(&counts) {
            let mut sql = self.dialect.sql("INSERT INTO counts VALUES ");
            sql.list(piece, |sql, &([minute, id], total)| {
                sql.push("(").list([minute, id, total], |sql, number| sql.bind(number)).push(")")
            });
            sql.push(
                " ON CONFLICT (minute, series) DO UPDATE SET total = counts.total + excluded.total",
            );
            sql.query()?.execute(&mut **writing).await?;
        }
        Ok(())
    }

    /// Goes by when a line arrived, so a chain loses only its start, whatever times its lines claim.
    pub async fn forget_before(&self, time: Timestamp) -> sqlx::Result<()> {
        let (time, mut has_deleted) = (time.as_microsecond(), false);
        loop {
            let (mut writing, _) = self.begin(0).await?;
            let mut sql = self.dialect.sql("DELETE FROM records WHERE stored < ");
            sql.bind(time).push(" AND place IN (SELECT place FROM records ORDER BY place LIMIT ");
            let deleted =
                sql.bind(MOST_PER_DELETE).push(")").query()?.execute(&mut *writing).await?;
            if deleted.rows_affected() == 0 {
                if has_deleted {
                    let mut sql = self.dialect.sql("DELETE FROM counts WHERE minute < ");
                    sql.bind(time / MICROS_PER_MINUTE).query()?.execute(&mut *writing).await?;
                    let unused = "DELETE FROM series WHERE NOT EXISTS
                        (SELECT 1 FROM records WHERE records.series = series.id)";
                    sqlx::query(unused).execute(&mut *writing).await?;
                }
                return writing.commit().await;
            }
            writing.commit().await?;
            has_deleted = true;
        }
    }
}

fn micros(row: &Row) -> i64 {
    row.record.time.as_microsecond()
}

/// Lengths that are powers of two, so that a few prepared statements serve every batch.
fn pieces<T>(mut rest: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let length = 1 << rest.len().min(MOST_PER_STATEMENT).checked_ilog2()?;
        rest.split_off(..length)
    })
}
