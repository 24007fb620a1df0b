# The alert rules. templates/_monitoring.tpl explains added() and decisions{}.
# An alert about agents has their namespace as `namespace`, whichever part reported it.
# The operator's gauges are read over two minutes, so that a change of leader does not restart a `for`.
rules:
  - alert: CallwardAuditFailing
    expr: sum by (namespace, pod) (added(callward_audit_failures_total[5m])) > 0
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot write audit records."
      runbook: >-
        Once the spool is full too, calls are denied. The log of the container `callward-sidecar` has the
        error. Free the node's disk, or mend its container runtime's logging.

  - alert: CallwardRecordsNotShipped
    expr: sum by (namespace, pod) (added(callward_audit_unshipped_total[15m])) > 0
    labels: {severity: critical}
    annotations:
      summary: "Records of {{ $labels.namespace }}/{{ $labels.pod }} will never reach the store."
      runbook: >-
        They are only in the log of the container `callward-sidecar`. Save that log before the pod goes,
        then bring the store back. For longer outages, raise `store.spoolBytes`.

  - alert: CallwardAuditBacklog
    expr: max by (namespace, pod) (callward_audit_backlog_bytes) > 256 * 1024
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Records of {{ $labels.namespace }}/{{ $labels.pod }} are piling up."
      runbook: >-
        Check that the store is ready, and that no NetworkPolicy keeps the pod from it. Do not delete the
        pod meanwhile: its spool goes with it.

  - alert: CallwardStoreFailing
    expr: sum by (namespace, pod) (added(callward_store_failures_total[5m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The audit store {{ $labels.pod }} cannot use its database."
      runbook: >-
        Its log has the error. Enlarge its volume or shorten `store.keepFor`, or mend Postgres. Sidecars
        spool their records meanwhile.

  - alert: CallwardStoreDown
    expr: absent(callward_store_records_total)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: No audit store is being scraped.
      runbook: >-
        Describe the pods labelled `app.kubernetes.io/name=callward-store`, and check that their volume
        is bound. If they are ready, look at Prometheus' targets.

  - alert: CallwardNoLeader
    expr: absent(callward_operator_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of the operator is leading.
      runbook: >-
        If all replicas are down, new pods in enrolled namespaces wait and escalated calls are denied.
        Run `callward status` and read the operator's log. The last resort is `emergencyBypass`.

  - alert: CallwardSidecarDown
    expr: max by (namespace, pod) (up{container="callward-sidecar"}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} does not answer."
      runbook: >-
        Describe the pod. After `OOMKilled`, raise `sidecar.resources`. If the sidecar is running, let
        Prometheus through to port 14101.

  - alert: CallwardPolicyNotSynced
    expr: count by (namespace) (callward_policy_synced == 0)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Sidecars in {{ $labels.namespace }} may not have the latest policy."
      runbook: >-
        They decide by their last one. The log of the container `callward-sidecar` says whether the
        operator is out of reach or its update was refused.

  - alert: CallwardUnprotectedPods
    expr: >-
      max by (namespace) (label_replace(max_over_time(callward_pods{state="unprotected"}[2m]),
      "namespace", "$1", "pod_namespace", "(.*)")) > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "Agents in {{ $labels.namespace }} run without the sidecar that they need."
      runbook: >-
        Their calls are not judged. `callward status -A` names each workload, why it was not restarted,
        and the fix.

  - alert: CallwardPodsOutOfDate
    expr: >-
      max by (namespace) (label_replace(max_over_time(callward_pods{state="out_of_date"}[2m]),
      "namespace", "$1", "pod_namespace", "(.*)")) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Pods in {{ $labels.namespace }} have not acknowledged their policy."
      runbook: >-
        Look for pods that cannot start. Restart those whose sidecar is too old for the policy's fields,
        or no longer trusts the operator.

  - alert: CallwardFailingClosed
    expr: >-
      sum by (namespace, reason) (added(callward_tool_decisions_total{mode="enforce",
      reason=~"no_policy|invalid_policy|condition_error|approval_unavailable|too_many_approvals|credential_unavailable|precondition_unavailable|overloaded|internal_error"}[10m]))
      > 0
    labels: {severity: warning}
    annotations:
      summary: "Calls in {{ $labels.namespace }} are stopped by a fault: {{ $labels.reason }}."
      runbook: >-
        The policy did not choose this. The `explanation` in the records with that reason says what is
        missing, and `callward status` shows a broken policy.

  - alert: CallwardManyDenials
    expr: >-
      (sum by (namespace, workload) (decisions{mode="enforce", decision="deny"}[10m]) >= 10)
      / sum by (namespace, workload) (decisions{mode="enforce"}[10m]) > 0.2
    labels: {severity: warning}
    annotations:
      summary: "Over a fifth of a workload's calls in {{ $labels.namespace }} are denied."
      runbook: >-
        Read its denials with `callward audit query`. After a release or a policy edit, a tool is
        probably undeclared. Otherwise suspect a prompt injection, and look at what it read just before.

  - alert: CallwardAgentStopped
    expr: >-
      sum by (namespace, pod, reason) (added(callward_tool_decisions_total{mode="enforce",
      reason=~"budget_spent|loop_detected|too_many_denials"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: "A budget stopped {{ $labels.namespace }}/{{ $labels.pod }}: {{ $labels.reason }}."
      runbook: >-
        Its records name the budget. Stop the agent if it is looping, or raise the budget if the work is
        real. Otherwise it goes on when the window ends.

  - alert: CallwardBudgetNearlySpent
    expr: max by (namespace, pod, policy, budget) (callward_budget_used_ratio) > 0.9
    for: 5m
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} has used over 90% of the budget {{ $labels.budget }}."
      runbook: Raise the budget in its policy if the work is real. The edit needs no restart.

  - alert: CallwardToolDefinitionChanged
    expr: >-
      sum by (namespace, server, tool)
      (added(callward_tool_decisions_total{reason="definition_changed"}[30m])) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.server }} changed its definition of the pinned tool {{ $labels.tool }}."
      runbook: >-
        Read the new description and schema for instructions aimed at the model. If they are harmless,
        set the tool's `pin` to the digest in the record.

  - alert: CallwardApprovalsWaiting
    expr: >-
      max by (namespace) (label_replace(max_over_time(callward_pending_approvals[2m]),
      "namespace", "$1", "pod_namespace", "(.*)")) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The approval queue of {{ $labels.namespace }} has not been empty for half an hour."
      runbook: >-
        Answer them with `callward console -A`. If nobody knew, check the notifications and who is bound
        to `callward-approver`.

  - alert: CallwardNotificationsFailing
    expr: sum by (channel) (added(callward_notifications_total{result="failed"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Approvers are not being told through {{ $labels.channel }}."
      runbook: >-
        The leading operator's log has the receiver's answer. Mend the Secret that
        `approvals.notificationSecret` names; it needs no restart.
