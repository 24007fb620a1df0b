# The Grafana dashboard. templates/_monitoring.tpl lays it out, and explains added() and decisions{}.
# A query's key is its legend.
dashboard:
  uid: callward
  title: Callward
  description: What agents' tool calls met with, and whether every agent is protected.
  tags: [callward]
  schemaVersion: 39
  graphTooltip: 1
  refresh: 1m
  time: {from: now-3h, to: now}
  templating:
    list:
      - {name: datasource, label: Data source, type: datasource, query: prometheus}
      - name: namespace
        label: Namespace
        type: query
        datasource: &datasource {type: prometheus, uid: "${datasource}"}
        query: label_values(callward_pods, pod_namespace)
        refresh: 2
        sort: 1
        multi: true
        includeAll: true
        allValue: .+
        current: {text: All, value: $__all}

datasource: *datasource

styles:
  number:
    target: &instant {instant: true, range: false}
    panel:
      type: stat
      options: {colorMode: none, graphMode: none, reduceOptions: {calcs: [lastNotNull]}}
      fieldConfig: {defaults: {unit: short}, overrides: []}
  ranking:
    target: *instant
    panel:
      type: bargauge
      options: {displayMode: basic, orientation: horizontal, reduceOptions: {calcs: [lastNotNull]}}
      fieldConfig:
        defaults: {unit: short, min: 0, noValue: None, color: {mode: fixed, fixedColor: orange}}
        overrides: []
  bars:
    target: {range: true}
    panel:
      type: timeseries
      options: &graph
        legend: {showLegend: true, displayMode: list, placement: bottom, calcs: []}
        tooltip: {mode: multi, sort: desc}
      fieldConfig:
        defaults:
          unit: cpm
          min: 0
          noValue: None
          custom: {drawStyle: bars, fillOpacity: 80, stacking: {mode: normal}}
        overrides: []
  lines:
    target: {range: true}
    panel:
      type: timeseries
      options: *graph
      fieldConfig: {defaults: {unit: short, min: 0, noValue: None}, overrides: []}

