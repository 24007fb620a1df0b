//! The store's Prometheus metrics. They count decisions too, since a Job can end before any scrape.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use callward_engine::labels::{Decision, Environment, Mode};
use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntCounterVec, Opts, Registry, TextEncoder, register_int_counter_with_registry,
};

use super::database::Row;
use crate::server::Scraper;

/// In each namespace. Further workloads count as `other`.
const MOST_GROUPS: usize = 200;
const MOST_SCRAPERS: usize = 256;
/// A workload that has been quiet for this long loses its series.
const IDLE: Duration = Duration::from_secs(3600);
/// An unknown scraper may be a Prometheus that moved, and has an older series' count already.
const YOUNG: Duration = Duration::from_secs(120);

pub struct Metrics {
    registry: Registry,
    records: IntCounter,
    pub failures: IntCounter,
    pub lost_spans: IntCounter,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    namespaces: HashMap<String, HashMap<(String, Environment), Group>>,
    scrapes: u64,
    /// The number of each one's last scrape.
    scrapers: HashMap<Scraper, u64>,
}

struct Group {
    counts: HashMap<(Mode, Decision), u64>,
    /// How many scrapes there had been before it.
    born: u64,
    began: Instant,
    active: Instant,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str| {
            register_int_counter_with_registry!(
                format!("callward_store_{name}_total"),
                help,
                registry
            )
        };
        Ok(Self {
            records: counter("records", "Lines stored, repeats apart.")?,
            failures: counter("failures", "Failed reads and writes of the database.")?,
            lost_spans: counter("lost_spans", "Spans that the collector did not get.")?,
            tally: Mutex::default(),
            registry,
        })
    }

    pub fn stored(&self, rows: &[Row]) {
        self.records.inc_by(rows.len() as u64);
        let (tally, active) = (&mut *self.tally.lock(), Instant::now());
        for Row { record, namespace, workload, .. } in rows {
            let (Some(environment), Some(mode), Some(decision)) =
                (record.environment, record.mode, record.decision)
            else {
                continue;
            };
            let groups = tally.namespaces.entry(namespace.clone()).or_default();
            let mut key = (lasting_name(workload), environment);
            if groups.len() >= MOST_GROUPS && !groups.contains_key(&key) {
                key.0 = "other".into();
            }
            let new =
                || Group { counts: HashMap::new(), born: tally.scrapes, began: active, active };
            let group = groups.entry(key).or_insert_with(new);
            *group.counts.entry((mode, decision)).or_default() += 1;
            group.active = active;
        }
    }

    pub fn forget_idle(&self) {
        self.tally.lock().namespaces.retain(|_, groups| {
            groups.retain(|_, group| group.active.elapsed() < IDLE);
            !groups.is_empty()
        });
    }

    pub fn render(&self, scraper: Scraper) -> String {
        let mut families = self.registry.gather();
        families.extend(self.tally.lock().scrape(scraper).unwrap_or_default().gather());
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}

impl Tally {
    /// Prometheus sees no increase in a series' first sample, so each scraper first gets a 0.
    fn scrape(&mut self, scraper: Scraper) -> prometheus::Result<Registry> {
        self.scrapes += 1;
        let previous = self.scrapers.insert(scraper, self.scrapes);
        if self.scrapers.len() > MOST_SCRAPERS {
            let oldest = self.scrapers.values().min().copied();
            self.scrapers.retain(|_, last| Some(*last) != oldest);
        }
        let counters = IntCounterVec::new(
            Opts::new("callward_recorded_decisions_total", "Decisions that reached the store."),
            &["pod_namespace", "workload", "environment", "mode", "decision"],
        )?;
        let kinds = Mode::ALL.iter().flat_map(|mode| Decision::ALL.iter().map(move |d| (mode, d)));
        for (namespace, groups) in &self.namespaces {
            for ((workload, environment), group) in groups {
                let is_new =
                    previous.map_or(group.began.elapsed() < YOUNG, |last| last <= group.born);
                for (mode, decision) in kinds.clone() {
                    let labels = [
                        namespace,
                        workload,
                        environment.as_str(),
                        mode.as_str(),
                        decision.as_str(),
                    ];
                    let count = group.counts.get(&(*mode, *decision)).filter(|_| !is_new);
                    counters.with_label_values(&labels).inc_by(count.copied().unwrap_or_default());
                }
            }
        }
        let registry = Registry::new();
        registry.register(Box::new(counters)).map(|()| registry)
    }
}

/// A CronJob names each Job after itself and the minutes since 1970.
fn lasting_name(workload: &str) -> String {
    let is_minutes = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
    match workload.strip_prefix("Job/").and_then(|job| job.rsplit_once('-')) {
        Some((name, minutes)) if is_minutes(minutes) => format!("CronJob/{name}"),
        _ => workload.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::database::Writer;

    #[test]
    fn workloads_past_the_limit_share_series_that_each_scraper_sees_start_at_zero() {
        let line = r#"{"type":"decision","time":"2027-01-01T00:00:00Z","environment":"staging","mode":"enforce","decision":"deny","seq":1,"prev":"","hash":""}"#;
        let row = |number| {
            let (uid, namespace, pod) = Default::default();
            Row::new(
                &Writer::Sidecar { uid, namespace, pod, workload: format!("Pod/{number}") },
                line,
            )
        };
        let metrics = Metrics::new().unwrap();
        metrics.stored(&Vec::from_iter((0..MOST_GROUPS + 50).filter_map(row)));
        for (scraper, count) in [("a", 0), ("a", 50), ("b", 0), ("b", 50)] {
            let page = metrics.render((None, scraper.parse().ok()));
            assert_eq!(page.matches("workload=").count(), (MOST_GROUPS + 1) * 8);
            let is_it =
                |line: &&str| ["other", "deny", "enforce"].iter().all(|label| line.contains(label));
            assert!(page.lines().find(is_it).unwrap().ends_with(&format!("}} {count}")));
        }
        let mut tally = metrics.tally.lock();
        tally.namespaces.values_mut().flatten().for_each(|(_, group)| group.began -= YOUNG);
        drop(tally);
        assert!(metrics.render((None, "moved".parse().ok())).contains("} 50\n"));
    }
}
