//! The store's database, on SQLite and on Debian's Postgres. Each case runs on both.

#![cfg(test)]

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use callward_engine::audit::trail::{Cursor, Filed, Filter, Question};
use callward_engine::audit::{Chain, Kind};
use callward_operator::store::database::{Database, Row, Writer};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;
const AWKWARD: &str = "it's \0 ? $1 %";

struct Postgres(TempDir);

impl Postgres {
    fn start() -> Self {
        let postgres = Self(tempfile::tempdir().unwrap());
        let folder = postgres.0.path();
        if folder.metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let options = format!("-h '' -k {} -F", folder.display());
        assert!(postgres.run("initdb", &["-N", "-Atrust", "-Uaudit", "-EUTF8", "--no-locale"]));
        assert!(postgres.run("pg_ctl", &["start", "-t", "300", "-l", "log", "-o", &options]));
        postgres
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let versions =
            Path::new("/usr/lib/postgresql").read_dir().expect("run tests/tools/install");
        let newest = versions.map(|version| version.unwrap().path()).max().unwrap();
        let mut command = Command::new(newest.join("bin").join(program));
        command.args(arguments).env("PGDATA", "data").current_dir(&self.0).stdout(Stdio::null());
        command.uid(self.0.path().metadata().unwrap().uid()).status().unwrap().success()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", &["stop", "-m", "immediate"]);
    }
}

#[tokio::test]
async fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    all_cases(&format!("sqlite://{}/audit.db?mode=rwc", folder.path().display())).await;
}

#[tokio::test]
async fn on_postgres() {
    let postgres = Postgres::start();
    all_cases(&format!("postgres://audit@localhost/postgres?host={}", postgres.0.path().display()))
        .await;
}

async fn all_cases(url: &str) {
    let (database, replica) = (Database::new(url).unwrap(), Database::new(url).unwrap());
    database.migrate().await.unwrap();
    replica.migrate().await.unwrap();
    let all = each_line_is_stored_once(&database, &replica).await;
    every_filter_finds_what_it_matches(&database, &all).await;
    old_lines_go_and_new_ones_stay(&database).await;
    large_lines_come_in_several_pages(&database).await;
    a_newer_schema_is_refused(&database, url).await;
}

fn rows(pod: usize, lines: &[Value]) -> Vec<Row> {
    let writer = Writer::Sidecar {
        uid: pod.to_string(),
        namespace: format!("team{}", pod % 2),
        pod: format!("pod{pod}"),
        workload: format!("Job/{}", pod % 3),
    };
    let (mut chain, mut text) = (Chain::default(), Vec::new());
    for line in lines {
        let fields = line.to_string();
        let write = |out: &mut Vec<u8>| {
            out.extend(fields.strip_suffix('}').unwrap().bytes());
            Ok(())
        };
        chain.append(&mut text, write).unwrap();
    }
    String::from_utf8(text).unwrap().lines().map(|line| Row::new(&writer, line).unwrap()).collect()
}

/// Times repeat and are out of order, as they are between pods.
fn lines(count: usize) -> Vec<Value> {
    let line = |n: usize| {
        let time = Timestamp::from_second((n * 7 % 31 * 20) as i64).unwrap();
        let (decision, session) = (["allow", "deny", "escalate"][n % 3], ["a", AWKWARD][n % 7 % 2]);
        match n % 5 {
            4 => json!({"type": "outcome", "id": format!("id{}", n - 1), "time": time}),
            tool => json!({
                "type": "decision", "id": format!("id{n}"), "time": time, "decision": decision,
                "mode": if n % 11 == 1 { "shadow" } else { "enforce" }, "environment": "staging",
                "reason": format!("r{}", n % 2), "server": "s", "tool": (tool > 0).then(|| format!("t{tool}")),
                "claimed": {"session": session, "user": "claimed"},
                "user": (n % 4 == 1).then(|| json!({"subject": "verified"})),
            }),
        }
    };
    (0..count).map(line).collect()
}

async fn stored(database: &Database, filter: &Filter) -> Vec<Filed> {
    let (mut all, mut after) = (Vec::new(), 0);
    loop {
        let page = database.page(filter, &Question::Lines { after }).await.unwrap();
        all.extend(page.lines);
        after = page.cursor.place;
        if !page.has_more {
            return all;
        }
    }
}

fn texts<'a>(lines: impl IntoIterator<Item = &'a Filed>) -> Vec<(&'a str, &'a str)> {
    lines.into_iter().map(|filed| (filed.pod.as_str(), filed.line.get())).collect()
}

