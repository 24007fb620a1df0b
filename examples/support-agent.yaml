# What a customer-support agent may call. Anything that is not listed here is denied.
#
# The environment comes from the namespace's label callward.dev/environment, so the same policy
# lets drop_database run in staging and denies it in production.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: support-agent
spec:
  podSelector:
    matchLabels: {app: support-agent}
  posture: balanced # or strict, permissive
  mode: enforce # or shadow, to record what would happen and block nothing

  servers:
    - name: ops
      protocol: mcp
      url: http://ops-mcp.tools:8080/mcp
      dataClass: internal # for every tool that does not state its own
      tools:
        - {name: query_audit_log, action: read}
        - {name: deploy_service, action: write, domain: cloud, dataClass: restricted}
        - {name: drop_database, action: delete, domain: db}

    - name: crm
      protocol: http
      url: https://crm.example.com/api
      environment: production # the riskier of this and the namespace's counts
      dataClass: customer_pii
      tools: # GET reads, DELETE deletes and other methods write, unless action says otherwise
        - {name: get_customer, method: GET, path: "/customers/{id}"}
        - {name: create_task, method: POST, path: /tasks, action: create, dataClass: internal}
        - {name: refund, method: POST, path: /refunds, domain: payment, irreversible: true}

  # Not tools: these connections are counted, but never decrypted or judged.
  passthrough:
    - {host: api.openai.com, port: 443}

  # Rules can only tighten. The agent is told the message.
  rules:
    - name: big-refunds
      match: {tools: [refund]}
      when: args.amount > 500
      decision: deny
      message: Refunds over 500 go through the finance team.

  # An exception is the only way to loosen the posture.
  exceptions:
    - match: {tools: [create_task]}
      decision: audit
      reason: Tasks are drafts that a person reviews.
