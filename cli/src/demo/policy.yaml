apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata: {name: ops-agent}
spec:
  podSelector: {matchLabels: {app: ops-agent}}
  approval: {hold: 30m}
  servers:
    - name: ops
      protocol: mcp
      url: http://TOOL_SERVER/mcp
      dataClass: internal
      tools:
        - {name: list_tables, action: read}
        - {name: read_customer, action: read, dataClass: customer_pii}
        - name: deploy_service
          action: write
          domain: cloud
          description: Rolls a new version of a service out to all its replicas.
          version: "2.1"
          compensation: {tool: roll_back_service, arguments: {name: args.name}}
        - {name: roll_back_service, action: write, domain: cloud}
        - {name: email_customers, action: external, domain: email, dataClass: customer_pii}
        - {name: drop_table, action: delete, domain: db}
        - {name: report_table_size, action: read}
