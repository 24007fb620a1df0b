//! The admin port and its metrics.

use crate::support::*;

#[test]
fn it_serves_three_paths_and_is_no_proxy() {
    let rig = Rig::new();
    for path in ["/metrics", "/ready", "/live"] {
        assert_eq!(rig.sidecar.admin(path).status(), 200);
    }
    let proxied = format!("http://{}/api/items/1", rig.server.address);
    for path in ["/", "/policy", "/ca.pem", "/metrics/../state/ca-key.pem", &proxied] {
        assert_eq!(rig.sidecar.admin(path).status(), 404);
    }
    rig.server.assert_untouched();
}

#[test]
fn decision_series_start_at_zero() {
    let rig = Rig::new();
    let count = |decision, mode| {
        let labels = format!(r#"decision="{decision}",environment="production",mode="{mode}""#);
        rig.sidecar.metric(&format!("callward_decisions_total{{{labels}}}"))
    };
    for decision in ["allow", "audit", "escalate", "deny"] {
        assert_eq!([count(decision, "enforce"), count(decision, "shadow")], [Some(0); 2]);
    }
    rig.refuses(&rig.mcp(tool_call(1, "drop")), "deletes");
    assert_eq!(count("deny", "enforce"), Some(1));
}

#[test]
fn invented_names_add_no_series() {
    let rig = Rig::new();
    let lines_after = |id| {
        rig.refuses(&rig.mcp(tool_call(1, &format!("invented_{id}"))), "unknown_tool");
        rig.refuses(&rig.head(&format!("GET /api/invented_{id}"), &[]), "unknown_tool");
        rig.refuses(&head(&format!("127.0.0.{id}:1"), "GET /", &[]), "unknown_destination");
        let metrics = rig.sidecar.admin("/metrics");
        assert!(!metrics.text().contains("invented"));
        metrics.text().lines().count()
    };
    assert_eq!(lines_after(2), lines_after(3));
}
