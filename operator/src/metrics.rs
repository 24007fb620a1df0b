//! The operator's Prometheus metrics.

use callward_engine::approval::Phase;
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    TextEncoder, register_histogram_vec_with_registry as histograms,
    register_histogram_with_registry as histogram,
    register_int_counter_vec_with_registry as counters,
    register_int_gauge_vec_with_registry as gauges, register_int_gauge_with_registry as gauge,
};

use crate::approvals::Channel;

pub struct Metrics {
    registry: Registry,
    pub admission_time: HistogramVec,
    pub token_reviews: IntCounterVec,
    pub leader: IntGauge,
    /// A scrape takes this lock too, so it never falls between a reset and its refill.
    pub by_namespace: Mutex<NamespaceGauges>,
    approvals: IntCounterVec,
    pub approval_wait: Histogram,
    notifications: IntCounterVec,
}

/// Set by the leader alone, so that a sum over replicas is right.
pub struct NamespaceGauges {
    pub pods: IntGaugeVec,
    pub unrollable_pods: IntGaugeVec,
    pub pending_approvals: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("callward".into()), None)?;
        let metrics = Self {
            admission_time: histograms!(
                "admission_duration_seconds",
                "Time to answer the API server.",
                &["webhook", "allowed"],
                vec![0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0],
                registry
            )?,
            token_reviews: counters!(
                "token_reviews_total",
                "Tokens shown to the feed.",
                &["result"],
                registry
            )?,
            leader: gauge!("operator_leader", "1 on the replica that writes status.", registry)?,
            by_namespace: Mutex::new(NamespaceGauges {
                pods: gauges!(
                    "pods",
                    "Pods that need or have a sidecar.",
                    &["pod_namespace", "state"],
                    registry
                )?,
                unrollable_pods: gauges!(
                    "unrollable_pods",
                    "Unprotected pods that the operator cannot restart.",
                    &["pod_namespace"],
                    registry
                )?,
                pending_approvals: gauges!(
                    "pending_approvals",
                    "Approvals that wait for a person.",
                    &["pod_namespace"],
                    registry
                )?,
            }),
            approvals: counters!(
                "approvals_total",
                "Distinct approvals, retries apart.",
                &["state"],
                registry
            )?,
            approval_wait: histogram!(
                "approval_wait_seconds",
                "Time until people decided an approval.",
                vec![5.0, 25.0, 60.0, 300.0, 900.0, 3600.0],
                registry
            )?,
            notifications: counters!(
                "notifications_total",
                "Attempts to tell people.",
                &["channel", "result"],
                registry
            )?,
            registry,
        };
        // Prometheus sees no increase in a series' first sample, so these start at 0.
        for &phase in Phase::ALL {
            metrics.approvals(phase);
        }
        for channel in Channel::ALL {
            for was_sent in [true, false] {
                metrics.notifications(channel, was_sent);
            }
        }
        Ok(metrics)
    }

    /// Counts the approvals that reached a phase.
    pub fn approvals(&self, phase: Phase) -> IntCounter {
        let state = if phase == Phase::Pending { "requested" } else { phase.as_str() };
        self.approvals.with_label_values(&[state.to_lowercase()])
    }

    pub fn notifications(&self, channel: Channel, was_sent: bool) -> IntCounter {
        let result = if was_sent { "sent" } else { "failed" };
        self.notifications.with_label_values(&[channel.name(), result])
    }

    pub fn stop_leading(&self) {
        let gauges = self.by_namespace.lock();
        gauges.pods.reset();
        gauges.unrollable_pods.reset();
        gauges.pending_approvals.reset();
        self.leader.set(0);
    }

    pub fn render(&self) -> String {
        let families = {
            let _settled = self.by_namespace.lock();
            self.registry.gather()
        };
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn approvals_and_notifications_start_at_zero() {
        let page = Metrics::new().unwrap().render();
        let is_counter = |line: &&str| line.starts_with("callward_") && line.contains("_total");
        assert_eq!(
            Vec::from_iter(page.lines().filter(is_counter)),
            [
                r#"callward_approvals_total{state="approved"} 0"#,
                r#"callward_approvals_total{state="expired"} 0"#,
                r#"callward_approvals_total{state="rejected"} 0"#,
                r#"callward_approvals_total{state="requested"} 0"#,
                r#"callward_approvals_total{state="spent"} 0"#,
                r#"callward_notifications_total{channel="slack",result="failed"} 0"#,
                r#"callward_notifications_total{channel="slack",result="sent"} 0"#,
                r#"callward_notifications_total{channel="webhook",result="failed"} 0"#,
                r#"callward_notifications_total{channel="webhook",result="sent"} 0"#,
            ]
        );
    }

    #[test]
    fn a_scrape_waits_for_a_refill() {
        let metrics = Metrics::new().unwrap();
        let page = std::thread::scope(|scope| {
            let gauges = metrics.by_namespace.lock();
            let scrape = scope.spawn(|| metrics.render());
            std::thread::sleep(Duration::from_millis(50));
            gauges.pending_approvals.with_label_values(&["shop"]).inc();
            drop(gauges);
            scrape.join().unwrap()
        });
        assert!(page.contains(r#"callward_pending_approvals{pod_namespace="shop"} 1"#));
    }
}
