//! Builds statements from fixed text and bound values, so that no value can become SQL.

use std::fmt::Write;

use sqlx::any::AnyArguments;
use sqlx::error::BoxDynError;
use sqlx::query::Query;
use sqlx::{Any, Arguments, AssertSqlSafe, Encode, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub fn row_key(self) -> &'static str {
        match self {
            Self::Sqlite => "INTEGER PRIMARY KEY",
            Self::Postgres => "BIGINT PRIMARY KEY",
        }
    }

    /// Run on each new connection.
    pub fn session(self) -> &'static str {
        match self {
            // A commit is on the disk before its writer is told, and there is no folder for temporary files.
            Self::Sqlite => {
                "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16000;
                 PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864"
            }
            // A replica that vanishes in a transaction must not keep the others from writing.
            Self::Postgres => {
                "SET jit = off; SET statement_timeout = '60s'; SET client_min_messages = warning;
                 SET idle_in_transaction_session_timeout = '30s'"
            }
        }
    }

    pub fn sql(self, start: &'static str) -> Sql {
        Sql { dialect: self, text: start.into(), values: Ok(AnyArguments::default()) }
    }
}

pub struct Sql {
    pub dialect: Dialect,
    text: String,
    values: Result<AnyArguments, BoxDynError>,
}

impl Sql {
    pub fn push(&mut self, text: &'static str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub fn bind<'a>(&mut self, value: impl Encode<'a, Any> + Type<Any>) -> &mut Self {
        let Ok(values) = &mut self.values else { return self };
        match values.add(value).map(|()| values.len()) {
            Err(error) => self.values = Err(error),
            // SQLite knows $1 too, but looks each one up in a list.
            Ok(_) if self.dialect == Dialect::Sqlite => self.text.push('?'),
            Ok(number) => write!(self.text, "${number}").unwrap_or_default(),
        }
        self
    }

    /// Adds each item with `add`, and commas between them.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut add: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            add(self.push(if index == 0 { "" } else { "," }), item);
        }
        self
    }

    pub fn query(&mut self) -> sqlx::Result<Query<'static, Any, AnyArguments>> {
        let values = std::mem::replace(&mut self.values, Ok(AnyArguments::default()));
        let text = AssertSqlSafe(std::mem::take(&mut self.text));
        Ok(sqlx::query_with(text, values.map_err(sqlx::Error::Encode)?))
    }
}