async fn each_line_is_stored_once(database: &Database, replica: &Database) -> Vec<Filed> {
    for pod in 0..4 {
        assert_eq!(database.add(rows(pod, &lines(100))).await.unwrap().len(), 100);
        let again = || rows(pod, &lines(300));
        let (one, other) = tokio::join!(database.add(again()), replica.add(again()));
        let new = one.unwrap().into_iter().chain(other.unwrap()).map(|row| row.record.seq);
        assert_eq!(new.collect::<Vec<_>>(), Vec::from_iter(101..=300));
    }
    let all = stored(database, &Filter::default()).await;
    assert_eq!(all.len(), 1200);
    all
}

async fn every_filter_finds_what_it_matches(database: &Database, all: &[Filed]) {
    let filters = json!([
        {}, {"namespace": "team1"}, {"workload": "Job/0", "decisions": ["deny", "escalate"]},
        {"pod": "pod2"}, {"pod": "pod3", "namespace": "team1", "tool": "t2"}, {"session": AWKWARD},
        {"user": "verified", "session": "a"}, {"user": "claimed", "mode": "shadow"},
        {"reason": "r1", "server": "s", "environment": "staging"},
        {"since": "1970-01-01T00:02:00Z", "until": "1970-01-01T00:05:00Z"},
        {"since": "1970-01-01T00:02:00Z", "session": "a"},
    ]);
    for filter in serde_json::from_value::<Vec<Filter>>(filters).unwrap() {
        let mut wanted: Vec<_> = all.iter().map(|filed| (filed, filed.record().unwrap())).collect();
        wanted.retain(|(filed, record)| filter.matches(filed, record));
        assert!(!wanted.is_empty());
        assert_eq!(texts(&stored(database, &filter).await), texts(wanted.iter().map(|it| it.0)));

        wanted.retain(|(_, record)| record.kind == Kind::Decision);
        wanted.sort_by_key(|(_, record)| record.time);
        let (mut found, mut before) = (Vec::new(), None::<Cursor>);
        while found.len() < wanted.len() {
            let page =
                database.page(&filter, &Question::Decisions { before, limit: 97 }).await.unwrap();
            assert!(!page.lines.is_empty());
            found.extend(page.lines);
            assert_eq!(page.has_more, found.len() < wanted.len(), "{filter:?}");
            before = Some(page.cursor);
        }
        assert_eq!(texts(&found), texts(wanted.iter().rev().map(|it| it.0)), "{filter:?}");

        let mut counts = BTreeMap::new();
        for (_, record) in &wanted {
            let step = record.time.as_second() / 120 * 120;
            *counts.entry((step, record.mode.unwrap(), record.decision.unwrap())).or_insert(0) += 1;
        }
        let found = database.counts(&filter, 2).await.unwrap().into_iter();
        let found = found.map(|it| ((it.time.as_second(), it.mode, it.decision), it.count));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(counts), "{filter:?}");
    }
    let elsewhere = Filter { namespace: Some("team1".into()), ..Filter::default() };
    let keys = Question::Keys { keys: vec!["id3".into()], after: 0 };
    assert_eq!(database.page(&elsewhere, &keys).await.unwrap().lines.len(), 4);
    let link = Question::Link { source: all[0].source, seq: 1 };
    assert_eq!(
        texts(&database.page(&Filter::default(), &link).await.unwrap().lines),
        texts(&all[..1])
    );
    assert!(database.page(&elsewhere, &link).await.unwrap().lines.is_empty());
}

async fn old_lines_go_and_new_ones_stay(database: &Database) {
    database.add(rows(4, &lines(1500))).await.unwrap();
    let (all, between) = (Filter::default(), Timestamp::now());
    let mut recent = lines(1);
    recent[0]["time"] = json!(Timestamp::now());
    database.add(rows(5, &recent)).await.unwrap();
    database.forget_before(between).await.unwrap();
    assert_eq!(stored(database, &all).await.len(), 1);
    assert_eq!(database.counts(&all, 1).await.unwrap().iter().map(|it| it.count).sum::<i64>(), 1);
}

async fn large_lines_come_in_several_pages(database: &Database) {
    let mut large = lines(30);
    large.iter_mut().for_each(|line| line["arguments"] = "x".repeat(100_000).into());
    large[0]["claimed"]["session"] = (0..2000).map(|n| n.to_string()).collect::<String>().into();
    database.add(rows(6, &large)).await.unwrap();
    let filter = Filter { pod: Some("pod6".into()), ..Filter::default() };
    assert!(database.page(&filter, &Question::Lines { after: 0 }).await.unwrap().has_more);
    assert_eq!(stored(database, &filter).await.len(), 30);
}

async fn a_newer_schema_is_refused(database: &Database, url: &str) {
    let pool = sqlx::AnyPool::connect(url).await.unwrap();
    let newer =
        "INSERT INTO _sqlx_migrations SELECT 999, description, installed_on, success, checksum, 0
        FROM _sqlx_migrations WHERE version = 1";
    sqlx::query(newer).execute(&pool).await.unwrap();
    assert!(database.migrate().await.unwrap_err().to_string().contains("999"));
}
