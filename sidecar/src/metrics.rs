//! Prometheus metrics. Label values come from the policy or from a fixed list, never from the agent.

use callward_engine::labels::{Decision, Mode};
use callward_engine::reach::Opening;
use callward_engine::{Engine, Judgement};
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder, exponential_buckets,
};

use crate::Sidecar;

pub(crate) const UNKNOWN: &str = "unknown";

pub(crate) struct Metrics {
    registry: Registry,
    decisions: IntCounterVec,
    tool_decisions: IntCounterVec,
    pub decision_time: Histogram,
    pub upstream_time: HistogramVec,
    pub upstream_errors: IntCounterVec,
    passthrough: IntCounterVec,
    policy: IntGaugeVec,
    policy_updates: IntCounterVec,
    pub policy_synced: IntGauge,
    audit_failures: IntCounter,
    audit_backlog: IntGauge,
    audit_unshipped: IntCounter,
    connections: IntGauge,
    pub approvals: IntCounter,
    held_calls: IntGauge,
    budgets: GaugeVec,
    tainted: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("callward".into()), None)?;
        let counter = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let decision_time =
            HistogramOpts::new("decision_duration_seconds", "Time to judge a request.");
        let upstream_time =
            HistogramOpts::new("upstream_duration_seconds", "Time until a server began its reply.");
        let policy = Opts::new("policy_info", "The policy version in force.");
        let budgets =
            Opts::new("budget_used_ratio", "How much of a budget its open window has used.");
        Ok(Self {
            decisions: counter(
                "decisions_total",
                "Decisions on tool calls.",
                &["environment", "mode", "decision"],
            )?,
            tool_decisions: counter(
                "tool_decisions_total",
                "Decisions by tool and reason.",
                &["server", "tool", "mode", "decision", "reason"],
            )?,
            decision_time: add(
                &registry,
                Histogram::with_opts(decision_time.buckets(exponential_buckets(1e-6, 4.0, 10)?)),
            )?,
            upstream_time: add(
                &registry,
                HistogramVec::new(
                    upstream_time.buckets(exponential_buckets(0.001, 3.0, 11)?),
                    &["server"],
                ),
            )?,
            upstream_errors: counter(
                "upstream_errors_total",
                "Forwarded requests that got no reply.",
                &["server"],
            )?,
            passthrough: counter(
                "passthrough_total",
                "Connections and requests relayed unjudged.",
                &["destination"],
            )?,
            policy: add(&registry, IntGaugeVec::new(policy, &["version", "environment"]))?,
            policy_updates: counter(
                "policy_updates_total",
                "Policy versions received.",
                &["result"],
            )?,
            policy_synced: gauge(
                "policy_synced",
                "1 while the policy in force is known to be the latest.",
            )?,
            audit_failures: add(
                &registry,
                IntCounter::new("audit_failures_total", "Failed writes to the audit log."),
            )?,
            audit_backlog: gauge("audit_backlog_bytes", "Records that wait for the store.")?,
            audit_unshipped: add(
                &registry,
                IntCounter::new("audit_unshipped_total", "Records that a full spool dropped."),
            )?,
            connections: gauge(
                "open_connections",
                "Open connections and HTTP/2 streams from the agent.",
            )?,
            approvals: add(
                &registry,
                IntCounter::new(
                    "approvals_requested_total",
                    "Distinct approvals asked for, retries apart.",
                ),
            )?,
            held_calls: gauge("held_calls", "Calls that are waiting for a person.")?,
            budgets: add(&registry, GaugeVec::new(budgets, &["policy", "budget"]))?,
            tainted: gauge("tainted", "1 while an untrusted result makes calls escalate.")?,
            registry,
        })
    }

    /// Also starts each decision series at 0, so that a rate sees the first denial.
    pub fn policy_loaded(&self, engine: &Engine) {
        for environment in engine.environments() {
            for (mode, decision) in
                Mode::ALL.iter().flat_map(|mode| Decision::ALL.iter().map(move |d| (mode, d)))
            {
                self.decisions.with_label_values(&[
                    environment.as_str(),
                    mode.as_str(),
                    decision.as_str(),
                ]);
            }
        }
        self.policy.reset();
        self.policy.with_label_values(&[engine.version(), engine.environment().as_str()]).set(1);
        self.policy_updates.with_label_values(&["rejected"]);
        self.policy_updates.with_label_values(&["applied"]).inc();
        self.policy_synced.set(1);
    }

    pub fn policy_rejected(&self) {
        self.policy_updates.with_label_values(&["rejected"]).inc();
        self.policy_synced.set(0);
    }

    pub fn decided(&self, engine: &Engine, judgement: &Judgement) {
        for decided in &judgement.decided {
            let (mode, decision) = (decided.mode.as_str(), decided.verdict.decision.as_str());
            let server = decided.call.server().map_or(UNKNOWN, |server| &server.name);
            let (tool, reason) =
                (decided.call.tool().unwrap_or(UNKNOWN), decided.verdict.reason().as_str());
            self.decisions
                .with_label_values(&[engine.environment_of(decided).as_str(), mode, decision])
                .inc();
            self.tool_decisions.with_label_values(&[server, tool, mode, decision, reason]).inc();
        }
    }

    pub fn relayed(&self, opening: &Opening) {
        let destination = match opening {
            Opening::Name(name) => name.to_string(),
            Opening::Range(range) => range.clone(),
            Opening::Shadow => UNKNOWN.into(),
        };
        self.passthrough.with_label_values(&[destination]).inc();
    }
}

impl Sidecar {
    /// The metrics in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let metrics = &self.metrics;
        metrics
            .audit_failures
            .inc_by(self.audit.failures().saturating_sub(metrics.audit_failures.get()));
        if let Some(spool) = self.audit.spool() {
            let (backlog, dropped) = (spool.backlog(), spool.dropped());
            metrics.audit_backlog.set(backlog as i64);
            metrics.audit_unshipped.inc_by(dropped.saturating_sub(metrics.audit_unshipped.get()));
        }
        metrics
            .connections
            .set((self.limits.connections - self.connections.available_permits()) as i64);
        metrics
            .held_calls
            .set((self.limits.held_calls - self.approvals.held.available_permits()) as i64);
        let (ledger, now) = (self.contracts.ledger.lock(), jiff::Timestamp::now());
        metrics.tainted.set(ledger.is_tainted(now).into());
        metrics.budgets.reset();
        for (policy, budget, used) in self.engine().budget_use(&ledger, now) {
            metrics.budgets.with_label_values(&[policy, budget]).set(used);
        }
        TextEncoder::new().encode_to_string(&metrics.registry.gather()).unwrap_or_default()
    }
}

fn add<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
