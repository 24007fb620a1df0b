//! The operator's Prometheus metrics.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub struct Metrics {
    registry: Registry,
    pub admission_time: HistogramVec,
    pub token_reviews: IntCounterVec,
    pub leader: IntGauge,
    /// Set by the leader alone, so that a sum over replicas is right.
    pub pods: IntGaugeVec,
    pub unrollable_pods: IntGaugeVec,
    pub pending_approvals: IntGaugeVec,
    pub approvals: IntCounterVec,
    pub approval_wait: Histogram,
    pub notifications: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let admission =
            HistogramOpts::new("admission_duration_seconds", "Time to answer the API server.");
        let admission =
            admission.buckets(vec![0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0]);
        let gauges = |name, help, labels: &[&str]| IntGaugeVec::new(Opts::new(name, help), labels);
        let wait =
            HistogramOpts::new("approval_wait_seconds", "Time until people decided an approval.");
        let metrics = Self {
            registry: Registry::new_custom(Some("callward".into()), None)?,
            admission_time: HistogramVec::new(admission, &["webhook", "allowed"])?,
            token_reviews: IntCounterVec::new(
                Opts::new("token_reviews_total", "Tokens shown to the feed."),
                &["result"],
            )?,
            leader: IntGauge::new("operator_leader", "1 on the replica that writes status.")?,
            pending_approvals: gauges(
                "pending_approvals",
                "Approvals that wait for a person.",
                &["pod_namespace"],
            )?,
            approvals: IntCounterVec::new(
                Opts::new("approvals_total", "Distinct approvals, retries apart."),
                &["state"],
            )?,
            approval_wait: Histogram::with_opts(
                wait.buckets(vec![5.0, 25.0, 60.0, 300.0, 900.0, 3600.0]),
            )?,
            notifications: IntCounterVec::new(
                Opts::new("notifications_total", "Attempts to tell people."),
                &["channel", "result"],
            )?,
            pods: gauges("pods", "Pods that need or have a sidecar.", &["pod_namespace", "state"])?,
            unrollable_pods: gauges(
                "unrollable_pods",
                "Unprotected pods that the operator cannot restart.",
                &["pod_namespace"],
            )?,
        };
        let all: [Box<dyn Collector>; 9] = [
            Box::new(metrics.pending_approvals.clone()),
            Box::new(metrics.approvals.clone()),
            Box::new(metrics.approval_wait.clone()),
            Box::new(metrics.notifications.clone()),
            Box::new(metrics.admission_time.clone()),
            Box::new(metrics.token_reviews.clone()),
            Box::new(metrics.leader.clone()),
            Box::new(metrics.pods.clone()),
            Box::new(metrics.unrollable_pods.clone()),
        ];
        all.into_iter().try_for_each(|metric| metrics.registry.register(metric))?;
        Ok(metrics)
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
