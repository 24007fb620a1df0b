# What a sales agent may do in the CRM, in production. docs/crm.md walks through it.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: sales-agent
spec:
  podSelector:
    matchLabels: {app: sales-agent}
  approval: {hold: 0s} # tell the agent at once that a call is pending

  servers:
    - name: crm
      protocol: mcp
      url: http://crm:8080/mcp
      dataClass: internal
      credentials: &token {secret: crm-token, key: token}
      timeout: 20s
      tools:
        - name: create_opportunity
          action: create
          bind: &tenant {tenant: agent.labels.tenant}
          pin: sha256:e397d5cfff858e04772beaaba70a62f5b395459e4760e7a574b0a32821b0fcc4

        - &get_customer
          name: get_customer
          action: read
          dataClass: customer_pii
          bind: *tenant
          result: {fields: [id, name, plan, email], redact: [pii]}

        - &read_notes
          name: read_notes
          action: read
          bind: *tenant
          result: {untrusted: true} # anyone can write these

        - &delete_customer
          name: delete_customer
          action: delete
          arguments: {type: object, required: [id], properties: {id: {type: string}}}
          bind: *tenant
          preconditions:
            - name: customer
              tool: get_customer
              arguments: {id: args.id}
              test: result.plan == 'trial'
              message: Only a trial account can be deleted.

        - &log_call {name: log_call, action: create, bind: *tenant}

        - &send_reminder
          name: send_reminder
          action: external
          bind: *tenant
          timeout: 2s
          idempotency: {window: 1h}

        - &get_invoice {name: get_invoice, action: read, bind: *tenant}
        - &void_invoice {name: void_invoice, action: write, bind: *tenant}

        - &create_invoice
          name: create_invoice
          action: create
          arguments:
            type: object
            required: [customer, total]
            properties:
              customer: {type: string}
              total: {type: integer, minimum: 1, maximum: 10000}
          bind: *tenant
          idempotency: {window: 10m}
          compensation: {tool: void_invoice, arguments: {tenant: args.tenant, id: result.id}}

        - &refund_invoice
          name: refund_invoice
          description: Pays a whole invoice back to the customer.
          action: write
          domain: payment
          irreversible: true
          bind: {tenant: agent.labels.tenant, amount: results.invoice.total}
          preconditions:
            - name: invoice
              tool: get_invoice
              arguments: {id: args.invoice}
              test: result.status == 'paid'
              message: Only a paid invoice can be refunded.

        - &get_opportunity {name: get_opportunity, action: read, bind: *tenant}

        - &move_opportunity
          name: move_opportunity
          action: write
          bind: *tenant
          preconditions:
            - name: deal
              tool: get_opportunity
              arguments: {id: args.opportunity}
              test: >-
                result.stage + ' to ' + args.stage in
                ['lead to qualified', 'qualified to proposal', 'proposal to won', 'proposal to lost']
              message: A deal goes from lead to qualified to proposal, and is then won or lost.

        - &add_admin {name: add_admin, action: grant}

    # The same contracts, for an agent that speaks REST.
    - name: crm-rest
      protocol: http
      url: http://crm:8080/api
      dataClass: internal
      credentials: *token
      timeout: 20s
      tools:
        - {<<: *get_customer, method: GET, path: "/customers/{id}"}
        - {<<: *read_notes, method: GET, path: "/customers/{id}/notes"}
        - {<<: *delete_customer, method: DELETE, path: "/customers/{id}"}
        - {<<: *log_call, method: POST, path: /calls}
        - {<<: *send_reminder, method: POST, path: /reminders}
        - {<<: *get_invoice, method: GET, path: "/invoices/{id}"}
        - {<<: *void_invoice, method: POST, path: "/invoices/{id}/void"}
        - {<<: *create_invoice, method: POST, path: /invoices}
        - {<<: *refund_invoice, method: POST, path: /refunds}
        - {<<: *get_opportunity, method: GET, path: "/opportunities/{id}"}
        - {<<: *move_opportunity, method: POST, path: /stage-changes}
        - {<<: *add_admin, method: POST, path: /admins}

  # Everything else that writes waits for a person.
  exceptions:
    - match: {tools: ["create_*", log_call, send_reminder, move_opportunity, delete_customer]}
      decision: audit
      reason: Routine sales work, which the contracts above keep in bounds.

  budgets:
    - {name: hourly, window: 1h, calls: 500}
    - {name: loops, window: 10m, repeats: 5}