rows:
  - title: Overview
    across: 6
    height: 4
    panels:
      - title: Calls decided
        description: Enforced decisions in the time range.
        style: number
        queries:
          calls: sum(decisions{mode="enforce"}[$__range]) or vector(0)
      - title: Denied
        description: In the time range.
        style: number
        queries:
          calls: sum(decisions{mode="enforce", decision="deny"}[$__range]) or vector(0)
      - title: Escalated
        description: In the time range. A call counts when its wait ends, and again with each retry.
        style: number
        queries:
          calls: sum(decisions{mode="enforce", decision="escalate"}[$__range]) or vector(0)
      - title: Shadow mode would have stopped
        description: Calls in the time range that a shadow policy would have denied or escalated.
        style: number
        queries:
          calls: sum(decisions{mode="shadow", decision=~"deny|escalate"}[$__range]) or vector(0)
      - title: Waiting for a person
        description: Pending approvals now. No data means that no leading operator is scraped.
        style: number
        queries:
          approvals: >-
            sum(callward_pending_approvals{pod_namespace=~"$namespace"})
            or 0 * max(callward_operator_leader == 1)
      - title: Unprotected pods
        description: Pods that lack the sidecar they need. No data means that no leading operator is scraped.
        style: number
        queries:
          pods: >-
            sum(callward_pods{pod_namespace=~"$namespace", state="unprotected"})
            or 0 * max(callward_operator_leader == 1)

  - title: Denied and escalated calls
    across: 3
    panels:
      - title: By namespace
        style: bars
        queries:
          "{{namespace}} {{decision}}": >-
            sum by (namespace, decision) (decisions{mode="enforce", decision=~"deny|escalate"}[$__rate_interval])
            * 60000 / $__rate_interval_ms > 0
      - title: By environment
        style: bars
        queries:
          "{{environment}} {{decision}}": >-
            sum by (environment, decision) (decisions{mode="enforce", decision=~"deny|escalate"}[$__rate_interval])
            * 60000 / $__rate_interval_ms > 0
      - title: By workload
        description: Workloads are known to the store alone.
        style: bars
        queries:
          "{{namespace}} {{workload}} {{decision}}": >-
            sum by (namespace, workload, decision) (decisions{mode="enforce", decision=~"deny|escalate"}[$__rate_interval])
            * 60000 / $__rate_interval_ms > 0
      - title: By tool
        description: &scraped From the sidecars, so without calls that a pod made after its last scrape.
        style: bars
        queries:
          "{{server}}/{{tool}} {{decision}}": >-
            sum by (server, tool, decision)
            (added(callward_tool_decisions_total{namespace=~"$namespace", mode="enforce", decision=~"deny|escalate"}[$__rate_interval]))
            * 60000 / $__rate_interval_ms > 0
      - title: By reason
        description: *scraped
        style: bars
        queries:
          "{{reason}} {{decision}}": >-
            sum by (reason, decision)
            (added(callward_tool_decisions_total{namespace=~"$namespace", mode="enforce", decision=~"deny|escalate"}[$__rate_interval]))
            * 60000 / $__rate_interval_ms > 0
      - title: Share of all calls
        style: lines
        unit: percentunit
        queries:
          "{{namespace}} {{decision}}": >-
            sum by (namespace, decision) (decisions{mode="enforce", decision=~"deny|escalate"}[$__rate_interval])
            / on (namespace) group_left ()
            (sum by (namespace) (decisions{mode="enforce"}[$__rate_interval]) > 0)

  - title: Shadow mode
    across: 2
    panels:
      - title: Would have been stopped, by workload
        style: bars
        queries:
          "{{namespace}} {{workload}} {{decision}}": >-
            sum by (namespace, workload, decision) (decisions{mode="shadow", decision=~"deny|escalate"}[$__rate_interval])
            * 60000 / $__rate_interval_ms > 0
      - title: Would have been stopped, by tool and reason
        description: The ten most common in the time range.
        style: ranking
        queries:
          "{{server}}/{{tool}} {{decision}} {{reason}}": >-
            sort_desc(topk(10, sum by (server, tool, decision, reason)
            (added(callward_tool_decisions_total{namespace=~"$namespace", mode="shadow", decision=~"deny|escalate"}[$__range]))
            > 0))

  - title: Approvals
    across: 3
    panels:
      - title: Queue
        description: A held call waits on an open connection. An approval stays pending after its call has given up.
        style: lines
        queries:
          "{{pod_namespace}} pending": max by (pod_namespace) (callward_pending_approvals{pod_namespace=~"$namespace"})
          "{{namespace}} held calls": sum by (namespace) (callward_held_calls{namespace=~"$namespace"}) > 0
      - title: Wait for an answer
        description: Of the approvals answered in all namespaces.
        style: lines
        unit: s
        queries:
          mean: >-
            sum(added(callward_approval_wait_seconds_sum[$__rate_interval]))
            / (sum(added(callward_approval_wait_seconds_count[$__rate_interval])) > 0)
          p95: histogram_quantile(0.95, sum by (le) (added(callward_approval_wait_seconds_bucket[$__rate_interval])))
      - title: What became of approvals
        description: In the time range, in all namespaces.
        style: ranking
        queries:
          "{{state}}": sort_desc(sum by (state) (added(callward_approvals_total[$__range])) > 0)

  - title: Latency
    across: 2
    panels:
      - title: Added by judging
        description: Time to judge a request. It leaves out the record's write, the hop through the sidecar and any wait for a person.
        style: lines
        unit: s
        queries:
          p50: >-
            histogram_quantile(0.5, sum by (le)
            (added(callward_decision_duration_seconds_bucket{namespace=~"$namespace"}[$__rate_interval])))
          p99: >-
            histogram_quantile(0.99, sum by (le)
            (added(callward_decision_duration_seconds_bucket{namespace=~"$namespace"}[$__rate_interval])))
      - title: Taken by tool servers
        description: Time until the reply's head.
        style: lines
        unit: s
        queries:
          "{{server}} p99": >-
            histogram_quantile(0.99, sum by (server, le)
            (added(callward_upstream_duration_seconds_bucket{namespace=~"$namespace"}[$__rate_interval])))

  - title: Protection
    across: 3
    panels:
      - title: Pods
        description: Advisory pods use proxy mode, which an agent can ignore.
        style: lines
        queries:
          "{{state}}": sum by (state) (callward_pods{pod_namespace=~"$namespace", state!="out_of_date"})
      - title: Unprotected and out-of-date pods
        style: lines
        queries:
          "{{pod_namespace}} {{state}}": >-
            max by (pod_namespace, state)
            (callward_pods{pod_namespace=~"$namespace", state=~"unprotected|out_of_date"}) > 0
          "{{pod_namespace}} cannot be restarted": >-
            max by (pod_namespace) (callward_unrollable_pods{pod_namespace=~"$namespace"}) > 0
      - title: Records waiting for the store
        style: lines
        unit: bytes
        queries:
          "{{namespace}}": sum by (namespace) (callward_audit_backlog_bytes{namespace=~"$namespace"})
