//! Records in SQLite or Postgres. The same statements serve both, except where [`Dialect`] is asked.

mod read;
mod row;
mod sql;
mod write;

use std::time::Duration;

use anyhow::bail;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, ConnectOptions, SqlSafeStr};

pub use self::row::{Row, Writer};
use self::sql::Dialect;

/// Add to the end, and never change one: the database keeps their checksums.
const MIGRATIONS: [(&str, &str); 1] = [("records", include_str!("migrations/1-records.sql"))];
const READERS: u32 = 4;
const CONNECT_TIME: Duration = Duration::from_secs(10);
const MICROS_PER_MINUTE: i64 = 60_000_000;

pub struct Database {
    dialect: Dialect,
    writer: AnyPool,
    readers: AnyPool,
}

impl Database {
    /// Connects when it is first used, and again whenever a connection has broken.
    pub fn new(url: &str) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let dialect = match url.split_once(':') {
            Some(("sqlite", _)) => Dialect::Sqlite,
            Some(("postgres" | "postgresql", _)) => Dialect::Postgres,
            _ => bail!("the database's URL must start with sqlite: or postgres:"),
        };
        let options =
            url.trim().parse::<sqlx::any::AnyConnectOptions>()?.disable_statement_logging();
        let pool = |size| {
            let pool = AnyPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIME);
            let pool = pool.after_connect(move |connection, _| {
                Box::pin(async move {
                    sqlx::Executor::execute(connection, dialect.session()).await.map(drop)
                })
            });
            pool.connect_lazy_with(options.clone())
        };
        Ok(Self { dialect, writer: pool(1), readers: pool(READERS) })
    }

    /// Refuses a database that a newer version has migrated.
    pub async fn migrate(&self) -> Result<(), MigrateError> {
        let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
            let sql = AssertSqlSafe(sql.replace("ROW_KEY", self.dialect.row_key())).into_sql_str();
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        });
        Migrator::with_migrations(migrations.collect()).run(&self.writer).await
    }
}
