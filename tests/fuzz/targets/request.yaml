apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata: {name: agent}
spec:
  servers:
    - name: ops
      protocol: mcp
      url: http://ops.test/mcp
      dataClass: internal
      tools: [{name: search, action: read, result: {redact: [secrets, pii], untrusted: true}}, {name: drop, action: grant}]
    - name: crm
      protocol: http
      url: http://crm.test
      dataClass: restricted
      tools:
        - {name: get, method: GET, path: "/items/{id}", result: {fields: [id, owner.name]}}
        - name: note
          method: POST
          path: "/notes/{n}"
          bind: {tenant: "'acme'"}
          arguments: {properties: {n: {type: integer}, tags: {type: array, items: {type: number}}, items: {items: {$ref: "#"}}}}
        - {name: get_file, method: GET, path: "/files/{*rest}"}
        - {name: refund, method: POST, path: /refunds}
        - {name: admin, method: GET, path: /files/admin, action: grant}
    - name: graph
      protocol: graphql
      url: http://crm.test/graphql
      dataClass: internal
      tools: [{name: me}]
  rules:
    - {name: big, match: {tools: [refund]}, when: "int(args.amount) > 500", decision: deny}
    - {name: root, match: {tools: [get]}, when: "call.params.id == 'root' || has(query.all)", decision: deny}
    - {name: forced, when: "'x-force' in headers", decision: escalate}
---
apiVersion: callward.dev/v1alpha1
kind: ClusterToolPolicy
metadata: {name: guardrail}
spec:
  mode: shadow
  posture: strict
  servers: [{name: crm, protocol: http, url: "https://crm.test/files", dataClass: customer_pii}]
